"""How far an estimate is from the true mixing, whose columns have no set order or sign."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from spreadlab.ica.mixture import Matrix


def relative_error(estimate: Matrix, mixing: Matrix) -> float:
    """Figure 1's mean of |estimate − A| / |A|, under the best matching of columns and signs.

    >>> relative_error(np.array([[1.0, -1.2], [-1.0, -1.0]]), np.array([[1.0, 1], [1, -1]]))
    0.04999999999999999
    """
    signed = np.stack([estimate, -estimate])[..., None]
    costs = np.abs((signed - mixing[:, None]) / mixing[:, None]).mean(axis=1).min(axis=0)
    return float(costs[linear_sum_assignment(costs)].mean())


def amari_distance(unmixing: Matrix, mixing: Matrix) -> float:
    """0 if `unmixing` (Z, X) undoes `mixing` (X, Z) up to order and scale. In Picard's form.

    >>> amari_distance(np.array([[0.0, 2], [-3, 0]]), np.eye(2))
    0.0
    """
    power = np.square(unmixing @ mixing)
    leaks = sum((power.sum(axis) / power.max(axis) - 1).sum() for axis in (0, 1))
    return float(leaks / (2 * len(power)))
