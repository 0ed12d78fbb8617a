"""Finding the rows that would steer a fit but belong to no source.

They are placeholders such as −9999, stretches in which a channel is stuck, single glitches, and
transients such as an amplifier's settling. Blinks, heartbeats and heavy tails are not among them.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.spatial.distance import cdist

from spreadlab.errors import InputError
from spreadlab.ica import Matrix
from spreadlab.ica.estimator.whitening import (
    MIN_LEVELS,
    SAMPLE,
    Rows,
    blocks_of,
    choose_rows,
    columns_of,
    rounding_errors,
)

Mask = NDArray[np.bool_]
Whiten = Callable[[Matrix], Matrix]

MIN_ISOLATION = 2.0  # a placeholder's distance from any other value, over the values' spread
MIN_HOLD = 10  # how many times longer than usual a stuck channel holds its value

TRIMMED = 0.1  # the share of rows that the robust covariance leaves out
FARTHEST = 1e12  # in deviations; clipping here keeps placeholders such as 1e308 from overflowing
MAX_GLITCH_SHARE = 0.05
MIN_GAP = 2.0  # the nearest glitch's distance over the farthest ordinary row's
TAIL = 30  # rows from which the tail's exponent is estimated
# How unlikely the gap must be, in nats. The heavier the tail, the more its farthest rows tell about
# the mixing, so the threshold rises from 4 for the lightest tails to 16 for Cauchy's.
MIN_SURPRISE, SURPRISE_PER_TAIL = 4.0, 12.0
# Far rows on one line count as a source if there are this many at different heights, or at any.
MIN_SPIKES, MIN_PULSES = 4, 11
MAX_COMPARED = 500

MIN_TRANSIENT = 8  # rows
MIN_HEIGHT = 3.0  # a transient's peak over the distance that 99% of the other rows stay within
MIN_DOMINANCE = 0.25  # a transient's share of all the variance in a direction


def good_rows(data: Matrix, bad_rows: ArrayLike = ()) -> Rows:
    """Return the rows of `data` (N, X) that are neither `bad_rows` nor outliers."""
    bad_rows = np.asarray(bad_rows, np.intp)
    rows = np.delete(np.arange(len(data)), np.r_[bad_rows, find_outliers(data, bad_rows)])
    if len(rows) < max(2, data.shape[1]):
        raise InputError(
            f"Only {len(rows)} of the {len(data)} samples lie outside bad stretches, which is too "
            "few. Mark less as bad, or leave out the faulty channels."
        )
    return rows


def find_outliers(data: Matrix, bad_rows: ArrayLike = ()) -> Rows:
    """Return the sorted rows of `data` (N, X) that a fit should omit, besides the `bad_rows`.

    >>> data = np.random.default_rng(0).laplace(size=(500, 2))
    >>> data[7] = 999
    >>> find_outliers(data).tolist()
    [7]
    """
    rows = np.delete(np.arange(len(data)), np.asarray(bad_rows, np.intp))
    is_faulty = np.zeros(len(data), bool)
    for channel in columns_of(data):
        is_faulty |= find_faults(channel)
    is_faulty[find_far_rows(data, rows[~is_faulty[rows]])] = True
    return rows[is_faulty[rows]]


def find_faults(channel: Matrix) -> Mask:
    """Mark the samples of one channel (N,) that are placeholders, or at which it is stuck."""
    levels, copies = np.unique(channel, return_counts=True)
    if not MIN_LEVELS <= len(levels) < len(channel):  # it is discrete, or nothing repeats
        return np.zeros(len(channel), bool)
    with np.errstate(over="ignore"):
        gaps = np.diff(levels)
    spread = levels[-1 - len(levels) // 10] - levels[len(levels) // 10]
    is_isolated = np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf]) > MIN_ISOLATION * spread
    is_faulty = np.isin(channel, levels[is_isolated & (copies > 2 * np.median(copies))])

    edges = np.flatnonzero(np.r_[True, channel[1:] != channel[:-1], True])
    lengths = np.diff(edges)
    if lengths.max() >= MIN_HOLD:
        for run in np.flatnonzero(lengths >= MIN_HOLD * np.quantile(lengths, 0.9)):
            start, stop = edges[run : run + 2]
            # A signal that fades into silence also holds its value, but it does not jump.
            if np.ptp(channel[max(start - 1, 0) : stop + 1]) > 3 * gaps.min():
                is_faulty[start:stop] = True
    return is_faulty


def find_far_rows(data: Matrix, rows: Rows) -> Rows:
    """Return the glitches and transients among `rows`, judged by a robust Mahalanobis distance.

    The farthest rows are glitches if the gap between them and the rest is too wide for the tail of
    the rest. Heavy tails, blinks and heartbeats leave no such gap. Rare spikes may, but they are
    kept because they share a direction.
    """
    if len(rows) < 20 + 4 * data.shape[1]:  # too few rows to say what is ordinary
        return rows[:0]
    whiten, axes = _robust_whitening(data, rows)
    # In float32, so that copies of a row tie, whatever their block.
    distances = np.concatenate(
        [np.linalg.norm(whiten(block), axis=1) for block in blocks_of(data, rows)], dtype=np.float32
    )
    ordinary = _farthest_ordinary(distances)
    far = np.flatnonzero(distances > ordinary)
    _, firsts, originals = np.unique(distances[far], return_index=True, return_inverse=True)
    glitches = far[~_are_spikes(whiten(data[rows[far[firsts]]]), axes, ordinary)[originals]]
    others, distances = np.delete(rows, glitches), np.delete(distances, glitches)
    transients = _find_transients(data, others, distances, whiten)
    return np.sort(np.concatenate([rows[glitches], *transients]))


def _robust_whitening(data: Matrix, rows: Rows) -> tuple[Whiten, Matrix]:
    """Return a function that whitens the most central rows, and each channel's whitened direction.

    Those rows are found by concentration steps, as for the minimum covariance determinant.
    """
    sample = data[choose_rows(rows, max(SAMPLE, 20 * data.shape[1]))].astype(float)
    centre = np.median(sample, axis=0)
    sizes = np.abs(sample - centre)
    scales = np.quantile(sizes, 1 - TRIMMED, axis=0)
    scales = np.where(scales > 0, scales, sizes.max(axis=0))
    scales = np.where(scales > 0, scales, 1)

    def standardise(rows: Matrix) -> Matrix:
        with np.errstate(over="ignore"):
            return ((rows - centre) / scales).clip(-FARTHEST, FARTHEST)

    standardised, kept = standardise(sample), round((1 - TRIMMED) * len(sample))
    central = np.abs(standardised).max(axis=1).argsort()[:kept]
    noise = np.square(rounding_errors(sample[central], scales))
    for _ in range(3):
        mean = standardised[central].mean(axis=0)
        covariance = np.cov(standardised[central], rowvar=False) + np.diag(noise)
        variances, axes = np.linalg.eigh(covariance)
        matrix = axes / np.sqrt(variances.clip(min=noise.min()))
        central = np.linalg.norm((standardised - mean) @ matrix, axis=1).argsort()[:kept]
    return lambda rows: (standardise(rows) - mean) @ matrix, matrix


def _farthest_ordinary(distances: Matrix) -> float:
    """Return the largest distance that is not an outlier's.

    That is the one just below the lowest improbably wide gap, or the largest of all if there is no
    such gap. Equal distances count once.
    """
    levels = np.unique(distances)[::-1]
    logs = np.log(levels[levels > 0])
    most = min(max(10, int(MAX_GLITCH_SHARE * len(distances))), len(logs) - 10)
    for beyond in 1 + np.flatnonzero(-np.diff(logs)[: max(most, 0)] >= np.log(MIN_GAP))[::-1]:
        if np.mean(distances > levels[beyond]) > TRIMMED:
            continue
        gap = logs[beyond - 1] - logs[beyond]
        # In a power-law tail, rank × gap is exponential, with the same mean at every rank.
        gaps = -np.diff(logs[beyond : beyond + min(TAIL, len(logs) // 3) + 1])
        usual = np.mean(gaps * np.arange(1, len(gaps) + 1))
        if beyond * gap > usual * (MIN_SURPRISE + SURPRISE_PER_TAIL * usual):
            return float(levels[beyond])
    return float(levels[0])


def _are_spikes(far: Matrix, axes: Matrix, ordinary: float) -> Mask:
    """Mark the whitened `far` rows (M, X) that line up with others, as a source's spikes do."""
    lengths = np.linalg.norm(far, axis=1, keepdims=True)
    some = choose_rows(np.arange(len(far)), MAX_COMPARED)

    def sines(directions: Matrix) -> Matrix:
        """Each far row's distance from the line through each direction, over its length."""
        others = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        return np.minimum(cdist(far / lengths, others), cdist(far / lengths, -others))

    in_line = sines(far[some]) < ordinary * np.hypot(1 / lengths, 1 / lengths[some].T)
    at_other_heights = cdist(far, far[some]) > 2 * ordinary
    in_several_channels = (lengths * sines(axes)).min(axis=1) > 1.5 * ordinary
    are_many = (in_line & at_other_heights).sum(axis=1) + 1 >= MIN_SPIKES
    are_many |= in_line.sum(axis=1) >= MIN_PULSES
    return are_many & (in_line & in_several_channels[some]).any(axis=1)


def _find_transients(data: Matrix, rows: Rows, distances: Matrix, whiten: Whiten) -> list[Rows]:
    """Find the stretches that tower over the rest, and each hold much of the variance in a plane.

    One source fills only one direction, and events that recur, such as heartbeats, each hold little
    of the variance. At the start or after a gap, where amplifiers settle, one direction is enough.
    """
    stretches = list(_raised_stretches(distances))
    if not stretches:
        return []
    scatter = sum(white.T @ white for white in map(whiten, blocks_of(data, rows)))
    inverse = np.linalg.pinv(scatter, hermitian=True)
    is_ordinary, dominant = np.ones(len(rows), bool), []
    for stretch in stretches:
        white, first = whiten(data[rows[stretch]]), stretch.start
        shares = np.linalg.eigvals(inverse @ (white.T @ white)).real
        is_onset = first == 0 or rows[first] - rows[first - 1] > MIN_TRANSIENT
        if np.sum(shares > MIN_DOMINANCE) >= (1 if is_onset else 2):
            is_ordinary[stretch] = False
            dominant.append(stretch)
    # Above a floor of Gaussian noise, a short loud stretch is all the signal that there is.
    if not dominant or _is_noise(whiten(data[choose_rows(rows[is_ordinary], SAMPLE)])):
        return []
    height = MIN_HEIGHT * np.quantile(distances[is_ordinary], 0.99)
    return [rows[stretch] for stretch in dominant if distances[stretch].max() > height]


def _raised_stretches(distances: Matrix) -> Iterator[slice]:
    """Yield each stretch with several far rows, out to where the distances are usual."""
    usual, high = np.quantile(distances, [0.75, 1 - TRIMMED])
    smoothed = uniform_filter1d(distances, MIN_TRANSIENT, output=float)
    is_raised = maximum_filter1d(smoothed > usual, MIN_TRANSIENT)
    far = np.flatnonzero(distances > MIN_HEIGHT * high)
    edges = np.flatnonzero(np.diff(np.r_[False, is_raised, False])).reshape(-1, 2)
    for (start, stop), (first, last) in zip(edges, np.searchsorted(far, edges), strict=True):
        if last - first >= MIN_TRANSIENT:
            # Drift can keep the distances raised long after the tail has gone.
            length = far[last - 1] - far[first] + MIN_TRANSIENT
            yield slice(max(start, far[first] - length), min(stop, far[last - 1] + length))


def _is_noise(white: Matrix) -> bool:
    """Whether rows pass Mardia's test that they have a Gaussian's kurtosis."""
    axes = np.linalg.svd(white - white.mean(axis=0), full_matrices=False).U
    count, size = axes.shape
    kurtosis = np.square(count * np.square(axes).sum(axis=1)).mean()
    return bool(abs(kurtosis - size * (size + 2)) < 4 * np.sqrt(8 * size * (size + 2) / count))
