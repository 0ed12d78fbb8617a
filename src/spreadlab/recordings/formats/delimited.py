"""Delimited text, as spreadsheets and instruments write it."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from spreadlab.errors import InputError
from spreadlab.files import atomic_write
from spreadlab.recordings.formats import (
    Column,
    Floats,
    Indices,
    RecordingFile,
    blocks,
    name_runs,
    numbers,
    printable,
    require_within_limits,
    stack,
)
from spreadlab.recordings.formats.layout import CELL, Layout, Lines, split

ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # for a file with no byte-order mark
MAX_LINES_IN_CELL = 50
FOOTER_LINES = 10  # in which a summary may look just like samples
CHUNK = 2**18  # characters, whose numbers fit in the cache
BYTES_AT_ONCE = 2**23
PLAIN: dict[str, Any] = {"index_col": False, "skipinitialspace": True, "low_memory": False}
if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
    PLAIN["float_precision"] = "round_trip"  # or the last bit can be wrong
SWAP_MARKS = bytes.maketrans(b".,", b",.")
# Output gets more decimals than the input, or a correction below half its last digit would be lost.
EXTRA_DECIMALS = 2
# A line in which a cell begins with a quotation mark that is not closed.
OPEN_QUOTE = re.compile(rb'(?:[^"]++|(?<=[^,;|\t ])"|"(?:[^"]++|"")*+")*+"')
STATED_TIMING = re.compile(
    r"(?:^\W*|(?P<of>(?<![a-z])sampl(?:e|ing)[ _]?)|\b(?=fs|srate|sfreq))"
    r"(?P<what>rate|freq(?:uency)?|interval|period|fs|srate|sfreq)"
    r"[ _]?(?:[(\[]?(?P<named>k?Hz|m?s)[)\]]?)?[\"\t :=,;|]+"
    r"(?P<value>\d[\d.,]*?(?:e[-+]?\d+)?) ?(?P<unit>k?Hz|m?s)?(?=[\"\s,;|]*$|[,;|]? +[a-z(])",
    re.I | re.M,
)


class DelimitedFile(RecordingFile):
    """A table in a text file.

    `decimal` is "point" or "comma", and `skip_rows` counts the lines above the header. Both are
    found from the file unless they are given.
    """

    row_word = "line"

    def __init__(self, path: Path, decimal: str | None = None, skip_rows: int | None = None):
        super().__init__(path)
        self._byte_order_mark, self._encoding = _find_encoding(path)
        lines = Lines(path, self._read_chunks())
        layout = Layout(path, lines, skip_rows)
        self._delimiter, self._width = layout.delimiter, layout.width
        last_names = [layout.names[index] for index in layout.numeric[-2:]]
        if layout.header is not None and all(map(numbers.is_number, last_names)):
            self.notices.append(f"Took the numbers in row {layout.header + 1} for the header.")
        # In a table of whole numbers, only a few rows may show what a mark means.
        marked = chain(islice(lines.having("."), 30), islice(lines.having(","), 30))
        rows = [layout.cells(line) for line in marked if line >= layout.start]
        rows = [row for row in rows if len(row) >= layout.width]
        rows = layout.examples + [row for row in rows if row not in layout.examples]
        examples = [[row[i] for row in rows if i < len(row)] for i in range(len(layout.names))]
        given = numbers.MARKS.get(decimal or "")
        self._notations, notices = numbers.find_notations(examples, layout.numeric, given)
        self.notices += notices

        # A column with nine words to each number is text, and is not parsed.
        is_text = [
            index not in layout.numeric
            and sum(map(numbers.is_word, cells)) > max(9 * sum(map(numbers.is_number, cells)), 1)
            for index, cells in enumerate(examples)
        ]
        values = self._read_values(layout, is_text)
        rate = _stated_rate(lines.join(np.arange(layout.start)).decode())
        for index, column in enumerate(values):
            name, unit = layout.names[index], layout.units[index]
            self.columns.append(Column(index + 1, column, name, unit, rate, is_text[index]))
        # A delimiter at the end of every line makes a last column with neither a name nor values.
        while len(self.columns) > layout.numeric[-1] + 1 and _is_blank(self.columns[-1]):
            self.columns.pop()

    def _read_chunks(self) -> Iterator[list[bytes]]:
        """Yield the lines in UTF-8, with their endings, some at a time.

        A line is joined to those that continue a quoted cell, and they are left empty.
        """
        with self.unchanged_path().open(encoding=self._encoding, newline="") as file:
            file.read(len(self._byte_order_mark.decode(self._encoding)))
            while text := file.read(CHUNK) + file.readline():
                has_quotes = '"' in text
                for _ in range(MAX_LINES_IN_CELL):  # do not end inside a cell
                    if not has_quotes or not text.count('"') % 2:
                        break
                    text += file.readline()
                lines = text.encode().splitlines(keepends=True)
                for first in range(len(lines)) if has_quotes else ():
                    _join_quoted(lines, first)
                yield lines

    def _read_values(self, layout: Layout, is_text: list[bool]) -> Floats:
        """Parse the samples in blocks, and ask the layout about each line that is not as usual."""
        lines = layout.lines
        body = lines.filled[lines.filled >= layout.start]
        require_within_limits(self.path, len(body), len(is_text))
        values = np.full((len(is_text), len(body)), np.nan)
        is_sample = np.ones(len(body), bool)
        parsed = [index for index, flag in enumerate(is_text) if not flag]
        for block in blocks(len(body), int(lines.lengths[body].mean()), BYTES_AT_ONCE):
            chosen = body[block]
            if b'"' in (content := lines.join(chosen)):  # a stray one would make pandas join lines
                texts = lines.take(chosen)
                content = b"".join(t.replace(b'"', b"'") if _is_open(t) else t for t in texts)
            for index, column in zip(parsed, self._parse(content, parsed), strict=True):
                values[index, block] = column
            widths = _count_cells(content, lines.lengths[chosen], self._delimiter)
            is_unusual = (widths != self._width) | np.isnan(values[layout.numeric, block]).any(0)
            if layout.is_stamped and 0 not in layout.numeric:
                is_unusual |= [not t.lstrip(b' "')[:1].isdigit() for t in lines.take(chosen)]
            is_unusual[-FOOTER_LINES:] = True
            for row in block.start + np.flatnonzero(is_unusual):
                is_sample[row] = layout.holds_samples(int(body[row]), row == len(body) - 1)
        is_sample[-1:] &= not _ends_in_totals([values[index] for index in layout.numeric])

        others = [n for n in body[~is_sample] if any(layout.cells(n)) and not layout.is_comment(n)]
        if skipped := layout.skipped + others:
            named = name_runs("line", np.array(skipped) + 1)
            self.notices.append(f"Skipped {named}, where there is no whole row of samples.")
        self._lines = body[is_sample]
        return values if is_sample.all() else values.compress(is_sample, axis=1)

    def _parse(self, content: bytes, indices: list[int]) -> Iterator[Floats]:
        """Yield the values in these columns. pandas reads plain numbers, and leaves the rest."""
        marks = [self._notations[index].mark for index in indices]
        mark = max(".,", key=marks.count)
        swap = SWAP_MARKS if mark == "," else None
        delimiter = self._delimiter.encode()
        header = delimiter.join(b"%d" % index for index in range(len(self._notations))) + b"\n"
        content = header + content
        own = [index for index in indices if not self._notations[index].is_plain(mark)]
        table = pd.read_csv(
            io.BytesIO(content.translate(swap) if swap else content),
            sep=r"\s+" if delimiter == b" " else delimiter.translate(swap).decode(),
            usecols=indices,
            dtype={str(index): str for index in own} or None,
            **PLAIN,
        )
        for index, (_, column) in zip(indices, table.items(), strict=True):
            if column.dtype.kind in "iuf":
                yield column.to_numpy()
                continue
            codes, cells = pd.factorize(column)  # a missing cell gets −1
            texts = (str(cell).encode().translate(swap).decode().strip() for cell in cells.tolist())
            yield np.array([*map(self._notations[index].parse, texts), np.nan])[codes]

    def row_numbers(self, rows: Indices) -> Indices:
        return self._lines[rows] + 1

    def describe_fault(self, column: Column, row: int) -> str:
        line = self._lines[row]
        text = next(islice(chain.from_iterable(self._read_chunks()), line, None))
        cells = split(text.decode(), self._delimiter)
        cell = "".join(cells[column.number - 1 : column.number])
        if cell.lower() in numbers.MISSING:
            return "has a missing value. Fill it in, remove the row"
        holds = f"holds {printable(cell)[:30]!r}"
        choose = "Name the file's decimal mark, data.decimal=point or data.decimal=comma"
        if mark := numbers.ambiguous_mark(cell):
            return f"{holds}, in which {mark!r} could mark decimals or thousands. {choose}"
        if numbers.is_number(cell) and np.isinf(self._notations[column.number - 1].parse(cell)):
            name = "point" if self._notations[column.number - 1].mark == "." else "comma"
            return f"{holds}, which is not a number with a decimal {name}. {choose}, mend the cell"
        skip = f", skip it with data.skip_rows={line + 1}" if row == 0 else ""
        return f"{holds}, which is not a finite number. Mend it, remove the row{skip}"

    def write(
        self, target: Path, channels: Sequence[Column], rows: Indices, samples: Floats
    ) -> list[str]:
        """Write a copy in which only the channels' numbers change."""
        decimals = np.zeros(len(channels), np.int64)
        is_changed = np.zeros(len(rows), bool)
        has_changed = np.zeros(len(channels), bool)
        for block in blocks(len(rows), len(channels), 2**17):
            old = stack(channels, rows[block])
            differs = old != samples[block]
            is_changed[block] = differs.any(axis=1)
            has_changed |= differs.any(axis=0)
            numbers.raise_decimals(decimals, old[is_changed[block]])
        decimals += EXTRA_DECIMALS
        decimals += decimals == 3  # three could be read as a group of thousands
        order = sorted(
            np.flatnonzero(has_changed).tolist(), key=lambda place: channels[place].number
        )
        indices = [channels[place].number - 1 for place in order]
        changed, start = np.flatnonzero(is_changed), 0
        places = self._lines[rows[changed]]
        with atomic_write(target) as file:
            file.write(self._byte_order_mark)
            for lines in self._read_chunks():
                block = slice(*np.searchsorted(places, [start, start + len(lines)]))
                if len(new := samples[changed[block]].take(order, axis=1)):
                    texts = numbers.format_rows(new, decimals[order])
                    self._replace(lines, (places[block] - start).tolist(), indices, texts)
                file.write(b"".join(lines).decode().encode(self._encoding))
                start += len(lines)
        return []

    def _replace(
        self, lines: list[bytes], changed: list[int], indices: list[int], texts: bytes
    ) -> None:
        """Put `texts`, which are lines of CSV, in the cells `indices` of the `changed` lines."""
        marks = [self._notations[index].mark for index in indices]
        first, after = indices[0], self._width - 1 - indices[-1]
        # Adjacent channels in a line with no quotation marks can be replaced in one piece.
        gap = self._delimiter.encode()
        gap += b" " if gap != b" " and gap + b" " in lines[changed[0]] else b""
        is_run = first + len(indices) + after == self._width and len(set(marks)) == 1
        is_run &= marks[0] != self._delimiter
        run = texts.translate(bytes.maketrans(b",.", gap[:1] + marks[0].encode()))
        run = run.replace(gap[:1], gap) if gap[1:] else run
        pieces = zip(changed, run.split(b"\n"), strict=False)
        rows: list[bytes] = []
        for place, (number, piece) in enumerate(pieces):
            line = lines[number]
            is_plain = gap != b" " or not (line[:1] == gap or b"\t" in line or b"  " in line)
            if is_run and is_plain and line.count(gap) == self._width - 1 and b'"' not in line:
                start = len(line) - len(line.split(gap, first)[-1])
                end = len(line.rsplit(gap, after)[0] if after else line.rstrip())
                lines[number] = line[:start] + piece + line[end:]
                continue
            rows = rows or texts.split(b"\n")
            cells = CELL[self._delimiter].findall(line.decode())
            for index, mark, text in zip(
                indices, marks, rows[place].decode().split(","), strict=True
            ):
                text = text.replace(".", mark)
                if mark == self._delimiter and '"' not in cells[index]:
                    text = f'"{text}"'
                cells[index] = cells[index].replace(cells[index].strip().strip('" '), text)
            lines[number] = self._delimiter.strip(" ").join(cells).encode()


def _find_encoding(path: Path) -> tuple[bytes, str]:
    """Return a file's byte-order mark, if any, and its encoding. Refuse one that is no table."""
    content = path.read_bytes() or b"\n"
    decoded = UnicodeDammit(content, user_encodings=ENCODINGS)
    text = decoded.unicode_markup or ""
    if (nul := text.find("\0")) >= 0:
        raise InputError(
            f"{path} is not delimited text: line {len(text[: nul + 1].encode().splitlines())} has "
            "a NUL character. Remove that, or export the recording as .csv, .edf, .wav or .npy."
        )
    mark = content[: len(content) - len(decoded.detector.markup)]
    return mark, decoded.original_encoding or "utf-8"


def _count_cells(content: bytes, lengths: Indices, delimiter: str) -> Indices:
    """Count the cells in each line of `content`, without regard to quotation marks."""
    codes = np.frombuffer(content, np.uint8)
    if delimiter == " ":
        is_break = np.r_[(codes[1:] <= 32) & (codes[:-1] > 32), codes[-1] > 32]
    else:
        is_break = codes == ord(delimiter)
    starts = np.cumsum(lengths) - lengths
    return np.add.reduceat(is_break.view(np.uint8), starts, dtype=np.uint16) + (delimiter != " ")


def _is_open(line: bytes) -> bool:
    return b'"' in line and bool(OPEN_QUOTE.match(line))


def _join_quoted(lines: list[bytes], first: int) -> None:
    """Join the lines of a quoted cell, unless they are rows of numbers after a stray quote."""
    reach = MAX_LINES_IN_CELL if _is_open(lines[first]) else 0
    for last in range(first + 1, min(first + reach, len(lines))):
        inside = re.split(r"[,;|\t]| (?=[-\d])", lines[last].partition(b'"')[0].decode())
        if sum(numbers.is_number(cell.strip()) for cell in inside) > 1:
            return
        if lines[last].count(b'"') % 2:
            joined = b"".join(lines[first : last + 1])
            lines[first : last + 1] = [joined, *(last - first) * [b""]]
            return


def _is_blank(column: Column) -> bool:
    return not column.name and not column.is_text and bool(np.isnan(column.values).all())


def _ends_in_totals(columns: list[Floats]) -> bool:
    """Whether the last row is the sum of those above it, whatever its label."""
    filled = [column for column in columns if len(column) > 10 and np.isfinite(column[-1])]
    is_total = (c[-1] and np.isclose(c[-1], np.nansum(c[:-1]), rtol=1e-6, atol=0) for c in filled)
    return len(filled) > 1 and all(is_total)


def _stated_rate(preamble: str) -> float | None:
    """Read the rate in Hz from a line like "%Sample Rate = 250 Hz" or "Interval= 4 ms"."""
    for match in STATED_TIMING.finditer(preamble.replace("\r", "\n")):
        what, unit = match["what"].lower(), (match["unit"] or match["named"] or "").lower()
        text = match["value"]
        is_doubtful = numbers.ambiguous_mark(text) and unit in ("", "hz")
        value = np.nan if is_doubtful else numbers.Notation("," if "," in text else ".").parse(text)
        if not 0 < value < np.inf:
            continue
        if what in ("interval", "period"):
            if unit in ("s", "ms") and (match["of"] or what == "interval"):
                return (1000 if unit == "ms" else 1) / value
        # A bare "Frequency" may be a stimulus's, and a bare "Rate" without Hz a heart's.
        elif match["of"] or what in ("fs", "srate", "sfreq") or (what == "rate" and "hz" in unit):
            return value * (1000 if unit == "khz" else 1)
    return None
