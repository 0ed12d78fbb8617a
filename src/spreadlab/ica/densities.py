"""Each source's density, learned by score matching."""

from collections.abc import Iterable

import numpy as np

from spreadlab.ica.mixture import Matrix

SIGMA = 0.01  # the spread and the narrowest step, relative to a source's mean absolute deviation
EVIDENCE = 10.0  # the squared z-score that a step needs
CENTRAL_EVIDENCE = 4.0  # the same for the few steps at the median
MOST_STEPS = 12
GROUPS = 256  # a source's sorted values are summarised by at most this many means
CELLS = 4096  # in a score's table


def fit_densities(sources: Iterable[Matrix], sigma: float) -> list["Density"]:
    """One density for each source (N,)."""
    random = np.random.default_rng(0)
    return [Density(source, sigma * random.standard_normal(len(source))) for source in sources]


def summarise(source):
    """Means and shares of runs of the sorted values. The runs shorten towards the extremes."""
    ends = (1 - np.cos(np.linspace(0, np.pi, GROUPS + 1))) / 2
    ends = np.unique(np.round(ends * len(source)).astype(np.intp))
    counts = np.diff(ends)
    return np.add.reduceat(np.sort(source), ends[:-1]) / counts, counts / len(source)


def candidates(points, median, size):
    """The steps on offer: their centres, their widths and the evidence that each needs."""
    last = len(points) - 1
    central = 1.2 * size * 2.0 ** np.array([0, 1, -1, -2, -3, -4, -5, -6, -7])
    resolution = np.ptp(points[max(last // 2 - 1, 0) : last // 2 + 3])
    central = central[central >= min(central[0], resolution)]
    centres, widths = [np.full(len(central), median)], [central]
    for pieces in (4, 8, 16, 32):  # the others sit at quantiles, as wide as the gaps between them
        at, reach = np.linspace(0, last, pieces + 1).round().astype(int), max(last // pieces, 1)
        low, high = (at - reach).clip(min=0), (at + reach).clip(max=last)
        centres.append(points[at])
        widths.append((points[high] - points[low]) * reach / (high - low))
    centres, widths = np.concatenate(centres), np.concatenate(widths).clip(min=SIGMA * size)
    evidence = np.where(np.arange(len(widths)) < len(central), CENTRAL_EVIDENCE, EVIDENCE)
    return centres, widths, evidence


def match_score(values, slopes, shares, evidence, samples):
    """Minimise E[ψ² − 2ψ′] over a few rows of `values`. Returns which, and their weights.

    The first three are always used. Others join greedily, each shrunk by 1 − evidence / z².
    """
    original, values, slopes = values, values.copy(), slopes.copy()  # kept orthogonal to those used
    score, rows, weights = np.zeros_like(shares), [], []
    for count in range(3 + MOST_STEPS):
        best, kept = count, 1
        power = np.square(values) @ shares
        if count >= 3:
            residuals = slopes - values * score
            mean = residuals @ shares
            noise = (np.square(residuals) @ shares - mean**2) / samples
            worth = (mean**2 - evidence * noise) / np.where(power > 1e-7, power, np.inf)
            best = worth.argmax()
            if worth[best] <= 0:
                break
            kept = 1 - evidence[best] * noise[best] / mean[best] ** 2
        elif power[best] <= 1e-7:  # as for a source with only two values
            continue
        value, slope = values[best] / np.sqrt(power[best]), slopes[best] / np.sqrt(power[best])
        score += (slope @ shares) * value
        rows.append(best)
        weights.append(kept * (slope @ shares))
        overlap = (values @ (value * shares))[:, None]
        values -= overlap * value
        slopes -= overlap * slope
    triangle = np.linalg.qr((original[rows] * np.sqrt(shares)).T, mode="r")
    return np.array(rows), np.linalg.solve(triangle, weights * np.sign(np.diag(triangle)))


class Density:
    """One source's fitted score, tabulated piecewise linearly, with its exact integral."""

    def __init__(self, source, noise):
        # Fit u + σε, which has a density even if u takes only a few values.
        points, shares = summarise(source + np.abs(source).mean() * noise)
        self.entropy = shares @ np.log(np.gradient(points) / shares)
        self.median = np.median(points)
        self.size = np.abs(points - self.median) @ shares
        centres, widths, evidence = candidates(points, self.median, self.size)
        steps = np.tanh((points - centres[:, None]) / widths[:, None])
        values = np.vstack([np.ones_like(points), points, steps])
        slopes = np.vstack([0 * points, np.ones_like(points), (1 - steps**2) / widths[:, None]])
        rows, weights = match_score(values, slopes, shares, np.r_[0, 0, evidence], len(source))

        warped = np.linspace(-1, 1, CELLS + 1).clip(0.5 / CELLS - 1, 1 - 0.5 / CELLS)
        u = self.knots = self.median + 2 * self.size * warped / (1 - np.abs(warped))
        steps = np.tanh((u - centres[rows[2:] - 2, None]) / widths[rows[2:] - 2, None])
        self.scores = weights[0] + weights[1] * u + weights[2:] @ steps
        self.slopes = np.diff(self.scores) / np.diff(u)
        areas = np.append(0, (np.diff(u) * (self.scores[1:] + self.scores[:-1]) / 2).cumsum())
        self.areas = areas - areas[CELLS // 2]

    def cells(self, u):
        offset = u - self.median
        cells = (offset / (np.abs(offset) + 2 * self.size) + 1) * (CELLS / 2)
        return cells.astype(np.intp).clip(max=CELLS - 1)

    def evaluate(self, u):
        """The sum of −log p over `u`, up to a constant, and ψ at each entry."""
        cells = self.cells(u)
        beyond, start = u - self.knots.take(cells), self.scores.take(cells)
        score = start + self.slopes.take(cells) * beyond
        return (
            self.areas.take(cells).sum() + (start + score) @ beyond / 2,
            score,
            self.slopes.take(cells),
        )
