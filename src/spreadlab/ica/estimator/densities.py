"""Learning each source's density from its samples, as a look-up table.

A source u is spread to u + σε, which has a density even if u takes only a few values. Its score, ψ
= −(log p)′, is modelled as a first guess from `shapes`, plus a linear term and a few smooth steps
tanh((u − m) / w).
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from spreadlab.ica.estimator.score_matching import match_score
from spreadlab.ica.estimator.shapes import Guess, guess_scores
from spreadlab.ica.mixture import Matrix

GROUPS = 256  # a source's sorted values are summarised by at most this many means
EVIDENCE = 10.0  # the squared z-score that a step needs to be included
# A source is spiky if its mean absolute deviation over its standard deviation is below this. A
# Laplace source has 0.71.
SPIKY = 0.4
CONVEX_WIDTH = 0.1  # the width of the peak of the Laplace density that spiky sources start with
CELLS = 4096
FINEST_SIGMA = 0.003  # the table cannot hold a narrower step
# A table's knots, in mean absolute deviations from the median. They thin out towards the tails.
_WARPED = np.linspace(-1, 1, CELLS + 1).clip(0.5 / CELLS - 1, 1 - 0.5 / CELLS)
KNOTS = 2 * _WARPED / (1 - np.abs(_WARPED))
GAPS, MIDDLES = np.diff(KNOTS), (KNOTS[1:] + KNOTS[:-1]) / 2


class Summary(NamedTuple):
    """A spread source, summarised by the means of consecutive groups of its sorted values."""

    median: float
    size: float  # the mean absolute deviation, which is the unit of `offsets`
    offsets: Matrix
    shares: Matrix  # the share of the samples in each group
    samples: int

    @property
    def is_spiky(self) -> bool:
        """Whether a few samples hold most of the variance."""
        return bool(np.square(self.offsets) @ self.shares > SPIKY**-2)


class Density:
    """A score that is linear between `KNOTS`, with −log p as its exact integral.

    `scores` is ψ at the knots, in the units of the summary's offsets.
    """

    def __init__(self, summary: Summary, scores: Matrix):
        self.median, self.size = summary.median, summary.size
        slopes = np.diff(scores) / GAPS
        means = (scores[1:] + scores[:-1]) / 2
        left, right = np.split(GAPS * means, 2)
        areas = np.concatenate([-left[::-1].cumsum()[::-1], [0], right[:-1].cumsum()])
        # A spike that has leaked into another source lies where ψ′ is 0, so a Newton step would
        # throw it far past the peak. With the slope of the secant from the peak as its curvature,
        # the step takes it to the peak.
        secants = np.abs((means - scores[CELLS // 2]) / MIDDLES)
        self.table = np.stack([KNOTS[:-1], areas, scores[:-1], slopes], axis=1, dtype=np.float32)
        self.secants = secants.astype(np.float32) if summary.is_spiky else None

    def evaluate(self, u: Matrix) -> tuple[float, Matrix, Matrix]:
        """Return Σ −log p(u) up to a constant, and the score ψ and the curvature at each entry.

        The last two are in the table's units: divide ψ by `size`, and the curvature by its square.
        """
        offsets = (u - self.median) * (1 / self.size)
        cells = ((offsets / (np.abs(offsets) + 2) + 1) * (CELLS / 2)).astype(np.intp)
        knots, areas, starts, slopes = self.table.take(cells, axis=0, mode="clip").T
        beyond = offsets - knots
        scores = starts + slopes * beyond
        total = (areas + (starts + scores) * beyond / 2).sum(dtype=float)
        curvatures = slopes if self.secants is None else self.secants.take(cells, mode="clip")
        return total, scores, curvatures


def fit_densities(summaries: Sequence[Summary], sigma: float, convex: bool) -> list[Density]:
    """Fit a density to each source. If `convex`, the spiky ones get a spread Laplace density.

    A power-law tail barely penalises a spike that has leaked in from another source, so it leaves
    local optima. Starting with a Laplace density moves every spike into its own source.
    """
    offsets, shares = [s.offsets for s in summaries], [s.shares for s in summaries]
    guesses = guess_scores(offsets, shares, summaries[0].samples, sigma)
    return [
        Density(summary, np.tanh(KNOTS / max(CONVEX_WIDTH, sigma)))
        if convex and summary.is_spiky
        else Density(summary, _refine(summary, guess, sigma))
        for summary, guess in zip(summaries, guesses, strict=True)
    ]


@lru_cache(maxsize=1)
def _noise(count: int) -> Matrix:
    """Return quasi-random standard normal values, evenly distributed in any stretch.

    Reversing their order negates them.
    """
    uniform = (0.5 + (np.arange(count) - (count - 1) / 2) * (np.sqrt(5) - 1) / 2) % 1
    return ndtri(uniform.clip(0.5 / count, 1 - 0.5 / count)).astype(np.float32)


def summarise(source: Matrix, sigma: float) -> Summary:
    """Summarise a source (N,), spread by `sigma` times its mean absolute deviation."""
    count, values = len(source), np.sort(source)
    values += sigma * np.abs(values - values[count // 2]).mean() * _noise(count)
    values.sort()
    # The groups are smaller towards the extremes, where a few values decide the shape.
    ends = np.unique((count * np.sin(np.linspace(0, np.pi / 2, GROUPS + 1)) ** 2).round())
    lengths = np.diff(ends)
    points = np.add.reduceat(values, ends[:-1].astype(np.intp), dtype=float) / lengths
    median = float(np.median(points))
    size = float(np.abs(points - median) @ lengths / count)
    return Summary(median, size, (points - median) / size, lengths / count, count)


def _steps_on_offer(offsets: Matrix, sigma: float) -> tuple[Matrix, Matrix]:
    """Return the centres and widths of the candidate steps."""
    last = len(offsets) - 1
    central = 2.4 / 2.0 ** np.arange(9)
    resolution = np.ptp(offsets[max(last // 2 - 1, 0) : last // 2 + 3])
    central = central[central >= min(central[1], resolution)]
    # Besides those at the median, steps sit at quantiles, as wide as the gaps between them.
    pieces = np.repeat([4, 8, 16, 32], [5, 9, 17, 33])
    places = np.concatenate([np.arange(n + 1) * last / n for n in (4, 8, 16, 32)])
    places, reach = places.round().astype(int), (last // pieces).clip(min=1)
    low, high = (places - reach).clip(min=0), (places + reach).clip(max=last)
    centres = np.r_[np.zeros_like(central), offsets[places]]
    widths = np.r_[central, (offsets[high] - offsets[low]) * reach / (high - low)].clip(min=sigma)
    return centres, widths


def _refine(summary: Summary, guess: Guess, sigma: float) -> Matrix:
    """Compute the score at `KNOTS`: the guess, plus the steps that the samples support."""
    offsets = summary.offsets
    centres, widths = _steps_on_offer(offsets, sigma)
    steps = np.tanh((offsets - centres[:, None]) / widths[:, None])
    score = guess.score(offsets)
    slope = (guess.score(offsets + 1e-6) - score) / 1e-6
    values = np.vstack([np.ones_like(offsets), offsets, score, steps])
    slopes = np.vstack(
        [0 * offsets, np.ones_like(offsets), slope, (1 - steps**2) / widths[:, None]]
    )
    needed = np.where(np.arange(len(values)) < 2, 0, EVIDENCE)
    weights = match_score(score, values, slopes, summary.shares, needed, summary.samples)

    guessed = guess.score(KNOTS)
    used = np.flatnonzero(weights[3:])
    scores = weights[0] + weights[1] * KNOTS + (1 + weights[2]) * guessed
    return scores + weights[3:][used] @ np.tanh((KNOTS - centres[used, None]) / widths[used, None])
