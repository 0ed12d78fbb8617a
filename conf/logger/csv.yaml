# Only history.csv, which every run writes.
_target_: null
