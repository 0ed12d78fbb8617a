"""A first guess at each source's score, from a small family of symmetric densities.

    p(z) ∝ cosh(z)^−a       the logistic at a = 2, and a spread Laplace as a → 0
    p(z) ∝ (1 + z²)^(−a/2)   Student's t with a − 1 degrees of freedom

Both tend to the Gaussian as a grows. A few hundred samples say little about a source's shape, but
the sources of one recording are often alike, so they share a prior over shapes (empirical Bayes).
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from spreadlab.ica.mixture import Matrix

COSH_POWERS = (0.4, 1, 2, 5, 100)
STUDENT_POWERS = (1.3, 2, 3, 4, 6, 10)
# The least a, and so the sharpest peak, is this over the cube root of N. A sharper peak would add
# more variance than it removes.
SHARPEST = 1.2
PRIOR_COUNT = 1.0  # how many sources the flat prior over shapes is worth
# Sizes and widths share a logarithmic grid, in units of the source's mean absolute deviation.
GRID, GRID_STEP = np.linspace(-7, 13, 251, retstep=True)
WIDTHS = np.exp(GRID[GRID < 3.5])


class Shape(NamedTuple):
    """One of the two densities above, with `power` as its a."""

    power: float
    is_student: bool

    def energy(self, z: Matrix) -> Matrix:
        """−log p, up to a constant."""
        return self.power * (np.log1p(z * z) / 2 if self.is_student else np.logaddexp(z, -z))

    def score(self, z: Matrix) -> Matrix:
        return self.power * (z / (1 + z * z) if self.is_student else np.tanh(z))


class Guess(NamedTuple):
    """A few shapes, each with its posterior probability and its fitted width."""

    terms: list[tuple[Shape, float, float]]

    def score(self, offsets: Matrix) -> Matrix:
        """The posterior mean of ψ = −(log p)′, at offsets (P,) from the median."""
        parts = [chance / w * shape.score(offsets / w) for shape, chance, w in self.terms]
        return np.sum(parts, axis=0)


def guess_scores(
    offsets: Sequence[Matrix], shares: Sequence[Matrix], count: int, least_width: float
) -> list[Guess]:
    """Guess each source's score, as its posterior mean over the family of shapes.

    Arguments:
        offsets: Each source's points, from its median and in units of its mean absolute deviation.
        shares: The share of the samples that each point stands for.
        count: The number of samples.
        least_width: The narrowest peak allowed, in the same units.
    """
    histograms = np.array([_histogram(*pair) for pair in zip(offsets, shares, strict=True)])
    shapes, losses = _shapes_and_losses(SHARPEST * count ** (-1 / 3))
    likelihoods = -count * np.tensordot(histograms, losses, 1)  # (sources, shapes, widths)
    likelihoods[..., :-1][..., least_width > WIDTHS[:-1]] = -np.inf
    evidence, widths = likelihoods.max(axis=2), WIDTHS[likelihoods.argmax(axis=2)]
    posterior = softmax(evidence, axis=1)
    for _ in range(10):
        others = posterior.sum(axis=0) - posterior + PRIOR_COUNT / len(shapes)
        posterior = (posterior + softmax(evidence + np.log(others), axis=1)) / 2
    return [
        Guess([term for term in zip(shapes, chances, width, strict=True) if term[1] > 0.02])
        for chances, width in zip(posterior, widths, strict=True)
    ]


def _histogram(offsets: Matrix, shares: Matrix) -> Matrix:
    """Bin the offsets' magnitudes on `GRID`, splitting each share between its two nearest bins."""
    places = np.interp(np.log(np.abs(offsets) + 1e-300), GRID, np.arange(len(GRID)))
    below = places.astype(np.intp).clip(max=len(GRID) - 2)
    upper = shares * (places - below)
    cells, weights = np.r_[below, below + 1], np.r_[shares - upper, upper]
    return np.bincount(cells, weights, len(GRID)).astype(float)


@lru_cache(maxsize=4)
def _shapes_and_losses(sharpest: float) -> tuple[list[Shape], Matrix]:
    """Return the shapes, and a table of −log p by magnitude on `GRID`, shape and width."""
    shapes = [Shape(power, is_student=False) for power in (sharpest, *COSH_POWERS)]
    shapes += [Shape(power, is_student=True) for power in STUDENT_POWERS]
    logs, step = np.linspace(-15, 40, 551, retstep=True)
    # On a logarithmic grid, size / width takes only a few hundred values.
    places = np.arange(len(GRID))[:, None] - np.arange(len(WIDTHS))
    ratios = np.exp(GRID_STEP * np.arange(places.min(), places.max() + 1))
    losses = []
    for shape in shapes:
        normaliser = logsumexp(logs - shape.energy(np.exp(logs))) + np.log(2 * step)
        losses.append(shape.energy(ratios)[places - places.min()] + normaliser + np.log(WIDTHS))
    return shapes, np.stack(losses, axis=1)
