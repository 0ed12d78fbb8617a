"""Which sources are too near Gaussian to be told apart.

Any rotation of independent Gaussian sources is independent too, so no density can separate them.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from spreadlab.ica import Matrix

CELLS, EDGE = 256, 8.0  # of the histogram of a standardised source
FREQUENCIES = np.array([0.8, 1.6, 2.6])
# Separation seeks out chance departures from normality. For d Gaussian sources, those stay below
# BASE + PER_SOURCE · d.
BASE, PER_SOURCE = 18.0, 7.0
# A source counts as at least this many independent samples, or a slow sine would pass for Gaussian.
MIN_INDEPENDENT = 300


def find_gaussian_sources(sources: Iterable[Matrix]) -> NDArray[np.intp]:
    """Return the indices of the largest set of sources, each (N,), that all pass for Gaussian.

    A single Gaussian source can still be separated, so the set has two or more, or is empty.
    """
    departures = np.array([departure(source) for source in sources])
    order, sizes = departures.argsort(), np.arange(1, len(departures) + 1)
    size = sizes[departures[order] < BASE + PER_SOURCE * sizes].max(initial=0)
    return np.sort(order[: size if size > 1 else 0])


def departure(source: Matrix) -> float:
    """Compute Neyman's smooth test of normality for a source (N,). For a Gaussian it is about χ²₆.

    Neighbouring samples may be correlated, so each term's variance is estimated by batch means.
    """
    length = int(np.sqrt(len(source)))
    batches = source[: len(source) // length * length].reshape(-1, length)
    places = ((batches - source.mean()) / source.std() + EDGE) * (CELLS / (2 * EDGE))
    cells = places.clip(0, CELLS - 1).astype(np.intp) + CELLS * np.arange(len(batches))[:, None]
    counts = np.bincount(cells.ravel(), minlength=CELLS * len(batches)).reshape(-1, CELLS)
    means = counts @ _test_functions() / length
    variances = counts.sum(axis=0) @ np.square(_test_functions()) / batches.size
    variances -= np.square(means.mean(axis=0))
    inflation = length * means.var(axis=0, ddof=1) / variances.clip(min=1e-12)
    inflation = inflation.clip(max=len(source) / MIN_INDEPENDENT).clip(min=1)
    return float(batches.size * np.sum(np.square(means.mean(axis=0)) / inflation))


@cache
def _test_functions() -> Matrix:
    """Build (CELLS, 6) sinusoids, made orthonormal under N(0, 1) and orthogonal to 1, u and u²."""
    u = (np.arange(CELLS) + 0.5) * (2 * EDGE / CELLS) - EDGE
    functions = np.c_[np.vander(u, 3), np.cos(np.outer(u, FREQUENCIES))]
    functions = np.c_[functions, np.sin(np.outer(u, FREQUENCIES))]
    roots = np.exp(-u * u / 4)
    triangle = np.linalg.qr(functions * (roots / np.linalg.norm(roots))[:, None], mode="r")
    return (functions @ np.linalg.inv(triangle))[:, 3:]
