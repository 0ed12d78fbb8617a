"""Files that a reader sees all or none of, and names that follow from content."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import yaml
from filelock import FileLock

from spreadlab.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename on success; a failure leaves the old file as it was.

    The caller must be the only writer of `path`. In return, the next attempt overwrites whatever
    a killed one left behind.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def as_json(content: object) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def write_json(path: Path, content: object) -> None:
    write_text(path, as_json(content))


def write_figure(path: Path, figure: "Figure") -> Path:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=100)
    return path


def read_mapping(path: Path) -> dict[str, Any]:
    """A JSON or YAML file of keys and values. Reading it evaluates nothing."""
    parse = json.loads if path.suffix == ".json" else yaml.safe_load
    damaged = InputError(
        f"{path} is damaged, or is not a run's. Restore it, or use another folder."
    )
    try:
        content = parse(path.read_bytes())
    except (ValueError, yaml.YAMLError) as error:
        raise damaged from error
    if not isinstance(content, dict):
        raise damaged
    return content


def lock_for(path: Path) -> FileLock:
    """The lock that jobs hold while they build `path`, so that only one of them does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))


def digest(content: object) -> str:
    """A stable hexadecimal name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
