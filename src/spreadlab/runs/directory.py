"""The run directory: who may write to it, and what it is a run of."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from spreadlab.errors import InputError
from spreadlab.files import as_json, read_mapping, write_json, write_text
from spreadlab.runs.identity import differences, settings_in
from spreadlab.runs.migrations import migrate_fingerprints
from spreadlab.runs.record import RECORD, SAMPLER

log = logging.getLogger(__name__)

CONFIG = "config.yaml"
FINGERPRINTS = "fingerprints.json"
LOCK = ".lock"
MAX_DIFFERENCES_SHOWN = 4
# What a run may write or remove in its directory.
SUFFIXES = (".ckpt", ".csv", ".png", ".pt", ".wav")
NAMES = ("result.json", "result-at-", "tensorboard", "wandb_id")


@contextmanager
def claim(
    folder: Path,
    config: dict[str, Any],
    fingerprints: dict[str, str],
    length_key: str | None = None,
    wait: bool = False,
) -> Iterator[bool]:
    """Hold `folder` for this run, and tell whether it is finished.

    The run must be new, or have the same settings and inputs as before. Only the setting called
    `length_key` may have risen, which extends it.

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
            _continue(folder, config, fingerprints, length_key)
        else:
            _begin(folder, config, fingerprints)
        yield (folder / RECORD).exists()
    finally:
        lock.release()


def _begin(folder: Path, config: dict[str, Any], fingerprints: dict[str, str]) -> None:
    def could_be_replaced(path: Path) -> bool:
        if path.name == FINGERPRINTS:  # unless a start of this same run was killed after writing it
            return path.read_bytes() != as_json(fingerprints).encode()
        return path.suffix in SUFFIXES or path.name.startswith(NAMES)

    if any(map(could_be_replaced, folder.iterdir())):
        raise InputError(
            f"{folder} holds files that a run could overwrite, and no {CONFIG}. "
            "Choose an empty run_dir."
        )
    write_json(folder / FINGERPRINTS, fingerprints)
    write_text(folder / CONFIG, yaml.safe_dump(config, sort_keys=False))


def _continue(
    folder: Path, config: dict[str, Any], fingerprints: dict[str, str], length_key: str | None
) -> None:
    changed = differences(settings_in(read_mapping(folder / CONFIG)), settings_in(config))
    before, now = changed.get(length_key or "", (0, 0))
    extends = len(changed) == 1 and isinstance(before, int) and before < now
    if extends or not changed:
        stored = migrate_fingerprints(read_mapping(folder / FINGERPRINTS), fingerprints)
        changed = {
            f"the fingerprint of the {name}": (stored.get(name), value)
            for name, value in fingerprints.items()
            if stored.get(name) != value
        }
    if changed:
        found = [f"{key} was {old} and is now {new}" for key, (old, new) in changed.items()]
        raise InputError(
            f"{folder} holds a different run: {'; '.join(found[:MAX_DIFFERENCES_SHOWN])}. "
            "Change that back, or choose another run_dir."
        )
    if extends:
        log.info("Extending %s from %s=%d to %d.", folder, length_key, before, now)
        if (folder / RECORD).exists():  # first, so that no kill leaves the longer run "finished"
            (folder / RECORD).replace(folder / f"result-at-{before}.json")
        (folder / SAMPLER).unlink(missing_ok=True)
        write_text(folder / CONFIG, yaml.safe_dump(config, sort_keys=False))
