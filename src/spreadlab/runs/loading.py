"""Opening a finished run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import torch
from torch import Tensor, nn

from spreadlab.errors import InputError
from spreadlab.runs.checkpoints import load_checkpoint
from spreadlab.runs.record import RECORD, read_record


@dataclass(frozen=True)
class Run:
    """`record` is the run's `result.json`. `model` is on the CPU, in evaluation mode."""

    record: dict[str, Any]
    model: Any

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """Images (n, C, H, W) in [0, 1]. A larger `n` with the same seed only adds to them."""
        return self.model.sample(n, seed)


def load(run_dir: str | Path, model_class: type[nn.Module] | None = None) -> Run:
    """Open a finished run, wherever it was trained.

    No code named by the run's files is run, apart from spreadlab's own networks. For a run that
    used a network of your own, pass its class.
    """
    folder = Path(run_dir).expanduser()
    record = read_record(folder)
    if not record["checkpoint"]:
        raise InputError(
            f"{record['experiment']} leaves no model to load: see the files in {folder}."
        )
    checkpoint = folder / Path(record["checkpoint"]).name
    if not checkpoint.exists():
        raise InputError(f"{folder} has a record but no weights. Train the run again to sample it.")
    arguments = dict(record["settings"]["model"])
    target = arguments.pop("_target_")
    model_class = model_class or _own_network(target, folder / RECORD)
    with torch.random.fork_rng(devices=[]):  # initial weights must not use up the caller's draws
        model = model_class(**arguments)
    model.load_state_dict(load_checkpoint(checkpoint)["model"])
    return Run(record, model.eval())


def _own_network(target: str, source: Path) -> type[nn.Module]:
    if target.startswith("spreadlab."):
        found = hydra.utils.get_object(target)
        is_network = isinstance(found, type) and issubclass(found, nn.Module)
        if is_network and found.__module__.startswith("spreadlab."):
            return found
    raise InputError(
        f"{source} names {target}, which is not one of spreadlab's networks. "
        "If it is yours, pass it to load as model_class."
    )
