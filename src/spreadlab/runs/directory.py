"""The run directory: who may write to it, and what it is a run of."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from spreadlab.errors import InputError
from spreadlab.files import read_mapping, write_json, write_text
from spreadlab.runs.identity import differences, without_circumstances
from spreadlab.runs.record import RECORD

log = logging.getLogger(__name__)

CONFIG = "config.yaml"
FINGERPRINTS = "fingerprints.json"
LOCK = ".lock"
MAX_DIFFERENCES_SHOWN = 4


@contextmanager
def claim(
    folder: Path,
    config: dict[str, Any],
    fingerprints: dict[str, str],
    overridden: Collection[str] = (),
    wait: bool = False,
) -> Iterator[None]:
    """Hold `folder` for this run, which is new or has the same settings and inputs as before.

    The operating system drops the lock when the process ends, however it ends.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise InputError(
                f"Another process is using {folder}. Wait for it, or choose another run_dir."
            ) from None
        log.info("Waiting for the job that is training %s.", folder)
        lock.acquire()
    try:
        if (folder / CONFIG).exists():
            _require_same_run(folder, config, fingerprints, overridden)
        else:
            _begin(folder, config, fingerprints)
        yield
    finally:
        lock.release()


def _begin(folder: Path, config: dict[str, Any], fingerprints: dict[str, str]) -> None:
    ours = {".csv", ".ckpt", ".png", ".wav"}
    if any(path.suffix in ours or path.name == RECORD for path in folder.iterdir()):
        raise InputError(
            f"{folder} holds files that a run could overwrite, and no {CONFIG}. "
            "Choose an empty run_dir."
        )
    write_json(folder / FINGERPRINTS, fingerprints)
    write_text(folder / CONFIG, yaml.safe_dump(config, sort_keys=False))


def _require_same_run(
    folder: Path, config: dict[str, Any], fingerprints: dict[str, str], overridden: Collection[str]
) -> None:
    stored = without_circumstances(read_mapping(folder / CONFIG))
    found = differences(stored, without_circumstances(config), overridden)
    if not found:
        inputs = read_mapping(folder / FINGERPRINTS)
        found = [
            f"the fingerprint of the {name} was {inputs.get(name)} and is now {value}"
            for name, value in fingerprints.items()
            if inputs.get(name) != value
        ]
    if found:
        raise InputError(
            f"{folder} holds a different run: {'; '.join(found[:MAX_DIFFERENCES_SHOWN])}. "
            "Change that back, choose another run_dir, or delete the folder to start again."
        )
