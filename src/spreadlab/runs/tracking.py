"""Following a run somewhere other than its directory, which always has the CSV and pictures."""

import logging
import shlex
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from spreadlab.files import write_text
from spreadlab.runs.history import Row

log = logging.getLogger(__name__)

CONNECT_SECONDS = 30.0
UPLOAD_SECONDS = 60.0  # by default W&B waits for ever, and a job that is saving has two minutes


class Tracker:
    """`logger=csv`: sends nothing anywhere."""

    def start(self, folder: Path, settings: dict[str, Any]) -> None:
        pass

    def log_history(self, rows: list[Row]) -> None:
        """Called with the whole history so far, each time it grows."""

    def log_pictures(self, paths: list[Path]) -> None:
        pass

    def log_result(self, metrics: dict[str, float]) -> None:
        pass

    def finish(self, succeeded: bool) -> None:
        pass


class WandbTracker(Tracker):
    """`logger=wandb`: one W&B run for each run directory, with the epoch as its step."""

    def __init__(self, project: str, entity: str | None = None, offline: bool = False):
        self.project = project
        self.entity = entity
        self.offline = offline

    def start(self, folder: Path, settings: dict[str, Any]) -> None:
        import wandb  # takes a second, which runs without it should not pay

        id_file = folder / "wandb_id"
        if not id_file.exists():
            write_text(id_file, uuid.uuid4().hex[:12])
        begin = partial(
            wandb.init,
            project=self.project,
            entity=self.entity,
            name=folder.resolve().name,
            group=settings["experiment"],
            id=id_file.read_text(),
            config=settings,
            dir=folder.absolute(),  # W&B's service keeps the working directory of its first run
            reinit="create_new",
            settings=wandb.Settings(
                quiet=True,
                console="off",
                init_timeout=CONNECT_SECONDS,
                finish_timeout=UPLOAD_SECONDS,
            ),
        )
        mode = "offline" if self.offline else wandb.setup().settings.mode
        run = self._connect(begin) if mode == "online" else None
        self.run = run or begin(mode="disabled" if mode == "disabled" else "offline")
        # An offline run starts at 0 and is given the whole history, so the newest is complete.
        self._logged_epoch = max(0, self.run.step - 1)
        if self.run.offline:
            later = shlex.join(["wandb", "sync", self.run.settings.sync_dir])
            log.info("W&B records offline. To send the run later: %s", later)

    def _connect(self, begin: Callable[..., Any]) -> Any:
        import wandb

        try:
            if wandb.login(prompt=False, verify=False):
                return begin(mode="online", resume="allow")
            log.info("W&B has no API key.")
        except wandb.Error as error:  # only its kind, because its text can quote a request
            log.warning("W&B cannot be reached, or refused this run (%s).", type(error).__name__)
            wandb.teardown()  # or its service holds on to the id, and refuses it to the offline run
        return None

    def log_history(self, rows: list[Row]) -> None:
        for row in rows[self._logged_epoch :]:
            self._logged_epoch += 1
            self.run.log(dict(row), step=self._logged_epoch)

    def log_pictures(self, paths: list[Path]) -> None:
        import wandb

        images = {path.stem: wandb.Image(str(path)) for path in paths}
        self.run.log(images, step=self.run.step)  # beside the last row of the history

    def log_result(self, metrics: dict[str, float]) -> None:
        self.run.summary.update(metrics)

    def finish(self, succeeded: bool) -> None:
        self.run.finish(exit_code=0 if succeeded else 1)
