"""Unmixing white data: fitting the sources' densities and the unmixing matrix, in turn."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from spreadlab.ica.densities import fit_densities, summarise
from spreadlab.ica.likelihood import Descent, evaluate
from spreadlab.ica.mixture import Matrix
from spreadlab.ica.rotation import initial_rotation
from spreadlab.ica.whitening import evenly_spaced

ROUNDS, ITERATIONS_PER_ROUND = 30, 10
# Fitting the sampling error alone gains half a nat for each free entry. A tenth of that is nothing.
NEGLIGIBLE_GAIN = 0.05
KEEP = False


@dataclass
class Unmixer:
    """One fit's settings, as for `SpreadICA`, and how it has gone so far."""

    sigma: float
    tol: float
    max_iter: int
    random: np.random.RandomState
    on_iteration: Callable[[], object]
    iterations: int = 0
    converged: bool = False
    history: list[dict[str, float]] = field(default_factory=list)

    def unmix(self, white: Matrix) -> Matrix:
        """The matrix (Z, Z) that makes the rows of `white` (Z, N) independent."""
        size, count = white.shape
        some = evenly_spaced(np.arange(count), max(20_000, 10 * size**2))
        if 2 * len(some) >= count:
            return self.refine(white, initial_rotation(white, self.random), self.tol)
        sample = white.take(some, axis=1)
        rough = self.refine(sample, initial_rotation(sample, self.random), np.inf)
        return self.refine(white, rough, self.tol, convex=False)

    def refine(self, white: Matrix, unmixing: Matrix, tol: float, convex: bool = True) -> Matrix:
        size, count = white.shape
        enough = NEGLIGIBLE_GAIN * size * (size - 1) / count
        descent = Descent()
        for number in range(1, ROUNDS + 1):
            unmixing = unmixing / np.linalg.norm(unmixing, axis=1, keepdims=True)
            summaries = [summarise(row @ white, self.sigma) for row in unmixing]
            convex = convex and number < ROUNDS / 2 and any(s.is_spiky for s in summaries)
            densities = fit_densities(summaries, self.sigma, convex)
            if not KEEP:
                descent = Descent()
            start = point = evaluate(white, unmixing, densities)

            def descend(point, tol, most):
                for _ in range(min(most, self.max_iter - self.iterations)):
                    if point.steepness <= tol:
                        break
                    moved = descent.step(white, point, densities)
                    if moved is None:
                        break
                    point = moved
                    self.iterations += 1
                    self.on_iteration()
                return point

            point = descend(point, 0.15 / np.sqrt(count), ITERATIONS_PER_ROUND)
            settled = start.loss - point.loss <= enough
            last = (settled and not convex) or number == ROUNDS
            if last:
                point = descend(point, tol, self.max_iter)
            convex = convex and not settled
            unmixing = point.unmixing
            self.history.append(
                {
                    "iteration": self.iterations,
                    "samples": count,
                    "gain": start.loss - point.loss,
                    "gradient": point.steepness,
                }
            )
            self.converged = last and point.steepness <= tol
            if last or self.iterations >= self.max_iter:
                break
        return unmixing
