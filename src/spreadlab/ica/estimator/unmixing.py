"""Unmixing white data, by fitting the sources' densities and the unmixing matrix W in turn.

With the densities held fixed, the loss is

    L(W) = E Σᵢ −log pᵢ(uᵢ) − log |det W|,   u = Wx

L-BFGS takes relative steps W ← (I + E) W. As in Picard (Ablin, Cardoso and Gramfort, 2018), it
starts each from the Hessian that independent sources would have.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from spreadlab.ica import Matrix
from spreadlab.ica.estimator.densities import Density, fit_densities, summarise
from spreadlab.ica.estimator.rotation import initial_rotation
from spreadlab.ica.estimator.whitening import choose_rows

BLOCK = 12_000  # samples handled at once
MEMORY = 10
TRUST = 0.3  # the longest step: a density holds only near the sources that it was fitted to
# The most that a source's scale may grow. Beyond the range of its samples, a learned density may
# rise without limit.
MAX_GROWTH = 4
BACKTRACKS = 12
MIN_CURVATURE = 0.02
# The loss's rounding error with float32 data. A step that changes the loss by less is judged by its
# gradient instead.
LOSS_PRECISION = 2e-7

ROUNDS, ITERATIONS_PER_ROUND = 30, 10
# Fitting pure sampling error gains half a nat for each free entry. A tenth of that is negligible.
NEGLIGIBLE_GAIN = 0.05
NEGLIGIBLE_GRADIENT = 0.15  # standard errors


class Point(NamedTuple):
    """L at `unmixing`, its relative gradient E[ψᵢ uⱼ], and the curvatures E[ψᵢ′ uⱼ²]."""

    unmixing: Matrix
    loss: float
    gradient: Matrix
    curvature: Matrix

    @property
    def steepness(self) -> float:
        """The largest entry of the gradient, each scaled by the root of its curvature."""
        return float(np.max(np.abs(self.gradient) / np.sqrt(np.abs(self.curvature).clip(min=1))))


def evaluate(white: Matrix, unmixing: Matrix, densities: Sequence[Density]) -> Point:
    """Compute L and its derivatives, for `white` data (Z, N)."""
    size, count = white.shape
    total, gradient, curvature = 0.0, np.zeros((size, size)), np.zeros((size, size))
    for block in np.array_split(white, -(-count // BLOCK), axis=1):
        sources = unmixing.astype(white.dtype) @ block
        scores, slopes = np.empty_like(sources), np.empty_like(sources)
        for index, density in enumerate(densities):
            part, scores[index], slopes[index] = density.evaluate(sources[index])
            total += part
        gradient += scores @ sources.T
        curvature += slopes @ np.square(sources).T
    np.fill_diagonal(gradient, 0)  # fix the scales: a learned density need not be normalisable
    sizes = np.array([[density.size] for density in densities])
    loss = float(total / count - np.linalg.slogdet(unmixing).logabsdet)
    return Point(unmixing, loss, gradient / sizes / count, curvature / sizes**2 / count)


def sources_of(white: Matrix, unmixing: Matrix) -> Iterator[Matrix]:
    """Yield each row of `unmixing @ white`, without holding all of them at once."""
    for rows in np.array_split(unmixing.astype(white.dtype), -(-len(unmixing) // 8)):
        yield from rows @ white


def solve_hessian(curvature: Matrix, gradient: Matrix) -> Matrix:
    """Apply the inverse Hessian of independent sources to `gradient` (..., Z, Z).

    It couples only E[i, j] with E[j, i], by the block [[h[i, j], 1], [1, h[j, i]]]. A block's
    diagonal is raised until it is positive definite.
    """
    h = np.abs(curvature)
    least = (h + h.T) / 2 - np.hypot((h - h.T) / 2, 1)
    h = h + np.maximum(0, np.maximum(MIN_CURVATURE, -least) - least)
    return (h.T * gradient - gradient.mT) / (h * h.T - 1)


def descend(white: Matrix, point: Point, densities: Sequence[Density]) -> Iterator[Point]:
    """Yield the points that L-BFGS visits after `point`, for as long as a step lowers L."""
    memory: deque[tuple[Matrix, Matrix]] = deque(maxlen=MEMORY)
    longest = MAX_GROWTH * np.linalg.norm(point.unmixing, axis=1)
    while (np.linalg.norm(point.unmixing, axis=1) < longest).all():
        step = -_direction(point, memory)
        step *= TRUST / max(TRUST, np.abs(step).max())
        for _ in range(BACKTRACKS):
            moved = evaluate(white, point.unmixing + step @ point.unmixing, densities)
            is_level = abs(moved.loss - point.loss) < LOSS_PRECISION
            if moved.steepness < point.steepness if is_level else moved.loss < point.loss:
                break
            step /= 3
        else:
            if not memory:
                return
            memory.clear()
            continue
        change = moved.gradient - point.gradient
        if np.vdot(step, change) > 0:
            memory.append((step, change))
        point = moved
        yield point


def _direction(point: Point, memory: deque[tuple[Matrix, Matrix]]) -> Matrix:
    """Multiply the gradient by L-BFGS's inverse Hessian, with the two-loop recursion."""
    direction, shares = point.gradient.copy(), []
    for step, change in reversed(memory):
        shares.append(np.vdot(step, direction) / np.vdot(step, change))
        direction -= shares[-1] * change
    direction = solve_hessian(point.curvature, direction)
    for (step, change), share in zip(memory, reversed(shares), strict=True):
        direction += (share - np.vdot(change, direction) / np.vdot(step, change)) * step
    return direction


class Fit(NamedTuple):
    """An unmixing matrix (Z, Z), its sources' densities, and whether it reached `tol`."""

    unmixing: Matrix
    densities: list[Density]
    converged: bool


def subsample(white: Matrix) -> Matrix:
    """Choose enough columns of `white` (Z, N) for a rough fit, or all if that is not under half."""
    size, count = white.shape
    enough = max(20_000, 10 * size**2)
    if count <= 2 * enough:
        return white
    return white.take(choose_rows(np.arange(count), enough), axis=1)


@dataclass
class Unmixer:
    """The settings of `SpreadICA`, and the iterations and rounds that its fits have taken."""

    sigma: float
    tol: float
    max_iter: int
    random: np.random.RandomState
    progress: tqdm
    iterations: int = 0
    history: list[dict[str, float]] = field(default_factory=list)

    def unmix(self, white: Matrix, start: Matrix | None = None) -> Fit:
        """Make the rows of `white` (Z, N) independent, from `start` or else a rough rotation."""
        sample = subsample(white)
        if start is None:
            start = initial_rotation(sample, self.random)
        if sample is white:
            return self._alternate(white, start, self.tol)
        rough = self._alternate(sample, start, np.inf)
        return self._alternate(white, rough.unmixing, self.tol)

    def _alternate(self, white: Matrix, unmixing: Matrix, tol: float) -> Fit:
        """Fit the densities and the unmixing in turn while that helps, then descend to `tol`."""
        size, count = white.shape
        convex, flat = True, NEGLIGIBLE_GRADIENT / np.sqrt(count)
        for number in range(1, ROUNDS + 1):
            unmixing = unmixing / np.linalg.norm(unmixing, axis=1, keepdims=True)
            summaries = [summarise(source, self.sigma) for source in sources_of(white, unmixing)]
            convex = convex and number < ROUNDS / 2 and any(s.is_spiky for s in summaries)
            densities = fit_densities(summaries, self.sigma, convex)
            start = evaluate(white, unmixing, densities)
            path = descend(white, start, densities)
            point = self._follow(start, islice(path, ITERATIONS_PER_ROUND), flat)
            settled = count * (start.loss - point.loss) <= NEGLIGIBLE_GAIN * size * (size - 1)
            last = (settled and not convex) or number == ROUNDS
            if last:
                point = self._follow(point, path, tol)
            unmixing, convex = point.unmixing, convex and not settled
            self.history.append(
                {
                    "iteration": self.iterations,
                    "samples": count,
                    "gain": start.loss - point.loss,
                    "gradient": point.steepness,
                }
            )
            if last or self.iterations >= self.max_iter:
                break
        # With a giant spike, the gradient's rounding error can exceed `tol`, and then no step
        # helps.
        is_at_precision = self.iterations < self.max_iter and point.steepness <= 5 * flat
        return Fit(unmixing, densities, last and (point.steepness <= tol or is_at_precision))

    def _follow(self, point: Point, path: Iterator[Point], tol: float) -> Point:
        """Go along `path` until the gradient is within `tol` or the iterations run out."""
        while point.steepness > tol and self.iterations < self.max_iter:
            if (moved := next(path, None)) is None:
                break
            point = moved
            self.iterations += 1
            self.progress.set_postfix(gradient=point.steepness, tol=self.tol, refresh=False)
            self.progress.update()
        return point
