"""NumPy's `.npy` files, of shape (samples, channels)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spreadlab.errors import InputError
from spreadlab.files import atomic_write
from spreadlab.recordings.formats import (
    Column,
    Floats,
    Indices,
    RecordingFile,
    require_within_limits,
)


class NpyFile(RecordingFile):
    def __init__(self, path: Path):
        super().__init__(path)
        try:
            mapped = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            raise InputError(f"{path} is not a whole .npy file of numbers.") from error
        if mapped.ndim != 2 or mapped.dtype.kind not in "iuf":
            raise InputError(
                f"{path} holds {mapped.dtype} in the shape {mapped.shape}. "
                "Save real numbers in the shape (samples, channels)."
            )
        require_within_limits(path, *mapped.shape)
        self._array = np.array(mapped, order="F")
        self.columns = [Column(n, values) for n, values in enumerate(self._array.T, start=1)]

    def write(
        self, target: Path, channels: Sequence[Column], rows: Indices, samples: Floats
    ) -> list[str]:
        dtype = original = self._array.dtype
        if dtype.kind in "iu":
            samples = samples.round()
            if samples.min() < np.iinfo(dtype).min or samples.max() > np.iinfo(dtype).max:
                dtype = np.dtype(np.int64)
        array = self._array.astype(dtype, order="C")
        array[rows[:, None], [channel.number - 1 for channel in channels]] = samples
        with atomic_write(target) as file:
            np.save(file, array)
        if dtype == original:
            return []
        return [f"{target.name} holds {dtype}, because its values do not fit in {original}."]
