"""Measures of a separation of real EEG, whose true sources are unknown."""

from pathlib import Path

import numpy as np
from scipy.stats import differential_entropy

from spreadlab.ica import Matrix

CHANNELS, RATE = 32, 128  # of EEGLAB's sample recording, which is in µV
FOLDS = 5
MAINS, HUM = 50, 5.0  # Hz, and µV root mean square over time and channels


def read_eeg(path: Path) -> Matrix:
    """EEGLAB's `eeglab_data.fdt`, as (samples, channels)."""
    return np.fromfile(path, "<f4").reshape(-1, CHANNELS).astype(float)


def split(eeg: Matrix, fold: int) -> tuple[Matrix, Matrix]:
    """Return the rows to fit, and one unbroken stretch to hold out."""
    held_out = np.array_split(np.arange(len(eeg)), FOLDS)[fold]
    return np.delete(eeg, held_out, axis=0), eeg[held_out]


def information_reduction(eeg: Matrix, unmixing: Matrix) -> float:
    """Return the channels' mutual information minus the sources', in bits a sample.

    The joint entropies differ only by log |det W|, so one-dimensional entropies are enough.
    """
    channels, sources = (differential_entropy(x).sum() for x in (eeg, eeg @ unmixing.T))
    return float((channels - sources + np.linalg.slogdet(unmixing).logabsdet) / np.log(2))


def add_hum(eeg: Matrix, seed: int) -> Matrix:
    """Add mains hum: one sine, with a weight drawn from a normal distribution for each channel."""
    random = np.random.default_rng(seed)
    sine = np.sin(2 * np.pi * (MAINS * np.arange(len(eeg)) / RATE + random.random()))
    return eeg + np.sqrt(2) * HUM * np.outer(sine, random.standard_normal(CHANNELS))


def hum_left(eeg: Matrix, unmixing: Matrix) -> float:
    """Return the percentage of the hum's power that is left after removing the best source."""
    wave = np.exp(2j * np.pi * MAINS * np.arange(len(eeg)) / RATE)
    hum = wave @ (eeg - eeg.mean(axis=0))
    left = hum[:, None] - np.linalg.inv(unmixing) * (unmixing @ hum)
    return float(100 * (np.linalg.norm(left, axis=0).min() / np.linalg.norm(hum)) ** 2)
