"""`SpreadICA`: a scikit-learn transformer for separating super-Gaussian sources."""

import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted, validate_data

from spreadlab.errors import InputError
from spreadlab.ica.annealing import anneal
from spreadlab.ica.mixture import Matrix

FIRST_SIGMA = 0.6
SIGMA_RATIO = 3  # the most that one stage narrows the spread by
# Directions this much weaker than the strongest are taken for rounding, such as float32's.
RANK_TOLERANCE = 1e-6


class NotSuperGaussianWarning(UserWarning):
    """A component's tails are no heavier than a Gaussian's, so it may not be one source."""


class SpreadICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Independent component analysis with a Laplace prior, fitted through an annealed spread.

    The data are centred, scaled channel by channel and whitened, so their units do not matter.
    Sources come out with unit variance and positive skew, the strongest first.

    >>> rng = np.random.default_rng(0)
    >>> sources = rng.laplace(size=(5000, 2))
    >>> found = SpreadICA(random_state=0).fit_transform(sources @ [[1, 0.5], [0.8, 1]])
    >>> bool(abs(np.corrcoef(found.T, sources.T)[:2, 2:]).max(axis=1).min() > 0.999)
    True

    Parameters
    ----------
    n_components : the number of sources; by default, the rank of the data.
    random_state : decides the starting point.
    sigma : the last and narrowest spread, relative to a source's typical size.
    tol : the largest entry of the relative gradient at which to stop.
    max_iter : the most quasi-Newton iterations, over all the spreads.

    Attributes
    ----------
    components_ : (n_components, n_features), from centred data to sources.
    mixing_ : (n_features, n_components), from sources to centred data.
    mean_ : (n_features,).
    kurtosis_ : (n_components,), each source's excess kurtosis.
    n_iter_, converged_, history_ : how the fit went.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_components": [Interval(Integral, 1, None, closed="left"), None],
        "random_state": ["random_state"],
        "sigma": [Interval(Real, 0, None, closed="neither")],
        "tol": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        n_components: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        *,
        sigma: float = 0.07,
        tol: float = 1e-5,
        max_iter: int = 2000,
    ):
        self.n_components = n_components
        self.random_state = random_state
        self.sigma = sigma
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit to X, (n_samples, n_features)."""
        self._validate_params()
        data = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        self.mean_ = data.mean(axis=0)
        centred = data - self.mean_
        whitening, colouring, scales = whitening_of(centred, self.n_components)
        white = centred @ whitening.T

        size = len(whitening)
        start = np.linalg.qr(check_random_state(self.random_state).randn(size, size)).Q
        solution = anneal(white, start, _sigmas(self.sigma), self.tol, self.max_iter)
        self.n_iter_, self.history_ = solution.iterations, solution.history
        self.converged_ = solution.gradient <= self.tol

        unmixing = solution.unmixing / np.linalg.norm(solution.unmixing, axis=1, keepdims=True)
        sources = white @ unmixing.T
        squares = np.square(sources)
        unmixing *= np.where((squares * sources).sum(axis=0) < 0, -1, 1)[:, None]
        mixing = colouring @ np.linalg.inv(unmixing)
        order = np.argsort(-np.linalg.norm(mixing / scales[:, None], axis=0))
        self.components_ = (unmixing @ whitening)[order]
        self.mixing_ = mixing[:, order]
        self.kurtosis_ = np.square(squares).mean(axis=0)[order] - 3
        self._warn(len(data))
        return self

    def transform(self, X: ArrayLike) -> Matrix:
        """Observations (n_samples, n_features) to sources (n_samples, n_components)."""
        check_is_fitted(self)
        data = validate_data(self, X, dtype=np.float64, reset=False)
        return (data - self.mean_) @ self.components_.T

    def inverse_transform(self, X: ArrayLike) -> Matrix:
        """Sources (n_samples, n_components) to observations (n_samples, n_features)."""
        check_is_fitted(self)
        return check_array(X, dtype=np.float64) @ self.mixing_.T + self.mean_

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _warn(self, samples: int) -> None:
        if not self.converged_:
            warnings.warn(
                f"SpreadICA did not converge in {self.n_iter_} iterations. Raise max_iter or tol, "
                "or ask for fewer components.",
                ConvergenceWarning,
                stacklevel=3,
            )
        # Three standard errors of a Gaussian's kurtosis: the search inflates it even for noise.
        light_tailed = np.flatnonzero(self.kurtosis_ < 3 * np.sqrt(24 / samples)) + 1
        if len(light_tailed):
            warnings.warn(
                f"Components {light_tailed.tolist()} (counting from 1) are not clearly "
                "super-Gaussian, so they may be noise or mixtures: the Laplace prior separates "
                "only heavy-tailed sources.",
                NotSuperGaussianWarning,
                stacklevel=3,
            )


def _sigmas(last: float) -> list[float]:
    first = max(FIRST_SIGMA, last)
    stages = 1 + int(np.ceil(np.log(first / last) / np.log(SIGMA_RATIO)))
    return np.geomspace(first, last, stages).tolist()


def whitening_of(centred: Matrix, components: int | None) -> tuple[Matrix, Matrix, Matrix]:
    """PCA of the standardised channels: the map to white data, its inverse, and their scales."""
    varies = np.ptp(centred, axis=0) > 0
    scales = np.where(varies, centred.std(axis=0), 1)
    standardised = centred * (varies / scales)
    variances, axes = np.linalg.eigh(standardised.T @ standardised / len(centred))
    rank = int((variances > RANK_TOLERANCE**2 * variances[-1]).sum())
    components = components or max(rank, 1)
    if components > rank:
        raise InputError(
            f"{components} components were asked for, but the data ({len(centred)} samples of "
            f"{len(scales)} channels) have rank {rank}. Ask for at most {rank}."
        )
    deviations, axes = np.sqrt(variances[::-1][:components]), axes[:, ::-1][:, :components]
    return (axes / deviations).T / scales, scales[:, None] * axes * deviations, scales
