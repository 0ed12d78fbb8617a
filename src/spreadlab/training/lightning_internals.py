"""Every use of Lightning's private interface. Check each of them before raising its version."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.plugins.environments import SLURMEnvironment


class QuickModule(LightningModule):
    """A Lightning module without `nn.Module`'s slow checks on a name set 35 times a step."""

    def __setattr__(self, name: str, value: Any) -> None:
        (object if name == "_current_fx_name" else LightningModule).__setattr__(self, name, value)


class SrunEnvironment(SLURMEnvironment):
    """Treats the tasks of one srun step as the ranks. Requeueing is left to submitit."""

    def __init__(self) -> None:
        self.auto_requeue = False

    @property
    def main_port(self) -> int:
        step = 37 * int(os.environ["SLURM_JOB_ID"]) + int(os.environ.get("SLURM_STEP_ID", 0))
        return int(os.environ.get("MASTER_PORT", 15_000 + step % 10_000))

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Skip Lightning's check against the allocation. `count_ranks` has checked the step."""


@contextmanager
def counting_one_step(trainer: Trainer) -> Iterator[None]:
    """Raise `global_step` by exactly one, so that it counts batches.

    Lightning would count a step for each optimiser, and none for a replayed CUDA graph.
    """
    progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total
    steps = progress.completed + 1
    yield
    progress.ready = progress.completed = steps


def leave_signals_alone(trainer: Trainer) -> None:
    """Turn off Lightning's SIGTERM handler, which would exit with 0 and without saving."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def without_loops(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Drop the loop counters, so that a stored run does not depend on their private layout."""
    return {key: value for key, value in checkpoint.items() if key != "loops"}


def loops_at(step: int, epoch: int, batch: int) -> dict[str, Any]:
    """Build Lightning's loop counters for `step` steps: `epoch` whole epochs and `batch` more."""

    def progress(total: int, current: int, **changes: int) -> dict[str, Any]:
        stages = ("ready", "started", "processed", "completed")
        counts = {"total": total, "current": current}
        return {name: dict.fromkeys(stages, count) | changes for name, count in counts.items()}

    steps = {"ready": step, "completed": step}
    batches = progress(step, batch) | {"is_last_batch": False}
    return {
        "fit_loop": {
            # Marking a partial epoch as ready but not started makes Lightning run its start hooks,
            # and then resume at `batch`.
            "epoch_progress": progress(epoch, epoch, ready=epoch + bool(batch)),
            "epoch_loop.state_dict": {"_batches_that_stepped": step},
            "epoch_loop.batch_progress": batches,
            "epoch_loop.manual_optimization.optim_step_progress": {
                "total": steps,
                "current": steps,
            },
        },
        **{f"{name}_loop": {} for name in ("validate", "test", "predict")},
    }
