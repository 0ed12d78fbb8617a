"""The families of separation problems on which `compare_ica.py` measures each method."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState
from scipy.io import wavfile
from scipy.signal import resample_poly

from spreadlab.ica import Matrix
from spreadlab.ica.mixture import Problem, make_problem

# Takes a random generator and a number of samples, and returns one source.
Law = Callable[[RandomState, int], Matrix]

EXCERPT = 40_000  # five seconds at 8 kHz
ASTERISK = Path("/usr/share/asterisk")  # where Debian installs the sounds
SPEECH, MUSIC = "sounds/*_*_*/demo-instruct.wav", "moh/*.wav"


class Family(NamedTuple):
    problem: Callable[[int], Problem]  # from a seed
    repeats: int = 1  # small problems vary more, so they get this many times the seeds


def gaussians(means: Sequence[float], shares: Sequence[float]) -> Law:
    """A mixture of Gaussians of unit variance."""
    chances = np.divide(shares, sum(shares))
    return lambda random, n: random.choice(means, n, p=chances) + random.randn(n)


LAWS: dict[str, Law] = {
    "laplace": lambda random, n: random.laplace(size=n),
    "logistic": lambda random, n: random.logistic(size=n),
    "student_t5": lambda random, n: random.standard_t(5, n),
    "uniform": lambda random, n: random.uniform(size=n),
    "exponential": lambda random, n: random.exponential(size=n),
    "bimodal": gaussians([-2, 2], [1, 1]),
    "spikes": lambda random, n: random.randn(n) * (random.rand(n) < 0.01),
    "noisy_spikes": lambda random, n: random.randn(n) * np.where(random.rand(n) < 0.01, 1, 0.02),
    "cauchy": lambda random, n: random.standard_cauchy(n),
}

# Densities (a) to (r) of Bach and Jordan, "Kernel independent component analysis" (2002).
BACH_JORDAN: list[Law] = [
    lambda random, n: random.standard_t(3, n),
    *(LAWS[name] for name in ("laplace", "uniform", "student_t5", "exponential")),
    lambda random, n: random.laplace(size=n) + random.choice([-3, 3], n),
    *(gaussians([-mean, mean], [1, 1]) for mean in (2.5, 1.2, 1)),
    *(gaussians([-mean, mean], [3, 1]) for mean in (2.5, 1.7, 1.2)),
    gaussians([-6, -2, 2, 6], [0.15, 0.35, 0.35, 0.15]),
    gaussians([-4, -1, 1, 4], [0.15, 0.35, 0.35, 0.15]),
    gaussians([-3, -0.8, 0.8, 3], [0.2, 0.3, 0.3, 0.2]),
    gaussians([-6, -2, 1, 5], [0.2, 0.2, 0.45, 0.15]),
    gaussians([-4, -1, 1, 4], [0.1, 0.35, 0.4, 0.15]),
    gaussians([-3, -1, 0.8, 3.5], [0.1, 0.35, 0.4, 0.15]),
]


def sine(random: RandomState, n: int) -> Matrix:
    return np.sin(random.uniform(0.05, 1) * np.arange(n) + random.uniform(0, 7))


def low_passed(random: RandomState, n: int) -> Matrix:
    """Laplace values, upsampled ten times through a low-pass filter."""
    return resample_poly(random.laplace(size=n // 10), 10, 1)


def interpolated(random: RandomState, n: int) -> Matrix:
    """Laplace values, upsampled ten times along straight lines."""
    return np.interp(np.arange(n) / 10, np.arange(n // 10 + 1), random.laplace(size=n // 10 + 1))


def mixed(sources: Sequence[Matrix], random: RandomState, outliers: int = 0) -> Problem:
    """Mix by a standard normal matrix, or by a rotation with ±5 added to a few entries."""
    mixing = random.randn(len(sources), len(sources))
    if outliers:
        mixing = np.linalg.qr(mixing).Q
    observations = np.stack([source / source.std() for source in sources], axis=1) @ mixing.T
    channels = random.randint(len(mixing), size=outliers)
    observations[np.arange(outliers), channels] += random.choice([-5, 5], outliers)
    return Problem(observations, mixing)


def in_turn(laws: Sequence[Law], size: int, n: int, seed: int, outliers: int = 0) -> Problem:
    """Mix `size` sources of `n` samples each, cycling through the `laws`."""
    random = RandomState(seed)
    return mixed([laws[k % len(laws)](random, n) for k in range(size)], random, outliers)


def bach_jordan(n: int, seed: int, outliers: int = 0) -> Problem:
    """Four sources, each with one of the 18 densities at random."""
    random = RandomState(seed)
    picks = random.randint(len(BACH_JORDAN), size=4)
    return mixed([BACH_JORDAN[pick](random, n) for pick in picks], random, outliers)


def dead_channels(seed: int) -> Problem:
    """Five sources in five channels, four more channels that hold none, and faint noise in all."""
    observations, mixing = in_turn([LAWS["laplace"]], 5, 5000, seed)
    padded = Problem(np.pad(observations, [(0, 0), (0, 4)]), np.pad(mixing, [(0, 4), (0, 0)]))
    return with_noise(padded, 0.01, seed)


@cache
def read_sounds(folder: Path, pattern: str) -> list[Matrix]:
    sounds = [wavfile.read(path)[1].astype(float) for path in sorted(folder.glob(pattern))]
    if len(sounds) < 2:
        raise SystemExit(f"{folder / pattern} must match two or more WAV files.")
    return sounds


def excerpts(folder: Path, pattern: str, seed: int) -> Problem:
    """Mix a random excerpt of each sound."""
    random, sounds = RandomState(seed), read_sounds(folder, pattern)
    return mixed([s[random.randint(len(s) - EXCERPT) :][:EXCERPT] for s in sounds], random)


def differenced(problem: Problem) -> Problem:
    return Problem(np.diff(problem.observations, axis=0), problem.mixing)


def with_noise(problem: Problem, deviation: float, seed: int) -> Problem:
    noise = np.random.default_rng(seed).standard_normal(problem.observations.shape)
    return Problem(problem.observations + deviation * noise, problem.mixing)


def families(asterisk: Path) -> dict[str, Family]:
    """Every family by name. `asterisk` is the folder of Asterisk's prompts and hold music."""
    laplace = [LAWS["laplace"]]
    return {
        **{name: Family(partial(in_turn, [law], 10, 20_000)) for name, law in LAWS.items()},
        "sine_and_laplace": Family(partial(in_turn, [sine, *laplace], 10, 20_000)),
        "sensor_noise_0.2": Family(partial(make_problem, 20, 10, 20_000, 0.2)),
        "sensor_noise_0.5": Family(partial(make_problem, 20, 10, 20_000, 0.5)),
        "speech": Family(partial(excerpts, asterisk, SPEECH)),
        "speech_differenced": Family(lambda seed: differenced(excerpts(asterisk, SPEECH, seed))),
        "noisy_speech": Family(
            lambda seed: with_noise(excerpts(asterisk, SPEECH, seed), 0.05, seed)
        ),
        "music": Family(partial(excerpts, asterisk, MUSIC)),
        "music_differenced": Family(lambda seed: differenced(excerpts(asterisk, MUSIC, seed))),
        "low_passed": Family(partial(in_turn, [low_passed], 3, 5000), 3),
        "interpolated": Family(partial(in_turn, [interpolated], 3, 5000), 3),
        "dead_channels": Family(dead_channels),
        "bach_jordan_2": Family(lambda seed: in_turn([BACH_JORDAN[seed % 18]], 2, 1000, seed), 9),
        "bach_jordan_4": Family(partial(bach_jordan, 1000), 10),
        "bach_jordan_300": Family(partial(bach_jordan, 300), 10),
        "bach_jordan_outliers": Family(partial(bach_jordan, 1000, outliers=10), 10),
        "laplace_300": Family(partial(in_turn, laplace, 4, 300), 10),
        "laplace_outliers": Family(partial(in_turn, laplace, 4, 1000, outliers=10), 10),
        "student_t5_300": Family(partial(in_turn, [LAWS["student_t5"]], 4, 300), 10),
        "logistic_2000": Family(partial(in_turn, [LAWS["logistic"]], 4, 2000), 10),
    }
