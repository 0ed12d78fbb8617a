"""Unmixing white data by minimising a bound on the spread divergence, as the spread narrows.

With u = Wx, the spread KL from u + σε to the spread prior is E ΣG(uᵢ) − H(u + σε). Noise only adds
entropy, so replacing the last term by H(u) = H(x) + log |det W| gives an upper bound:

    L(W) = E ΣG(uᵢ) − log |det W| + constant

It needs no sampling, and unlike EM its minimiser does not slow down as σ → 0.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize

from spreadlab.ica.mixture import Matrix
from spreadlab.ica.spread_loss import SpreadLoss

ITERATIONS_PER_METRIC = 20  # then the curvature is measured afresh
LEAST_CURVATURE = 0.1
WARM_UP_TOLERANCE = 3e-3  # a wider spread only has to bring W near the next one's optimum
CHUNK = 16_384  # numbers; small enough for the loss's temporaries to stay in cache


class Solution(NamedTuple):
    unmixing: Matrix
    iterations: int
    gradient: float
    history: list[dict[str, float]]


def anneal(
    white: Matrix, start: Matrix, sigmas: Sequence[float], tolerance: float, max_iterations: int
) -> Solution:
    """Minimise L at each σ in turn, for `white` data (N, Z), to a gradient within `tolerance`.

    The gradient is the largest entry of E[G′(u) uᵀ] − I, which does not depend on any units.
    """
    unmixing, iterations, history = start, 0, []
    for stage, sigma in enumerate(sigmas, start=1):
        loss = SpreadLoss(sigma)
        wanted = tolerance if stage == len(sigmas) else max(tolerance, WARM_UP_TOLERANCE)
        while True:
            allowed = min(ITERATIONS_PER_METRIC, max_iterations - iterations)
            unmixing, taken, value, gradient = _descend(white, unmixing, loss, wanted, allowed)
            iterations += taken
            history.append(
                {"iteration": iterations, "sigma": sigma, "loss": value, "gradient": gradient}
            )
            if gradient <= wanted or iterations >= max_iterations or not taken:
                break
        if iterations >= max_iterations and stage < len(sigmas):
            return Solution(unmixing, iterations, np.inf, history)
    return Solution(unmixing, iterations, gradient, history)


def _descend(
    white: Matrix, start: Matrix, loss: SpreadLoss, tolerance: float, iterations: int
) -> tuple[Matrix, int, float, float]:
    """L-BFGS over W = (I + E) W₀, in coordinates that make the curvature at W₀ nearly I."""
    sources = white @ start.T
    size, identity = len(start), np.eye(len(start))
    chunks = np.array_split(sources, -(-sources.size // CHUNK))
    own, crossed = _inverse_root_curvature(sources, loss)
    gradient_size = np.inf

    def precondition(matrix: Matrix) -> Matrix:
        return own * matrix + crossed * matrix.T

    def value_and_gradient(coordinates: Matrix) -> tuple[float, Matrix]:
        nonlocal gradient_size
        step = identity + precondition(coordinates.reshape(size, size))
        total, moment = 0.0, np.zeros((size, size))
        for chunk in chunks:
            chunk_total, slope = loss.total_and_slope(chunk @ step.T)
            total += chunk_total
            moment += slope.T @ chunk
        gradient = moment / len(sources) - np.linalg.inv(step).T
        gradient_size = float(np.abs(gradient @ step.T).max())
        value = total / len(sources) - np.linalg.slogdet(step @ start).logabsdet
        return value, precondition(gradient).ravel()

    def stop_within_tolerance(_: Matrix) -> None:
        if gradient_size <= tolerance:  # the last point evaluated is the one just accepted
            raise StopIteration

    result = scipy.optimize.minimize(
        value_and_gradient,
        np.zeros(size * size),
        jac=True,
        method="L-BFGS-B",
        callback=stop_within_tolerance,
        options={"maxiter": iterations, "ftol": 0, "gtol": 0},
    )
    step = identity + precondition(result.x.reshape(size, size))
    return step @ start, result.nit, float(result.fun), gradient_size


def _inverse_root_curvature(sources: Matrix, loss: SpreadLoss) -> tuple[Matrix, Matrix]:
    """For independent sources, L's Hessian couples only E[i, j] with E[j, i].

    Each pair has the block [[h[i, j], 1], [1, h[j, i]]] with h[i, j] = E[G″(uᵢ) uⱼ²]. Returns the
    first row of each block's inverse square root, as two (Z, Z) matrices.
    """
    h = loss.curvature(sources).T @ np.square(sources) / len(sources)
    ones = np.ones_like(h)
    values, axes = np.linalg.eigh(np.stack([h, ones, ones, h.T], axis=-1).reshape(*h.shape, 2, 2))
    root = axes / np.sqrt(np.abs(values).clip(min=LEAST_CURVATURE))[..., None, :] @ axes.mT
    return root[..., 0, 0], root[..., 0, 1]
