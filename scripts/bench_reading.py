"""Time the reading of a recording and the writing of its copy, in each format.

    python scripts/bench_reading.py [--channels 64] [--samples 500000] [--formats csv bdf]

Times are CPU seconds. Text is compared with `pandas.read_csv`. Memory is the peak that reading and
writing add to the imports, including the samples and a cleaned array of the same size.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import edfio
import numpy as np
import pandas as pd
import soundfile  # type: ignore[import-untyped]

from spreadlab.recordings.formats import blocks
from spreadlab.recordings.formats.numbers import format_rows
from spreadlab.recordings.recording import read_recording

# For text: the delimiter, the decimal mark and the decimals. Twenty give every digit of a float.
DIALECTS = {
    "csv": (",", ".", 4),
    "semicolons": (";", ",", 4),
    "spaces": (" ", ".", 4),
    "all_digits": (",", ".", 20),
}
FORMATS = [*DIALECTS, "edf", "bdf", "wav", "npy"]


def save(path: Path, kind: str, samples: int, channels: int) -> None:
    values = np.random.default_rng(0).laplace(scale=30, size=(samples, channels))
    if kind in DIALECTS:
        delimiter, mark, decimals = DIALECTS[kind]
        dialect = bytes.maketrans(b",.", f"{delimiter}{mark}".encode())
        with path.open("wb") as file:
            file.write(delimiter.join(f"EEG{n}" for n in range(channels)).encode() + b"\n")
            for block in blocks(samples, channels):
                file.write(format_rows(values[block], decimals).translate(dialect))
    elif kind == "edf":
        edfio.Edf([edfio.EdfSignal(signal, 500) for signal in values.T]).write(path)
    elif kind == "bdf":
        edfio.Bdf([edfio.BdfSignal(signal, 500) for signal in values.T]).write(path)
    elif kind == "wav":
        soundfile.write(path, values / 1000, 8000, "PCM_24")
    else:
        np.save(path, values)


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(path: Path, kind: str) -> str:
    imports, start = peak_megabytes(), time.process_time()
    recording = read_recording(path)
    reading = time.process_time() - start
    cleaned, start = 0.9 * recording.samples, time.process_time()
    recording.write(path.with_stem("copy"), cleaned)
    writing, memory = time.process_time() - start, peak_megabytes() - imports
    ratio = ""
    if kind in DIALECTS:
        del recording, cleaned
        start = time.process_time()
        pd.read_csv(path, sep=DIALECTS[kind][0], decimal=DIALECTS[kind][1])
        ratio = f"{reading / (time.process_time() - start):.1f}"
    size = path.stat().st_size / 1e6
    return f"| {kind} | {size:.0f} | {reading:.1f} | {ratio} | {writing:.1f} | {memory:.0f} |"


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function in a process of its own, which has its own peak of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--channels", type=int, default=64)
    parser.add_argument("--samples", type=int, default=500_000, help="a multiple of 500")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    print("| Format | File, MB | Reading, s | Times pandas | Writing, s | Memory, MB |")
    print("|---|---|---|---|---|---|")
    for kind in arguments.formats:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"data.{'txt' if kind in DIALECTS else kind}"
            in_new_process(save, path, kind, arguments.samples, arguments.channels)
            print(in_new_process(measure, path, kind), flush=True)


if __name__ == "__main__":
    main()
