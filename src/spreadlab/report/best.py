from spreadlab.report.items import Item

BEST_ITEMS: dict[str, Item] = {}
