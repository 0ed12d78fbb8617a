"""Finding the run in which a person saw a recording's sources, so that their numbers hold.

A second fit can end elsewhere than the first on another machine, or with other threads or
libraries. Runs of the same samples and settings therefore share one separation.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from spreadlab.errors import InputError
from spreadlab.ica.separation import SEPARATION
from spreadlab.runs.record import RECORD, read_record


def find_earlier_run(parents: Sequence[Path], key: str) -> Path | None:
    """A finished run in one of `parents` whose separation was fitted under this `key`."""
    for folder, provenance in _file_runs(parents):
        if provenance.get("separation") == key and (folder / SEPARATION).is_file():
            return folder
    return None


def find_unsaved_run(parents: Sequence[Path], fingerprint: str) -> Path | None:
    """A finished run of these samples that has numbered their sources, but has no separation."""
    for folder, provenance in _file_runs(parents):
        if provenance["data"]["fingerprint"] == fingerprint and not (folder / SEPARATION).is_file():
            return folder
    return None


def _file_runs(parents: Sequence[Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    for parent in parents:
        for path in sorted(parent.glob(f"*/{RECORD}")):
            try:
                provenance = read_record(path).get("provenance", {})
            except (InputError, OSError):  # another program's, or another user's
                continue
            if provenance.get("data", {}).get("name") == "file":
                yield path.parent, provenance
