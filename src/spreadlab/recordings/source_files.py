"""The tables and sounds that a separation leaves in its run directory."""

import csv
import io
from pathlib import Path

import numpy as np

from spreadlab.files import atomic_write, write_text
from spreadlab.ica.mixture import Matrix
from spreadlab.recordings.formats.wav import write_wav
from spreadlab.recordings.separation import Separation

WAV_PEAK = 0.9


def source_names(count: int) -> list[str]:
    return [f"source_{number}" for number in range(1, count + 1)]


def write_tables(folder: Path, separation: Separation, labels: list[str], sources: Matrix) -> None:
    """Write `sources.csv`, `mixing.csv`, and `unmixing.csv` with the channels' labels and means."""
    names = source_names(sources.shape[1])
    for name, values in (("mixing.csv", separation.mixing), ("sources.csv", sources)):
        with atomic_write(folder / name) as file:
            np.savetxt(file, values, fmt="%.9g", delimiter=",", header=",".join(names), comments="")

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["channel", "mean", *names])
    for label, row in zip(labels, np.c_[separation.mean, separation.unmixing.T], strict=True):
        is_formula = label.startswith(("=", "+", "-", "@"))  # to a spreadsheet
        writer.writerow([f"'{label}" if is_formula else label, *row.tolist()])
    write_text(folder / "unmixing.csv", text.getvalue())


def write_sounds(folder: Path, sources: Matrix, rate: int, outliers: list[int]) -> None:
    """Write each source as 16-bit sound, with the same peak. A glitch does not set that peak."""
    for name, source in zip(source_names(sources.shape[1]), sources.T, strict=True):
        peak = np.abs(np.delete(source, outliers)).max() or 1
        write_wav(folder / f"{name}.wav", WAV_PEAK * np.clip(source / peak, -1, 1), rate)
