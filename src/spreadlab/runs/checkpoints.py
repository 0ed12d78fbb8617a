"""Checkpoint files: tensors and primitives only, so that loading one runs no code."""

import io
import logging
import pickle
from pathlib import Path
from typing import Any

import torch

from spreadlab.errors import InputError
from spreadlab.files import atomic_write
from spreadlab.runs.record import FORMAT, require_known_format

log = logging.getLogger(__name__)

SAMPLER = "sampler.pt"
Snapshot = dict[str, Any]


class DamagedCheckpoint(InputError):
    pass


def save_checkpoint(folder: Path, snapshot: Snapshot, keep: int = 2) -> None:
    """Older checkpoints are removed only after the new one is safely on disk."""
    path = folder / f"step-{snapshot['step']:09d}.ckpt"
    save_tensors(path, snapshot)
    for old in [other for other in checkpoints_in(folder) if other <= path][:-keep]:
        old.unlink()


def save_tensors(path: Path, snapshot: Snapshot) -> None:
    """A file for `load_checkpoint`."""
    # Through memory, because torch.save hides a full disk behind an error of its own.
    content = io.BytesIO()
    torch.save({"format": FORMAT} | snapshot, content)
    with atomic_write(path) as file:
        file.write(content.getbuffer())


def checkpoints_in(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("step-*.ckpt"))


def load_checkpoint(path: Path) -> Snapshot:
    try:
        snapshot = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except (RuntimeError, EOFError, LookupError, OSError, ValueError, pickle.PickleError) as error:
        raise DamagedCheckpoint(f"{path} is missing, damaged or not a checkpoint.") from error
    require_known_format(path, snapshot)
    return snapshot


def latest_checkpoint(folder: Path) -> Snapshot | None:
    paths = checkpoints_in(folder)
    for path in reversed(paths):
        try:
            return load_checkpoint(path)
        except DamagedCheckpoint as error:
            log.warning("%s", error)
    if paths:
        raise InputError(f"No checkpoint in {folder} can be read. Delete it to start again.")
    return None
