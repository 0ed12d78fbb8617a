"""Building a run's Trainer, and training a module in it from its last checkpoint."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningDataModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.plugins.io import CheckpointIO
from pytorch_lightning.strategies import DDPStrategy
from torch._dynamo.exc import TorchDynamoException

from spreadlab.errors import SpreadlabError, first_line
from spreadlab.files import digest, require_entries
from spreadlab.training.callbacks import Checkpointer, Preview, Progress
from spreadlab.training.checkpoints import (
    Checkpoint,
    checkpoints_in,
    latest_checkpoint,
    load_checkpoint,
    load_weights,
    save_checkpoint,
)
from spreadlab.training.devices import Hardware
from spreadlab.training.distributed import on_rank_zero, rank
from spreadlab.training.history import log_history, write_history
from spreadlab.training.launch import cluster_environment
from spreadlab.training.lightning_internals import leave_signals_alone, without_loops
from spreadlab.training.module import NonFiniteLoss, TrainingModule
from spreadlab.training.signals import listening

log = logging.getLogger(__name__)

SHORTER_RUN = " For a shorter run, stop this one with Ctrl-C and set scale=small."
# The keys under `trainer` that go to Lightning as they are.
LIGHTNING_KEYS = (
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "profiler",
    "fast_dev_run",
    "detect_anomaly",
)


class AtomicCheckpointIO(CheckpointIO):
    """Writes a checkpoint beside its target and renames it. Lightning's would copy from TMPDIR."""

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, *_: Any, **__: Any) -> None:
        save_checkpoint(Path(path), without_loops(checkpoint))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> Checkpoint:
        return load_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink()


@dataclass(frozen=True)
class Training:
    """A stage of training: a module and its data.

    Attributes:
        epochs: Its last epoch, counting any first stage's.
        step_cost: Roughly how long a step takes, as a multiple of a first stage's step.
        epochs_after: The work of the run's later stages, as a number of this stage's epochs.
    """

    label: str
    module: TrainingModule
    data: LightningDataModule
    epochs: int
    callbacks: Sequence[Callback] = ()
    step_cost: float = 1
    epochs_after: float = 0


def fit(training: Training, cfg: Any, folder: Path, pictures: Path, logger: Logger | None) -> None:
    """Train until the last epoch, with checkpoints in `folder` and previews in `pictures`.

    `cfg` gives the `seed`, the `scale`, and the sections `trainer` and `checkpoint`.
    """
    module = training.module
    # Reseed, so that training's noise does not depend on what was built before. The seed differs
    # from that of the weights and between ranks, so that no draws are repeated.
    torch.manual_seed(int(digest(["training", cfg.seed, *([rank()] if rank() else [])]), 16))
    path = on_rank_zero(lambda: latest_checkpoint(folder))
    if not path or not _restore(training, path, logger):
        checkpointer = Checkpointer(folder, **cfg.checkpoint)
        callbacks = [*training.callbacks, checkpointer]
        if rank() == 0:
            advice = SHORTER_RUN if cfg.scale in ("paper", "medium") else ""
            callbacks += [
                Progress(training.label, training.epochs_after, advice),
                Preview(pictures),
            ]
        if module.hardware.compile:
            torch.compiler.reset()  # Dynamo compiles only eight variants of a function a process
        with quiet_lightning(), listening(checkpointer.on_signal):
            trainer = make_trainer(training, cfg.trainer, callbacks, logger, pictures)
            try:
                trainer.fit(module, datamodule=training.data, ckpt_path=path)
            except NonFiniteLoss as error:
                raise NonFiniteLoss(
                    f"{error} The last good checkpoint is {checkpoints_in(folder)[-1]}. "
                    f"{module.advice_on_divergence}"
                ) from None
            except TorchDynamoException as error:
                raise SpreadlabError(
                    f"The step could not be compiled ({first_line(error)}). "
                    "Set trainer.compile=false."
                ) from error
            except (AssertionError, RuntimeError) as error:  # compiled code can fail as it runs
                if module.hardware.compile:
                    error.add_note("If this comes from compiling, set trainer.compile=false.")
                raise
            checkpointer.stop_if_signalled(module.step)
        if trainer.should_stop and rank() == 0:
            log.info("Stopped early, after epoch %d.", module.epoch)
    if rank() == 0:
        write_history(folder, module.history)


def fit_in_memory(training: Training, settings: Mapping[str, Any] = {}) -> dict[str, float]:
    """Train without writing anything, as for a `fast_dev_run`, and return what was logged last."""
    with quiet_lightning():
        trainer = make_trainer(training, settings, list(training.callbacks))
        trainer.fit(training.module, datamodule=training.data)
    return {name: value.item() for name, value in trainer.callback_metrics.items()}


def make_trainer(
    training: Training,
    settings: Mapping[str, Any],
    callbacks: list[Callback],
    logger: Logger | None = None,
    folder: Path | None = None,
) -> Trainer:
    # Lightning sets this to allow forking, but it makes each optimiser step search for NVML.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    trainer = Trainer(
        **_placement(training.module.hardware, settings),
        **{key: settings[key] for key in LIGHTNING_KEYS if settings.get(key) is not None},
        max_epochs=training.epochs,
        callbacks=callbacks,
        logger=logger or False,
        default_root_dir=folder,
        benchmark=True,
        log_every_n_steps=0,  # a value logged in mid-epoch would wait for the GPU
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        enable_checkpointing=any(isinstance(c, Checkpointer) for c in callbacks),
        enable_progress_bar=any(isinstance(c, ProgressBar) for c in callbacks),
        enable_model_summary=False,
        enable_autolog_hparams=False,
    )
    leave_signals_alone(trainer)
    return trainer


def _placement(hardware: Hardware, settings: Mapping[str, Any]) -> dict[str, Any]:
    device, files = hardware.device, AtomicCheckpointIO()
    if hardware.world_size == 1:  # a single process, whatever SLURM's variables say
        devices = [device.index or 0] if device.type == "cuda" else 1
        plugins = [LightningEnvironment(), files]
        return {"accelerator": device.type, "devices": devices, "plugins": plugins}
    strategy = DDPStrategy(
        parallel_devices=settings["devices"] * [device],  # each rank reads only its own entry
        cluster_environment=cluster_environment(),
        checkpoint_io=files,
        find_unused_parameters=True,  # the networks and a learned spread take turns
        broadcast_buffers=False,  # the module averages them instead
    )
    return {"accelerator": device.type, "strategy": strategy, "num_nodes": settings["num_nodes"]}


def _restore(training: Training, path: Path, logger: Logger | None) -> bool:
    """Give a checkpoint to the module and its history to the logger. Return whether it is final."""
    checkpoint = load_checkpoint(path)
    require_entries(path, checkpoint, {"state_dict": dict, "history": list})
    log_history(logger, checkpoint["history"])
    epochs = len(checkpoint["history"])
    if rank() == 0 and checkpoint["seconds"]:
        log.info("Found %d steps done in %s.", checkpoint["step"], path.parent)
    training.module.on_load_checkpoint(checkpoint)
    load_weights(training.module, checkpoint["state_dict"], path)
    return epochs >= training.epochs or checkpoint["stopped_early"]


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Silence Lightning's banners and advice, which are about options that runs do not expose."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    logging.getLogger("pytorch_lightning.profilers").setLevel(logging.INFO)
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
