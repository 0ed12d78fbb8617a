"""SpreadICA with its defaults against FastICA and Picard, as CSV: one row a case, seed and method.

Each NAME=PATTERN adds a case that mixes real recordings: the mono WAV files that match.
"""

import argparse
import csv
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from glob import glob

import numpy as np
from scipy.io import wavfile
from tqdm import tqdm

from spreadlab import SpreadICA
from spreadlab.ica import amari_distance, make_problem
from spreadlab.ica.mixture import Matrix, Problem
from spreadlab.ica.peers import PEERS, Separator

POINTS, SOURCES = 20_000, 10
EXCERPT = 40_000  # five seconds at 8 kHz
GAMMAS = (0, 0.001, 0.01, 0.05, 0.1, 0.2, 0.5)
OTHER_LAWS: dict[str, Callable[..., Matrix]] = {
    "logistic": lambda random, size: random.logistic(size=size),
    "student_t5": lambda random, size: random.standard_t(5, size),
    "uniform": lambda random, size: random.uniform(size=size),
}


def unmix_with_spread(observations: Matrix, components: int, seed: int) -> Matrix:
    return SpreadICA(components, seed).fit(observations).components_


def mixed(sources: Matrix, random: np.random.RandomState) -> Problem:
    mixing = random.standard_normal(2 * sources.shape[1:])
    return Problem(sources / sources.std(axis=0) @ mixing.T, mixing)


def from_law(law: Callable[..., Matrix], seed: int) -> Problem:
    random = np.random.RandomState(seed)
    return mixed(law(random, (POINTS, SOURCES)), random)


def from_recordings(recordings: list[Matrix], seed: int) -> Problem:
    random = np.random.RandomState(seed)
    excerpts = [sound[random.randint(len(sound) - EXCERPT) :][:EXCERPT] for sound in recordings]
    return mixed(np.stack(excerpts, axis=1).astype(float), random)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="*", metavar="NAME=PATTERN")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()

    cases: dict[str, Callable[[int], Problem]] = {
        f"figure_1a_gamma_{gamma}": partial(make_problem, 20, SOURCES, POINTS, gamma)
        for gamma in GAMMAS
    }
    cases |= {name: partial(from_law, law) for name, law in OTHER_LAWS.items()}
    for name, _, pattern in (argument.partition("=") for argument in arguments.recordings):
        recordings = [wavfile.read(path)[1] for path in sorted(glob(pattern))]  # noqa: PTH207
        if len(recordings) < 2 or any(r.ndim > 1 or len(r) <= EXCERPT for r in recordings):
            parser.error(f"{pattern} must match two or more mono files of over {EXCERPT} samples")
        cases[name] = partial(from_recordings, recordings)

    methods: dict[str, Separator] = {"spread": unmix_with_spread, **PEERS}
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["case", "seed", "method", "amari_distance", "seconds", "warned"])
    for case, problem in tqdm(cases.items(), disable=None):
        for seed in range(arguments.seeds):
            observations, mixing = problem(seed)
            for method, unmix in methods.items():
                with warnings.catch_warnings(record=True, action="always") as caught:
                    started = time.perf_counter()
                    unmixing = unmix(observations, mixing.shape[1], seed)
                    seconds = time.perf_counter() - started
                distance = amari_distance(unmixing, mixing)
                row = [case, seed, method, f"{distance:.4g}", f"{seconds:.3g}", int(bool(caught))]
                writer.writerow(row)


if __name__ == "__main__":
    main()
