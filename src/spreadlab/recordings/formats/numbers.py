"""Numbers as text: with a decimal point or a decimal comma, and with or without thousands marks."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spreadlab.recordings.formats import Floats

MARKS = {"point": ".", "comma": ","}
OTHER_MARK = {".": ",", ",": "."}
MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "-", "--", "?"}
SPACERS = " \u00a0\u2009\u202f'’"  # in a number, these can only separate thousands
TO_ASCII = str.maketrans("＋－−–．，０１２３４５６７８９", "+---.,0123456789")
MIN_EXAMPLES = 10
MAX_DECIMALS = 15  # the digits that a float always holds


def _number_pattern(mark: str) -> re.Pattern[str]:
    fraction = rf"[{mark}]\d+"
    grouped = rf"[1-9]\d{{0,2}}(?:[{OTHER_MARK[mark]}{SPACERS}]\d{{3}})+(?:{fraction})?"
    size = rf"(?:(?:\d+(?:{fraction}|\.)?|{fraction})(?:[eE][-+]?\d+)?|{grouped})"
    return re.compile(rf"[-+]?{size}|\({size}\)|{size}-")


NUMBER = {mark: _number_pattern(mark) for mark in OTHER_MARK}
AMBIGUOUS = re.compile(r"[-+(]?[1-9]\d{0,2}([.,])\d{3}[-)]?")
BELOW_A_THOUSAND = re.compile(r"[-+(]?[1-9]\d{0,2}[-)]?")
TO_PLAIN = {
    mark: str.maketrans({mark: "."} | dict.fromkeys(f"{other}{SPACERS}()"))
    for mark, other in OTHER_MARK.items()
}


def _ascii(cell: str) -> str:
    return cell if cell.isascii() else cell.translate(TO_ASCII)


def is_number(cell: str) -> bool:
    cell = _ascii(cell)
    return bool(NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell))


def is_word(cell: str) -> bool:
    """Whether a cell holds something other than a number or a sign of a missing one."""
    return cell.lower() not in MISSING and not is_number(cell)


def ambiguous_mark(cell: str) -> str | None:
    """Return the mark in a number like 1,040, which could set off decimals or thousands."""
    return match[1] if (match := AMBIGUOUS.fullmatch(_ascii(cell))) else None


@dataclass(frozen=True)
class Notation:
    """A column's decimal `mark`, and the marks that are `doubted` in a number like 1,040."""

    mark: str
    doubted: str = ""

    def is_plain(self, mark: str) -> bool:
        """Whether any number that has no mark but this decimal `mark` can be taken as it stands."""
        return self.mark == mark and mark not in self.doubted

    def parse(self, cell: str) -> float:
        """Return a cell's value: NaN if it is no number, and infinity if it cannot be trusted.

        >>> [Notation(",").parse(cell) for cell in ("1.801,05", "1,6E+01", "rest", "1.5")]
        [1801.05, 16.0, nan, inf]
        """
        cell = _ascii(cell)
        if not NUMBER[self.mark].fullmatch(cell):
            return math.inf if is_number(cell) else math.nan
        if self.doubted and ambiguous_mark(cell) in tuple(self.doubted):
            return math.inf
        value = float(cell.rstrip("-").translate(TO_PLAIN[self.mark]))
        return -value if cell[-1] in ")-" else value


def find_notations(
    columns: Sequence[Sequence[str]], numeric: Sequence[int], given: str | None
) -> tuple[list[Notation], list[str]]:
    """Find each column's notation from some of its cells. Also returns notices.

    A column that does not show its decimal mark has the `given` one. With none given, a mark sets
    off decimals if nothing in the `numeric` columns speaks against that, and is otherwise doubted.
    """
    cells = [[_ascii(cell) for cell in column] for column in columns]
    marks = [_evident_mark(column) for column in cells]
    if given:
        return [Notation(mark or given) for mark in marks], []
    notices, is_bare = [], {}
    for mark, other in OTHER_MARK.items():
        unsure = [
            index
            for index, column in enumerate(cells)
            if not marks[index] and mark in map(ambiguous_mark, column)
        ]
        pooled = {cell for index in unsure if index in numeric for cell in cells[index]}
        # Beside 1.040, a program that writes decimals would write 980.000 or 12.5, but not 980.
        bare = sum(1 for cell in pooled if BELOW_A_THOUSAND.fullmatch(cell))
        is_bare[mark] = bare > 0
        if min(bare, sum(ambiguous_mark(cell) == mark for cell in pooled)) >= MIN_EXAMPLES:
            marks = [other if index in unsure else known for index, known in enumerate(marks)]
            notices.append(f"Read numbers like 1{mark}040 as thousands, like 1040.")

    seen = set(filter(None, (marks[index] for index in numeric)))
    if len(seen) == 1 and not is_bare[usual := min(seen)]:
        fallback = Notation(usual, OTHER_MARK[usual])
    elif seen or is_bare["."]:
        fallback = Notation(max(seen, default="."), ".,")
    else:
        fallback = Notation(".", ",")
        if any("." in map(ambiguous_mark, cells[i]) for i in numeric):
            notices.append(
                "Read numbers like 1.040 as decimals. If they are thousands, set "
                "data.decimal=comma."
            )
    return [Notation(mark) if mark else fallback for mark in marks], notices


def _evident_mark(cells: Sequence[str]) -> str | None:
    """Return the decimal mark that a column's cells show, or None.

    >>> _evident_mark(["1,040", "12,5"]), _evident_mark(["1,040.5"]), _evident_mark(["1.040"])
    (',', '.', None)
    """
    votes: Counter[str] = Counter()
    ambiguous: Counter[str] = Counter()
    for cell in cells:
        if "." in cell or "," in cell:
            possible = [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(cell)]
            if len(possible) == 1:
                votes[possible[0]] += 1
            elif found := ambiguous_mark(cell):
                ambiguous[found] += 1
    mark = max(OTHER_MARK, key=votes.__getitem__)
    # A stray cell must not make the rest of its column a thousand times larger.
    return mark if votes[mark] > ambiguous[OTHER_MARK[mark]] else None


def raise_decimals(decimals: NDArray[np.int64], values: Floats) -> None:
    """Raise each column's `decimals` until they hold all its `values`, or pass `MAX_DECIMALS`."""
    while True:
        scale = 10.0**decimals
        with np.errstate(over="ignore"):
            is_short = (np.rint(values * scale) / scale != values).any(axis=0)
        if not (is_short := is_short & (decimals <= MAX_DECIMALS)).any():
            return
        decimals += is_short


def _words(texts: Sequence[str]) -> NDArray[np.uint32]:
    return np.array(texts, "S4").view("<u4")


# Groups of four digits: with their leading zeros, without them, and with nothing at all for 0.
PADDED = _words([f"{number:04}" for number in range(10_000)])
LAST_GROUP = np.r_[PADDED, _words([str(number) for number in range(10_000)])]
HIGHER_GROUP = np.where(np.arange(20_000) == 10_000, 0, LAST_GROUP).astype("<u4")


def format_rows(values: Floats, decimals: ArrayLike) -> bytes:
    r"""Format a table as lines of CSV, with `decimals` places, for all columns or for each.

    This is several times faster than `%f`, and fastest on about 2**15 values at a time. Where the
    places would be more than a float holds, every value is written exactly instead.

    >>> format_rows(np.array([[1.5, -0.25], [12345.678, 0]]), [1, 2])
    b'1.5,-0.25\n12345.7,0.00\n'
    """
    places = np.broadcast_to(np.maximum(decimals, 1), values.shape[1])
    scale = 10.0**places
    scaled = np.rint(np.abs(values) * scale)
    if places.max() > MAX_DECIMALS or not scaled.max(initial=0) < 10.0**MAX_DECIMALS:
        return "".join(",".join(map(repr, row)) + "\n" for row in values.tolist()).encode()
    whole = np.floor(scaled / scale)
    before, after = (len(f"{whole.max(initial=0):.0f}") + 3) // 4, int(places.max()) // 4 + 1

    # Each value gets words of four bytes: one for the delimiter and the sign, and then its digits.
    # Unused bytes are NUL, and are deleted at the end.
    words = np.empty((*values.shape, 1 + before + after), "<u4")
    starts = _words(["\n", *(len(places) - 1) * [","]])
    words[..., 0] = starts + np.signbit(values) * np.uint32(ord("-") << 8)
    rest = whole.astype(np.int64)
    for word in range(before, 0, -1):
        rest, group = rest // 10_000, rest
        table = LAST_GROUP if word == before else HIGHER_GROUP
        words[..., word] = table.take(group - 10_000 * (rest - (rest == 0)))
    # The fraction gets a leading 0, which becomes the point.
    rest = ((scaled - whole * scale) * 10.0 ** (4 * after - 1 - places)).astype(np.int64)
    masks = np.where(np.arange(4 * after) <= places[:, None], 255, 0).astype(np.uint8).view("<u4")
    for word in reversed(range(after)):
        rest, group = rest // 10_000, rest
        words[..., 1 + before + word] = PADDED.take(group - 10_000 * rest) & masks[:, word]
    words[..., 1 + before] ^= ord("0") ^ ord(".")
    return (words.tobytes().translate(None, b"\0") + b"\n")[1:]
