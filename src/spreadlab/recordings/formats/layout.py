"""Finding the table in a text file: its delimiter, its rows and the names of its columns."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from spreadlab.errors import InputError
from spreadlab.recordings.channels import CLOCK_NAME, MARKER_NAME
from spreadlab.recordings.formats import counted, printable, require_within_limits
from spreadlab.recordings.formats.numbers import is_number, is_word, to_float

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = "\t;,| "  # the last stands for any run of spaces and tabs
LINES_TO_INSPECT = 200
ROWS_ABOVE_HEADER = 20  # the most rows of numbers that are taken for an instrument's settings
# A comment's start. It does not match a spreadsheet's #N/A or #DIV/0!, or a label such as #12.
COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?]|[-+.]?\d)|%|//)[#%/ ]*")
UNIT = re.compile(
    r"[\[(].*[\])]|([\d.]+ )?[pnuµμmk]?(V|A|T|s|sec|g|Hz|Pa|m|N)(/s.?)?"
    r"|%|°C?|deg|counts?|a\.u\.|units?|-|"
)
QUOTED_LABEL = re.compile(r'"[^"]*"[^"]+\d')
SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|median|std|sd|min|max|count):?", re.I)


@dataclass(frozen=True)
class Row:
    """The cells of lines[start:end], stripped. Only a quoted cell can span several lines."""

    start: int
    end: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """The table is lines[start:end]. `numeric` indexes the columns that usually hold numbers."""

    delimiter: str
    start: int
    end: int
    names: list[str]
    numeric: list[int]
    width: int
    notices: list[str]


def split_rows(
    path: Path, lines: Sequence[str], delimiter: str, start: int, end: int
) -> Iterator[Row]:
    """Yield the rows of lines[start:end], skipping comments and empty rows."""
    reader = _reader(("" if COMMENT.match(x) else x for x in islice(lines, start, end)), delimiter)
    first = start
    try:
        for cells in reader:
            row = Row(first, start + reader.line_num, list(map(str.strip, cells)))
            if row.end > first + 1 and _has_swallowed_a_row(lines[first + 1 : row.end], delimiter):
                raise csv.Error
            if any(row.cells):
                yield row
            first = row.end
    except csv.Error:
        raise InputError(
            f"{path}, line {first + 1} has a quotation mark that is not closed, or a cell that is "
            "far too long. Mend that line."
        ) from None


def split_line(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(_reader([line], delimiter))]
    except csv.Error:  # `split_rows` names the line
        return []


def _reader(lines: Iterable[str], delimiter: str) -> "Reader":
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _has_swallowed_a_row(lines: Sequence[str], delimiter: str) -> bool:
    """Whether the later lines of a quoted cell are really rows, after a stray quotation mark."""
    quoted = (line.partition('"')[0] for line in lines)
    return any(sum(map(is_number, split_line(text, delimiter))) > 1 for text in quoted)


def find_layout(path: Path, lines: Sequence[str]) -> Layout:
    """Find the table: learn what a row of samples looks like, then where those start and end."""
    delimiter, sample = _sample_rows(path, lines)
    counts = Counter(i for cells in sample for i, cell in enumerate(cells) if is_number(cell))
    width = _commonest(map(len, sample))
    numeric = [index for index in range(width) if 2 * counts[index] >= len(sample)]
    if not numeric:
        raise InputError(f"{path} holds no rows of numbers.")
    table = _Table(path, lines, delimiter, sample, numeric)
    above, first = table.find_first_samples()
    header, names = table.find_header(above, first)
    start, end = table.find_start(above, header, first), table.find_end(first)
    names = [printable(re.sub(r"^'(.*)'$", r"\1", name)) for name in names]
    return Layout(delimiter, start, end, names, numeric, table.width, table.notices)


def _sample_rows(path: Path, lines: Sequence[str]) -> tuple[str, list[list[str]]]:
    """Choose the delimiter that parses the most text as numbers. Return it and some such rows."""
    filled = [line for line in lines if not line.isspace() and not COMMENT.match(line)]
    if not filled:
        raise InputError(f"{path} holds no rows of numbers.")
    # Lines are drawn at random, because a fixed stride could hit only event lines.
    count = min(len(filled), LINES_TO_INSPECT, 1 + 2**18 // len(filled[len(filled) // 2]))
    chosen = np.sort(np.random.default_rng(0).choice(len(filled), count, replace=False))
    tables = {d: [split_line(filled[index], d) for index in chosen] for d in DELIMITERS}
    scores = {d: sum(map(_score, rows)) for d, rows in tables.items()}
    # Take the first delimiter that is near the best. Spaces can score slightly higher just by
    # finding the numbers in a title.
    delimiter = next(d for d in DELIMITERS if scores[d] >= 0.9 * max(scores.values()))
    rows = tables[delimiter]
    counts = [sum(map(is_number, row)) for row in rows]
    usual = np.quantile(counts, 0.75, method="higher") or max(counts)
    sample = [row for row, n in zip(rows, counts, strict=True) if 2 * n > usual]
    if not sample:
        raise InputError(f"{path} holds no rows of numbers.")
    require_within_limits(path, len(filled), _commonest(map(len, sample)))
    return delimiter, sample


def _score(cells: list[str]) -> float:
    """Score a split line by how many of its characters are in numbers.

    A lone number counts for almost nothing, because it may be an unsplit line such as 100,200.
    """
    numbers = [cell for cell in cells if is_number(cell)]
    return sum(map(len, numbers)) if len(numbers) > 1 else 0.01 * len(numbers) * (len(cells) > 1)


def _is_bare(cells: list[str]) -> bool:
    """Whether a row has several numbers, and no label."""
    return sum(map(is_number, cells)) > 1 and not any(map(is_word, cells))


def _commonest(values: Iterable[int]) -> int:
    return Counter(values).most_common(1)[0][0]


def _filled_width(cells: Sequence[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _value(cell: str) -> float:
    """Parse a cell before the decimal mark is known, well enough to tell a header from samples."""
    value = float(np.fmin(to_float(cell, "."), to_float(cell, ",")))
    return value if math.isfinite(value) else math.nan


class _Table:
    """Tells rows of samples from the rows around them, given some examples in `sample`."""

    def __init__(
        self,
        path: Path,
        lines: Sequence[str],
        delimiter: str,
        sample: list[list[str]],
        numeric: list[int],
    ):
        self.path, self.lines, self.delimiter, self.numeric = path, lines, delimiter, numeric
        self.width = _commonest(map(len, sample))
        self.sample = [cells for cells in sample if len(cells) == self.width]
        self.filled_width = _commonest(map(_filled_width, self.sample))
        self.has_index = self._rises(0)
        self.notices: list[str] = []

    def find_first_samples(self) -> tuple[list[Row], Row]:
        """Return the rows above the samples, and the first row of samples."""
        rows = split_rows(self.path, self.lines, self.delimiter, 0, len(self.lines))
        above: list[Row] = []
        for first in rows:
            if self._is_samples(first.cells):
                break
            above.append(first)
        else:
            raise InputError(f"{self.path} holds no rows of numbers.")

        bare = list(takewhile(lambda row: _is_bare(row.cells), reversed(above)))
        # Too many to be settings, so they are samples that lack a column.
        if len(bare) > ROWS_ABOVE_HEADER:
            return above[: -len(bare)], bare[-1]

        # The first row of numbers may still be an instrument's settings, or a numeric header.
        head = [first, *islice(rows, 2 * ROWS_ABOVE_HEADER)]
        headers = [row.cells for row in above if self._is_header(row.cells)]
        start = 0
        has_header = any(map(self._fits, headers))
        for index, row in enumerate(head[: 3 if has_header else max(3, len(head) // 2)]):
            words = {cell for cell in self._numeric_cells(row.cells) if is_word(cell)}
            if len(words) == len(self.numeric) > 1 and row.cells not in headers:
                start = index + 1
        if not start and not has_header and self._is_numbered(first.cells):
            start = 1
        for index in range(start, len(head)):
            if self._is_samples(head[index].cells):
                return above + head[:index], head[index]
        raise InputError(f"{self.path} holds no rows of numbers below its header.")

    def find_header(self, above: list[Row], first: Row) -> tuple[Row | None, list[str]]:
        """Return the header's row and the columns' names.

        The row is None if the header is a comment. Without a header, there are also no names.
        """
        headers = [(row, names) for row in above if (names := self._align(row, row is above[-1]))]
        if headers:
            header, names = max(reversed(headers), key=lambda pair: self._rank(pair[1]))
            if not self._is_header(names):
                self.notices.append(
                    f"Took row {header.start + 1} for the header, although it holds numbers."
                )
            return header, names
        wordy = [row for row in above if self._could_be_names(row.cells)]
        if wordy and not any(map(str.isspace, self.lines[wordy[-1].end : first.start])):
            raise InputError(
                f"{self.path}, line {wordy[-1].start + 1} has {_filled_width(wordy[-1].cells)} "
                f"names, but line {first.start + 1} has {self.filled_width} values. Give each "
                "column one name or, if that line is a title, begin it with #."
            )
        for line in takewhile(COMMENT.match, reversed(self.lines[: first.start])):
            for delimiter in (self.delimiter, " "):  # as numpy.savetxt writes a header
                cells = split_line(COMMENT.sub("", line, count=1), delimiter)
                if _filled_width(cells) == self.filled_width and self._could_be_names(cells):
                    return None, cells
        return None, []

    def find_start(self, above: list[Row], header: Row | None, first: Row) -> int:
        """Find the table's first line, which may be an event or a row of missing values."""
        start, skipped = first.start, [row for row in above if row is not header]
        while skipped and skipped[-1].start > (header.start if header else -1):
            held = self._numeric_cells(skipped[-1].cells)
            if not held or any(is_word(cell) or is_number(cell) for cell in held):
                break
            start = skipped.pop().start
        numbered = [r.start + 1 for r in skipped if any(map(is_number, r.cells))]
        if numbered:
            self.notices.append(f"Skipped {counted('line', numbered)}, above the samples.")
        return start

    def find_end(self, first: Row) -> int:
        """Find where the samples end, before any footer, totals or cut-off last line."""
        end = len(self.lines)
        skipped: list[int] = []
        for index in reversed(range(first.end, end)):
            line = self.lines[index]
            cells = [] if COMMENT.match(line) else split_line(line, self.delimiter)
            # An odd number of quotation marks means that the line ends a cell of several lines.
            if self._is_whole(line, cells) or (cells and line.count('"') % 2):
                break
            if skipped and _is_bare(cells):  # only the very last can have been cut off
                break
            end = index
            skipped += [index + 1] if any(cells) else []
        if skipped:
            self.notices.append(f"Skipped {counted('line', skipped[::-1])}, below the samples.")
        return end

    def _is_whole(self, line: str, cells: list[str]) -> bool:
        """Whether a line near the end is a whole row of samples, and not a summary of them."""
        if not self._is_samples(cells):
            return False
        if cells[self.numeric[-1] :] in ([""], ["-"]) and not line.endswith(("\n", "\r")):
            return False
        label = next(filter(None, cells))
        is_condition = sum(label in row for row in self.sample) > 1  # such as "max" or "rest"
        return is_condition or not SUMMARY.fullmatch(label)

    def _rank(self, names: list[str]) -> tuple[bool, bool, int]:
        """Rank a candidate header row: names beat numbers, units and repeated group labels."""
        are_units = all(map(UNIT.fullmatch, names[1:]))
        return self._is_header(names), not are_units, len({*names} - {""})

    def _align(self, row: Row, may_be_numbers: bool) -> list[str] | None:
        """Match a row's cells to the columns as their names. Return None if they do not fit."""
        choices = [row.cells]
        if self.delimiter == " ":  # names may contain spaces if wider gaps separate the columns
            choices.append(re.split(r"\s{2,}|\t", self.lines[row.start].strip()))
        for cells in choices:
            names = cells[: _filled_width(cells)]
            is_shifted = len(names) == self.filled_width - 1 and self._has_row_names(names)
            names = ["", *names] if is_shifted else names
            is_header = self._is_header(names) or (may_be_numbers and self._is_ordered(names))
            if is_header and (is_shifted or self._fits(cells)):
                return names
        return None

    def _fits(self, cells: list[str]) -> bool:
        """Whether a row has one cell for each column."""
        width = _filled_width(cells)
        if width <= self.width:
            return len(cells) >= self.filled_width
        # Some recorders write the last columns only in the rows that have an event.
        if all(map(MARKER_NAME.fullmatch, cells[self.width : width])):
            return True
        wide = (line for line in self.lines if line.count(self.delimiter) >= width - 1)
        rows = (split_line(line, self.delimiter) for line in wide)
        return any(len(row) == width and not self._is_header(row) for row in rows)

    def _has_row_names(self, names: list[str]) -> bool:
        """Whether the first column names the rows. R's write.table gives it no header."""
        labels = [cells[0] for cells in self.sample]
        is_counter = self.has_index and all(map(str.isdigit, labels))
        is_quoted = 2 * sum(map(bool, map(QUOTED_LABEL.match, self.lines))) > len(self.lines)
        is_text = (is_quoted or 0 not in self.numeric) and len(set(labels)) == len(labels)
        names_it = bool(names and CLOCK_NAME.fullmatch(names[0])) and not self._rises(1)
        is_date_and_time = self.delimiter == " " and self.numeric[0] > 1  # which share one name
        return is_date_and_time or ((is_counter or is_text) and not names_it)

    def _rises(self, index: int) -> bool:
        if index not in self.numeric or index >= self.width:
            return False
        values = np.array([_value(cells[index]) for cells in self.sample])
        steps = np.diff(values[~np.isnan(values)])[1:]  # the first may be from a header
        return len(steps) > 1 and bool(np.mean(steps > 0) >= 0.9)

    def _numeric_cells(self, cells: list[str]) -> list[str]:
        return [cells[index] for index in self.numeric if index < len(cells)]

    def _is_samples(self, cells: list[str]) -> bool:
        """Whether a row holds samples. A faulty one counts too, so that its fault is reported."""
        held = self._numeric_cells(cells)
        numbers = [cell for cell in held if is_number(cell)]
        words = sum(map(is_word, held))
        if not numbers or len(held) < len(self.numeric):
            return False
        if self.has_index and not is_number(cells[0]):  # "Gain,1,1,1"
            return False
        if not words:
            return True
        if is_word(cells[0]) and self.numeric == [0, 1]:  # "Sample rate,250"
            return False
        is_as_wide = self.numeric[-1] < _filled_width(cells) <= self.width
        return is_as_wide and (len(numbers) >= words or not all(map(str.isdigit, numbers)))

    def _is_header(self, cells: list[str]) -> bool:
        return 2 * sum(map(is_word, self._numeric_cells(cells))) > len(self.numeric)

    def _could_be_names(self, cells: list[str]) -> bool:
        """Whether a row has only words, at least two, and no setting such as "Rate: 250"."""
        filled = [cell for cell in cells if cell]
        return len(filled) > 1 and all(is_word(c) and not {":", "="} & {*c} for c in filled)

    def _is_ordered(self, cells: list[str]) -> bool:
        values = np.array([_value(c) for c in self._numeric_cells(cells) if is_number(c)])
        steps = np.diff(values)
        return len(values) > 1 and values.min() >= 0 and bool(steps.min() > 0 or steps.max() < 0)

    def _is_numbered(self, cells: list[str]) -> bool:
        """Whether a row numbers the columns, or gives each a wavelength or a frequency."""
        indices = [i for i in self.numeric if i < len(cells) and is_number(cells[i])]
        values = np.array([_value(cells[index]) for index in indices])
        steps = np.diff(values)
        if not self._is_ordered(cells):
            return False
        is_even = all(cells[index].isdigit() for index in indices) and np.ptp(steps) == 0
        if is_even and steps[0] == 1 and values[0] <= 1:
            return True
        others = [row for row in self.sample if row != cells]
        if len(others) < 10:
            return False
        rest = np.array([[_value(row[index]) for index in indices] for row in others])
        low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
        is_far = np.mean((values < 2 * low - high) | (values > 2 * high - low)) > 0.5
        if is_far or not is_even or len(values) < 3:
            return bool(is_far)
        return bool(np.mean(rest % math.gcd(*map(int, values)) > 0) > 0.5)  # rounder than samples
