"""Running a Lightning trainer over the steps that a module has left."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from omegaconf import DictConfig
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException

from spreadlab.runs.callbacks import Reporter, Saver
from spreadlab.runs.checkpoints import checkpoints_in
from spreadlab.runs.history import write_history
from spreadlab.runs.module import NonFiniteLoss, ResumableModule
from spreadlab.runs.tracking import Tracker

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def fit(
    module: ResumableModule, folder: Path, checkpoint: DictConfig, tracker: Tracker, label: str
) -> None:
    tracker.log_history(module.history)
    if module.step < module.total_steps:
        _run_trainer(module, folder, checkpoint, tracker, label)
    write_history(folder, module.history)


def _run_trainer(
    module: ResumableModule, folder: Path, checkpoint: DictConfig, tracker: Tracker, label: str
) -> None:
    saver = Saver(module, folder, checkpoint.every_seconds, checkpoint.every_epochs)
    reporter = Reporter(module, folder, tracker, label)
    with closing(reporter.bar), _quiet_lightning(), _signals_to(saver):
        trainer = Trainer(
            accelerator=module.hardware.device.type,
            devices=1,
            plugins=[LightningEnvironment()],  # one process, whatever SLURM's variables say
            max_epochs=module.epochs - module.epoch,
            reload_dataloaders_every_n_epochs=1,
            callbacks=[reporter, saver],
            benchmark=True,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            # Lightning's own answer to SIGTERM is to exit with 0, after which `make` carries on.
            with suppress(SIGTERMException):
                trainer.fit(module)
            saver.stop_if_signalled()
        except NonFiniteLoss as error:
            raise NonFiniteLoss(
                f"{error} The last good checkpoint is {checkpoints_in(folder)[-1]}. "
                f"{module.advice_on_divergence}"
            ) from None


@contextmanager
def _signals_to(saver: Saver) -> Iterator[None]:
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, saver.on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its banners and advice are about options that a user of this project does not have."""
    logger = logging.getLogger("pytorch_lightning")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        logger.setLevel(level)
