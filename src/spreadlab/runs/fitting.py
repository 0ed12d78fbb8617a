"""Running a Lightning trainer over the steps that a module has left."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from omegaconf import DictConfig
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from spreadlab.runs.callbacks import Reporter, Saver
from spreadlab.runs.checkpoints import checkpoints_in
from spreadlab.runs.history import write_history
from spreadlab.runs.module import NonFiniteLoss, ResumableModule
from spreadlab.runs.signals import listening
from spreadlab.runs.tracking import Tracker


def fit(
    module: ResumableModule, folder: Path, checkpoint: DictConfig, tracker: Tracker, label: str
) -> None:
    tracker.log_history(module.history)
    if module.step < module.total_steps:
        _run_trainer(module, folder, checkpoint, tracker, label)
    if module.hardware.team.leads:
        write_history(folder, module.history)


def _run_trainer(
    module: ResumableModule, folder: Path, checkpoint: DictConfig, tracker: Tracker, label: str
) -> None:
    saver = Saver(module, folder, checkpoint.every_seconds, checkpoint.every_epochs)
    device, leads = module.hardware.device, module.hardware.team.leads
    with _quiet_lightning(), listening(saver.on_signal), ExitStack() as stack:
        callbacks: list[Callback] = [saver]
        if leads:
            reporter = Reporter(module, folder, tracker, label)
            stack.enter_context(closing(reporter.bar))
            callbacks.insert(0, reporter)
        trainer = Trainer(
            # To Lightning each process is alone, whatever SLURM's variables say: see `Team`.
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            plugins=[LightningEnvironment()],
            max_epochs=module.epochs - module.epoch,
            reload_dataloaders_every_n_epochs=1,
            callbacks=callbacks,
            benchmark=True,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(module)
            saver.stop_if_signalled()
        except NonFiniteLoss as error:
            if not leads:
                raise
            raise NonFiniteLoss(
                f"{error} The last good checkpoint is {checkpoints_in(folder)[-1]}. "
                f"{module.advice_on_divergence}"
            ) from None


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
