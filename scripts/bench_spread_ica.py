"""SpreadICA's time against Picard's, or the cost of cleaning a file of 64 × 500,000 values."""

import argparse
import resource
import time
import warnings
from contextlib import chdir
from functools import partial
from multiprocessing import Process
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import edfio
import numpy as np
from ica_eeg import CHANNELS, read_eeg
from ica_families import ASTERISK, LAWS, families
from timing import report, seconds_for

from spreadlab import SpreadICA
from spreadlab.ica import Matrix
from spreadlab.ica.peers import unmix_with_picard
from spreadlab.recordings import experiment  # noqa: F401  # before the clock starts
from spreadlab.recordings.formats import blocks
from spreadlab.recordings.formats.numbers import format_rows
from spreadlab.runs.config import compose
from spreadlab.runs.train import train

LARGE, STRETCH = (500_000, 64), 1000
FIRST_SEED = 1000


def compare(name: str, problems: list[tuple[Matrix, int]]) -> None:
    """Print the mean seconds of each method, which take turns so that drift affects them alike."""
    times = [
        [
            seconds_for(partial(SpreadICA(size, seed).fit, data)),
            seconds_for(partial(unmix_with_picard, data, size, seed)),
        ]
        for seed, (data, size) in enumerate(problems, FIRST_SEED)
    ]
    ours, picard = np.mean(times, axis=0)
    print(f"{name:20} SpreadICA {ours:.3f} s, Picard {picard:.3f} s: {ours / picard:.2f}")


def large_recording(eeg: Matrix | None) -> Matrix:
    """A mixture of four kinds of source, or of two streams of random stretches of the EEG."""
    random = np.random.RandomState(FIRST_SEED)
    laws = [LAWS[name] for name in ("laplace", "logistic", "uniform", "exponential")]
    data, mixing = np.empty(LARGE), random.randn(LARGE[1], LARGE[1])
    for stretch in np.split(data, len(data) // STRETCH):
        if eeg is None:
            sources = np.transpose([laws[k % 4](random, STRETCH) for k in range(LARGE[1])])
        else:
            starts = random.randint(len(eeg) - STRETCH, size=LARGE[1] // CHANNELS)
            sources = np.hstack([eeg[start : start + STRETCH] for start in starts])
            sources += random.randn(*sources.shape)  # so that no sample repeats
        stretch[:] = sources @ mixing.T
    return data


def write_large(path: Path, eeg: Matrix | None) -> None:
    data = large_recording(eeg)
    if path.suffix == ".bdf":
        signals = [edfio.BdfSignal(x, 500, label=f"E{k}") for k, x in enumerate(data.T)]
        edfio.Bdf(signals).write(path)
        return
    with path.open("wb") as file:
        file.writelines(format_rows(data[block], 4) for block in blocks(*LARGE))


def time_command(path: Path, eeg: Matrix | None) -> None:
    """Report the CPU time of cleaning a large file, beyond the imports, over that of its fit."""
    writer = Process(target=write_large, args=(path, eeg))  # so that its memory does not count
    writer.start()
    writer.join()
    fit, fitting = SpreadICA.fit, []

    def timed_fit(*arguments: Any, **options: Any) -> None:
        started = time.process_time()
        fit(*arguments, **options)
        fitting.append(time.process_time() - started)

    started = time.process_time()
    with patch.object(SpreadICA, "fit", timed_fit):
        train(compose(["experiment=ica_file", f"data.path={path}", "model.remove=[1]"]))
    total = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB
    detail = f"{total:.1f} s in all, {fitting[0]:.1f} s in the fit, and a peak of {peak:.2f} GB"
    report(f"Cleaning {path}, over its fit", detail, total / fitting[0], at_most=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", nargs="?", const="bdf", choices=["bdf", "csv"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="FAMILY", choices=list(families(ASTERISK)))
    parser.add_argument("--asterisk", type=Path, default=ASTERISK, help="the folder of the sounds")
    parser.add_argument("--eeg", type=Path, help="EEGLAB's sample_data/eeglab_data.fdt")
    arguments = parser.parse_args()
    eeg = read_eeg(arguments.eeg) if arguments.eeg else None

    if arguments.large:
        with TemporaryDirectory() as folder, chdir(folder):
            time_command(Path(f"large.{arguments.large}"), eeg)
        return
    warnings.simplefilter("ignore")
    for name, family in families(arguments.asterisk).items():
        if arguments.only and name not in arguments.only:
            continue
        problems = [
            family.problem(seed) for seed in range(FIRST_SEED, FIRST_SEED + arguments.seeds)
        ]
        compare(name, [(observations, mixing.shape[1]) for observations, mixing in problems])
    if eeg is not None:
        compare("eeg", [(eeg, CHANNELS)] * arguments.seeds)


if __name__ == "__main__":
    main()
