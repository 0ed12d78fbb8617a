"""Delimited text, as spreadsheets and instruments write it."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from bs4 import UnicodeDammit

from spreadlab.errors import InputError
from spreadlab.files import atomic_write
from spreadlab.recordings.formats import (
    Column,
    Floats,
    Indices,
    RecordingFile,
    numbers,
    printable,
    require_within_limits,
)
from spreadlab.recordings.formats.layout import Row, find_layout, split_rows

ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # for a file with no byte-order mark
LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
MAX_LINES = 2**24
ROWS_AT_ONCE = 2000
CELLS_TO_INSPECT = 1000
LEAST_SHARE_OF_NUMBERS = 0.1  # a column with fewer numbers for each word is text
# Output gets more decimals than the input, or a correction below half its last digit would be lost.
EXTRA_DECIMALS = 2
STATED_RATE = re.compile(
    r"\b(?:(?:sampl\w*[ _]?)?(?:rate|frequency)|fs)\b(?: ?[(\[]Hz[)\]])?[\"\s:=,;]+"
    r"(\d+(?:\.\d+)?) ?(k?Hz)?[\"\s,;]*$",
    re.I | re.M,
)


class DelimitedFile(RecordingFile):
    """A table in a text file. `decimal` is "point" or "comma", if its decimal mark is ambiguous."""

    row_word = "line"

    def __init__(self, path: Path, decimal: str | None = None, skip_rows: int | None = None):
        super().__init__(path)
        self._lines, self._byte_order_mark, self._encoding = _read_lines(path)
        self._layout = layout = find_layout(
            path, ["\n"] * (skip_rows or 0) + self._lines[skip_rows:]
        )
        self.notices += layout.notices
        texts = self._read_columns()
        self._marks, self._doubts = self._choose_marks(texts, numbers.MARKS.get(decimal or ""))
        self._decimals = []
        rate = _stated_rate("".join(self._lines[: layout.start]))
        for index, (text, mark) in enumerate(zip(texts, self._marks, strict=True)):
            cells = text.split("\0")
            values = numbers.to_floats(cells, mark)
            unread = np.flatnonzero(np.isnan(values))
            words = sum(cells[row].lower() not in numbers.MISSING for row in unread)
            is_text = len(cells) - len(unread) < LEAST_SHARE_OF_NUMBERS * words
            name = layout.names[index] if index < len(layout.names) else ""
            self.columns.append(Column(index + 1, values, name, rate=rate, is_text=is_text))
            some = cells[:: 1 + len(cells) // CELLS_TO_INSPECT]
            self._decimals.append(numbers.count_decimals(some, mark))
        self._drop_totals()
        self._refuse_second_table()

    def _read_columns(self) -> list[str]:
        """Read each column as one string of NUL-separated cells, for a tenth of a list's memory."""
        layout = self._layout
        rows = split_rows(self.path, self._lines, layout.delimiter, layout.start, layout.end)
        width = max(layout.width, len(layout.names))
        pieces: list[list[str]] = [[] for _ in range(width)]
        spans: list[tuple[int, int]] = []
        while batch := list(islice(rows, ROWS_AT_ONCE)):
            spans += [(row.start, row.end) for row in batch]
            table = [row.cells if len(row.cells) == width else self._pad(row) for row in batch]
            for piece, cells in zip(pieces, zip(*table, strict=True), strict=True):
                piece.append("\0".join(cells))
        self._spans = np.array(spans)
        require_within_limits(self.path, len(spans), width)
        texts = ["\0".join(pieces.pop(0)) for _ in range(width)]
        # A delimiter at the end of every line makes a last column with neither a name nor values.
        while len(texts) > max(len(layout.names), layout.numeric[-1] + 1) and not texts[-1].strip(
            "\0"
        ):
            texts.pop()
        return texts

    def _pad(self, row: Row) -> list[str]:
        """Pad or cut a row to the table's width. Refuse it if its numbers may have shifted."""
        layout, cells = self._layout, row.cells
        width, last = max(layout.width, len(layout.names)), layout.numeric[-1]
        if len(cells) <= last:  # either an event with at most its time, or a row that lost a value
            is_labelled = 0 in layout.numeric and numbers.is_word(cells[0])
            is_shifted = not is_labelled and any(map(numbers.is_number, cells[1:]))
            cells = cells[:1]
        else:
            is_shifted = len(cells) > width and any(map(numbers.is_number, cells[last + 1 :]))
        if is_shifted:
            raise InputError(
                f"{self.path}, line {row.start + 1} has {len(row.cells)} values, but most lines "
                f"have {layout.width}. Mend the line, or remove it."
            )
        return (cells + width * [""])[:width]

    def _choose_marks(
        self, texts: list[str], given: str | None
    ) -> tuple[list[str], dict[int, str]]:
        """Return each column's decimal mark, and any ambiguous marks by column number.

        A column that has no evidence of its own follows the others, if they agree.
        """
        if given:
            return len(texts) * [given], {}
        evident = [
            numbers.evident_mark(cell[0] for cell in re.finditer("[^\0]+", text))
            if "." in text or "," in text
            else None
            for text in texts
        ]
        seen = {mark for mark in evident if mark}
        if len(seen) == 1:
            return len(texts) * [*seen], {}

        usual = "."
        doubts: dict[int, str] = {}
        for mark in ".,":
            counts = {
                number: numbers.count_doubtful(text.split("\0"), mark)
                for number, (text, known) in enumerate(zip(texts, evident, strict=True), start=1)
                if not known and mark in text
            }
            grouped, bare = np.sum([(0, 0), *counts.values()], axis=0)
            if not grouped or (mark == "." and self._layout.delimiter == ","):
                continue
            if min(grouped, bare) >= numbers.LEAST_GROUPED:
                usual = numbers.OTHER_MARK[mark]
                self.notices.append(f"Read numbers like 1{mark}040 as thousands, like 1040.")
            elif bare or mark == ",":
                doubts |= {number: mark for number, (count, _) in counts.items() if count}
            elif self._layout.delimiter == ";":
                self.notices.append(
                    "Read numbers like 1.040 as decimals. If they are thousands, set "
                    "data.decimal=comma."
                )
        return [mark or usual for mark in evident], doubts

    def _drop_totals(self) -> None:
        """Blank a last row that is the sum of those above it, whatever its label."""
        sums = [
            (column.values[-1], np.nansum(column.values[:-1]))
            for column in self.columns
            if np.isfinite(column.values[-1])
        ]
        if len(self._spans) > 10 and len(sums) > 1 and all(total for total, _ in sums):
            totals, expected = np.transpose(sums)
            if np.allclose(totals, expected, rtol=1e-6, atol=0):
                for column in self.columns:
                    column.values[-1] = np.nan

    def _refuse_second_table(self) -> None:
        """Refuse a second, different header: the columns below it would mean something else."""
        layout = self._layout
        above = {line.strip() for line in self._lines[: layout.start]}
        is_blank = [np.isnan(c.values) for c in self.columns if c.number - 1 in layout.numeric]
        for row in np.flatnonzero(np.logical_and.reduce(is_blank)).tolist():
            cells = self._cells(row)
            words = {c for i, c in enumerate(cells) if i in layout.numeric and numbers.is_word(c)}
            is_sentence = layout.delimiter == " " and words.isdisjoint(layout.names)
            is_header = len(words) == len(layout.numeric) > 1 and not is_sentence
            if is_header and self._lines[self._spans[row, 0]].strip() not in above:
                raise InputError(
                    f"{self.path}, line {self._spans[row, 0] + 1} begins a second table, with "
                    "another header. Save each table as a file of its own."
                )

    def row_numbers(self, rows: Indices) -> Indices:
        return self._spans[rows, 0] + 1

    def check(self, column: Column, rows: Indices) -> None:
        if mark := self._doubts.get(column.number):
            cells = ((row, self._cell(column, row)) for row in rows)
            for row, cell in cells:
                if numbers.GROUPED[mark].fullmatch(cell):
                    raise InputError(
                        f"{self.path}, line {self._spans[row, 0] + 1}, column {column.number} "
                        f"holds {cell!r}, in which {mark!r} could mark decimals or thousands. Name "
                        "the file's decimal mark: data.decimal=point or data.decimal=comma."
                    )
        super().check(column, rows)

    def describe_fault(self, column: Column, row: int) -> str:
        cell = self._cell(column, row)
        if cell.lower() in numbers.MISSING:
            return "has a missing value. Fill it in, remove the row"
        mark = "point" if self._marks[column.number - 1] == "." else "comma"
        kind = f"a number with a decimal {mark}" if numbers.is_number(cell) else "a finite number"
        return f"holds {printable(cell)[:30]!r}, which is not {kind}. Mend it, remove the row"

    def _cells(self, row: int) -> list[str]:
        lines = self._lines[slice(*self._spans[row])]
        return next(split_rows(self.path, lines, self._layout.delimiter, 0, len(lines))).cells

    def _cell(self, column: Column, row: int) -> str:
        cells = self._cells(row)
        return cells[column.number - 1] if column.number <= len(cells) else ""

    def write(
        self, target: Path, channels: Sequence[Column], rows: Indices, samples: Floats
    ) -> list[str]:
        """Write a copy in which only the channels' numbers change, and no other character."""
        with atomic_write(target) as file:
            file.write(self._byte_order_mark)
            for line in self._rewrite(channels, rows, samples):
                file.write(line.encode(self._encoding))
        return []

    def _rewrite(self, channels: Sequence[Column], rows: Indices, samples: Floats) -> Iterator[str]:
        delimiter = self._layout.delimiter
        indices = [channel.number - 1 for channel in channels]
        decimals = [self._decimals[index] + EXTRA_DECIMALS for index in indices]
        # Never write three decimals, which could be read as a group of thousands.
        form = " ".join(f"%.{4 if count == 3 else count}f" for count in decimals)
        with_comma = [place for place, index in enumerate(indices) if self._marks[index] == ","]
        # The csv module cannot give cells back with their own quotes and padding.
        spaced = delimiter == " "
        raw_cell = re.compile(
            r'[ \t]*(?:"(?:[^"]|"")*"|[^ \t])[^ \t]*[ \t]*'
            if spaced
            else rf'(?:^|[{delimiter}])((?: *"(?:[^"]|"")*")?[^{delimiter}]*)'
        )
        done = 0
        for row, (start, end), values in zip(
            rows, self._spans[rows].tolist(), samples, strict=True
        ):
            if all(c.values[row] == value for c, value in zip(channels, values, strict=True)):
                continue
            yield from self._lines[done:start]
            line, done = "".join(self._lines[start:end]), end
            cells = raw_cell.findall(line) if spaced or '"' in line else line.split(delimiter)
            texts = (form % tuple(values.tolist())).split(" ")
            for place in with_comma:
                needs_quotes = delimiter == "," and '"' not in cells[indices[place]]
                text = texts[place].replace(".", ",")
                texts[place] = f'"{text}"' if needs_quotes else text
            for index, text in zip(indices, texts, strict=True):
                cells[index] = cells[index].replace(cells[index].strip(' "\t\r\n'), text)
            yield ("" if spaced else delimiter).join(cells)
        yield from self._lines[done:]


def _read_lines(path: Path) -> tuple[list[str], bytes, str]:
    """Return the file's lines with their endings, its byte-order mark if any, and its encoding."""
    content = path.read_bytes()
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_LINES:
        raise InputError(f"{path} is over the limit of {MAX_LINES:,} lines. Use a part of it.")
    decoded = UnicodeDammit(content, user_encodings=ENCODINGS)
    text = decoded.unicode_markup or ""
    if "\0" in text:
        line = len(LINE.findall(text, 0, text.index("\0") + 1))
        raise InputError(
            f"{path} is not delimited text: line {line} has a NUL character. Remove that, or "
            "export the recording as .csv, .edf, .bdf, .wav or .npy."
        )
    mark = content[: len(content) - len(decoded.detector.markup)]
    return LINE.findall(text), mark, decoded.original_encoding or "utf-8"


def _stated_rate(preamble: str) -> float | None:
    """Read the sampling rate in Hz from a line like "%Sample Rate = 250 Hz" above the table."""
    for match in STATED_RATE.finditer(preamble):
        if match[0].lower().startswith(("sampl", "fs")) or re.match(r"rate.*hz", match[0], re.I):
            return float(match[1]) * (1000 if (match[2] or "").lower() == "khz" else 1) or None
    return None
