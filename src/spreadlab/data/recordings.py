"""A multi-channel recording from a user's file: one row a sample, one column a channel."""

import struct
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.io import wavfile

from spreadlab.data.delimited import read_delimited
from spreadlab.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_CHANNELS = 512
Column = int | str  # a number from 1, or a name in the header


@dataclass(frozen=True)
class Recording:
    """`samples` is (N, channels), from the file's `columns`, counted from 1. WAV has a `rate`."""

    samples: NDArray[np.float64]
    columns: list[int]
    rate: int | None = None


def read_recording(
    path: str | Path, columns: Sequence[Column] | None = None, exclude: Sequence[Column] = ()
) -> Recording:
    """Read `.wav`, `.npy` or, under any other name, delimited text."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Set data.path to your recording.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Use a part of it.")

    rate = None
    if path.suffix.lower() in (".wav", ".npy"):
        rate, array = _read_wav(path) if path.suffix.lower() == ".wav" else (None, _read_npy(path))
        chosen = _choose(path, len(array), array.shape[1] * [""], columns, exclude)
        samples = array[:, chosen].astype(np.float64)
    else:
        text = read_delimited(path)
        chosen = _choose(path, len(text.rows), text.names, columns, exclude)
        samples = text.numbers(chosen)

    numbers = [index + 1 for index in chosen]
    for number, channel in zip(numbers, samples.T, strict=True):
        _check_channel(channel, path, number, was_named=columns is not None)
    return Recording(np.ascontiguousarray(samples), numbers, rate)


def _read_wav(path: Path) -> tuple[int, NDArray]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", wavfile.WavFileWarning)  # tags that editors add
            warnings.filterwarnings("error", "Reached EOF", wavfile.WavFileWarning)
            rate, array = wavfile.read(path)
    except (ValueError, EOFError, UnboundLocalError, struct.error, wavfile.WavFileWarning) as error:
        raise InputError(f"{path} is not a whole PCM or floating-point WAV file.") from error
    if array.dtype.kind in "iu":  # to [−1, 1), so that the bit depth does not change the mixing
        limits = np.iinfo(array.dtype)
        array = 2 * (array.astype(np.float64) - limits.min) / 2.0**limits.bits - 1
    return rate, array if array.ndim == 2 else array[:, None]


def _read_npy(path: Path) -> NDArray:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise InputError(f"{path} is not a whole .npy file of numbers.") from error
    if array.ndim != 2 or array.dtype.kind not in "iuf":
        raise InputError(
            f"{path} holds {array.dtype} in the shape {array.shape}. "
            "Save real numbers in the shape (samples, channels)."
        )
    return array


def _choose(
    path: Path,
    rows: int,
    names: list[str],
    columns: Sequence[Column] | None,
    exclude: Sequence[Column],
) -> list[int]:
    if rows < len(names):
        raise InputError(
            f"{path} has {rows} rows and {len(names)} columns, so it looks transposed. "
            "It needs one row for each sample, and more samples than channels."
        )

    def index_of(column: Column) -> int:
        if isinstance(column, int) and 1 <= column <= len(names):
            return column - 1
        if column and isinstance(column, str) and names.count(column) == 1:
            return names.index(column)
        named = f", or a name that is in the header once: {', '.join(names)}" if any(names) else ""
        raise InputError(f"{path} has no column {column!r}. Give 1 to {len(names)}{named}.")

    wanted = range(len(names)) if columns is None else dict.fromkeys(map(index_of, columns))
    excluded = set(map(index_of, exclude))
    chosen = [index for index in wanted if index not in excluded]
    if not 2 <= len(chosen) <= MAX_CHANNELS:
        raise InputError(
            f"Separation needs 2 to {MAX_CHANNELS} channels, and {path} gives {len(chosen)}."
        )
    return chosen


def _check_channel(channel: NDArray[np.float64], path: Path, number: int, was_named: bool) -> None:
    leave_out = f"Leave it out: data.exclude=[{number}]."
    if not np.isfinite(channel).all():
        row = np.flatnonzero(~np.isfinite(channel))[0] + 1
        raise InputError(
            f"{path}, row {row}, column {number} has a missing or infinite value. "
            "Fill it in or remove the row."
        )
    if channel.min() == channel.max():
        raise InputError(f"{path}, column {number} is constant. {leave_out}")
    if not was_named and (np.diff(channel) > 0).all():
        raise InputError(
            f"{path}, column {number} only ever rises, like a time or an index. {leave_out} "
            "If it is a signal, list it in data.columns."
        )
