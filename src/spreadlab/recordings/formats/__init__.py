"""What the file formats share: each reads columns, and writes a copy with some of them changed."""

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

    `number` counts from 1. `values` is NaN wherever the file has no number, and infinite where
    it has one that cannot be used.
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
        self._version = _version(path)

    def unchanged_path(self) -> Path:
        """Return the path. A copy is made from the file itself, which is not held in memory."""
        if _version(self.path) != self._version:
            raise InputError(f"{self.path} changed during the run. Give the command again.")
        return self.path

    def row_numbers(self, rows: Indices) -> Indices:
        """Convert row indices to the numbers that a user sees in the file, counted from 1."""
        return rows + 1

    def name_rows(self, rows: Indices) -> str:
        return name_runs(self.row_word, self.row_numbers(rows))

    def check(self, column: Column, rows: Indices) -> None:
        """Raise `InputError` unless `column` has a finite number in each of `rows`."""
        is_finite = np.isfinite(column.values)
        faulty = rows[:0] if is_finite.all() else rows[~is_finite[rows]]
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


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def blocks(rows: int, columns: int, cells: int = 2**15) -> Iterator[slice]:
    """Cut a table's rows into blocks of about so many cells, to work on within the cache."""
    step = max(cells // max(columns, 1), 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def stack(columns: Sequence[Column], rows: Indices) -> Floats:
    """Gather the columns' values in `rows`, which ascend, into an array (rows, columns)."""
    table = np.empty((len(rows), len(columns)))
    for block in blocks(*table.shape, 2**17):
        chosen = rows[block]
        is_run = chosen[-1] - chosen[0] == len(chosen) - 1
        index = slice(chosen[0], chosen[-1] + 1) if is_run else chosen
        table[block] = np.array([column.values[index] for column in columns]).T
    return table


def columns_of(samples: Floats) -> Iterator[Floats]:
    """Yield a contiguous copy of each column. Eight at a time use the whole of each cache line."""
    for start in range(0, samples.shape[1], 8):
        group = samples[:, start : start + 8]
        copies = [np.empty(len(group), group.dtype) for _ in group.T]
        for block in blocks(*group.shape):
            for copy, values in zip(copies, np.ascontiguousarray(group[block]).T, strict=True):
                copy[block] = values
        yield from copies


def put(table: NDArray[np.number], channels: Sequence[Column], rows: Indices, new: Floats) -> None:
    """Set the `channels` of a table with all of a file's columns to `new` values in `rows`."""
    indices = [channel.number - 1 for channel in channels]
    for block in blocks(*new.shape):
        part = table[rows[block]]
        part[:, indices] = new[block] if table.dtype.kind == "f" else new[block].round()
        table[rows[block]] = part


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


def name_runs(noun: str, numbers: Indices) -> str:
    """Like `counted`, for ascending numbers, with runs of three or more as ranges.

    >>> name_runs("line", np.array([1, 2, 3, 7, 8]))
    'lines 1–3, 7 and 8'
    """
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    items = [item for run in runs for item in ([f"{run[0]}–{run[-1]}"] if len(run) > 2 else run)]
    return f"{noun}{'s' if len(numbers) > 1 else ''} {listed(items)}"


def printable(name: str) -> str:
    """Put a name on one line, and remove control characters that a terminal would obey."""
    return " ".join("".join(c if c.isprintable() else " " for c in name).split())
