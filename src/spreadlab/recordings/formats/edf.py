"""EDF and BDF files, with or without annotations.

The bytes are handled here, so that a copy differs only in the cleaned samples, and so that headers
that bend the standard are read as their recorders meant them.
"""

import math
import re
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spreadlab.errors import InputError
from spreadlab.files import atomic_write
from spreadlab.recordings.formats import (
    Column,
    Floats,
    Indices,
    RecordingFile,
    columns_of,
    counted,
    listed,
    printable,
    require_within_limits,
)

BDF_MARK = b"\xffBIOSEMI"
BLOCK = 256  # the bytes of the header for the file, and then for each signal
# Where each of the signals' fields begins, in bytes for each signal, and its length.
FIELDS = {
    "label": (0, 16),
    "unit": (96, 8),
    "physical minimum": (104, 8),
    "physical maximum": (112, 8),
    "digital minimum": (120, 8),
    "digital maximum": (128, 8),
    "samples per record": (216, 8),
}
ANNOTATION_LABELS = ("EDF Annotations", "BDF Annotations")
# An onset, perhaps a duration, and any number of texts.
ANNOTATION = re.compile(rb"([-+]\d+\.?\d*)(?:\x15(\d+\.?\d*))?(\x14[^\0]*)")


def is_edf(start: bytes) -> bool:
    """Whether a file that begins with these bytes has the version, date and time of an EDF file."""
    is_dated = re.fullmatch(rb"([ \d]\d\D[ \d]\d\D[ \dy][\dy]){2}", start[168:184])
    return start.startswith(BDF_MARK) or (start[:8].rstrip(b" \0") == b"0" and bool(is_dated))


class EdfFile(RecordingFile):
    """An EDF or BDF file's signals, in physical units."""

    row_word = "sample"

    def __init__(self, path: Path):
        super().__init__(path)
        content = self.unchanged_path().read_bytes()
        self._width = 3 if content.startswith(BDF_MARK[:1]) else 2
        try:
            promised, duration = int(_number(content[236:244])), _number(content[244:252])
            self._count = int(_number(content[252:256]))
            self._header = content[: BLOCK * (1 + self._count)]
            signals = range(self._count)
            lengths = [int(_number(self._field(n, "samples per record"))) for n in signals]
            held = (len(content) - len(self._header)) // (self._width * sum(lengths))
            if min(lengths) < 0 or not held:
                raise ValueError
        except (ValueError, ArithmeticError) as error:
            raise InputError(f"{path} is not a whole EDF or BDF file.") from error
        self._offsets = self._width * np.cumsum([0, *lengths])
        # Bytes beyond the promised records are padding, unless the recorder never counted them.
        is_padded = 0 < promised < held and not any(content[self._end(promised) :])
        self._records = promised if is_padded else held
        if promised not in (-1, self._records):  # −1: the recorder did not know
            self.notices.append(
                f"The header promises {promised} data records. Read the {held} whole ones that "
                "the file holds."
            )

        labels = [_text(self._field(n, "label")) for n in signals]
        self._signals = [n for n in signals if labels[n] not in ANNOTATION_LABELS]
        if not self._signals or duration <= 0:
            raise InputError(f"{path} holds only annotations. Name the file with the signals.")
        require_within_limits(path, self._records * sum(lengths) // self._count, self._count)
        for number, signal in enumerate(self._signals, start=1):
            gain, offset = self._calibration(signal)
            values = (_decode(self._bytes(content, signal), self._width) + offset) * gain
            unit, rate = _text(self._field(signal, "unit")), lengths[signal] / duration
            self.columns.append(Column(number, values, labels[signal], unit, rate))
            if math.isnan(gain):
                self.notices.append(f"The header gives signal {self.columns[-1]} no valid range.")
        if notes := [self._bytes(content, n) for n in signals if n not in self._signals]:
            self._read_annotations(notes, duration, content[192:197].endswith(b"+D"))

    def _place(self, signal: int, field: str) -> slice:
        start, length = FIELDS[field]
        start = BLOCK + start * self._count + length * signal
        return slice(start, start + length)

    def _field(self, signal: int, field: str) -> bytes:
        return self._header[self._place(signal, field)]

    def _end(self, records: int) -> int:
        return len(self._header) + records * int(self._offsets[-1])

    def _bytes(self, content: bytes | bytearray, signal: int) -> NDArray[np.uint8]:
        """View a signal's bytes, with a row for each data record."""
        data = np.frombuffer(content, np.uint8)[len(self._header) : self._end(self._records)]
        return data.reshape(self._records, -1)[:, self._offsets[signal] : self._offsets[signal + 1]]

    def _ranges(self, signal: int) -> list[float]:
        return [_number(self._field(signal, field)) for field in FIELDS if "imum" in field]

    def _calibration(self, signal: int) -> tuple[float, float]:
        """Return the gain and offset in value = (count + offset) × gain, or NaN for none."""
        try:
            return _calibrate(*self._ranges(signal))
        except (ValueError, ZeroDivisionError):
            return math.nan, math.nan

    def describe_fault(self, column: Column, row: int) -> str:
        return "has no valid physical and digital range in the header. Mend the header"

    def _read_annotations(
        self, signals: list[NDArray[np.uint8]], duration: float, has_gaps: bool
    ) -> None:
        """Find the stretches that are marked as bad, as MNE marks them, and any gaps."""
        records = [[ANNOTATION.findall(row.tobytes()) for row in signal] for signal in signals]
        # A record's first annotation gives the time at which it starts.
        stamps = [float(found[0][0]) if found else math.nan for found in records[0]]
        held = duration * np.arange(self._records)
        starts = np.array(stamps) if has_gaps else held + np.nan_to_num(stamps[0])
        if not np.all(np.diff(starts) > 0):
            raise InputError(f"{self.path} has gaps, but its records do not give their times.")
        fastest = max(column.rate or 0 for column in self.columns)
        if len(gaps := held[1:][np.diff(starts) > duration + 0.5 / fastest]):
            self.notices.append(
                f"The recording has {'a gap' if len(gaps) == 1 else 'gaps'} after "
                f"{listed(f'{time:g}' for time in gaps)} s of its samples. The parts were joined, "
                "so later times do not count the gaps. The copy keeps them."
            )
        # Time on the clock, at each record's two ends, against time in the joined samples.
        clock, joined = (np.c_[times, times + duration].ravel() for times in (starts, held))
        for onset, length, texts in (note for rows in records for row in rows for note in row):
            if b"\x14bad" in texts.lower():
                ends = np.interp([float(onset), float(onset) + float(length or 0)], clock, joined)
                self.bad_times.append((float(ends[0]), float(ends[1])))

    def write(
        self, target: Path, channels: Sequence[Column], rows: Indices, samples: Floats
    ) -> list[str]:
        content, widened = bytearray(self.unchanged_path().read_bytes()), []
        for channel, values in zip(channels, columns_of(samples), strict=True):
            signal = self._signals[channel.number - 1]
            low, high, least, most = self._ranges(signal)
            data = self._bytes(content, signal)
            counts = _to_counts(values, low, high, least, most)
            # Some recorders exceed their own digital range, and those samples may stay.
            is_outside = (counts < min(least, most)) | (counts > max(least, most))
            if is_outside.any() and (counts != _decode(data, self._width))[is_outside].any():
                limits = (
                    _to_field(min(low, high, values.min()), ROUND_FLOOR),
                    _to_field(max(low, high, values.max()), ROUND_CEILING),
                )
                content[self._place(signal, "physical minimum")] = limits[0]
                content[self._place(signal, "physical maximum")] = limits[1]
                counts = _to_counts(values, float(limits[0]), float(limits[1]), least, most)
                widened.append(channel)
            whole = counts.astype("<i4").view(np.uint8).reshape(self._records, -1, 4)
            for byte in range(self._width):
                data[:, byte :: self._width] = whole[..., byte]
        with atomic_write(target) as file:
            file.write(content)
        if not widened:
            return []
        return [
            f"{target.name} gives {counted('signal', widened)} a wider physical range, and so "
            "coarser steps, because the old one would clip."
        ]


def _text(field: bytes) -> str:
    # The standard asks for ASCII, but recorders write µ in both Latin-1 and UTF-8.
    return printable(field.partition(b"\0")[0].decode("latin-1").replace("Âµ", "µ"))


def _number(field: bytes) -> float:
    value = float(_text(field).replace(",", "."))
    if not math.isfinite(value):
        raise ValueError(field)
    return value


def _to_field(value: float, rounding: str) -> bytes:
    """Round a number to the eight characters of a field."""
    texts = (
        f"{Decimal(repr(float(value))).quantize(Decimal(10) ** -places, rounding):f}"
        for places in range(6, -1, -1)
    )
    if not (text := next((text for text in texts if len(text) <= 8), "")):
        raise InputError(f"The cleaned value {value:g} is too large for an EDF file's header.")
    return text.ljust(8).encode()


def _calibrate(low: float, high: float, least: float, most: float) -> tuple[float, float]:
    gain = (high - low) / (most - least)
    return gain, high / gain - most


def _to_counts(values: Floats, low: float, high: float, least: float, most: float) -> Floats:
    gain, offset = _calibrate(low, high, least, most)
    return (values / gain - offset).round()


def _decode(data: NDArray[np.uint8], width: int) -> NDArray[np.int32]:
    """Read little-endian integers of two or three bytes."""
    counts = data[:, width - 1 :: width].view(np.int8).astype(np.int32)
    for byte in reversed(range(width - 1)):
        counts <<= 8
        counts |= data[:, byte::width]
    return counts.ravel()
