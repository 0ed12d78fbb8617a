"""Unmixing the differences between neighbouring samples, where that is more accurate.

If x = As, then Δx = AΔs. Smooth signals such as music hold few independent samples, and their
differences hold many. But differences also amplify sensor noise, and whatever else the model leaves
out. And those of a band-limited signal are nearer Gaussian than the signal itself. So their fit is
used only if its sources are farther from Gaussian, its standard errors compare well, and the
samples themselves do not contradict it, as in Hausman's test.
"""

import numpy as np

from spreadlab.ica import Matrix
from spreadlab.ica.estimator.densities import fit_densities, summarise
from spreadlab.ica.estimator.gaussianity import find_gaussian_sources
from spreadlab.ica.estimator.rotation import gaussian_blur, initial_rotation, spread_entropy
from spreadlab.ica.estimator.unmixing import (
    Fit,
    Unmixer,
    evaluate,
    solve_hessian,
    sources_of,
    subsample,
)

BATCHES, MIN_BATCH = 20, 50  # standard errors come from this many stretches of the recording
MIN_AUTOCORRELATION = 0.5
# A smooth signal's few independent samples are overfitted, so their variances come out too low.
OPTIMISM = 2.0
SPREAD = 0.25  # at which entropies are compared: coarse enough for few independent samples


def unmix_differences(white: Matrix, fit: Fit, unmixer: Unmixer) -> Fit | None:
    """Fit the differences of `white` (Z, N). Return that fit if it beats `fit`, or else None."""
    size, count = white.shape
    if size < 2 or count < BATCHES * MIN_BATCH or not fit.converged:
        return None
    if np.mean([row[1:] @ row[:-1] for row in white]) < MIN_AUTOCORRELATION * count:
        return None
    error = _sampling_variances(white, fit).mean()
    if error < 1 / count:  # already as accurate as with independent samples of Laplace sources
        return None

    changes = np.diff(white)
    changes -= changes.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(_products(changes, np.eye(size)).mean(axis=0))
    if variances[0] < 1e-10 * variances[-1]:  # a straight line has no differences to separate
        return None
    whitening = (axes / np.sqrt(variances)).T
    for batch in np.array_split(changes, BATCHES, axis=1):
        batch[:] = whitening @ batch
    start = initial_rotation(subsample(changes), unmixer.random)
    # The right unmixing has a misfit of about 1.1, which varies less the more sources there are.
    limit = 1.1 + 10 / size
    # A cheap check before the fit: most wrong unmixings leave the sources correlated.
    if _mean_squared_z(_products(white, start @ whitening)) > limit:
        return None

    other = unmixer.unmix(changes, start)
    unmixing = other.unmixing @ whitening
    gains = np.linalg.norm(unmixing, axis=1) / np.linalg.norm(other.unmixing, axis=1)
    other_error = np.mean(_sampling_variances(changes, other) * np.square(gains / gains[:, None]))
    if not other.converged or other_error > OPTIMISM * error:
        return None
    if _entropy(changes, other) > _entropy(white, fit):
        return None
    if _count_gaussian(changes, other) > _count_gaussian(white, fit):
        return None
    if _misfit(white, unmixing, unmixer.sigma) > limit:
        return None
    return other._replace(unmixing=unmixing)


def _entropy(white: Matrix, fit: Fit) -> float:
    """Sum the entropies of the standardised sources. The lower, the farther from Gaussian."""
    blur, sources = gaussian_blur(SPREAD), sources_of(white, fit.unmixing)
    return float(sum(spread_entropy(source[None] / source.std(), blur)[0] for source in sources))


def _count_gaussian(white: Matrix, fit: Fit) -> int:
    return len(find_gaussian_sources(sources_of(white, fit.unmixing)))


def _batch_gradients(white: Matrix, fit: Fit) -> tuple[Matrix, Matrix]:
    """Return the gradient in each batch, (BATCHES, Z, Z), and the mean curvature."""
    batches = np.array_split(white, BATCHES, axis=1)
    points = [evaluate(batch, fit.unmixing, fit.densities) for batch in batches]
    return np.array([p.gradient for p in points]), np.mean([p.curvature for p in points], axis=0)


def _sampling_variances(white: Matrix, fit: Fit) -> Matrix:
    """Estimate the variance of each source's leak into each other, (Z, Z).

    This is the sandwich estimator, with the gradient's variance taken from the batches.
    """
    gradients, curvature = _batch_gradients(white, fit)
    return solve_hessian(curvature, gradients).var(axis=0, ddof=1) / BATCHES


def _misfit(white: Matrix, unmixing: Matrix, sigma: float) -> float:
    """Measure the likelihood's gradient at `unmixing`, as a mean squared z-score."""
    summaries = [summarise(source, sigma) for source in sources_of(white, unmixing)]
    fit = Fit(unmixing, fit_densities(summaries, sigma, convex=False), converged=False)
    return _mean_squared_z(_batch_gradients(white, fit)[0])


def _products(white: Matrix, unmixing: Matrix) -> Matrix:
    """The mean products of the sources in each batch, (BATCHES, Z, Z)."""
    batches = (unmixing @ batch for batch in np.array_split(white, BATCHES, axis=1))
    return np.array([sources @ sources.T / sources.shape[1] for sources in batches])


def _mean_squared_z(batches: Matrix) -> float:
    """The mean of (mean / standard error)² over the off-diagonal entries of (BATCHES, Z, Z)."""
    entries = batches[:, ~np.eye(batches.shape[1], dtype=bool)]
    return float(BATCHES * np.mean(entries.mean(axis=0) ** 2 / entries.var(axis=0, ddof=1)))
