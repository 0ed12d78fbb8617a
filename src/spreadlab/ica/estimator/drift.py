"""Slow drift: noticing it, filtering it out for the fit, and keeping it out of a removed source.

Each electrode drifts in its own way, so drift is not a mixture of the sources. A `cutoff` is
in cycles per sample.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.fft import dct, idct, next_fast_len
from scipy.interpolate import BSpline
from scipy.sparse.linalg import factorized

from spreadlab.ica import Matrix
from spreadlab.ica.estimator.outliers import find_far_rows
from spreadlab.ica.estimator.whitening import Rows, Whitening, columns_of

# In Hz. MNE advises this cut-off. Signals that are sampled more slowly are themselves slow.
USUAL_HIGHPASS, MIN_RATE = 1.0, 50
# The data drift if this share of some direction's variance is slow. Blinks stay below it, and less
# drift than this does a fit no more harm than a filter would.
MIN_SLOW_SHARE = 0.75
MIN_PERIODS = 4  # of the cut-off, for drift to be told from signal
ORDER = 8  # as steep as a fourth-order Butterworth filter that is run forwards and backwards
KNOT_GAP = 1.5  # periods of the cut-off
MAX_RISE = 3.0  # a source's own power below the cut-off, over its power just above


def drifts(data: Matrix, rows: Rows, whitening: Whitening, cutoff: float) -> bool:
    """Whether, in some direction, most of the variance of these `rows` lies below `cutoff`."""
    length = int(0.5 / cutoff)
    if len(rows) < 2 * MIN_PERIODS * length:
        return False
    stretches = rows[: len(rows) // length * length].reshape(-1, length)
    means = np.array([data[stretch].mean(axis=0) for stretch in stretches]) - whitening.mean
    slow = np.linalg.norm(means @ whitening.matrix.T, ord=2) ** 2 / len(means)
    return bool(slow > MIN_SLOW_SHARE)


def make_filter(count: int, rows: Rows, cutoff: float) -> Callable[[Matrix], Matrix]:
    """Make a high-pass filter for `count` values that sees only `rows`, and shifts no phase.

    It works on the cosine transform, which mirrors a signal at its ends. A slope there, or at a
    gap, would become a kink that passes the filter. So a slow spline is fitted and taken off first.
    """
    pieces = max(int(count * cutoff / KNOT_GAP), 1)
    splines = BSpline.design_matrix(rows / count * pieces, np.arange(-3.0, pieces + 4), 3)
    steps = sparse.diags([-1.0, 1.0], [0, 1], (pieces + 2, pieces + 3))  # to span a long gap
    solve = factorized((splines.T @ splines + 1e-8 / cutoff * steps.T @ steps).tocsc())
    length = next_fast_len(count, real=True)
    ratios = (np.arange(length) / (2 * length * cutoff)) ** ORDER
    gains = ratios / (1 + ratios)

    def apply(values: Matrix) -> Matrix:
        # Taking a value off first leaves a constant channel at exactly 0.
        seen, residual = values[rows] - float(values[rows[0]]), np.zeros(length)
        residual[rows] = seen - splines @ solve(splines.T @ seen)
        return idct(gains * dct(residual))[:count]

    return apply


def high_pass(data: Matrix, rows: Rows, cutoff: float) -> tuple[Matrix, Rows]:
    """Return a float32 copy of `data` (N, X) above `cutoff`, and the rows that shaped it.

    Those are `rows`, less any glitches that the drift had hidden.
    """
    filtered = np.empty(data.shape[::-1], np.float32)

    def fill(rows: Rows) -> None:
        apply = make_filter(len(data), rows, cutoff)
        for index, channel in enumerate(columns_of(data)):
            filtered[index] = apply(channel)

    fill(rows)
    if len(far := find_far_rows(filtered.T, rows)):
        fill(rows := np.setdiff1d(rows, far))
    return filtered.T, rows


def drift_in(source: Matrix, fast: Matrix, cutoff: float) -> Matrix:
    """Return the part of a source (N,), besides its `fast` part, that is too strong to be its own.

    An unmixing that was fitted above the cut-off lets the channels' drift into every source. Yet a
    blink has a slow part too, which must go when the blink is removed. Its spectrum is level
    towards 0 Hz, whereas that of drift rises, so each octave gives up only its excess.
    """
    length = next_fast_len(len(source), real=True)
    above, below = (dct(np.pad(x, (0, length - len(x)), "edge")) for x in (fast, source - fast))
    end = max(round(2 * length * cutoff), 1)
    limit = MAX_RISE * np.square(above[min(end, length // 2) : 2 * end]).mean()
    own = np.zeros(length)
    end *= 2  # the filter's edge is not sharp
    while end > 1:
        start = (end + 1) // 2
        if power := np.square(below[start:end]).sum() / (end - start):
            own[start:end] = min(limit / power, 1) * below[start:end]
        end = start
    return source - fast - idct(own)[: len(source)]
