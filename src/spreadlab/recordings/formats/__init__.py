"""What the file formats share: each reads columns, and writes a copy with some of them changed."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spreadlab.errors import InputError

MAX_BYTES = 2**30
MAX_VALUES = 2**27
MAX_COLUMNS = 2**14
MAX_LISTED = 20

Floats = NDArray[np.floating]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Column:
    """A column of a table, a track of a WAV file or a signal of an EDF file.

    `number` counts from 1, and `values` is NaN wherever the file has no number.
    """

    number: int
    values: NDArray[np.number]
    name: str = ""
    unit: str = ""
    rate: float | None = None
    is_text: bool = False

    def __str__(self) -> str:
        return f"{self.number} ({self.name})" if self.name else str(self.number)


class RecordingFile(ABC):
    """An opened file. `notices` say what was skipped or assumed in reading it.

    `bad_times` are the stretches that the file marks as bad, in seconds from its first sample.
    """

    row_word = "row"

    def __init__(self, path: Path):
        self.path = path
        self.columns: list[Column] = []
        self.notices: list[str] = []
        self.bad_times: list[tuple[float, float]] = []
        self._checksum: int | None = None

    def read_bytes(self) -> bytes:
        """Read the file. Writing a copy reads it again, which saves holding it during the fit."""
        content = self.path.read_bytes()
        checksum = zlib.crc32(content)
        if self._checksum not in (None, checksum):
            raise InputError(f"{self.path} changed during the run. Give the command again.")
        self._checksum = checksum
        return content

    def row_numbers(self, rows: Indices) -> Indices:
        """Convert row indices to the numbers that a user sees in the file, counted from 1."""
        return rows + 1

    def name_rows(self, rows: Indices) -> str:
        return counted(self.row_word, self.row_numbers(rows))

    def check(self, column: Column, rows: Indices) -> None:
        """Raise `InputError` unless `column` has a finite number in each of `rows`."""
        faulty = rows[~np.isfinite(column.values[rows])]
        if len(faulty):
            raise InputError(
                f"{self.path}, {self.name_rows(faulty[:1])}, column {column.number} "
                f"{self.describe_fault(column, faulty[0])}, or leave the column out: "
                f"data.exclude=[{column.number}]."
            )

    def describe_fault(self, column: Column, row: int) -> str:
        return "has a missing or infinite value. Fill it in, remove the row"

    @abstractmethod
    def write(
        self, target: Path, channels: Sequence[Column], rows: Indices, samples: Floats
    ) -> list[str]:
        """Write a copy whose `channels` hold `samples` in `rows`. Returns notices about it."""


def columns_of(samples: Floats) -> Iterator[Floats]:
    """Yield a contiguous copy of each column. Eight at a time use the whole of each cache line."""
    for start in range(0, samples.shape[1], 8):
        yield from np.ascontiguousarray(np.ascontiguousarray(samples[:, start : start + 8]).T)


def require_within_limits(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        require_upright(path, rows, columns)
        raise InputError(f"{path} has {columns} columns, and the limit is {MAX_COLUMNS}.")
    if rows * columns > MAX_VALUES:
        raise InputError(
            f"{path} has {rows:,} rows of {columns} columns, which is over the limit of "
            f"{MAX_VALUES:,} values. Use a part of it."
        )


def require_upright(path: Path, rows: int, columns: int) -> None:
    if rows < columns:
        raise InputError(
            f"{path} has {rows} rows and {columns} columns, so it looks transposed. "
            "It needs one row for each sample, and more samples than channels."
        )


def listed(items: Iterable[object]) -> str:
    """Join items for a sentence, leaving out the end of a long list.

    >>> listed([1, 5, 6])
    '1, 5 and 6'
    """
    words = [str(item) for item in items]
    if len(words) > MAX_LISTED:
        words[MAX_LISTED:] = [f"{len(words) - MAX_LISTED} more"]
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def counted(noun: str, items: Iterable[object]) -> str:
    """Like `listed`, after a noun in the singular or the plural.

    >>> counted("line", [7]), counted("line", [7, 9])
    ('line 7', 'lines 7 and 9')
    """
    items = list(items)
    return f"{noun}{'s' if len(items) > 1 else ''} {listed(items)}"


def printable(name: str) -> str:
    """Put a name on one line, and remove control characters that a terminal would obey."""
    return " ".join("".join(c if c.isprintable() else " " for c in name).split())
