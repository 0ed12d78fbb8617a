"""Locking a run directory, and checking that it belongs to the run that was asked for."""

import logging
import os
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
from spreadlab.runs.record import CONFIG, FINGERPRINTS, RECORD, SAMPLER, read_config
from spreadlab.training.checkpoints import latest_checkpoint

log = logging.getLogger(__name__)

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
    """Lock `folder` for this run, and yield whether the run is already finished.

    The run must be new, or have the same settings and inputs as before. Only the setting called
    `length_key` may have risen, which extends the run.

    The operating system releases the lock when the process ends, however it ends. A run that is
    only read is not locked, so it may be in a read-only folder or be another user's.
    """
    if not (folder / CONFIG).exists():
        _require_nothing_to_overwrite(folder, fingerprints)
    else:
        shorter, finished = _compare(folder, config, fingerprints, length_key), _is_finished(folder)
        if shorter is None and (finished or not os.access(folder, os.W_OK)):
            yield finished
            return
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
        if not (folder / CONFIG).exists():
            write_json(folder / FINGERPRINTS, fingerprints)
            write_text(folder / CONFIG, yaml.safe_dump(config, sort_keys=False))
        elif (shorter := _compare(folder, config, fingerprints, length_key)) is not None:
            log.info("Extending %s beyond %s=%d.", folder, length_key, shorter)
            _extend(folder, config, shorter)
        yield _is_finished(folder)
    finally:
        lock.release()


def _is_finished(folder: Path) -> bool:
    return (folder / RECORD).exists()


def _require_nothing_to_overwrite(folder: Path, fingerprints: dict[str, str]) -> None:
    def could_be_replaced(path: Path) -> bool:
        name = path.name.lower()  # as on macOS and Windows
        if name == FINGERPRINTS:  # harmless if another attempt at this run has just written it
            return path.read_bytes() != as_json(fingerprints).encode()
        return name.endswith(SUFFIXES) or name.startswith(NAMES)

    if folder.is_file():
        raise InputError(f"{folder} is a file. Set run_dir to a new or empty folder.")
    found = sorted(filter(could_be_replaced, folder.glob("*")))
    if found and not (folder / CONFIG).exists():  # another job may have begun it meanwhile
        raise InputError(
            f"{folder} holds files that a run could overwrite, such as {found[0].name}, and no "
            f"{CONFIG}. Choose an empty run_dir."
        )


def _compare(
    folder: Path, config: dict[str, Any], fingerprints: dict[str, str], length_key: str | None
) -> int | None:
    """Refuse a run that differs from the stored one, unless it is only longer.

    Return the stored run's length in that case, and None if the two are the same.
    """
    if not (folder / FINGERPRINTS).exists():
        raise InputError(
            f"{folder} has a {CONFIG} but no {FINGERPRINTS}, so it is not a whole run's folder. "
            "Choose an empty run_dir."
        )
    changed = differences(settings_in(read_config(folder)), settings_in(config))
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
    return before if extends else None


def _extend(folder: Path, config: dict[str, Any], length: int) -> None:
    latest_checkpoint(folder)  # refuse damaged checkpoints before the shorter run is changed
    # Move the record first, so that a kill cannot leave the longer run marked as finished.
    if _is_finished(folder):
        (folder / RECORD).replace(folder / f"result-at-{length}.json")
    (folder / SAMPLER).unlink(missing_ok=True)
    write_text(folder / CONFIG, yaml.safe_dump(config, sort_keys=False))
