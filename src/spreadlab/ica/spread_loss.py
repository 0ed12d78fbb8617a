"""The spread log-density of a Laplace source, with the noise integrated out."""

import numpy as np
from scipy.special import log_ndtr

from spreadlab.ica.mixture import RATE, Matrix

KNOTS = 256
QUADRATURE_POINTS = 40


class SpreadLoss:
    """G(u) = −E log p̃(u + σε) up to a constant, where p̃ is the Laplace density spread by N(0, σ²).

    G is |u| with its corner rounded over a width of about σ. Its slope is tabulated and
    interpolated linearly, and G is that line's exact integral, so the two agree to rounding.
    """

    def __init__(self, sigma: float):
        self.edge = RATE * sigma**2 + 8 * sigma  # past here the slope is RATE, to 1e-8
        knots, self.spacing = np.linspace(0, self.edge, KNOTS + 1, retstep=True)
        nodes, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_POINTS)
        self.slopes = _score(knots[:, None] + sigma * nodes, sigma) @ weights / weights.sum()
        # The last cell has no curvature and no end, so it extends G as a straight line.
        self.curvatures = np.append(np.diff(self.slopes) / self.spacing, 0)
        areas = self.spacing * (self.slopes[1:] + self.slopes[:-1]) / 2
        self.values = np.append(0, areas.cumsum())

    def total_and_slope(self, u: Matrix) -> tuple[float, Matrix]:
        """The sum of G over `u`, and G′ at each entry."""
        cells, beyond = self._locate(u)
        start = self.slopes.take(cells)
        slope = self.curvatures.take(cells) * beyond + start
        total = self.values.take(cells).sum() + np.vdot(start + slope, beyond) / 2
        return float(total), np.copysign(slope, u, out=slope)

    def curvature(self, u: Matrix) -> Matrix:
        return self.curvatures.take(self._locate(u)[0])

    def _locate(self, u: Matrix) -> tuple[np.ndarray, Matrix]:
        size = np.abs(u)
        cells = np.minimum(size / self.spacing, KNOTS).astype(np.intp)
        return cells, size - self.spacing * cells


def _score(y: Matrix, sigma: float) -> Matrix:
    """−d/dy log p̃(y). The two terms are the shares of p̃(y) owed to z > 0 and to z < 0."""
    positive = log_ndtr(y / sigma - RATE * sigma) - RATE * y
    negative = log_ndtr(-y / sigma - RATE * sigma) + RATE * y
    return RATE * np.tanh((positive - negative) / 2)
