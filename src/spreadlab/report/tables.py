"""A table of means over seeds, and its text as Markdown, LaTeX and CSV."""

import csv
import io
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
from scipy.special import stdtrit

LOWER, HIGHER = -1, 1  # which values are better
ARROWS = {LOWER: " ↓", HIGHER: " ↑", 0: ""}
MIN_SEEDS = 3  # for an interval
MISSING = "missing"  # there is no such run
NOT_MEASURED = "not measured"  # the run exists, but lacks the metric
LEGEND = "A cell is the mean ± its standard error, with the number of seeds in brackets."
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}", "²": "$^2$"}
    | {"α": r"$\alpha$", "γ": r"$\gamma$", "δ": r"$\delta$", "σ": r"$\sigma$"}
    | {"±": r"$\pm$", "×": r"$\times$", "→": r"$\to$", "−": "$-$", "é": r"\'e"}
    | {"↓": r"$\downarrow$", "↑": r"$\uparrow$", "½": "$1/2$", "“": "``", "”": "''"}
)
LONG_TEXT = 45  # characters, past which a LaTeX column wraps


def standard_error(values: pd.Series) -> float:
    # Exact, so that equal values give 0 and every machine writes the same digits.
    return (statistics.variance(values.dropna()) / values.count()) ** 0.5


def interval(values: pd.Series) -> tuple[float, float]:
    """Return Student's 95% confidence interval for the mean. NaN counts as no value."""
    reach = standard_error(values) * stdtrit(values.count() - 1, 0.975)
    return values.mean() - reach, values.mean() + reach


@dataclass(frozen=True)
class Column:
    """A table's column. Each cell is text, or a Series of values by seed, shown as their mean.

    `mark` tells apart the columns of one metric that differ in `protocol`. `better` puts an arrow
    in the heading, and with `bold` the best mean stands out.
    """

    name: str
    cells: Sequence[str | pd.Series]
    decimals: int = 0
    protocol: str = ""
    mark: str = ""
    better: int = 0
    bold: bool = False

    @property
    def heading(self) -> str:
        return f"{self.name}{ARROWS[self.better]} {self.mark}".strip()

    def texts(self) -> list[str]:
        return [c if isinstance(c, str) else mean_text(c, self.decimals) for c in self.cells]

    def winners(self) -> list[bool]:
        """Flag the cells with the best mean, unless all means are equal."""
        means = [None if isinstance(cell, str) else cell.mean() for cell in self.cells]
        merits = self.better * pd.Series(means, dtype=float)
        return list((merits == merits.max()) & (self.bold and merits.nunique() > 1))


@dataclass(frozen=True)
class Table:
    """A table whose first `labels` columns name a row. `facts`, such as the scale, hold for all."""

    title: str
    caption: str
    columns: Sequence[Column]
    labels: int = 1
    facts: Mapping[str, str] = field(default_factory=dict)


def text_columns(names: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Column]:
    return [Column(name, [row[index] for row in rows]) for index, name in enumerate(names)]


def mean_text(values: pd.Series, decimals: int) -> str:
    """Format the mean, its standard error and the number of seeds.

    >>> mean_text(pd.Series([-1.0, -3.0]), 1)
    '−2.0 ± 1.0 (2)'
    """
    if not (seeds := values.count()):
        return MISSING
    error = f" ± {standard_error(values):.{decimals}f}" if seeds > 1 else ""
    return f"{values.mean():z.{decimals}f}{error} ({seeds})".replace("-", "−")


def as_markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        blocks += [f"## {markdown(table.title)}", markdown(table.caption), markdown_grid(table)]
    return "\n\n".join(blocks) + "\n"


def markdown_grid(table: Table) -> str:
    """Format the table as Markdown, without its title and caption."""
    headings, *rows = (f"| {' | '.join(row)} |" for row in _grid(table, markdown, "**%s**"))
    return "\n".join([headings, "|" + len(table.columns) * "---|", *rows])


def as_latex(tables: Sequence[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs,tabularx}."]
    for table in tables:
        widths = [max(map(len, [column.heading, *column.texts()])) for column in table.columns]
        kinds = "".join("X" if width > LONG_TEXT else "l" for width in widths)
        environment, width = ("tabularx", r"{\linewidth}") if "X" in kinds else ("tabular", "")
        headings, *rows = (" & ".join(row) + r" \\" for row in _grid(table, _latex, r"\textbf{%s}"))
        lines += [
            r"\begin{table}\centering\footnotesize",
            rf"\caption{{{_latex(table.title).removesuffix('.')}. {_latex(table.caption)}}}",
            rf"\begin{{{environment}}}{width}{{{kinds}}}\toprule",
            headings + r" \midrule",
            *rows,
            rf"\bottomrule\end{{{environment}}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def as_csv(tables: Sequence[Table]) -> str:
    """Format tables as tidy CSV: a line for each cell, with its labels, mean, error and seeds."""
    lines = [line for table in tables for line in _lines_of(table)]
    last = ["column", "mean", "standard_error", "seeds", "text", "protocol"]
    first = dict.fromkeys(name for line in lines for name in line if name not in last)
    return tidy_csv([*first, *last], lines)


def tidy_csv(columns: Sequence[str], lines: Iterable[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_spreadsheet, columns))
    writer.writerows([_spreadsheet(line.get(name)) for name in columns] for line in lines)
    return text.getvalue()


def _lines_of(table: Table) -> Iterator[dict[str, object]]:
    first, *others = table.columns[: table.labels]
    for index, label in enumerate(first.cells):
        labels = {"row": label} | {column.name: column.cells[index] for column in others}
        for column in table.columns[table.labels :]:
            line = {"table": table.title, **table.facts, **labels, "column": column.name}
            cell = column.cells[index]
            if not isinstance(cell, str) and (seeds := cell.count()):
                error = standard_error(cell) if seeds > 1 else None
                numbers = {"mean": cell.mean(), "standard_error": error}
                yield line | numbers | {"seeds": seeds, "protocol": column.protocol}
            elif text := cell if isinstance(cell, str) else MISSING:
                yield line | {"text": text}


def _spreadsheet(value: object) -> str:
    """Format a CSV value. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if value is None or isinstance(value, float):
        return "" if value is None else f"{value:.6g}"
    return re.sub(r"^(?!-[\d.]+(e[+-]\d+)?$)(?=[=+\-@])", "'", one_line(value))


def _grid(table: Table, escape: Callable[[str], str], bold: str) -> Iterator[tuple[str, ...]]:
    """Give the headings and then each row, as escaped text."""
    columns = []
    for column in table.columns:
        cells = zip(map(escape, column.texts()), column.winners(), strict=True)
        columns.append([escape(column.heading), *(bold % c if best else c for c, best in cells)])
    return zip(*columns, strict=True)


def markdown(text: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", one_line(text))


def _latex(text: str) -> str:
    return one_line(text).translate(LATEX)


def one_line(text: object) -> str:
    """Join text into one line, and replace its control characters."""
    return "".join(c if c.isprintable() else "?" for c in " ".join(str(text).split()))
