"""A table's runs as a DataFrame, and their scores by row and seed.

Scores that were measured under different protocols are never mixed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from spreadlab.report.records import Record
from spreadlab.report.tables import NOT_MEASURED, Column


def frame_of(rows: Mapping[Any, Iterable[Record]]) -> pd.DataFrame:
    """List the runs of each row. The column `row` is categorical, so it knows rows without runs."""
    lines = [(row, run, run.scale, run.data, run.seed) for row in rows for run in rows[row]]
    runs = pd.DataFrame(lines, columns=["row", "record", "scale", "data", "seed"])
    return runs.assign(row=pd.Categorical(runs["row"], categories=list(rows)))


def records_of(runs: pd.DataFrame, *rows: Any) -> list[Record]:
    """Return the records of these rows, lowest seed first."""
    return list(runs[runs["row"].isin(rows)].sort_values("seed")["record"])


def by_seed(runs: pd.DataFrame, measure: Callable[[Record], float | None]) -> pd.DataFrame:
    """Measure each run. The result has a line for each seed and a column for each row.

    It holds NaN where there is no value, so arithmetic on two columns pairs their seeds.
    """
    measured = runs.assign(value=runs["record"].map(measure))
    table = measured.pivot(index="seed", columns="row", values="value")
    return table.reindex(columns=runs["row"].cat.categories).astype(float)


def scores(runs: pd.DataFrame, metric: str, protocol: str | None = None) -> pd.DataFrame:
    """Return a metric by seed and row, under one protocol: by default, the commonest."""
    protocol = next(iter(protocols(runs, metric))) if protocol is None else protocol
    return by_seed(
        runs, lambda run: run.score(metric) if run.protocol_of(metric) == protocol else None
    )


def protocols(runs: pd.DataFrame, metric: str) -> dict[str, str]:
    """Map each protocol under which `metric` was scored to its mark, commonest first.

    The marks are "[1]", "[2]" and so on. A lone protocol needs none.
    """
    counts = Counter(filter(None, (run.protocol_of(metric) for run in runs["record"])))
    ordered = sorted(counts, key=lambda text: (-counts[text], len(text), text)) or [""]
    return {text: f"[{n}]" if len(ordered) > 1 else "" for n, text in enumerate(ordered, start=1)}


def mark_of(runs: pd.DataFrame, metric: str) -> str:
    """Return the mark of the commonest protocol."""
    return next(iter(protocols(runs, metric).values()))


def cells_of(runs: pd.DataFrame, rows: Sequence[Any], values: pd.DataFrame) -> list[Any]:
    """Take each row's values. A row that has runs but no value is not measured."""
    unmeasured = set(runs["row"]) - set(values.dropna(axis=1, how="all"))
    return [NOT_MEASURED if row in unmeasured else values[row] for row in rows]


def score_columns(
    runs: pd.DataFrame, rows: Sequence[Any], name: str, metric: str, decimals: int
) -> list[Column]:
    """Make a metric's column for each protocol under which it was scored."""
    return [
        Column(name, cells_of(runs, rows, scores(runs, metric, protocol)), decimals, protocol, mark)
        for protocol, mark in protocols(runs, metric).items()
    ]


def describe_scoring(runs: pd.DataFrame, metrics: Iterable[str]) -> str:
    """Describe the data, and how those metrics were scored."""
    if runs.empty:
        return "No run has been kept."
    marks = {text: mark for name in metrics for text, mark in protocols(runs, name).items()}
    lines = [f"{mark} {text}".strip() for text, mark in marks.items() if text]
    if any(marks.values()):
        lines.insert(0, "The runs were scored in several ways, each with columns of its own.")
    return " ".join([f"Data: {runs['data'].iloc[0]}.", *lines])
