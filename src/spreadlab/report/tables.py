"""A table, and its text as Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from spreadlab.report.estimates import Estimate

MISSING = "missing"
LEGEND = "A cell is the mean ± its standard error, with the number of seeds in brackets."
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}", "²": "$^2$"}
    | {"α": r"$\alpha$", "γ": r"$\gamma$", "δ": r"$\delta$", "σ": r"$\sigma$"}
    | {"±": r"$\pm$", "×": r"$\times$", "→": r"$\to$", "−": "$-$", "é": r"\'e"}
)
LONG_TEXT = 45  # characters, past which a LaTeX column wraps


@dataclass(frozen=True)
class Measured:
    estimate: Estimate
    decimals: int

    def __str__(self) -> str:
        mean, error, digits = self.estimate.mean, self.estimate.error, self.decimals
        spread = "" if error is None else f" ± {error:.{digits}f}"
        return f"{mean:z.{digits}f}{spread} ({self.estimate.seeds})".replace("-", "−")


Cell = Measured | str


def measured(values: Collection[float], decimals: int) -> Cell:
    return Measured(Estimate.of(values), decimals) if values else MISSING


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def as_markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        lines = [_markdown_row(table.columns), "|" + len(table.columns) * "---|"]
        lines += [_markdown_row(row) for row in table.rows]
        blocks += [f"## {_markdown(table.title)}", _markdown(table.caption), "\n".join(lines)]
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Sequence[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs,tabularx}."]
    for table in tables:
        widths = [
            max(len(str(c)) for c in cells)
            for cells in zip(table.columns, *table.rows, strict=True)
        ]
        kinds = "".join("X" if width > LONG_TEXT else "l" for width in widths)
        environment, width = ("tabularx", r"{\linewidth}") if "X" in kinds else ("tabular", "")
        lines += [
            r"\begin{table}\centering\footnotesize",
            rf"\caption{{{_latex(table.title)}. {_latex(table.caption)}}}",
            rf"\begin{{{environment}}}{width}{{{kinds}}}\toprule",
            _latex_row(table.columns) + r" \midrule",
            *map(_latex_row, table.rows),
            rf"\bottomrule\end{{{environment}}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def as_csv(tables: Sequence[Table]) -> str:
    """One line a cell, so that tables of any shape fit one file and numbers stay numbers."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        ["table", "row", "column", "mean", "standard_error", "seeds", "text", "caption"]
    )
    for table in tables:
        for label, *cells in table.rows:
            for column, cell in zip(table.columns[1:], cells, strict=True):
                names = (_spreadsheet(name) for name in (table.title, label, column))
                writer.writerow([*names, *_csv_fields(cell), _spreadsheet(table.caption)])
    return text.getvalue()


def _csv_fields(cell: Cell) -> list[str]:
    if isinstance(cell, str):
        return ["", "", "", _spreadsheet(cell)]
    mean, error, seeds = cell.estimate.mean, cell.estimate.error, cell.estimate.seeds
    return [f"{mean:.6g}", "" if error is None else f"{error:.6g}", str(seeds), ""]


def _spreadsheet(cell: Cell) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    return re.sub(r"^(?=[=+\-@])", "'", _one_line(cell))


def _markdown_row(cells: Sequence[Cell]) -> str:
    return f"| {' | '.join(map(_markdown, cells))} |"


def _markdown(cell: Cell) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", _one_line(cell))


def _latex_row(cells: Sequence[Cell]) -> str:
    return " & ".join(map(_latex, cells)) + r" \\"


def _latex(cell: Cell) -> str:
    return _one_line(cell).translate(LATEX)


def _one_line(cell: Cell) -> str:
    return " ".join(str(cell).split())
