"""EDF and BDF files, with or without annotations."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import edfio
import numpy as np

from spreadlab.errors import InputError
from spreadlab.files import atomic_write
from spreadlab.recordings.base import (
    Column,
    Floats,
    Indices,
    RecordingFile,
    counted,
    printable,
    require_within_limits,
)

BDF_MARK = b"\xff"


class EdfFile(RecordingFile):
    """An EDF or BDF file's signals, in physical units. Copies keep the file's annotations."""

    row_word = "sample"

    def __init__(self, path: Path):
        super().__init__(path)
        with path.open("rb") as file:
            header = file.read(256)
        is_bdf = header.startswith(BDF_MARK)
        read: Callable[..., Any] = edfio.read_bdf if is_bdf else edfio.read_edf
        damaged = InputError(f"{path} is not a whole EDF or BDF file.")
        try:
            promised, signals = int(header[236:244]), int(header[252:256])
            values = path.stat().st_size // (3 if is_bdf else 2)
            require_within_limits(path, values // signals, signals)
            # edfio warns of a wrong length, which is checked below.
            with warnings.catch_warnings(action="ignore"):
                self._edf = read(path, header_encoding="latin-1")
                self.columns = [
                    Column(
                        number,
                        signal.data,
                        printable(signal.label),
                        printable(signal.physical_dimension),
                        signal.sampling_frequency,
                    )
                    for number, signal in enumerate(self._edf.signals, start=1)
                ]
        except InputError:
            raise
        except (ValueError, LookupError, ArithmeticError, UnboundLocalError) as error:
            raise damaged from error
        if not self._edf.num_data_records:
            raise damaged
        if promised not in (-1, self._edf.num_data_records):  # −1: the recorder did not know
            self.notices.append(
                f"The header promises {promised} data records. Read the "
                f"{self._edf.num_data_records} whole ones that the file holds."
            )

    def write(
        self, target: Path, channels: Sequence[Column], rows: Indices, samples: Floats
    ) -> list[str]:
        edf, rescaled = self._edf.copy(), []
        for channel, values in zip(channels, samples.T, strict=True):
            signal = edf.signals[channel.number - 1]
            # The counts are set directly, because edfio refuses a range whose gain is negative.
            (low, high), (least, most) = signal.physical_range, signal.digital_range
            gain = (high - low) / (most - least) if high != low and most != least else np.nan
            counts = ((values - low) / gain + least).round()
            if counts.min() >= least and counts.max() <= most:
                signal.digital[:] = counts
            else:
                signal.update_data(values)
                rescaled.append(channel)
        with atomic_write(target) as file:
            file.write(edf.to_bytes())
        if not rescaled:
            return []
        return [
            f"{target.name} gives {counted('signal', rescaled)} a new physical range, "
            "because the old one would clip."
        ]
