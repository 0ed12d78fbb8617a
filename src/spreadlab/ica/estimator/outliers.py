"""Finding glitches and placeholders: the few rows too far out to belong to the data's tails."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from spreadlab.ica import Matrix
from spreadlab.ica.estimator.whitening import BLOCK, SAMPLE, Rows, choose_rows, rounding_errors

TRIMMED = 0.1  # the share of rows that the robust covariance leaves out
FARTHEST = 1e12  # in deviations; clipping here keeps placeholders such as 1e308 from overflowing
MAX_SHARE = 0.05
MIN_GAP = 2.0  # the nearest outlier's distance over the farthest ordinary row's
TAIL = 30  # rows from which the tail's exponent is estimated
# How unlikely the gap must be, in nats. The heavier the tail, the more its farthest rows tell about
# the mixing, so the threshold rises from 4 for the lightest tails to 16 for Cauchy's.
MIN_SURPRISE, SURPRISE_PER_TAIL = 4.0, 12.0
MIN_SPIKES = 4  # this many far rows on one line, at different heights, count as a source


def find_outliers(data: Matrix) -> Rows:
    """Return the sorted indices of the glitch and placeholder rows of `data` (N, X).

    Rows are ranked by a robust Mahalanobis distance. The farthest few are outliers if the gap
    between them and the rest is too wide for the tail of the rest. Heavy tails, blinks and
    heartbeats leave no such gap. Rare spikes may, but they are kept because they share a direction.

    >>> data = np.random.default_rng(0).laplace(size=(500, 2))
    >>> data[7] = 999
    >>> find_outliers(data).tolist()
    [7]
    """
    count, channels = data.shape
    if count < 20 + 4 * channels:  # too few rows to say what is ordinary
        return np.empty(0, np.intp)
    whiten, axes = _robust_whitening(data)
    blocks = np.array_split(data, -(-count // BLOCK))
    distances = np.concatenate([np.linalg.norm(whiten(block), axis=1) for block in blocks])
    distances = distances.astype(np.float32)  # so that copies of a row tie, whatever their block
    ordinary = _farthest_ordinary(distances)
    far = np.flatnonzero(distances > ordinary)
    _, firsts, originals = np.unique(distances[far], return_index=True, return_inverse=True)
    return far[~_are_spikes(whiten(data[far[firsts]]), axes, ordinary)[originals]]


def _robust_whitening(data: Matrix) -> tuple[Callable[[Matrix], Matrix], Matrix]:
    """Return a function that whitens the most central rows, and each channel's whitened direction.

    Those rows are found by concentration steps, as for the minimum covariance determinant.
    """
    sample = data[choose_rows(np.arange(len(data)), max(SAMPLE, 20 * data.shape[1]))]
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
    levels, copies = (part[::-1] for part in np.unique(distances, return_counts=True))
    logs = np.log(levels[levels > 0])
    for beyond in range(min(max(10, len(distances) // 1000), len(logs) - 10), 0, -1):
        gap = logs[beyond - 1] - logs[beyond]
        if gap < np.log(MIN_GAP) or copies[:beyond].sum() > MAX_SHARE * len(distances):
            continue
        # In a power-law tail, rank × gap is exponential, with the same mean at every rank.
        gaps = -np.diff(logs[beyond : beyond + min(TAIL, len(logs) // 3) + 1])
        usual = np.mean(gaps * np.arange(1, len(gaps) + 1))
        if beyond * gap > usual * (MIN_SURPRISE + SURPRISE_PER_TAIL * usual):
            return float(levels[beyond])
    return float(levels[0])


def _are_spikes(far: Matrix, axes: Matrix, ordinary: float) -> np.ndarray:
    """Mark the whitened `far` rows (M, X) that line up with others, as a source's spikes do."""
    lengths = np.linalg.norm(far, axis=1)

    def misses(directions: Matrix) -> Matrix:
        """Each far row's distance from the line through each direction."""
        units = far / lengths[:, None]
        others = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        return lengths[:, None] * np.minimum(cdist(units, others), cdist(units, -others))

    in_line = misses(far) < ordinary * np.hypot(1, lengths[:, None] / lengths)
    at_other_heights = cdist(far, far) > 2 * ordinary
    in_several_channels = misses(axes).min(axis=1) > 1.5 * ordinary
    are_many = (in_line & at_other_heights).sum(axis=1) + 1 >= MIN_SPIKES
    return are_many & (in_line & in_line.T & in_several_channels).any(axis=1)
