"""SpreadICA's wall time against Picard's, or its time and memory on 64 channels × 500,000 rows."""

import argparse
import resource
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from ica_eeg import CHANNELS, read_eeg
from ica_families import ASTERISK, LAWS, families
from timing import seconds_for

from spreadlab import SpreadICA
from spreadlab.ica import Matrix
from spreadlab.ica.peers import unmix_with_picard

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="FAMILY", choices=list(families(ASTERISK)))
    parser.add_argument("--asterisk", type=Path, default=ASTERISK, help="the folder of the sounds")
    parser.add_argument("--eeg", type=Path, help="EEGLAB's sample_data/eeglab_data.fdt")
    arguments = parser.parse_args()
    eeg = read_eeg(arguments.eeg) if arguments.eeg else None

    if arguments.large:
        ica = SpreadICA(random_state=0, verbose=True)
        seconds = seconds_for(partial(ica.fit, large_recording(eeg)))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB
        print(f"{seconds:.1f} s, {ica.n_iter_} iterations; the process peaked at {peak:.2f} GB")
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
