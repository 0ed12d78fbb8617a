"""Learning each source's density from its samples, as a look-up table.

A source u is spread to u + σε, which has a density even if u takes only a few values. Its score,
ψ = −(log p)′, is learned in two stages.

`guess_scores` takes a posterior mean over two families of symmetric shapes:

    p(z) ∝ cosh(z)^−a        the logistic at a = 2, and a spread Laplace as a → 0
    p(z) ∝ (1 + z²)^(−a/2)   Student's t with a − 1 degrees of freedom

A few hundred samples say little about a source's shape, but the sources of one recording are often
alike, so they share a prior over shapes (empirical Bayes).

`match_score` then adds a linear term and a few smooth steps tanh((u − m) / w), by score matching
(Hyvärinen, 2005). For the true score ψ*, integrating by parts gives E[(ψ − ψ*)²] = E[ψ² − 2ψ′] +
constant. The same error decides how far the unmixing's variance lies above its Cramér–Rao bound.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, ndtri, softmax

from spreadlab.ica import Matrix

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

COSH_POWERS = (0.4, 1, 2, 5, 100)
STUDENT_POWERS = (1.3, 2, 3, 4, 6, 10)
# The least a, and so the sharpest peak, is this over the cube root of N. A sharper peak would add
# more variance than it removes.
SHARPEST = 1.2
PRIOR_COUNT = 1.0  # how many sources the flat prior over shapes is worth
# Sizes and widths share a logarithmic grid, in units of the source's mean absolute deviation.
GRID, GRID_STEP = np.linspace(-7, 13, 251, retstep=True)
WIDTHS = np.exp(GRID[GRID < 3.5])

MAX_TERMS = 14
MIN_POWER = 1e-7  # a function with a smaller mean square is spanned by those already chosen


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


def match_score(
    start: Matrix, values: Matrix, slopes: Matrix, shares: Matrix, evidence: Matrix, count: int
) -> Matrix:
    """Choose a few functions that, added to `start`, best match the true score.

    Functions are added one at a time, as long as one has a large enough z-score. Each weight is
    then shrunk by the factor 1 − evidence / z².

    Arguments:
        start: A first guess at the score at P points, (P,).
        values: The candidate functions at those points, (F, P).
        slopes: Their derivatives, (F, P).
        shares: The share of the samples that each point stands for, (P,).
        evidence: The squared z-score that each function needs, (F,). Those with 0 must come first,
            and are always used.
        count: The number of samples.

    Returns:
        The weight of each function, (F,).
    """
    functions, score = np.stack([values, slopes]), start.copy()
    values, slopes = functions  # kept orthogonal to those chosen, by Gram–Schmidt
    chosen, weights, overlaps = [], [], []
    for turn in range(min(MAX_TERMS, len(values))):
        power = np.square(values) @ shares
        residuals = slopes - values * score
        mean = residuals @ shares
        penalty = evidence * (np.square(residuals) @ shares - mean**2) / count
        worth = (mean**2 - penalty) / np.where(power > MIN_POWER, power, np.inf)
        best = turn if evidence[turn] == 0 else int(worth.argmax())
        if evidence[turn] > 0 and worth[best] <= 0:
            break
        norm = np.sqrt(power[best])
        unit = functions[:, best] / norm
        score += mean[best] / norm * unit[0]
        shrinkage = penalty[best] / mean[best] if evidence[best] > 0 else 0
        chosen.append(best)
        weights.append((mean[best] - shrinkage) / norm)
        overlaps.append(values @ (unit[0] * shares))
        functions -= overlaps[-1][:, None] * unit[:, None]
    result = np.zeros(len(values))
    result[chosen] = solve_triangular(np.array(overlaps)[:, chosen], weights, check_finite=False)
    return result
