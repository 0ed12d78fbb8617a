"""How far an estimate is from the true mixing, whose columns have no set order or sign."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from spreadlab.ica import Matrix


def relative_error(estimate: Matrix, mixing: Matrix) -> float:
    """Compute the mean relative error of a mixing matrix's entries, as in the paper's Figure 1.

    That is the mean of abs((estimate − A) / A). ICA cannot recover the order or the signs of the
    columns, so they are first matched in the way that gives the least error.

    Arguments:
        estimate: The estimate of A, (X, Z).
        mixing: The true A, (X, Z), with no entry of zero.

    Returns:
        The error, which is 0 for a perfect estimate.

    >>> relative_error(np.array([[1.0, -1.2], [-1.0, -1.0]]), np.array([[1.0, 1], [1, -1]]))
    0.04999999999999999
    """
    signed = np.stack([estimate, -estimate])[..., None]
    costs = np.abs((signed - mixing[:, None]) / mixing[:, None]).mean(axis=1).min(axis=0)
    return float(costs[linear_sum_assignment(costs)].mean())


def amari_distance(unmixing: Matrix, mixing: Matrix) -> float:
    """Measure how far an unmixing matrix is from undoing a mixing, up to order and scale.

    This is the Amari distance on squared entries, as the Picard package defines it.

    Arguments:
        unmixing: The estimated unmixing matrix, (Z, X).
        mixing: The true mixing matrix, (X, Z).

    Returns:
        The distance, which is 0 if their product is a scaled permutation.

    >>> amari_distance(np.array([[0.0, 2], [-3, 0]]), np.eye(2))
    0.0
    """
    power = np.square(unmixing @ mixing)
    leaks = sum((power.sum(axis) / power.max(axis) - 1).sum() for axis in (0, 1))
    return float(leaks / (2 * len(power)))
