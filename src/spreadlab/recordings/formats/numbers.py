"""Numbers as text: with a decimal point or a decimal comma, and with or without thousands marks."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from spreadlab.recordings.formats import Floats

MARKS = {"point": ".", "comma": ","}
OTHER_MARK = {".": ",", ",": "."}
MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "-", "--", "?"}
SPACERS = " \u00a0\u202f'’"  # in a number, these can only separate thousands
FULL_WIDTH = str.maketrans("＋－．，", "+-.,")
LEAST_GROUPED = 10


def _number_pattern(mark: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{OTHER_MARK[mark]}{SPACERS}]\d{{3}})+|\d+)"
    size = rf"(?:{whole}(?:[{mark}]\d+|\.)?|[{mark}]\d+)(?:[eE][-+−]?\d+)?"
    return re.compile(rf"[-+−]?{size}|\({size}\)|{size}-")


NUMBER = {mark: _number_pattern(mark) for mark in OTHER_MARK}
TO_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(f"{other}{SPACERS}()"))
    for mark, other in OTHER_MARK.items()
}
GROUPED = {mark: re.compile(rf"[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in OTHER_MARK}
BELOW_A_THOUSAND = re.compile(r"[-+−]?[1-9]\d{0,2}")


def is_number(cell: str) -> bool:
    cell = cell if cell.isascii() else cell.translate(FULL_WIDTH)
    return any(pattern.fullmatch(cell) for pattern in NUMBER.values())


def is_word(cell: str) -> bool:
    """Whether a cell holds something other than a number or a sign of a missing one."""
    return cell.lower() not in MISSING and not is_number(cell)


def to_float(cell: str, mark: str) -> float:
    """Parse a cell whose decimal mark is `mark`. Return NaN if it is not a number.

    >>> to_float("1.801,05", ","), to_float("1,801.05", "."), to_float("1,5", ".")
    (1801.05, 1801.05, nan)
    """
    cell = cell if cell.isascii() else cell.translate(FULL_WIDTH)
    if not NUMBER[mark].fullmatch(cell):
        return np.nan
    value = float(cell.rstrip("-").translate(TO_PLAIN[mark]))
    return -value if cell[-1] in ")-" else value


def to_floats(cells: Sequence[str], mark: str) -> Floats:
    """Apply `to_float` to each cell, with a fast path for a column of plain numbers."""
    plain = [cell or "nan" for cell in cells] if "" in cells else cells
    text = "\0".join(plain)
    if OTHER_MARK[mark] not in text and "_" not in text:  # Python would take 1_2 for 12
        with suppress(ValueError):
            return np.array(text.replace(",", ".").split("\0") if mark == "," else plain, float)
    return np.array([to_float(cell, mark) for cell in cells])


def evident_mark(cells: Iterable[str]) -> str | None:
    """Return a column's decimal mark, or None if its cells do not show which it is.

    >>> evident_mark(["1,040", "12,5"]), evident_mark(["1,040.5"]), evident_mark(["1.040", "980"])
    (',', '.', None)
    """
    votes = dict.fromkeys(OTHER_MARK, 0)
    for cell in cells:
        if "." in cell or "," in cell:
            possible = [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(cell)]
            if len(possible) == 1:
                votes[possible[0]] += 1
                if votes[possible[0]] == 100:  # far more than stray cells could give
                    break
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def count_doubtful(cells: Sequence[str], mark: str) -> tuple[int, int]:
    """Count a column's cells like 1.040 and, if there are any, its cells like 980.

    Many of each mean that `mark` separates thousands. A program that writes three decimals would
    write 980.000, and one that drops trailing zeros would write something like 12.5.
    """
    grouped = sum(1 for cell in cells if mark in cell and GROUPED[mark].fullmatch(cell))
    return grouped, grouped and sum(1 for cell in cells if BELOW_A_THOUSAND.fullmatch(cell))


def count_decimals(cells: Sequence[str], mark: str) -> int:
    """Return the most decimal places that any of the numbers has.

    >>> count_decimals(["12.5", "3", "1.25e-3"], ".")
    5
    """
    places = [0]
    for cell in filter(NUMBER[mark].fullmatch, cells):
        digits, _, exponent = cell.strip("()-").lower().replace("−", "-").partition("e")
        places.append(len(digits.partition(mark)[2]) - int(exponent or 0))
    return max(places)
