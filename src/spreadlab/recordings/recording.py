"""Reading a recording into an array with a row for each sample and a column for each channel."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spreadlab.errors import InputError, require_choice, require_count
from spreadlab.files import user_path
from spreadlab.recordings.channels import Choice, choose_channels, plain_unit
from spreadlab.recordings.formats import (
    MAX_BYTES,
    Column,
    Floats,
    Indices,
    RecordingFile,
    require_upright,
    stack,
)
from spreadlab.recordings.formats.delimited import DelimitedFile
from spreadlab.recordings.formats.edf import EdfFile, is_edf
from spreadlab.recordings.formats.npy import NpyFile
from spreadlab.recordings.formats.numbers import MARKS
from spreadlab.recordings.formats.wav import WavFiles, wav_files_in

Paths = str | Path | Sequence[str | Path]
SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6}
# Formats that MNE reads: EEGLAB's, its own, BrainVision's, and those of other EEG systems.
MNE_SUFFIXES = (".set", ".fdt", ".fif", ".fif.gz", ".vhdr", ".vmrk", ".eeg", ".cnt", ".gdf", ".mff")


@dataclass(frozen=True)
class Recording:
    """The `samples`, (N, channels), that were read from the chosen `rows` and `channels` of `file`.

    `samples` is read-only. `notices` say what was skipped, left out or assumed.
    """

    file: RecordingFile
    channels: list[Column]
    rows: Indices
    samples: Floats
    notices: list[str]

    @classmethod
    def from_file(
        cls,
        file: RecordingFile,
        columns: Sequence[Choice] | None = None,
        exclude: Sequence[Choice] = (),
    ) -> "Recording":
        channels, notices = choose_channels(file, columns, exclude)
        is_empty = np.logical_and.reduce([np.isnan(channel.values) for channel in channels])
        if is_empty.all():
            file.check(channels[0], np.flatnonzero(is_empty))
        elif is_empty.any():
            skipped = file.name_rows(np.flatnonzero(is_empty))
            notices.append(f"Skipped {skipped}, where no channel has a sample.")
        rows = np.flatnonzero(~is_empty)
        for channel in channels:
            file.check(channel, rows)
        require_upright(file.path, len(rows), len(channels))
        samples = stack(channels, rows)
        samples.flags.writeable = False
        if not is_empty.any():  # let go of the arrays that were read, to hold each value once
            views = dict(zip((channel.number for channel in channels), samples.T, strict=True))
            file.columns = [
                replace(c, values=views[c.number] if c.number in views else c.values.copy())
                for c in file.columns
            ]
            channels = [file.columns[channel.number - 1] for channel in channels]
        return cls(file, channels, rows, samples, file.notices + notices)

    @property
    def columns(self) -> list[int]:
        """The channels' columns in the file, counted from 1."""
        return [channel.number for channel in self.channels]

    @property
    def units(self) -> list[str | None]:
        return [channel.unit or None for channel in self.channels]

    @property
    def bad_stretches(self) -> list[range]:
        """The rows of `samples` that the file itself marks as bad."""
        ends = np.round(np.multiply(self.file.bad_times, self.rate or 0))
        found = (range(*pair) for pair in np.searchsorted(self.rows, ends).tolist())
        return [stretch for stretch in found if stretch]

    @property
    def rate(self) -> float | None:
        """The samples per second, if the file states them or has a time column with a unit."""
        if stated := self.channels[0].rate:
            return stated
        for column in self.file.columns:
            if seconds := SECONDS.get(plain_unit(column.unit)):
                steps = np.diff(column.values[self.rows])
                if np.sum(steps > 0) > 2 * np.sum(steps < 0):
                    # The mean evens out rounded times. A gap or a new start must not count in it.
                    steps = steps[np.abs(steps) <= 3 * np.median(steps[steps > 0])]
                    return float(1 / (seconds * steps.mean()))
        return None

    def write(self, target: Path, samples: Floats) -> list[str]:
        """Write a copy of the file with other `samples`. Returns notices about the copy.

        A row that equals the one that was read is copied exactly as the file has it.
        """
        return self.file.write(target, self.channels, self.rows, samples)


def read_recording(
    path: Paths,
    columns: Sequence[Choice] | None = None,
    exclude: Sequence[Choice] = (),
    decimal: str | None = None,
    skip_rows: int | None = None,
) -> Recording:
    """Read an EDF, BDF, WAV or `.npy` file, or any other file as delimited text.

    `path` may also be a list or a folder of WAV files. `columns` and `exclude` hold names, or
    numbers from 1. For text that is ambiguous, `decimal` is "point" or "comma", and `skip_rows`
    counts the lines above the header.
    """
    return Recording.from_file(open_recording(path, decimal, skip_rows), columns, exclude)


def open_recording(
    path: Paths, decimal: str | None = None, skip_rows: int | None = None
) -> RecordingFile:
    """Read every column of a recording, without yet choosing its channels."""
    if decimal is not None:
        require_choice("data.decimal", decimal, MARKS)
    if skip_rows is not None:
        require_count("data.skip_rows", skip_rows, at_least=0)
    parts = find_parts(path)
    with parts[0].open("rb") as file:
        start, suffix = file.read(256), parts[0].suffix.lower()
    if suffix == ".wav" or start[8:12] == b"WAVE":
        return WavFiles(parts)
    if suffix == ".npy" or start.startswith(b"\x93NUMPY"):
        return NpyFile(parts[0])
    if suffix in (".edf", ".bdf") or is_edf(start):
        return EdfFile(parts[0])
    return DelimitedFile(parts[0], decimal, skip_rows)


def find_parts(path: Paths) -> list[Path]:
    """List a recording's files. Only a WAV recording can have more than one."""
    parts = [user_path(p) for p in ([path] if isinstance(path, str | Path) else path)]
    if parts and parts[0].exists() and parts[0].name.lower().endswith(MNE_SUFFIXES):
        raise InputError(
            f"{parts[0]} is in a format that MNE reads. In Python, open it with raw = "
            "mne.io.read_raw(path), and separate it with SpreadICA().fit(raw), as the tutorial "
            "'Cleaning an EEG' in docs/tutorials.md shows. Or export it as EDF."
        )
    if len(parts) == 1 and (folder := parts[0]).is_dir() and not (parts := wav_files_in(folder)):
        raise InputError(f"{folder} is a folder with no WAV files. Set data.path to a recording.")
    for part in parts:
        if not part.is_file():
            raise InputError(f"There is no file {part}. Set data.path to your recording.")
    if not parts or (len(parts) > 1 and any(part.suffix.lower() != ".wav" for part in parts)):
        raise InputError("data.path takes one recording, or a list of WAV files.")
    if sum(part.stat().st_size for part in parts) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB. Use a part of it.")
    return parts


def digest_files(parts: Sequence[Path]) -> str:
    """Hash the files' content. With several files, also hash their names, which name channels."""
    digest = hashlib.sha256()
    for part in parts:
        with part.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
        digest.update(bytes(Path(part.name)) if len(parts) > 1 else b"")
    return digest.hexdigest()[:16]
