"""Unmixing white data: fitting the sources' scores and the likelihood, in turn."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from spreadlab.ica.densities import Density, fit_densities
from spreadlab.ica.mixture import Matrix
from spreadlab.ica.rotation import initial_rotation

ROUNDS, ITERATIONS_PER_ROUND = 30, 10
MEMORY = 10
TRUST = 0.3  # a fitted density holds only near the sources that it was fitted to
LEAST_CURVATURE = 0.02
BLOCK = 8192


class Solution(NamedTuple):
    unmixing: Matrix
    iterations: int
    converged: bool
    history: list[dict[str, float]]


def unmix(
    white: Matrix,
    random: np.random.RandomState,
    sigma: float,
    tol: float,
    max_iter: int,
    on_iteration: Callable[[], object],
) -> Solution:
    """Find the matrix (Z, Z) that makes the rows of `white` (Z, N) independent."""
    size, count = white.shape
    unmixing = initial_rotation(white, random)
    enough = 0.05 * size * (size - 1) / count
    iterations, history, settled = 0, [], False
    for number in range(ROUNDS):
        unmixing /= np.linalg.norm(unmixing, axis=1, keepdims=True)
        densities = fit_densities((row @ white for row in unmixing), sigma)
        last = settled or number == ROUNDS - 1
        allowed = min(max_iter - iterations, max_iter if last else ITERATIONS_PER_ROUND)
        unmixing, taken, gain, gradient = _descend(
            white, unmixing, densities, tol if last else 10 * tol, allowed, on_iteration
        )
        iterations += taken
        history.append({"iteration": iterations, "gain": gain, "gradient": gradient})
        if last or iterations >= max_iter:
            break
        settled = gain <= enough
    return Solution(unmixing, iterations, last and gradient <= tol, history)


def _evaluate(
    white: Matrix, unmixing: Matrix, densities: Sequence[Density]
) -> tuple[float, Matrix, Matrix]:
    size, count = white.shape
    total, moment, curvature = 0.0, np.zeros((size, size)), np.zeros((size, size))
    for start in range(0, count, BLOCK):
        sources = unmixing @ white[:, start : start + BLOCK]
        scores, slopes = np.empty_like(sources), np.empty_like(sources)
        for index, density in enumerate(densities):
            part, scores[index], slopes[index] = density.evaluate(sources[index])
            total += part
        moment += scores @ sources.T
        curvature += slopes @ np.square(sources).T
    np.fill_diagonal(moment, 0)
    return total / count - np.linalg.slogdet(unmixing).logabsdet, moment / count, curvature / count


def _descend(
    white: Matrix,
    unmixing: Matrix,
    densities: Sequence[Density],
    tol: float,
    allowed: int,
    on_iteration: Callable[[], object],
) -> tuple[Matrix, int, float, float]:
    loss, gradient, h = _evaluate(white, unmixing, densities)
    first, taken = loss, 0
    ones = np.ones_like(h)
    values, axes = np.linalg.eigh(np.stack([h, ones, ones, h.T], axis=-1).reshape(*h.shape, 2, 2))
    inverse = axes / np.abs(values).clip(min=LEAST_CURVATURE)[..., None, :] @ axes.mT
    units = np.sqrt(np.abs(h).clip(min=1))
    memory: deque[tuple[Matrix, Matrix]] = deque(maxlen=MEMORY)
    while taken < allowed and np.abs(gradient / units).max() > tol:
        q, alphas = gradient.copy(), []
        for s, y in reversed(memory):
            alphas.append(np.vdot(s, q) / np.vdot(s, y))
            q -= alphas[-1] * y
        q = inverse[..., 0, 0] * q + inverse[..., 0, 1] * q.T
        for (s, y), alpha in zip(memory, reversed(alphas), strict=True):
            q += (alpha - np.vdot(y, q) / np.vdot(s, y)) * s
        step = -q * min(1, TRUST / np.abs(q).max())
        for _ in range(12):
            moved = unmixing + step @ unmixing
            new_loss, new_gradient, _ = _evaluate(white, moved, densities)
            if new_loss < loss:
                break
            step /= 3
        else:
            break
        if np.vdot(step, new_gradient - gradient) > 0:
            memory.append((step, new_gradient - gradient))
        unmixing, loss, gradient, taken = moved, new_loss, new_gradient, taken + 1
        on_iteration()
    return unmixing, taken, float(first - loss), float(np.abs(gradient / units).max())
