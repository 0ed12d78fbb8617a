"""Lightning's W&B and TensorBoard loggers, adapted to show a resumed run as one unbroken run."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pytorch_lightning.loggers import TensorBoardLogger, WandbLogger
from pytorch_lightning.loggers.logger import DummyLogger

from spreadlab.errors import missing_extra
from spreadlab.training.history import RunLogger
from spreadlab.training.wandb_runs import open_run, restart_service

log = logging.getLogger(__name__)


class TensorBoardRunLogger(RunLogger, TensorBoardLogger):
    """`logger=tensorboard`: events in the run directory's `tensorboard/`, against the step."""

    def __init__(self, save_dir: str):
        if not find_spec("tensorboard"):
            raise missing_extra("logger=tensorboard", "tensorboard")
        super().__init__(save_dir, name="", version="tensorboard", default_hp_metric=False)
        for events in Path(self.log_dir).glob("events.out.tfevents.*"):
            events.unlink()  # an earlier attempt's, which may go past the last checkpoint

    def log_row(self, row: Mapping[str, float], step: int) -> None:
        TensorBoardLogger.log_metrics(self, row, step)

    def log_pictures(self, paths: list[Path], step: int) -> None:
        for path in paths:
            pixels = np.asarray(Image.open(path).convert("RGB"))
            self.experiment.add_image(path.stem, pixels, step, dataformats="HWC")

    def log_result(self, metrics: Mapping[str, float], step: int) -> None:
        self.log_row({f"result/{name}": value for name, value in metrics.items()}, step)

    def close(self, succeeded: bool) -> None:
        self.finalize("success" if succeeded else "failed")


class WandbRunLogger(RunLogger, WandbLogger):
    """`logger=wandb`: a run directory's W&B run, plotted against the epoch.

    No failure of W&B's stops the training. Once the run is finished, W&B is given what it missed.
    """

    def __init__(
        self,
        save_dir: str,
        project: str,
        group: str,
        entity: str | None = None,
        offline: bool = False,
    ):
        folder = Path(save_dir).resolve()  # W&B's service keeps its first working directory
        super().__init__(save_dir=folder, project=project)
        self._open_run = partial(open_run, folder, project, group, entity, offline)
        self._calls: list[Callable[[], object]] = []  # replayed if the connection is reopened
        self._pictures: list[Path] = []
        self._failed = False
        self._send(self._open)

    @property
    def experiment(self) -> Any:
        """The W&B run, or a dummy. Lightning's property would start a run with default settings."""
        return self._experiment or DummyLogger().experiment

    def log_hyperparams(self, params: Any) -> None:
        self._send(partial(WandbLogger.log_hyperparams, self, params))

    def log_row(self, row: Mapping[str, float], step: int) -> None:
        def unless_on_server() -> None:
            if row["epoch"] > self._epochs_on_server:
                self.experiment.log({**row, "step": step})

        self._send(unless_on_server)

    def log_pictures(self, paths: list[Path], step: int) -> None:
        self._pictures = paths
        self._attempt(self._upload_pictures)

    def log_result(self, metrics: Mapping[str, float], step: int) -> None:
        self._send(lambda: self.experiment.summary.update(dict(metrics)))

    def close(self, succeeded: bool) -> None:
        def finish() -> None:
            self.experiment.finish(exit_code=0 if succeeded else 1)

        self._attempt(finish)
        if self._failed:
            with suppress(Exception):
                finish()  # it fails too, but stops the run's threads first
            restart_service()
        if self._failed and succeeded:  # an unfinished run catches up when it is resumed
            self._failed = False
            for call in (*self._calls, self._upload_pictures, finish):
                self._attempt(call)

    def _open(self) -> None:
        self._experiment = run = self._open_run()
        run.define_metric("*", step_metric="epoch")
        self._epochs_on_server = 0
        if run.resumed:
            # After a kill, the summary can be an epoch ahead of the history. `step` counts the
            # history's rows, but only once something has been logged.
            run.log({}, commit=False)
            self._epochs_on_server = min(run.summary.get("epoch", 0), run.step)

    def _upload_pictures(self) -> None:
        import wandb

        pictures = {path.stem: wandb.Image(str(path)) for path in self._pictures}
        self.experiment.log(pictures, commit=False)  # so that they join the row of their epoch

    def _send(self, call: Callable[[], object]) -> None:
        self._calls.append(call)
        self._attempt(call)

    def _attempt(self, call: Callable[[], object]) -> None:
        if self._failed:
            return
        try:
            call()
        except Exception as error:  # a dead service shows as errors of many kinds
            self._failed = True
            log.warning("W&B has failed (%s), which does not affect the run.", type(error).__name__)
