"""What happens around training's steps: saving, stopping on a signal, and reporting."""

import logging
import math
import signal
import time
from pathlib import Path

from pytorch_lightning import Callback
from tqdm import tqdm

from spreadlab.runs.checkpoints import save_checkpoint
from spreadlab.runs.history import write_history
from spreadlab.runs.module import ResumableModule
from spreadlab.runs.signals import Interrupted, listen
from spreadlab.runs.tracking import Tracker

log = logging.getLogger(__name__)

REPORTS_PER_STAGE = 10
SECONDS_BETWEEN_HISTORIES = 2  # the file is rewritten whole, and an epoch can take milliseconds


class Saver(Callback):
    """Writes checkpoints at the start, by time, by epoch, on a signal and at the end."""

    def __init__(
        self, module: ResumableModule, folder: Path, every_seconds: float, every_epochs: int
    ):
        self.module = module
        self.folder = folder
        self.every_seconds = every_seconds
        self.every_steps = every_epochs * module.steps_per_epoch
        self.team = module.hardware.team
        self.received: set[int] = set()

    def on_signal(self, number: int, _frame: object) -> None:
        """Only takes note, because a step that is cut short cannot be resumed."""
        self.received |= {number}

    def on_train_start(self, *_: object) -> None:
        # Again, over Lightning's handler: its answer to SIGTERM is to exit with 0, after which
        # `make` carries on.
        listen(self.on_signal)
        self._saved_at = time.monotonic()
        self._save()

    def on_train_batch_end(self, *_: object) -> None:
        step = self.module.step
        overdue = self.team.from_leader(time.monotonic() - self._saved_at >= self.every_seconds)
        if step == self.module.total_steps or step % self.every_steps == 0 or overdue:
            self._save()
        self.stop_if_signalled()

    def stop_if_signalled(self) -> None:
        """A signal to any one process stops them all, at the same step."""
        if any(self.team.gather(bool(self.received))):
            self._save()
            received = sorted(set().union(*self.team.gather(set(self.received))))
            raise Interrupted(
                f"Stopped by {signal.Signals(received[0]).name} and saved at step "
                f"{self.module.step}. Give the same command again to resume.",
                received,
            )

    def _save(self) -> None:
        now = time.monotonic()
        self.module.seconds += now - self._saved_at
        self._saved_at = now
        snapshot = self.module.snapshot()
        if self.team.leads:
            finished = self.module.step == self.module.total_steps
            save_checkpoint(self.folder, snapshot, keep=1 if finished else 2)


class Reporter(Callback):
    """Writes the history, feeds the tracker, and shows progress: a bar, or lines in a log."""

    def __init__(self, module: ResumableModule, folder: Path, tracker: Tracker, label: str):
        self.module = module
        self.folder = folder
        self.tracker = tracker
        self.label = label
        self._written_at = -math.inf
        self.report_every = max(1, (module.epochs - module.epoch) // REPORTS_PER_STAGE)
        self.bar = tqdm(
            desc=label, initial=module.step, total=module.total_steps, unit="step", disable=None
        )

    def on_train_batch_end(self, *_: object) -> None:
        self.bar.update(self.module.step - self.bar.n)

    def on_train_epoch_end(self, *_: object) -> None:
        module = self.module
        if time.monotonic() - self._written_at >= SECONDS_BETWEEN_HISTORIES:
            write_history(self.folder, module.history)
            self._written_at = time.monotonic()
        self.tracker.log_history(module.history)
        shown = {k: f"{v:.4g}" for k, v in module.history[-1].items() if k in module.headline}
        self.bar.set_postfix(shown, refresh=False)
        if (module.epochs - module.epoch) % self.report_every == 0:
            self.tracker.log_pictures(module.preview(self.folder))
            if self.bar.disable:
                summary = ", ".join(f"{name} {value}" for name, value in shown.items())
                log.info("%s: epoch %d/%d, %s", self.label, module.epoch, module.epochs, summary)
