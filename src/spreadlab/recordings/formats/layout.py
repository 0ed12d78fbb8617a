"""Finding the table in a text file: its delimiter, its header, and which lines hold samples.

Lines from all over the file show what a row of samples looks like. Every other line is a note: a
title, a setting, an event or a summary. The header is the note above the samples that best names
their columns.
"""

import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np

from spreadlab.errors import InputError
from spreadlab.recordings.channels import CLOCK_NAME, MARKER_NAME, is_unit, unit_in_name
from spreadlab.recordings.formats import Indices, printable, require_within_limits
from spreadlab.recordings.formats.numbers import Notation, is_number, is_word

DELIMITERS = "\t;,| "  # the last stands for any run of spaces and tabs
QUOTED = r'"(?:[^"]|"")*"'
# A cell, with its quotation marks and padding.
CELL = {d: re.compile(rf"(?:^|[{d}])((?: *{QUOTED})?[^{d}]*)") for d in DELIMITERS}
CELL[" "] = re.compile(rf"[ \t]*(?:{QUOTED}|[^ \t\r\n])[^ \t]*(?:[ \t\r\n]*$)?")
STRETCHES, STRETCH = 12, 10  # so many stretches of so many lines show what samples look like
MAX_LINES = 2**24
MAX_SETTINGS = 3  # the most rows of bare numbers that are taken for an instrument's settings
# A comment's start. It does not match a spreadsheet's #N/A or #DIV/0!.
COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//)[#%/ ]*")
DIGIT = re.compile(r"[-+.]?\d")
SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|median|std|sd|min|max|count):?", re.I)


def split(line: str, delimiter: str) -> list[str]:
    """Split a line into cells, without their padding and quotation marks."""
    cells = map(str.strip, CELL[delimiter].findall(line))
    return [c[1:-1].replace('""', '"').strip() if c[:1] == c[-1:] == '"' else c for c in cells]


class Lines:
    """Lines in one buffer, which unlike a list gives its memory back. `filled` are not blank."""

    def __init__(self, path: Path, chunks: Iterable[list[bytes]]):
        content, lengths, is_blank = io.BytesIO(), [np.zeros(1, int)], bytearray()
        for lines in chunks:
            content.write(b"".join(lines))
            lengths.append(np.fromiter(map(len, lines), int, len(lines)))
            is_blank.extend(map(bytes.isspace, lines))
            if len(is_blank) > MAX_LINES:
                raise InputError(f"{path} is over the limit of {MAX_LINES:,} lines. Use a part.")
        self._content, self._starts = content.getvalue(), np.concatenate(lengths).cumsum()
        self.lengths = np.diff(self._starts)
        self.filled = np.flatnonzero((self.lengths > 0) & ~np.frombuffer(is_blank, bool))

    def __getitem__(self, line: int) -> bytes:
        return self._content[self._starts[line] : self._starts[line + 1]]

    def take(self, lines: Indices) -> list[bytes]:
        ends = zip(self._starts[lines].tolist(), self._starts[lines + 1].tolist(), strict=True)
        return [self._content[start:end] for start, end in ends]

    def join(self, lines: Indices) -> bytes:
        if len(lines) and lines[-1] - lines[0] == len(lines) - 1:
            return self._content[self._starts[lines[0]] : self._starts[lines[-1] + 1]]
        return b"".join(self.take(lines))

    def having(self, mark: str, count: int = 1) -> Iterator[int]:
        """Yield the lines that have a mark at least `count` times."""
        lines = map(int, self.filled if mark.encode() in self._content else self.filled[:0])
        return (line for line in lines if self[line].count(mark.encode()) >= count)


class Layout:
    """Where the table is in `lines`, whose first `skip_rows` are known to be above its header.

    The samples begin at `start`, and most have `width` cells, with numbers in those that `numeric`
    indexes. `examples` are the cells of some of them. `names` and `units` cover every column.
    """

    def __init__(self, path: Path, lines: Lines, skip_rows: int | None = None):
        self.path, self.lines, self._top = path, lines, skip_rows or 0
        self._filled = lines.filled[lines.filled >= self._top]
        self._study_samples()
        self.start, is_numbered = self._find_start()
        above = [line for line in range(self._top, self.start) if any(self.cells(line))]
        self._head = {line: self._align(line) for line in above}
        self.header = above[-1] if is_numbered else self._find_header(skip_rows is not None)
        names = [] if self.header is None else self._head[self.header]
        names = _padded(names, max(self.width, len(names)))
        self.names = [printable(re.sub(r"^'(.*)'$", r"\1", name)) for name in names]
        self.units = [unit_in_name(name) for name in self.names]
        notes = [line for line in above if line != self.header and not self.is_comment(line)]
        for row in filter(self._are_units, map(self._head.__getitem__, notes)):
            self.units = [printable(cell.strip("'()[]*-")) for cell in _padded(row, len(names))]
        self.skipped = [line for line in notes if any(map(DIGIT.match, self.cells(line)))]
        bare = [line for line in self.skipped if not any(map(is_word, self.cells(line)))]
        if len(bare) > MAX_SETTINGS:
            raise self._wrong_width(bare[0])

    def cells(self, line: int) -> list[str]:
        return split(self.lines[line].decode(), self.delimiter) or [""]

    def _held(self, cells: Sequence[str]) -> list[str]:
        """Return the cells in which samples have their numbers."""
        return [cells[index] for index in self.numeric if index < len(cells)]

    def _study_samples(self) -> None:
        """Find the delimiter that makes the most text into numbers, and the rows' usual form."""
        count = len(self._filled)
        starts = np.linspace(0, max(count - STRETCH, 0), STRETCHES).astype(int)
        chosen = np.unique(starts[:, None] + np.arange(min(STRETCH, count)))
        texts = [line.decode() for line in self.lines.take(self._filled[chosen])]
        scores = {d: sum(_score(text[:200], d) for text in texts) for d in DELIMITERS}
        # Spaces can score slightly higher than the true delimiter, by finding numbers in a title.
        self.delimiter = next(d for d in DELIMITERS if scores[d] >= 0.9 * max(scores.values()))
        rows = [split(text, self.delimiter) for text in texts]
        require_within_limits(self.path, count, mode([*map(len, rows), 0]))
        found = [[index for index, cell in enumerate(row) if is_number(cell)] for row in rows]
        if not (counts := sorted(filter(None, map(len, found)))):
            raise InputError(f"{self.path} holds no rows of numbers from line {self._top + 1} on.")
        full = [n for n in range(len(rows)) if 2 * len(found[n]) > counts[3 * len(counts) // 4]]
        self.width = mode(len(rows[n]) for n in reversed(full))
        full = [n for n in full if len(rows[n]) == self.width]
        self.examples = [rows[n] for n in full]
        held = Counter(index for n in full for index in found[n])
        self.numeric = sorted(i for i in held if 2 * held[i] >= len(full)) or sorted(held)
        self._filled_width = mode(map(_filled_width, self.examples))
        self._is_quoted = all(re.match(rf'{QUOTED}[^"]+\d', texts[n]) for n in full)
        # Whether the first column holds times or counts, so that a word there labels a note.
        is_dated = 2 * sum(row[0][:1].isdigit() for row in self.examples) > len(full)
        self.is_stamped = self._rises(0) if 0 in self.numeric else is_dated

    def _rises(self, index: int) -> bool:
        steps = np.diff([_value(row[index]) for row in self.examples])
        return bool(np.sum(steps > 0) > max(1, 4 * int(np.sum(steps < 0))))

    def is_comment(self, line: int) -> bool:
        """Whether a line is a comment, and not a row whose label begins with a sign like #."""
        if not COMMENT.match(self.lines[line].decode()):
            return False
        cells = self.cells(line)
        is_row = len(cells) == self.width and all(map(is_number, self._held(cells)))
        return not is_row or 0 in self.numeric or self.is_stamped

    def _is_note(self, line: int) -> bool:
        """Whether a line is something other than a row of samples, be that whole or faulty."""
        cells = self.cells(line)
        held, label = self._held(cells), cells[0]
        count, is_short = sum(map(is_number, held)), len(held) < len(self.numeric)
        if not any(cells) or self.is_comment(line):
            return True
        if count <= (self.is_stamped and is_number(label)):  # no samples, if perhaps a time
            return is_short or any(map(is_word, held))
        if SUMMARY.fullmatch(summary := next(filter(None, cells))):
            return sum(summary in row for row in self.examples) < 2  # "max" may be a condition
        if self.is_stamped or not is_word(label):
            return is_word(label) and label[0].isalpha()
        if 0 not in self.numeric:  # samples have labels too
            return is_short and count == 1
        return not self.numeric[-1] < _filled_width(cells) <= self.width or label[-1] in "=:"

    def _can_begin(self, line: int) -> bool:
        """Whether a line can be the first samples. A faulty one can, so that it is refused."""
        held = self._held(cells := self.cells(line))
        numbers = [cell for cell in held if is_number(cell)]
        if self._is_note(line) or len(held) < len(self.numeric) or not any(cells[1:] or cells):
            return False
        # Whole numbers beside words or under no time are names or settings: "A1,A2,3" or ",0,1,2".
        if any(map(is_word, held)) or (self.is_stamped and not cells[0]):
            is_most = 2 * len(numbers) > len(held) and bool(cells[0])
            return is_most or not all(map(str.isdigit, numbers))
        return bool(numbers)

    def _find_start(self) -> tuple[int, bool]:
        """Find the first samples, and whether a header of numbers is just above them."""
        lines = self._filled
        start = next(filter(self._can_begin, lines), -1)
        known = [self._align(line) for line in lines[lines < start]]
        below = lines[lines > start]
        # A few rows of numbers above a header are settings.
        for line in below[: min(MAX_SETTINGS, len(below) // 4) * (start >= 0)]:
            if self._is_new_header(line, known):
                start = next(filter(self._can_begin, below[below > line]), -1)
        if (start := int(start)) < 0:
            raise InputError(f"{self.path} holds no rows of numbers below its header.")
        # Between spaces, any title can look like names.
        is_apart = self.delimiter == " " and start - 1 not in lines
        is_named = any(map(self._are_names, known)) and not is_apart
        return (start + 1, True) if not is_named and self._is_numbered(start) else (start, False)

    def _is_numbered(self, line: int) -> bool:
        """Whether a row is 0, 1, 2, ..., or is in order and unlike samples, as wavelengths are."""
        held = self._held(cells := self.cells(line))
        values = np.array([*map(_value, held)])
        rest = np.array([[*map(_value, self._held(row))] for row in self.examples if row != cells])
        if not _is_ordered(held) or not len(rest):
            return False
        low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
        if len(rest) >= 10 and np.mean((values < 2 * low - high) | (values > 2 * high - low)) > 0.5:
            return True
        if np.ptp(steps := np.diff(values)) or not "".join(held).isdigit():
            return False
        is_round = np.mean(rest % math.gcd(*map(int, values)) == 0) < 0.2
        return bool((steps[0] == 1 and values[0] <= 1) or (len(values) > 2 and is_round))

    def _align(self, line: int) -> list[str]:
        """Match a note's cells to the columns. Return nothing if they do not fit."""
        text = self.lines[line].decode()
        choices = [split(text, self.delimiter)]
        if comment := COMMENT.match(text):  # numpy.savetxt's header need not use the delimiter
            text = text[comment.end() :]
            choices = [split(text, self.delimiter), text.split(), *choices]
        if self.delimiter == " ":  # names may contain spaces if wider gaps separate them
            choices.append(re.split(r"\s{2,}|\t", text.strip()))
        for cells in filter(any, choices):
            names = cells[: _filled_width(cells)]
            if names[0].endswith(("=", ":")):  # a label, whether or not there is a column of times
                if 0 <= (spare := self._filled_width - len(names) + 1) <= 2 * self.is_stamped:
                    return [*spare * [""], *names[1:]]
            elif len(names) == self._filled_width - 1 and self._has_row_names(names[0]):
                return ["", *names]
            elif len(cells) >= self._filled_width and self._has_room_for(names):
                return names
        return []

    def _has_row_names(self, first_name: str) -> bool:
        """Whether the first column has no name: it names the rows, as in R, or holds a date."""
        labels = [row[0] for row in self.examples]
        if self.delimiter == " " and self.is_stamped and self.numeric[0] > 1:
            return True
        is_counter = self.is_stamped and "".join(labels).isdigit()
        is_text = 0 not in self.numeric and len(set(labels)) == len(labels)
        is_named = CLOCK_NAME.fullmatch(first_name) and not self._rises(1)
        return self._is_quoted or ((is_counter or is_text) and not is_named)

    def _has_room_for(self, names: list[str]) -> bool:
        """Whether there is a column for each name. Rows with no event may leave off the last."""
        return all(map(MARKER_NAME.fullmatch, names[self.width :])) or any(
            len(row) == len(names) and all(map(is_number, self._held(row)))
            for row in map(
                self.cells, islice(self.lines.having(self.delimiter, len(names) - 1), 1000)
            )
        )

    def _labels(self, cells: list[str]) -> list[str]:
        """Return what a note says of each column of numbers, other than a first one of times."""
        held = self._held(cells)[self.is_stamped and 0 in self.numeric :]
        return [cell for cell in held if cell.strip("*-")]

    def _are_names(self, cells: list[str]) -> bool:
        return 2 * sum(map(is_word, self._held(cells))) > len(self.numeric) - self.is_stamped

    def _are_units(self, cells: list[str]) -> bool:
        return 2 * sum(map(is_unit, labels := self._labels(cells))) > len(labels)

    def _rank(self, cells: list[str]) -> int:
        """Rank a possible header by its distinct names. Units and ranges, like 2 V, are none."""
        labels = set(self._labels(cells))
        return 0 if all(is_unit(re.sub(r"^[\d.,]+ ", "", c)) for c in labels) else len(labels)

    def _find_header(self, is_told: bool) -> int | None:
        """Choose the best of the possible headers and, of equals, the nearest to the samples."""
        ranks = {
            line: (self._rank(cells), self.delimiter.encode() in self.lines[line])
            for line, cells in self._head.items()
            if self._are_names(cells)
            and not (self.is_comment(line) and re.search("[:=]", "".join(cells)))
        }
        if is_told and self._top in ranks:
            return self._top
        if ranks:
            *others, best = sorted(ranks, key=ranks.__getitem__)
            rivals = [n for n in others if ranks[n] == ranks[best] and not self.is_comment(n)]
            if rivals and self.is_comment(best) and best - 1 in self._filled:
                raise InputError(
                    f"{self.path}: line {rivals[-1] + 1} or line {best + 1} could be the header. "
                    f"Set data.skip_rows={rivals[-1]} or data.skip_rows={best}."
                )
            return best
        if not self._head or self.is_comment(last := max(self._head)):
            return None
        if _is_ordered(self._held(self._head[last])):
            return last
        cells = list(filter(None, self.cells(last)))
        are_names = all(is_word(cell) and not re.search("[:=]", cell) for cell in cells)
        if are_names and len(cells) > 1 and last == self.start - 1:
            raise InputError(
                f"{self.path}, line {last + 1} has {len(cells)} names, but line {last + 2} has "
                f"{self._filled_width} values. Give each column one name, or set "
                f"data.skip_rows={last + 1} to read the table without that line."
            )
        return None

    def _is_new_header(self, line: int, known: Collection[list[str]]) -> bool:
        """Whether a line gives the columns names or units that are not among the `known` ones."""
        cells = self._align(line)
        is_whole = self._rank(cells) == len(self._labels(cells)) > 1 or self._are_units(cells)
        is_wordy = self._are_names(cells) and not any(map(is_number, self._held(cells)))
        return is_whole and is_wordy and cells not in known and not self.is_comment(line)

    def holds_samples(self, line: int, is_last: bool) -> bool:
        """Whether an unusual line among the samples is one of them. Refuses one that misleads."""
        cells = self.cells(line)
        if self._is_note(line):
            is_sentence = self.delimiter == " " and set(cells).isdisjoint(self.names)
            if not is_sentence and self._is_new_header(line, self._head.values()):
                raise InputError(
                    f"{self.path}, line {line + 1} begins a second table, with another header. "
                    f"Save each as a file, or set data.skip_rows={line} to read from there."
                )
            return False
        rest = cells[self.numeric[-1] :]
        is_open = not self.lines[line].endswith((b"\n", b"\r"))
        if is_last and (not rest or (is_open and rest in ([""], ["-"]))):  # the line was cut off
            return False
        if not rest or (len(cells) > len(self.names) and any(map(is_number, rest[1:]))):
            raise self._wrong_width(line)
        return True

    def _wrong_width(self, line: int) -> InputError:
        skip = f", or set data.skip_rows={max(line + 1, self.start)}" if line <= self.start else ""
        return InputError(
            f"{self.path}, line {line + 1} has {len(self.cells(line))} values, but most lines have "
            f"{self.width}. Mend the line or remove it{skip}."
        )


def _score(line: str, delimiter: str) -> float:
    """Score a delimiter by how many of a line's characters it puts in numbers.

    A lone number counts for almost nothing, because it may be an unsplit line such as 100,200.
    """
    cells = split(line, delimiter) if delimiter in line or delimiter == " " else []
    numbers = [cell for cell in cells if is_number(cell)]
    return sum(map(len, numbers)) if len(numbers) > 1 else 0.01 * len(numbers) * (len(cells) > 1)


def _filled_width(cells: Sequence[str]) -> int:
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1]), 0)


def _padded(cells: list[str], width: int) -> list[str]:
    return (cells + width * [""])[:width]


def _value(cell: str) -> float:
    """Parse a cell before the decimal mark is known, well enough to tell a header from samples."""
    value = min(Notation(".").parse(cell), Notation(",").parse(cell), key=abs)
    return value if math.isfinite(value) else math.nan


def _is_ordered(cells: list[str]) -> bool:
    values = [_value(cell) for cell in cells if is_number(cell)]
    steps = np.diff(values)
    return len(values) > 1 and min(values) >= 0 and bool(steps.min() > 0 or steps.max() < 0)
