"""Glitches and placeholders: the few rows that lie too far out to belong to the data's tails."""

import numpy as np

from spreadlab.ica.mixture import Matrix
from spreadlab.ica.whitening import BLOCK, SAMPLE, Rows, evenly_spaced, rounding_errors

TRIMMED = 0.1  # the share of rows that the robust covariance leaves out
MOST_SHARE = 0.05
LEAST_GAP = 2.0  # the nearest outlier's distance over the farthest ordinary row's
# How unlikely the gap must be, in nats. The heavier the tail, the more its farthest rows tell
# about the mixing, so the bar rises from 4 for the lightest tails to 16 for Cauchy's.
LEAST_SURPRISE, SURPRISE_PER_TAIL = 4.0, 12.0
TAIL = 30  # rows from which the tail's exponent is estimated


def find_outliers(data: Matrix) -> Rows:
    """The indices of the glitch and placeholder rows of `data` (N, X), in order.

    Rows are ranked by a robust Mahalanobis distance. The farthest few are outliers if a gap parts
    them from the rest that the rest's own tail cannot explain. Heavy tails, spikes and heartbeats
    leave no such gap. Copies of a row count once.

    >>> data = np.random.default_rng(0).laplace(size=(500, 2))
    >>> data[7] = 999
    >>> find_outliers(data).tolist()
    [7]
    """
    count, channels = data.shape
    if count < 20 + 4 * channels:  # too few rows to say what is ordinary
        return np.empty(0, np.intp)
    distances = _robust_distances(data)
    levels, copies = (part[::-1] for part in np.unique(distances, return_counts=True))
    logs = np.log(levels[levels > 0])
    most = min(max(10, count // 1000), len(logs) - 10)
    for beyond in range(most, 0, -1):
        gap = logs[beyond - 1] - logs[beyond]
        if gap < np.log(LEAST_GAP) or copies[:beyond].sum() > MOST_SHARE * count:
            continue
        # In a power-law tail, rank × gap is exponential with the same mean at every rank.
        gaps = -np.diff(logs[beyond : beyond + min(TAIL, len(logs) // 3) + 1])
        usual = np.mean(gaps * np.arange(1, len(gaps) + 1))
        if beyond * gap > usual * (LEAST_SURPRISE + SURPRISE_PER_TAIL * usual):
            return np.flatnonzero(distances >= levels[beyond - 1])
    return np.empty(0, np.intp)


def _robust_distances(data: Matrix) -> Matrix:
    """Each row's Mahalanobis distance from the most central rows, found by concentration steps."""
    sample = data[evenly_spaced(np.arange(len(data)), max(SAMPLE, 20 * data.shape[1]))]
    centre = np.median(sample, axis=0)
    sizes = np.abs(sample - centre)
    scales = np.quantile(sizes, 1 - TRIMMED, axis=0)
    scales = np.where(scales > 0, scales, sizes.max(axis=0))
    scales = np.where(scales > 0, scales, 1)
    standardised = (sample - centre) / scales
    distances = np.abs(standardised).max(axis=1)
    kept = round((1 - TRIMMED) * len(sample))
    errors = rounding_errors(sample[distances.argsort()[:kept]], scales)
    for _ in range(3):
        central = standardised[distances.argsort()[:kept]]
        mean = central.mean(axis=0)
        covariance = (central - mean).T @ (central - mean) / kept + np.diag(np.square(errors))
        variances, axes = np.linalg.eigh(covariance)
        whitening = axes / np.sqrt(variances.clip(min=np.square(errors).min()))
        distances = np.linalg.norm((standardised - mean) @ whitening, axis=1)
    centre, whitening = centre + mean * scales, whitening / scales[:, None]
    blocks = np.array_split(data, -(-len(data) // BLOCK))
    distances = np.concatenate([np.linalg.norm((b - centre) @ whitening, axis=1) for b in blocks])
    return distances.astype(np.float32)  # so that copies of a row tie, whatever their block
