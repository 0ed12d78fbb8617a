"""The rank of a recording, judged against its rounding, and the linear map that makes it white."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.stats
from numpy.typing import NDArray

from spreadlab.errors import InputError
from spreadlab.ica import Matrix

Rows = NDArray[np.intp]

BLOCK = 8192  # rows handled at once, so that no copy of the whole recording is made
SAMPLE = 4000  # rows that are enough to tell a channel's rounding or shape
# Float32 arithmetic leaves errors of about this share of a channel's deviation, in any format.
MIN_ERROR = 5e-7
# A rounding error of half a step in every row has 3 times the usual variance.
RANK_MARGIN = 4
SHARED_CORRELATION = 0.5
NOISE_WEIGHT = 1e-3

EPSILON = float(np.finfo(float).eps)
# Fewer distinct values than this may be the exact levels of a discrete signal.
MIN_LEVELS = 24
MAX_DIGITS = 9
MAX_DIVISOR = 2000  # the most steps that the two closest values of a channel may lie apart


class Whitening(NamedTuple):
    """`matrix` (Z, X) maps rows less their `mean` to white data, and `inverse` (X, Z) maps back."""

    mean: Matrix
    matrix: Matrix
    inverse: Matrix
    scales: Matrix  # each channel's standard deviation, or 1 if it is constant
    rank: int

    def apply(self, data: Matrix, rows: Rows) -> Matrix:
        """Whiten the given rows of `data` (N, X), giving (Z, len(rows)).

        The result is in float32, which is precise enough for white data and halves time and memory.
        """
        white = np.empty((len(self.matrix), len(rows)), np.float32)
        for start in range(0, len(rows), BLOCK):
            block = data[rows[start : start + BLOCK]] - self.mean
            white[:, start : start + BLOCK] = self.matrix @ block.T
        return white


def fit_whitening(
    data: Matrix,
    rows: Rows,
    n_components: int | None = None,
    recorded: Matrix | None = None,
    units: Callable[[Matrix], Matrix] | None = None,
) -> Whitening:
    """Fit a whitening to the given rows of `data` (N, X), with `n_components` or their full rank.

    The rank counts the directions that vary by more than the values' rounding can explain. A filter
    hides the rounding, so filtered data come with the `recorded` ones. `units` maps the channels'
    deviations to the units in which principal components are ranked. Raises `InputError` if the
    rank is 0 or less than `n_components`.
    """
    mean, scales, correlation = moments(data, rows)
    some = choose_rows(rows, SAMPLE)
    errors = rounding_errors((data if recorded is None else recorded)[some], scales)
    variances, axes = np.linalg.eigh(correlation / np.outer(errors, errors))
    real = variances > RANK_MARGIN * (1 + np.sqrt(len(mean) / len(rows))) ** 2
    rank = int(real.sum())
    if rank < (n_components or 1):
        shape = f"the data ({len(data)} samples of {len(mean)} channels)"
        if not rank:
            raise InputError(f"There is nothing to separate: {shape} vary only by their rounding.")
        raise InputError(
            f"{n_components} components were asked for, but {shape} have rank {rank}: the other "
            f"directions hold only rounding. Ask for at most {rank}."
        )
    deviations, axes = np.sqrt(variances[real]), axes[:, real]
    axes[np.diag(correlation) == 0] = 0  # a constant channel has no part in any source
    matrix, inverse = (axes / deviations).T / errors, errors[:, None] * axes * deviations
    weights: Matrix = np.ones(len(mean))
    if units:
        weights = scales / units(scales)
    elif n_components is not None and n_components < rank:
        weights = _channel_weights(data[some], scales, correlation, len(rows))
    principal = np.linalg.svd(weights[:, None] * inverse, full_matrices=False).Vh[:n_components]
    matrix, inverse = principal @ matrix / scales, scales[:, None] * inverse @ principal.T
    return Whitening(mean, matrix, inverse, scales, rank)


def rounding_errors(sample: Matrix, scales: Matrix) -> Matrix:
    """Estimate the standard deviation of each column's rounding error, relative to its scale."""
    variances = [rounding_variance(channel) for channel in np.ascontiguousarray(sample.T)]
    return np.hypot(np.sqrt(variances) / scales, MIN_ERROR)


def choose_rows(rows: Rows, most: int) -> Rows:
    """Choose up to `most` rows, at random with a fixed seed: a stride could match a period."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def blocks_of(data: Matrix, rows: Rows) -> Iterator[Matrix]:
    """Yield copies of these `rows` of `data` in float64, a block at a time."""
    for start in range(0, len(rows), BLOCK):
        yield data[rows[start : start + BLOCK]].astype(float, copy=False)


def columns_of(data: Matrix) -> Iterator[Matrix]:
    """Yield each column of `data` in contiguous memory. Eight at a time fill a cache line."""
    for start in range(0, data.shape[1], 8):
        yield from np.ascontiguousarray(data[:, start : start + 8].T)


def mean_of(data: Matrix, rows: Rows) -> Matrix:
    first = data[rows[0]].astype(float)  # taking it off first leaves a constant channel exact
    return first + sum((block - first).sum(axis=0) for block in blocks_of(data, rows)) / len(rows)


def moments(data: Matrix, rows: Rows) -> tuple[Matrix, Matrix, Matrix]:
    """Return the channels' means, scales and correlations. A constant one's correlations are 0."""
    mean = mean_of(data, rows)
    covariance = np.zeros((len(mean), len(mean)))
    for block in blocks_of(data, rows):
        block -= mean
        covariance += block.T @ block / len(rows)
    scales = np.sqrt(np.diag(covariance))
    scales = np.where(scales > 0, scales, 1)
    return mean, scales, covariance / np.outer(scales, scales)


def _channel_weights(sample: Matrix, scales: Matrix, correlation: Matrix, count: int) -> Matrix:
    """Weight each standardised channel, for the choice of which principal components to keep.

    Standardising would raise a dead channel's noise to the level of a source. So a channel that is
    only weakly correlated with the others keeps its recorded scale, if that is smaller. One that is
    Gaussian and uncorrelated gets almost no weight.
    """
    varies = np.diag(correlation) > 0
    closest = np.abs(correlation - np.diag(np.diag(correlation))).max(axis=1)
    shared = closest > SHARED_CORRELATION
    typical = np.median(scales[shared]) if shared.any() else scales[varies].max()
    weights = np.where(shared, 1, np.minimum(scales / typical, 1))
    for channel in np.flatnonzero(varies & (closest < 0.1 + 4 / np.sqrt(count))):
        if scipy.stats.jarque_bera(sample[:, channel]).pvalue > 1e-4:
            weights[channel] *= NOISE_WEIGHT
    return weights


def rounding_variance(channel: Matrix) -> float:
    """Estimate the variance of the rounding error in one channel's values, (N,).

    It recognises a fixed number of decimals or of significant digits, float32, and integer counts
    with any gain and offset. Rounding to a step q leaves an error of variance q²/12.

    >>> counts = np.random.default_rng(0).integers(-500, 500, 200)
    >>> round(12 * rounding_variance(7.3 + 0.25 * counts), 6)
    0.0625
    """
    levels = np.unique(channel)
    steps = np.spacing(np.abs(channel))
    if len(levels) >= MIN_LEVELS:
        steps = np.maximum(steps, _floating_steps(channel))
        steps = np.maximum(steps, _decimal_step(levels))
        steps = np.maximum(steps, _lattice_step(levels, float(steps.max())))
    return float(np.square(steps).mean() / 12)


def _are_whole(values: Matrix) -> np.ndarray:
    return np.abs(values - values.round()) <= 8 * EPSILON * np.abs(values)


def _largest_step(values: Matrix, steps: Matrix) -> float:
    """Return the first of `steps` that divides all the values, or 0. A few are tested first."""
    likely = _are_whole(values[:: len(values) // 8, None] / steps).all(axis=0)
    return next((float(step) for step in steps[likely] if _are_whole(values / step).all()), 0.0)


def _decimal_step(levels: Matrix) -> float:
    """Return the size of the last decimal place in use, or 0 if there is none."""
    first = int(np.log10(np.abs(levels).max()))
    return _largest_step(levels, 10.0 ** np.arange(first, max(first - 13, -300), -1))


def _floating_steps(channel: Matrix) -> Matrix:
    """Return each value's rounding step if all are float32 or have few significant digits, or 0."""
    sizes = np.abs(channel)
    decades = 10 ** np.floor(np.log10(sizes.clip(min=1e-290)))
    if step := _largest_step(sizes / decades, 10.0 ** -np.arange(MAX_DIGITS)):
        return step * decades
    with np.errstate(over="ignore"):
        singles = sizes.astype(np.float32)
    return np.spacing(singles).astype(float) if (singles == sizes).all() else np.zeros_like(sizes)


def _lattice_step(levels: Matrix, error: float) -> float:
    """Return the largest step that divides every gap between the sorted `levels`, or 0.

    A gap may be off by `error`, because scaled counts are often rounded again when saved.
    """
    gaps = np.sort(np.diff(levels))
    error += 4 * EPSILON * np.abs(levels).max()
    steps = gaps[0] / np.arange(1, MAX_DIVISOR + 1)
    steps = steps[steps > 5 * error]
    # Each gap that fits a step also measures it more exactly, ready for the next and longer gap.
    known = gaps[0]
    for gap in gaps[np.unique(np.geomspace(1, len(gaps), 60).astype(int) - 1)]:
        slack = error * (1 + gap / known)
        counts = (gap / steps).round()
        fits = np.abs(gap - counts * steps) <= slack
        steps, known = gap / counts[fits], gap
        if not len(steps):
            return 0.0
    misfits = np.abs(gaps - steps[0] * (gaps / steps[0]).round())
    return float(steps[0]) if misfits.max() <= 1.5 * error else 0.0
