"""Atomic writes, checked reads, file locks and content hashes."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import yaml
from filelock import FileLock

from spreadlab.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def user_path(name: object) -> Path:
    """Return the path that a user typed, with a leading ~ as their home folder."""
    # `Path.expanduser` would raise for a name such as "~$draft.csv".
    return Path(os.path.expanduser(str(name)))  # noqa: PTH111


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write to a file beside `path`, and rename it on success. A failure leaves `path` unchanged.

    The caller must be the only writer of `path`, because the temporary name is fixed. That lets the
    next attempt overwrite whatever a killed one left behind.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        # Not a failure to write this file, so pass it on unchanged.
        if not error.errno or error.filename not in (None, str(partial)):
            raise
        raise OSError(
            error.errno,
            f"Cannot write {path}: {error.strerror}. Free some space, or check that the folder "
            "exists and is writable, and give the command again.",
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def as_json(content: object) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def write_json(path: Path, content: object) -> None:
    write_text(path, as_json(content))


def new_figure(figsize: tuple[float, float]) -> "Figure":
    from matplotlib.figure import Figure  # slow, and needed only at the end of a run

    return Figure(figsize, layout="constrained")


def write_figure(path: Path, figure: "Figure") -> Path:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=100)
    return path


def read_mapping(path: Path) -> dict[str, Any]:
    """Read a JSON or YAML file of keys and values, without evaluating anything in it."""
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


def require_entries(path: Path, content: dict[str, Any], kinds: Mapping[str, Any]) -> None:
    """Refuse a file's `content` unless it has each of these dotted keys, with that type."""
    for key, kind in kinds.items():
        value: Any = content
        for name in key.split("."):
            value = value.get(name, ...) if isinstance(value, dict) else ...
        if not isinstance(value, kind):
            raise InputError(
                f"{path} is damaged, or is not a run's: it has no valid {key}. Restore it, or use "
                "another folder."
            )


def lock_for(path: Path) -> FileLock:
    """Return the lock that a job holds while it builds `path`, so that only one job does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))


def digest(content: object) -> str:
    """Hash anything that JSON can hold, to 16 hexadecimal digits that are the same in every run."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def require_known_format(content: Any, newest: int, path: Path) -> None:
    found = content.get("format") if isinstance(content, dict) else None
    if found is None:
        raise InputError(f"{path} was not written by spreadlab. Restore the run's own file.")
    if found not in range(1, newest + 1):
        raise InputError(
            f"{path} has format {found}, and this release reads up to format {newest}. "
            "Upgrade spreadlab."
        )
