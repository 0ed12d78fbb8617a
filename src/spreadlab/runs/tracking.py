"""Following a run somewhere other than its directory, which always has the CSV and pictures."""

import logging
import uuid
from pathlib import Path
from typing import Any

from spreadlab.files import write_text
from spreadlab.runs.history import Row

log = logging.getLogger(__name__)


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
        wanted = "offline" if self.offline else wandb.setup().settings.mode
        online = wanted == "online" and wandb.login(prompt=False, verify=False)
        if wanted == "online" and not online:
            log.info("W&B has no API key, so it records offline.")
        self.run = wandb.init(
            project=self.project,
            entity=self.entity,
            name=folder.resolve().name,
            group=settings["experiment"],
            id=id_file.read_text(),
            resume="allow" if online else None,
            config=settings,
            dir=folder.absolute(),  # W&B's service keeps the working directory of its first run
            mode="online" if online else "disabled" if wanted == "disabled" else "offline",
            reinit="create_new",
            settings=wandb.Settings(quiet=True, console="off"),
        )
        self._logged_epoch = max(0, self.run.step - 1)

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
