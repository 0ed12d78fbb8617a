"""Writing the whole report beside the records that it is made from."""

import io
from collections.abc import Sequence
from pathlib import Path

import matplotlib.style

from spreadlab.errors import InputError
from spreadlab.files import atomic_write
from spreadlab.report.best import BEST_ITEMS
from spreadlab.report.claims import CLAIMS, claims_table
from spreadlab.report.items import PAPER_ITEMS, Item
from spreadlab.report.records import SCALES, Record, read_results
from spreadlab.report.tables import Table, as_csv, as_latex, as_markdown
from spreadlab.report.views import View, views_of

REPORT = "report"
SIGNATURE = "`spreadlab-report` writes this folder from the records beside it."
HEADLINE_METRICS = ("fid", "log_likelihood", "test_bound", "relative_error", "spread_bound")
CLAIMS_ITEM = Item("The claims", [arm for claim in CLAIMS for arm in claim.arms])
ITEMS = PAPER_ITEMS | BEST_ITEMS | {"claims": CLAIMS_ITEM}


def write_report(results: Path) -> Path:
    """Everything is made before anything is written, so a bad record leaves the old report."""
    folder, readme = results / REPORT, results / REPORT / "README.md"
    if any(folder.glob("[!.]*")) and not (
        readme.exists() and SIGNATURE.encode() in readme.read_bytes()
    ):
        raise InputError(f"{folder} holds files that are not a report's. Move them elsewhere.")
    records = read_results(results)
    files: dict[str, bytes] = {}
    for name, item in ITEMS.items():
        if item is not CLAIMS_ITEM:
            files |= _files_of(name, item, views_of(item.arms, records))
    files |= _table_files("claims", CLAIMS_ITEM.title, [claims_table(records)])
    files |= _table_files("others", "Other runs", [_others_table(records)])
    links = [f"- [{item.title}]({name}.md)" for name, item in ITEMS.items()]
    index = ["# Report", "", SIGNATURE, ""]
    files["README.md"] = "\n".join([*index, *links, "- [Other runs](others.md)", ""]).encode()

    folder.mkdir(exist_ok=True)
    for name in sorted(files):  # the README first, which marks the folder as a report
        with atomic_write(folder / name) as file:
            file.write(files[name])
    for outdated in {f"{name}-{scale}.png" for name in ITEMS for scale in SCALES} - files.keys():
        (folder / outdated).unlink(missing_ok=True)
    return folder


def _files_of(name: str, item: Item, views: Sequence[View]) -> dict[str, bytes]:
    fullest = {view.scale: view for view in reversed(views)}
    figures, lines = {}, []
    for scale in (scale for scale in SCALES if scale in fullest and item.figure):
        figures[f"{name}-{scale}.png"] = _drawn(item, fullest[scale])
        lines.append(f"![At scale={scale}]({name}-{scale}.png)")
    if "paper" not in fullest and any("paper" in arm.scales for arm in item.arms):
        lines.insert(0, "Nothing here has been run at `scale=paper`.")
    shown = views or [View("none", "No run has been kept.")]
    tables = [table for view in shown for table in item.tables(view)] if item.tables else []
    return figures | _table_files(name, item.title, tables, lines)


def _table_files(
    name: str, title: str, tables: Sequence[Table], lines: Sequence[str] = ()
) -> dict[str, bytes]:
    texts = {"md": "\n\n".join([f"# {title}", *lines, as_markdown(tables)]).rstrip() + "\n"}
    if tables:
        texts |= {"tex": as_latex(tables), "csv": as_csv(tables)}
    return {f"{name}.{suffix}": text.encode() for suffix, text in texts.items()}


def _drawn(item: Item, view: View) -> bytes:
    assert item.figure
    content = io.BytesIO()
    with matplotlib.style.context("default"):  # whatever the user's matplotlibrc says
        figure = item.figure(view)
        figure.suptitle(view.scale_note, fontsize=9)
        figure.savefig(content, format="png", dpi=110, metadata={"Software": None})
    return content.getvalue()


def _others_table(records: Sequence[Record]) -> Table:
    arms = (arm for item in ITEMS.values() for arm in item.arms)
    shown = {run.path for arm in arms for run in arm.runs_in(records) if run.scale in SCALES}
    rows = [
        [
            record.name,
            ", ".join(f"{key}={value}" for key, value in record.overrides.items()),
            ", ".join(
                f"{name} {record.metrics[name]:.5g}"
                for name in HEADLINE_METRICS
                if name in record.metrics
            ),
            record.protocol,
        ]
        for record in records
        if record.path not in shown
    ]
    caption = "Kept runs that belong to no other table, one a row."
    return Table("Records", caption, ["Run", "Overrides", "Result", "Protocol"], rows)
