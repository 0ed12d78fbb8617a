"""A run's curves: one row an epoch, in `history.csv` and for its logger."""

import csv
import io
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from spreadlab.files import write_text

if TYPE_CHECKING:
    from pytorch_lightning.loggers import Logger

HISTORY = "history.csv"
Row = dict[str, float | str]


def write_history(folder: Path, rows: list[Row]) -> None:
    """Rewrite the whole file, so that it never holds epochs that a resumed run will repeat."""
    columns = dict.fromkeys(name for row in rows for name in row)
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    path = folder / HISTORY
    # Skip a needless write, because the run may be read-only.
    if not path.exists() or path.read_bytes() != text.getvalue().encode():
        write_text(path, text.getvalue())


class RunLogger(ABC):
    """A logger that is given all earlier epochs at each start, and can show pictures."""

    _row: Mapping[str, float] = {}
    _epochs_logged = 0

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Merge the validation and training values that Lightning logs for one epoch into a row."""
        self._row = {**self._row, **metrics}
        # `train_loss` is an epoch's last value. Lightning counts epochs and steps from 0.
        if "train_loss" in metrics:
            row, self._row = self._row, {}
            self.log_epoch(int(row["epoch"]) + 1, (step or 0) + 1, row)

    def log_epoch(self, epoch: int, step: int, row: Mapping[str, float]) -> None:
        if epoch > self._epochs_logged:
            self._epochs_logged = epoch
            self.log_row({**row, "epoch": epoch}, step)

    @abstractmethod
    def log_row(self, row: Mapping[str, float], step: int) -> None: ...

    @abstractmethod
    def log_pictures(self, paths: list[Path], step: int) -> None: ...

    @abstractmethod
    def log_result(self, metrics: Mapping[str, float], step: int) -> None: ...

    @abstractmethod
    def close(self, succeeded: bool) -> None:
        """End the run. Lightning's `finalize` comes too early: after each stage's training."""


def log_history(logger: "Logger | None", rows: list[Row]) -> None:
    if isinstance(logger, RunLogger):
        for epoch, row in enumerate(rows, start=1):
            numbers = {name: value for name, value in row.items() if not isinstance(value, str)}
            logger.log_epoch(epoch, int(numbers.pop("step", epoch)), numbers)


def log_pictures(logger: "Logger | None", paths: list[Path], step: int) -> None:
    if isinstance(logger, RunLogger) and paths:
        logger.log_pictures(paths, step)


def log_result(logger: "Logger | None", metrics: dict[str, float], step: int) -> None:
    if isinstance(logger, RunLogger):
        logger.log_result(metrics, step)
    elif logger:
        logger.log_metrics(metrics, step)
        logger.finalize("success")


def describe_duration(seconds: float) -> str:
    """Say a duration in the largest unit of which it has at least two.

    >>> describe_duration(100), describe_duration(9000), describe_duration(1.9e6)
    ('100 seconds', '2.5 hours', '22 days')
    """
    units = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
    unit = next((unit for unit, length in units.items() if seconds >= 2 * length), "seconds")
    count = seconds / units[unit]
    return f"{count:.2g} {unit}" if 2 <= count < 10 else f"{max(count, 2):,.0f} {unit}"
