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
    columns_of,
    put,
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
        self.columns = [Column(n, values) for n, values in enumerate(columns_of(mapped), start=1)]

    def write(
        self, target: Path, channels: Sequence[Column], rows: Indices, samples: Floats
    ) -> list[str]:
        array = np.load(self.unchanged_path())
        dtype = original = array.dtype
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            if samples.min().round() < limits.min or samples.max().round() > limits.max:
                dtype = np.dtype(np.int64)
        array = array.astype(dtype, order="C", copy=False)
        put(array, channels, rows, samples)
        with atomic_write(target) as file:
            np.save(file, array)
        if dtype == original:
            return []
        return [f"{target.name} holds {dtype}, because its values do not fit in {original}."]
