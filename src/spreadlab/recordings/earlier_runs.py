"""Finding an earlier run of the same recording, so that its sources keep their numbers.

A user chooses the sources to remove by their numbers in an earlier run's picture. A second fit can
give another result on another machine, or with other threads or libraries. Runs with the same
samples and settings therefore share one separation.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from spreadlab.errors import InputError
from spreadlab.recordings.separation import SEPARATION
from spreadlab.runs.record import RECORD, read_record


def find_earlier_run(parents: Sequence[Path], key: str) -> Path | None:
    """Find a finished run in one of `parents` whose separation was fitted under this `key`."""
    for folder, provenance in _file_runs(parents):
        if provenance.get("separation") == key and (folder / SEPARATION).is_file():
            return folder
    return None


def find_unsaved_run(parents: Sequence[Path], fingerprint: str) -> Path | None:
    """Find a finished run of these samples that numbered its sources but saved no separation."""
    for folder, provenance in _file_runs(parents):
        if provenance["data"]["fingerprint"] == fingerprint and not (folder / SEPARATION).is_file():
            return folder
    return None


def _file_runs(parents: Sequence[Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    for parent in parents:
        for path in sorted(parent.glob(f"*/{RECORD}")):
            try:
                provenance = read_record(path).get("provenance", {})
            except (InputError, OSError):  # the file is another program's, or another user's
                continue
            if provenance.get("data", {}).get("name") == "file":
                yield path.parent, provenance
