"""Numbers in delimited text, as spreadsheets and instruments write them."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spreadlab.errors import InputError

log = logging.getLogger(__name__)

DELIMITERS = "\t;, "  # a later one may also occur inside a cell, so the first that is present wins
LINES_TO_INSPECT = 50
NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}


@dataclass(frozen=True)
class DelimitedText:
    """The cells of a file, still as text, with the line that each row came from."""

    path: Path
    names: list[str]
    rows: list[list[str]]
    lines: list[int]

    def numbers(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """The chosen columns. The others may hold anything, such as dates."""
        decimal = "," if self._has_decimal_commas(columns) else "."
        values = np.empty((len(self.rows), len(columns)))
        for row, (line, cells) in enumerate(zip(self.lines, self.rows, strict=True)):
            values[row] = [self._number(cells[column], decimal, line, column) for column in columns]
        return values

    def _has_decimal_commas(self, columns: Sequence[int]) -> bool:
        """Only if some comma cannot be a thousands separator, and there are no decimal points."""

        def cells() -> Iterator[str]:
            return (row[column] for row in self.rows for column in columns)

        return not any("." in cell for cell in cells()) and any(
            "," in cell and not MAYBE_THOUSANDS.fullmatch(cell) for cell in cells()
        )

    def _number(self, cell: str, decimal: str, line: int, column: int) -> float:
        plain = cell.replace(decimal, ".").replace("−", "-")
        if NUMBER.fullmatch(plain) and "," not in plain:
            return float(plain)
        place = f"{self.path}, line {line}, column {column + 1}"
        if cell.lower() in MISSING:
            raise InputError(f"{place} has a missing value. Fill it in or remove the row.")
        raise InputError(
            f"{place} holds {cell[:30]!r}, which is not a plain number. Write it with a decimal "
            f"point and no separators, or leave the column out: data.exclude=[{column + 1}]."
        )


def read_delimited(path: Path) -> DelimitedText:
    """Skips blank rows, # comments and titles. The last line before the numbers names them."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text, .npy or .wav. Save it as one of those."
        ) from error
    numbered = [
        (number, line)
        for number, line in enumerate(text.split("\n"), start=1)
        if line.strip(DELIMITERS + '"') and not line.lstrip().startswith("# ")
    ]
    last_lines = [line for _, line in numbered[-LINES_TO_INSPECT:]]
    delimiter = next(
        (
            d
            for d in DELIMITERS
            if 2 * sum(d in line.strip() for line in last_lines) > len(last_lines)
        ),
        " ",
    )
    lines = [number for number, _ in numbered]
    rows = [_split(line, delimiter, f"{path}, line {number}") for number, line in numbered]

    first = next((index for index, row in enumerate(rows) if _is_data(row)), None)
    if first is None:
        raise InputError(f"{path} holds no rows of numbers.")
    header, rows, lines = rows[first - 1] if first else [], rows[first:], lines[first:]
    if any(map(NUMBER.fullmatch, header)):
        log.warning("Taking the line before line %d of %s as a header.", lines[0], path)
    width = len(rows[0])
    for line, row in zip(lines, rows, strict=True):
        if len(row) != width:
            raise InputError(
                f"{path}, line {line} has {len(row)} values, but line {lines[0]} has {width}. "
                "Fill in the missing value, or remove the row."
            )
    names = (header + width * [""])[:width]
    # A delimiter at the end of every line makes a last column with neither a name nor values.
    while names and not names[-1] and not any(row[len(names) - 1] for row in rows):
        names.pop()
    return DelimitedText(path, names, rows, lines)


def _split(line: str, delimiter: str, place: str) -> list[str]:
    line = line.strip() if delimiter == " " else line
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{place} is not delimited text: {error}.") from error
    return [cell.strip() for cell in cells]


def _is_data(row: list[str]) -> bool:
    """A header is mostly words, with at most whole numbers; or it just counts the columns."""
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    words = [cell for cell in row if cell.lower() not in MISSING and not NUMBER.fullmatch(cell)]
    counting = [str(index) for index in range(len(numbers) + 1)]
    if len(numbers) > 1 and numbers in (counting[:-1], counting[1:]):
        return False
    return len(numbers) >= len(words) or not all(map(str.isdigit, numbers))
