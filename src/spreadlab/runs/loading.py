"""Opening a finished run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import hydra
import torch
from torch import Tensor, nn

from spreadlab.errors import InputError
from spreadlab.runs.checkpoints import Snapshot, load_checkpoint
from spreadlab.runs.record import RECORD, read_record

Part = TypeVar("Part")


@dataclass(frozen=True)
class Run:
    """`record` is the run's `result.json`. `model` is on the CPU, in evaluation mode.

    `sampler` is the one that the run fitted, if any. `model.sample` never uses it.
    """

    record: dict[str, Any]
    model: Any
    sampler: Any = None

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """Images (n, C, H, W) in [0, 1]. A larger `n` with the same seed only adds to them."""
        if self.sampler:
            return self.sampler.sample(self.model, n, seed)
        return self.model.sample(n, seed)


def load(
    run_dir: str | Path,
    model_class: type[nn.Module] | None = None,
    sampler_class: type[nn.Module] | None = None,
) -> Run:
    """Open a finished run, wherever it was trained.

    No code named by the run's files is run, apart from spreadlab's own networks. For a run that
    used a network or a sampler of your own, pass its class.
    """
    folder = Path(run_dir).expanduser()
    record = read_record(folder / RECORD)
    if not record["checkpoint"]:
        raise InputError(
            f"{record['experiment']} leaves no model to load: see the files in {folder}."
        )

    def restored(section: str, file: str, given: type[nn.Module] | None, **more: object) -> Any:
        weights = load_weights(folder, file)["model"]
        module = rebuild(record["settings"], section, nn.Module, given, **more)
        module.load_state_dict(weights)
        return module.eval()

    model = restored("model", record["checkpoint"], model_class)
    if not record.get("sampler"):
        return Run(record, model)
    sampler = restored("sampler", record["sampler"], sampler_class, latent_dim=model.latent_dim)
    return Run(record, model, sampler)


def load_weights(folder: Path, name: str) -> Snapshot:
    path = folder / Path(name).name
    if not path.exists():
        raise InputError(f"{folder} has a record but no weights. Train the run again to sample it.")
    return load_checkpoint(path)


def rebuild(
    settings: dict[str, Any],
    section: str,
    kind: type[Part],
    given: type[Part] | None = None,
    **more: object,
) -> Part:
    """What a record's `section` describes, if that is the `given` class or one of spreadlab's."""
    arguments = dict(settings[section])
    target = arguments.pop("_target_")
    found = given or _own_class(target, kind)
    if not found:
        raise InputError(
            f"The run's {RECORD} names {target}, which is not one of spreadlab's networks or "
            f"parts. If it is yours, pass it to spreadlab.load as {section}_class."
        )
    with torch.random.fork_rng(devices=[]):  # initial weights must not use up the caller's draws
        return found(**arguments, **more)


def _own_class(target: str, kind: type[Part]) -> type[Part] | None:
    found = hydra.utils.get_object(target) if target.startswith("spreadlab.") else None
    is_of_kind = isinstance(found, type) and issubclass(found, kind)
    return found if is_of_kind and found.__module__.startswith("spreadlab.") else None
