"""Greedy score matching (Hyvärinen, 2005): least squares on a score that is never observed.

For the true score ψ* = −(log p)′, integrating by parts gives E[(ψ − ψ*)²] = E[ψ² − 2ψ′] + constant.
The same error decides how far the unmixing's variance lies above its Cramér–Rao bound.
"""

import numpy as np
from scipy.linalg import solve_triangular

from spreadlab.ica.mixture import Matrix

MOST_TERMS = 14
LEAST_POWER = 1e-7  # a function with a smaller mean square is spanned by those already chosen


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
    for turn in range(min(MOST_TERMS, len(values))):
        power = np.square(values) @ shares
        residuals = slopes - values * score
        mean = residuals @ shares
        penalty = evidence * (np.square(residuals) @ shares - mean**2) / count
        worth = (mean**2 - penalty) / np.where(power > LEAST_POWER, power, np.inf)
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
