"""How coarsely a channel's values were rounded, inferred from the values themselves."""

import numpy as np

from spreadlab.ica.mixture import Matrix

EPSILON = float(np.finfo(float).eps)
# Fewer distinct values than this may be the exact levels of a discrete signal.
LEAST_LEVELS = 24
MOST_DIGITS = 9
MOST_DIVISOR = 2000  # the most steps that the two closest values of a channel may lie apart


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
    if len(levels) >= LEAST_LEVELS:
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
    if step := _largest_step(sizes / decades, 10.0 ** -np.arange(MOST_DIGITS)):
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
    steps = gaps[0] / np.arange(1, MOST_DIVISOR + 1)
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
