"""Unmixing white data: fitting the sources' densities and the unmixing matrix, in turn."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from spreadlab.ica.estimator.densities import Density, fit_densities, summarise
from spreadlab.ica.estimator.likelihood import Point, descend, evaluate, sources_of
from spreadlab.ica.estimator.rotation import initial_rotation
from spreadlab.ica.estimator.whitening import choose_rows
from spreadlab.ica.mixture import Matrix

ROUNDS, ITERATIONS_PER_ROUND = 30, 10
# Fitting pure sampling error gains half a nat for each free entry. A tenth of that is negligible.
NEGLIGIBLE_GAIN = 0.05
NEGLIGIBLE_GRADIENT = 0.15  # standard errors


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
