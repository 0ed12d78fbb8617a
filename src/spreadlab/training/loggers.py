"""Lightning's W&B and TensorBoard loggers, made to show a run that is resumed as one whole run."""

import logging
import os
import shlex
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pytorch_lightning.loggers import Logger, TensorBoardLogger, WandbLogger

from spreadlab.files import write_text
from spreadlab.training.history import Row

log = logging.getLogger(__name__)

CONNECT_SECONDS = 30.0
UPLOAD_SECONDS = 60.0  # by default W&B waits for ever, and a job that is saving has two minutes
# By default W&B also uploads the command line, paths, the host, the git remote and the packages.
PRIVATE: dict[str, Any] = {
    "host": "spreadlab",
    "program": "spreadlab",
    "disable_git": True,
    "disable_code": True,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class RunLogger(ABC):
    """A logger that is given all earlier epochs at each start, and can show pictures."""

    _row: Mapping[str, float] = {}
    _epochs_logged = 0

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Joins the validation and training values that Lightning logs for one epoch."""
        self._row = {**self._row, **metrics}
        if "train_loss" in metrics:  # which comes last, with epochs and steps counted from 0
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


def log_history(logger: Logger | None, rows: list[Row]) -> None:
    if isinstance(logger, RunLogger):
        for epoch, row in enumerate(rows, start=1):
            numbers = {name: value for name, value in row.items() if not isinstance(value, str)}
            logger.log_epoch(epoch, int(numbers.pop("step", epoch)), numbers)


def log_pictures(logger: Logger | None, paths: list[Path], step: int) -> None:
    if isinstance(logger, RunLogger) and paths:
        logger.log_pictures(paths, step)


class TensorBoardRunLogger(RunLogger, TensorBoardLogger):
    """`logger=tensorboard`: events in the run directory's `tensorboard/`, against the step."""

    def __init__(self, save_dir: str):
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
    """`logger=wandb`: one W&B run for each run directory, plotted against the epoch."""

    def __init__(
        self,
        save_dir: str,
        project: str,
        group: str,
        entity: str | None = None,
        offline: bool = False,
    ):
        import wandb  # takes a second, which runs without it should not pay

        folder = Path(save_dir).resolve()  # W&B's service keeps its first working directory
        id_file = folder / "wandb_id"
        if not id_file.exists():
            write_text(id_file, uuid.uuid4().hex[:12])
        in_sweep = "WANDB_SWEEP_ID" in os.environ  # whose agent has chosen the id and the project
        begin = partial(
            wandb.init,
            id=None if in_sweep else id_file.read_text(),
            project=None if in_sweep else project,
            entity=entity,
            name=folder.name,
            group=group,
            dir=folder,
            reinit="create_new",
            settings=wandb.Settings(
                quiet=True,
                console="off",
                init_timeout=CONNECT_SECONDS,
                finish_timeout=UPLOAD_SECONDS,
                **PRIVATE,
            ),
        )
        mode = "offline" if offline else wandb.setup().settings.mode
        run = _connect(begin) if mode == "online" else None
        run = run or begin(mode="disabled" if mode == "disabled" else "offline")
        super().__init__(save_dir=folder, project=project, experiment=run)
        run.define_metric("*", step_metric="epoch")
        # An offline run has no summary and is given the whole history, so the newest is complete.
        self._epochs_logged = run.summary.get("epoch", 0) if run.resumed else 0
        if run.offline:
            later = shlex.join(["wandb", "sync", run.settings.sync_dir])
            log.info("W&B records offline. To send the run later: %s", later)

    def log_row(self, row: Mapping[str, float], step: int) -> None:
        self.experiment.log({**row, "step": step})

    def log_pictures(self, paths: list[Path], step: int) -> None:
        import wandb

        # Not committed, so that they join the row of their epoch.
        self.experiment.log({path.stem: wandb.Image(str(path)) for path in paths}, commit=False)

    def log_result(self, metrics: Mapping[str, float], step: int) -> None:
        self.experiment.summary.update(dict(metrics))

    def close(self, succeeded: bool) -> None:
        self.experiment.finish(exit_code=0 if succeeded else 1)


def _connect(begin: Callable[..., Any]) -> Any:
    import wandb

    try:
        if wandb.login(prompt=False, verify=False):
            return begin(mode="online", resume="allow")
        log.info("W&B has no API key.")
    except wandb.Error as error:  # only its kind, because its text can quote a request
        log.warning("W&B cannot be reached, or refused this run (%s).", type(error).__name__)
        wandb.teardown()  # or its service holds on to the id, and refuses it to the offline run
    return None
