"""Checkpoint files: tensors and primitives only, so that loading one runs no code."""

import io
import logging
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.serialization import config as serialization

from spreadlab.errors import InputError
from spreadlab.files import atomic_write, require_known_format

log = logging.getLogger(__name__)

CHECKPOINT_FORMAT = 2  # when the layout changes, raise this and convert the one before

Checkpoint = dict[str, Any]


class DamagedCheckpoint(InputError):
    pass


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.ckpt"


def checkpoints_in(folder: Path) -> list[Path]:
    """List the checkpoints in `folder`, oldest first."""
    return sorted(folder.glob("step-*.ckpt"))


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    # Serialise in memory first, because `torch.save` reports a full disk as an obscure error.
    content = io.BytesIO()
    with serialization.patch("save.compute_crc32", True):  # type: ignore[attr-defined]
        torch.save(checkpoint | {"format": CHECKPOINT_FORMAT}, content)
    with atomic_write(path) as file:
        file.write(content.getbuffer())


def without_numpy(content: Any) -> Any:
    """Copy nested data, with Python's numbers for NumPy's, which `torch.load` would refuse."""
    if type(content) is dict:
        return {key: without_numpy(value) for key, value in content.items()}
    if type(content) in (list, tuple):
        return type(content)(map(without_numpy, content))
    return content.item() if isinstance(content, np.generic) else content


def load_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint or a `sampler.pt`, and convert it to the current format."""
    checkpoint = read_verified(path)
    require_known_format(checkpoint, CHECKPOINT_FORMAT, path)
    is_old = checkpoint["format"] == 1 and "weights" in checkpoint
    return _from_format_1(checkpoint) if is_old else checkpoint


def read_verified(path: Path) -> Any:
    """Load a file from `torch.save`, after checking the zip checksums that `torch.load` ignores."""
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"{member} has the wrong checksum")
        return torch.load(path, map_location="cpu", weights_only=True)
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # damage shows as errors of many kinds
        raise DamagedCheckpoint(
            f"{path} is missing, damaged or not a checkpoint. Restore it from a copy, or train "
            "again with another run_dir."
        ) from error


def load_weights(module: nn.Module, weights: dict[str, Any], path: Path) -> None:
    """Load weights that came from the file `path`, and name that file if they do not fit."""
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"The weights in {path} do not fit the run's {type(module).__name__}. Restore the "
            "run's own file, or the class as it was when the run was trained."
        ) from error


def latest_checkpoint(folder: Path) -> Path | None:
    """Return the newest readable checkpoint in `folder`, or None if it has no checkpoints."""
    paths = checkpoints_in(folder)
    for path in reversed(paths):
        try:
            load_checkpoint(path)
            return path
        except DamagedCheckpoint:
            log.warning("%s is damaged, so it is passed over.", path)
    if paths:
        raise InputError(
            f"No checkpoint in {folder} can be read. Restore {paths[-1].name} from a copy, or move "
            "the folder away to train from the start."
        )
    return None


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Convert format 1 to Lightning's layout, and its running totals to the current ones."""
    history, parent = old["history"], old["parent"]
    if parent:
        parent = parent | {"epochs": sum(row["step"] <= parent["steps"] for row in history)}
    states = [old["random_state"], *old.get("followers_random_states", [])]
    totals = old["epoch_totals"]
    if totals.shape == (2,):  # a δ-VAE's two terms, which now follow their sum
        totals = totals.new_tensor([totals.sum(), *totals])
    elif totals.shape == (1,) and old["optimisers"]:  # a belief net's bound, now its negative
        totals = -totals
    elif totals.shape == (1,):  # EM's, which is zero because each step ends an epoch
        totals = totals.sum()
    return {
        "format": CHECKPOINT_FORMAT,
        "pytorch-lightning_version": version("pytorch-lightning"),
        "state_dict": old["weights"],
        "optimizer_states": [{"state": state} for state in old["optimisers"].values()],
        "lr_schedulers": [],
        "ranks": [{"random_state": state, "epoch_totals": totals} for state in states],
        "parent": parent,
        "stopped_early": False,
        **{key: old[key] for key in ("model", "step", "history", "seconds", "precisions")},
    }
