"""Callbacks that save checkpoints, stop on a signal and show progress."""

import logging
import math
import signal
import sys
import time
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint
from tqdm import tqdm

from spreadlab.training.checkpoints import checkpoint_path, checkpoints_in
from spreadlab.training.distributed import all_gather, on_any_rank
from spreadlab.training.history import describe_duration, log_pictures, write_history
from spreadlab.training.signals import Interrupted

log = logging.getLogger(__name__)

REPORTS_PER_STAGE = 10
SECONDS_BETWEEN_LINES = 120
UNTIMED_STEPS, UNTIMED_SECONDS, TIMED_SECONDS = 5, 20, 10
DAY = 86_400
SECONDS_BETWEEN_PREVIEWS = 30
SECONDS_BETWEEN_HISTORIES = 2  # the file is rewritten whole, and an epoch can take milliseconds


class Checkpointer(Checkpoint):
    """Saves checkpoints, and writes the history.

    It saves at the start, by time, by epoch, on a signal and at the end. After an epoch's last
    batch it waits for the end-of-epoch hooks, because a run resumed from there would skip them.
    """

    def __init__(self, folder: Path, every_seconds: float, every_epochs: int):
        self.folder = folder
        self.every_seconds = every_seconds
        self.every_epochs = every_epochs
        self.received: set[int] = set()
        self._history_written_at = -math.inf

    def on_signal(self, number: int, _frame: object) -> None:
        """Record the signal and let the step finish, because half a step cannot be resumed."""
        self.received |= {number}

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._saved_at = time.monotonic()
        if not trainer.ckpt_path:
            self._save(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if not trainer.is_last_batch:
            self._check(trainer, module, due=False)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        waited = time.monotonic() - self._history_written_at
        if trainer.is_global_zero and waited >= SECONDS_BETWEEN_HISTORIES:
            write_history(self.folder, module.history)
            self._history_written_at = time.monotonic()
        due = _is_finished(trainer, module) or module.epoch % self.every_epochs == 0
        self._check(trainer, module, due)

    def on_save_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["stopped_early"] = trainer.should_stop

    def stop_if_signalled(self, step: int) -> None:
        """Stop every rank at this step if any of them has received a signal."""
        if received := sorted(set().union(*all_gather(set(self.received)))):
            raise Interrupted(
                f"Stopped by {signal.Signals(received[0]).name} and saved at step {step}. "
                "Give the same command again to resume.",
                received,
            )

    def _check(self, trainer: Trainer, module: Any, due: bool) -> None:
        overdue = time.monotonic() - self._saved_at >= self.every_seconds
        due, signalled = on_any_rank(due or overdue, bool(self.received))
        if due or signalled:
            self._save(trainer, module)
        if signalled:
            self.stop_if_signalled(module.step)

    def _save(self, trainer: Trainer, module: Any) -> None:
        now = time.monotonic()
        module.seconds += now - self._saved_at
        self._saved_at = now
        path = checkpoint_path(self.folder, module.step)
        trainer.save_checkpoint(path, weights_only=False)
        if trainer.is_global_zero:  # only now that the new one is safely on disk
            kept = 1 if _is_finished(trainer, module) else 2
            for old in [other for other in checkpoints_in(self.folder) if other <= path][:-kept]:
                old.unlink()


class Preview(Callback):
    """Draws the module's pictures into `folder`, at the start and then at intervals of time.

    The newest are sent to the logger about ten times in each stage.
    """

    def __init__(self, folder: Path):
        self.folder = folder
        self._unsent: list[Path] = []

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._epochs = _report_epochs(trainer)
        self._draw(module)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if time.monotonic() - self._drawn_at >= SECONDS_BETWEEN_PREVIEWS:
            self._draw(module)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.current_epoch + 1 in self._epochs:
            log_pictures(trainer.logger, self._unsent, module.step)
            self._unsent = []

    def _draw(self, module: Any) -> None:
        self._drawn_at = time.monotonic()
        self._unsent = module.preview(self.folder)


class Progress(Callback):
    """Says how long training will take, and shows how far it is: as a bar, or as lines in a log.

    Arguments:
        label: The name of the stage.
        epochs_after: The work of the run's later stages, as a number of this stage's epochs.
        advice: What to add if the rest would take over a day.
    """

    def __init__(self, label: str, epochs_after: float = 0, advice: str = ""):
        self.label, self.epochs_after, self.advice = label, epochs_after, advice

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._epochs, self._first = _report_epochs(trainer), module.step
        self._total = (trainer.max_epochs or 0) * int(trainer.num_training_batches)
        self._started = self._reported_at = time.monotonic()
        self._timed_from: tuple[float, int] | None = None
        self._estimated = False
        hidden = not sys.stdout.isatty()
        self._bar = tqdm(
            initial=module.step, total=self._total, unit="step", file=sys.stdout, disable=hidden
        )

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        """Report the previous epoch. Its loss is not yet known in `on_train_epoch_end`."""
        self._bar.set_description(self._position(trainer, module.epoch + 1), refresh=False)
        row = module.history[-1] if module.history else {}
        scores = ", ".join(f"{name} {row[name]:.4g}" for name in module.headline if name in row)
        self._bar.set_postfix_str(scores, refresh=False)
        if module.epoch in self._epochs:
            self._report(f"{self._position(trainer, module.epoch)}, {scores}")

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self._bar.update()
        now = time.monotonic()
        if not self._timed_from:  # the first steps are slow: they compile, and record the graph
            if module.step - self._first >= UNTIMED_STEPS or now - self._started > UNTIMED_SECONDS:
                self._timed_from = now, module.step
            return
        seconds, steps = now - self._timed_from[0], module.step - self._timed_from[1]
        steps_left = self._total - module.step + self.epochs_after * trainer.num_training_batches
        left = steps_left * seconds / steps
        if not self._estimated and seconds >= TIMED_SECONDS:
            self._estimated, advice = True, self.advice if left > DAY else ""
            with self._bar.external_write_mode():
                log.info("Training will take about %s more.%s", describe_duration(left), advice)
        elif now - self._reported_at >= SECONDS_BETWEEN_LINES:
            position = f"{self._position(trainer, module.epoch + 1)}, step {module.step:,}"
            self._report(f"{position}, about {describe_duration(left)} left")

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.on_train_epoch_start(trainer, module)
        self._bar.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()

    def _position(self, trainer: Trainer, epoch: int) -> str:
        return f"{self.label}: epoch {min(epoch, trainer.max_epochs or 0)}/{trainer.max_epochs}"

    def _report(self, line: str) -> None:
        self._reported_at = time.monotonic()
        if not sys.stdout.isatty():
            log.info("%s", line)


def _is_finished(trainer: Trainer, module: Any) -> bool:
    return trainer.should_stop or module.epoch == trainer.max_epochs


def _report_epochs(trainer: Trainer) -> range:
    first, last = trainer.current_epoch, trainer.max_epochs or 0
    return range(last, first, -max(1, (last - first) // REPORTS_PER_STAGE))
