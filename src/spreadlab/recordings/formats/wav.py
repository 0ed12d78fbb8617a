"""WAV files: one with several tracks, or several that were recorded together."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import soundfile  # type: ignore[import-untyped]

from spreadlab.errors import InputError
from spreadlab.files import atomic_write
from spreadlab.recordings.formats import (
    Column,
    Floats,
    Indices,
    RecordingFile,
    blocks,
    columns_of,
    printable,
    put,
    require_within_limits,
    stack,
)

BITS = {"PCM_U8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32}
# A streaming recorder cannot know the size, and writes 0, 0xFFFFFFFF or about 2 GiB in its place.
UNKNOWN_SIZE = 0x7FFF0000


class WavFiles(RecordingFile):
    """The tracks of `parts`, side by side. Integers are scaled to [−1, 1), whatever their depth."""

    row_word = "sample"

    def __init__(self, parts: Sequence[Path]):
        super().__init__(parts[0] if len(parts) == 1 else parts[0].parent)
        self._parts = parts
        self._headers = [_read_header(part) for part in parts]
        first = self._headers[0]
        for part, header in zip(parts, self._headers, strict=True):
            if (header.frames, header.samplerate) != (first.frames, first.samplerate):
                raise InputError(
                    f"{part} has {header.frames} samples at {header.samplerate} Hz, but {parts[0]} "
                    f"has {first.frames} at {first.samplerate} Hz. The files of one recording must "
                    "start together, and have the same rate and length."
                )
        require_within_limits(self.path, first.frames, sum(h.channels for h in self._headers))
        self.rate: int = first.samplerate

        self._stems = [part.stem for part in parts]
        if len({stem.casefold() for stem in self._stems}) < len(parts):
            self._stems = [f"{n}_{stem}" for n, stem in enumerate(self._stems, start=1)]
        for part, stem in zip(parts, self._stems, strict=True):
            tracks = list(columns_of(soundfile.read(part, always_2d=True)[0]))
            for number, track in enumerate(tracks, start=1):
                name = stem if len(tracks) == 1 else f"{stem}_{number}"
                name = printable(name) if len(parts) > 1 else ""
                self.columns.append(Column(len(self.columns) + 1, track, name, rate=self.rate))

    def write(
        self, target: Path, channels: Sequence[Column], rows: Indices, samples: Floats
    ) -> list[str]:
        """Write a copy. For several files, `target` is a folder, and they keep their names."""
        sound = samples
        every = list(range(1, len(self.columns) + 1))
        if [channel.number for channel in channels] != every or len(rows) < self._headers[0].frames:
            sound = stack(self.columns, np.arange(self._headers[0].frames))
            put(sound, channels, rows, samples)
        paths = [target]
        if len(self._parts) > 1:
            target.mkdir(exist_ok=True)
            paths = [target / f"{stem}.wav" for stem in self._stems]
        pieces = np.hsplit(sound, np.cumsum([header.channels for header in self._headers[:-1]]))
        notices = []
        for path, piece, header in zip(paths, pieces, self._headers, strict=True):
            if write_wav(path, piece, self.rate, header.subtype, header.format) != header.subtype:
                notices.append(
                    f"{path.name} is in floating point, because {header.subtype} would clip or "
                    "distort it."
                )
        return notices


def wav_files_in(folder: Path) -> list[Path]:
    """List a folder's WAV files in natural order: mic2 comes before mic10."""
    paths = [p for p in folder.iterdir() if p.suffix.lower() == ".wav" and p.name[0] != "."]
    return sorted(paths, key=lambda p: (re.sub(r"\d+", lambda n: n[0].zfill(20), p.name), p))


def write_wav(
    path: Path, sound: Floats, rate: int, subtype: str = "PCM_16", container: str = "WAV"
) -> str:
    """Write `sound` as `subtype` if it fits, or else as floats. Return the subtype used."""
    bits = BITS.get(subtype, 0)
    full_scale = 2.0 ** (bits - 1)
    low, high = np.round(full_scale * np.array([sound.min(), sound.max()]))
    if not (bits and low >= -full_scale and high < full_scale):
        bits, subtype = 0, "DOUBLE" if subtype == "DOUBLE" else "FLOAT"
    tracks = sound.size // len(sound)
    with (
        atomic_write(path) as file,
        soundfile.SoundFile(file, "w", rate, tracks, subtype, format=container) as output,
    ):
        for block in blocks(len(sound), tracks):
            data = sound[block]
            output.write((data * full_scale).round().astype("i4") << (32 - bits) if bits else data)
    return subtype


def _read_header(path: Path) -> "soundfile._SoundFileInfo":
    damaged = InputError(f"{path} is not a whole WAV file.")
    try:
        header = soundfile.info(path)
    except soundfile.SoundFileError as error:
        raise damaged from error
    if not header.frames or _is_cut_off(path):  # libsndfile would silently accept that
        raise damaged
    return header


def _is_cut_off(path: Path) -> bool:
    """Whether the file ends before the samples that it promises."""
    with path.open("rb") as file:
        order: Literal["big", "little"] = "big" if file.read(12).startswith(b"RIFX") else "little"
        long_size = 0
        while len(chunk := file.read(8)) == 8:
            size, start = int.from_bytes(chunk[4:], order), file.tell()
            if chunk.startswith(b"ds64"):  # RF64 keeps its sizes here
                long_size = int.from_bytes(file.read(16)[8:], order)
            if chunk.startswith(b"data"):
                promised = long_size or (size if size < UNKNOWN_SIZE else 0)
                return start + promised > path.stat().st_size
            file.seek(start + size + size % 2)
    return False
