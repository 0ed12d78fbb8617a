"""`SpreadICA`: a scikit-learn transformer that separates independent sources of any density."""

import warnings
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted, validate_data
from tqdm import tqdm

from spreadlab.errors import ArgumentError, InputError, require_positive
from spreadlab.ica import Matrix
from spreadlab.ica.estimator import mne_objects
from spreadlab.ica.estimator.densities import FINEST_SIGMA
from spreadlab.ica.estimator.differences import unmix_differences
from spreadlab.ica.estimator.drift import MIN_RATE, USUAL_HIGHPASS, drifts, high_pass
from spreadlab.ica.estimator.gaussianity import find_gaussian_sources
from spreadlab.ica.estimator.outliers import good_rows
from spreadlab.ica.estimator.unmixing import Unmixer, sources_of
from spreadlab.ica.estimator.whitening import Rows, Whitening, fit_whitening, mean_of

if TYPE_CHECKING:
    import mne

MAX_NAMED = 20  # rows or sources that one warning lists


class OutlierWarning(UserWarning):
    """Some rows look like faults of the recording, and were left out of the fit."""


class GaussianSourcesWarning(UserWarning):
    """Some sources are so near Gaussian that they may be any mixture of one another."""


class SpreadICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Independent component analysis that learns each source's density.

    This is a scikit-learn transformer. Sources may have light or heavy tails, skew or several
    modes. They come out with unit variance and positive skew, the strongest first. Rows that look
    like faults of the recording are left out, both of the fit and of that scaling and ordering.

    Arguments:
        n_components: The number of sources. None is the rank of the data, not counting directions
            that hold only rounding error.
        random_state: The seed or generator of the starting point.
        sigma: The size of the spread, relative to a source's mean absolute deviation. No finer
            detail of a density is learned. Less than 0.003 counts as 0.003.
        tol: The fit stops when no entry of the relative gradient, scaled by its curvature, is
            larger than this.
        max_iter: The most quasi-Newton iterations in all.
        highpass: The cut-off in Hz of the filtered copy that is fitted, if the rate is known. None
            is 1 Hz if the data drift and have 50 or more samples a second. 0 is no filter.
        verbose: Whether to show a progress bar, when standard error is a terminal.

    Attributes:
        components_: The unmixing matrix, from centred data to sources, (n_components, n_features).
        mixing_: The mixing matrix, from sources to centred data, (n_features, n_components).
        mean_: The mean of the data, (n_features,).
        kurtosis_: Each source's excess kurtosis, (n_components,).
        outliers_: The indices, from 0, of the rows that were found to be faulty. An
            `OutlierWarning` lists them.
        highpass_: The cut-off that was used, or 0.
        channel_names_: The channels that were fitted, if they came from MNE. Otherwise None.
        n_samples_: The number of rows that were fitted.
        gaussian_sources_: The indices, from 0, of the sources that are too near Gaussian to be told
            apart. A `GaussianSourcesWarning` lists them.
        differenced_: Whether the fit was made on the differences between neighbouring rows.
        n_iter_: The number of iterations taken.
        converged_: Whether the fit converged.
        history_: A dict of progress for each time that the densities were fitted.

    >>> rng = np.random.default_rng(0)
    >>> sources = np.c_[rng.laplace(size=5000), rng.uniform(size=5000)]
    >>> found = SpreadICA(random_state=0).fit_transform(sources @ [[1, 0.5], [0.8, 1]])
    >>> bool(abs(np.corrcoef(found.T, sources.T)[:2, 2:]).max(axis=1).min() > 0.999)
    True
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_components": [Interval(Integral, 1, None, closed="left"), None],
        "random_state": ["random_state"],
        "sigma": [Interval(Real, 0, None, closed="neither")],
        "tol": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "highpass": [Interval(Real, 0, None, closed="left"), None],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        n_components: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        *,
        sigma: float = 0.01,
        tol: float = 1e-4,
        max_iter: int = 2000,
        highpass: float | None = None,
        verbose: bool = False,
    ):
        self.n_components = n_components
        self.random_state = random_state
        self.sigma = sigma
        self.tol = tol
        self.max_iter = max_iter
        self.highpass = highpass
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        *,
        rate: float | None = None,
        bad_rows: ArrayLike | None = None,
    ) -> Self:
        """Learn the unmixing matrix from observations.

        Arguments:
            X: The observations, (n_samples, n_features). Keep a signal's rows in order of time.
                Or MNE's `Raw` or `Epochs`, whose bad channels and BAD stretches are left out.
            y: Ignored. It is there for scikit-learn's pipelines.
            rate: An array's samples per second. With it, drift is kept out of the fit.
            bad_rows: The indices, or a boolean mask, of more rows to leave out. They may hold NaN.

        Returns:
            The estimator itself.
        """
        self._validate_params()
        names, units, marked = None, None, np.empty(0, np.intp)
        if mne_objects.is_mne(X):
            info = cast(Any, X).info
            names = mne_objects.good_channels(info)
            units = partial(mne_objects.scales_by_type, info, names)
            rate, marked = mne_objects.read_timing(X)
        data = _check_observations(X, self, names)
        self._check_highpass(rate)
        if bad_rows is not None and np.size(bad_rows):
            marked = np.union1d(marked, _as_indices(bad_rows, len(data)))
        data = _with_finite_values(data, marked)
        rows = good_rows(data, marked)
        whiten = partial(fit_whitening, n_components=self.n_components, recorded=data, units=units)
        whitening, highpass = whiten(data, rows), self.highpass
        if highpass is None and rate and rate >= MIN_RATE:
            highpass = USUAL_HIGHPASS * drifts(data, rows, whitening, USUAL_HIGHPASS / rate)

        kept = self._fit_above(highpass / rate, data, rows, whiten) if highpass and rate else None
        self.highpass_ = 0.0 if kept is None else float(highpass or 0)
        if kept is None:
            kept = rows
            self._separate(whitening, whitening.apply(data, rows))
        self.mean_ = whitening.mean if len(kept) == len(rows) else mean_of(data, kept)
        self.outliers_ = np.delete(np.arange(len(data)), np.r_[kept, marked])
        self.channel_names_, self.n_samples_ = names, len(kept)
        self._warn()
        return self

    def _check_highpass(self, rate: float | None) -> None:
        if rate is not None:
            require_positive("rate", float(rate))
        if self.highpass and rate is None:
            raise ArgumentError("highpass", "needs a Raw, or an array with fit(X, rate=...).")
        if self.highpass and rate and self.highpass >= rate / 2:
            raise ArgumentError("highpass", f"is {self.highpass}. Set it below {rate / 2:g} Hz.")

    def _fit_above(
        self, cutoff: float, data: Matrix, rows: Rows, whiten: Callable[..., Whitening]
    ) -> Rows | None:
        """Fit a high-passed copy, and return the rows used.

        Return None if the filter was not asked for and left no sources, which must then be slow.
        """
        filtered, rows = high_pass(data, rows, cutoff)
        try:
            whitening = whiten(filtered, rows)
        except InputError:
            if self.highpass:
                raise
            return None
        white = whitening.apply(filtered, rows)
        del filtered  # as large as `white`
        self._separate(whitening, white)
        has_sources = whitening.rank > 1 and len(self.gaussian_sources_) < len(white)
        return rows if self.highpass or has_sources else None

    def _separate(self, whitening: Whitening, white: Matrix) -> None:
        sigma = max(self.sigma, FINEST_SIGMA)
        random = check_random_state(self.random_state)
        with tqdm(desc="SpreadICA", disable=None if self.verbose else True) as bar:
            unmixer = Unmixer(sigma, self.tol, self.max_iter, random, bar)
            fit = unmixer.unmix(white)
            better = unmix_differences(white, fit, unmixer)
        self.differenced_ = better is not None
        fit = better or fit
        self.n_iter_, self.converged_ = max(unmixer.iterations, 1), fit.converged
        self.history_ = unmixer.history

        unmixing, kurtosis = _standardise(fit.unmixing, white)
        mixing = whitening.inverse @ np.linalg.inv(unmixing)
        order = np.argsort(-np.linalg.norm(mixing / whitening.scales[:, None], axis=0))
        self._scales, self._rank = whitening.scales, whitening.rank
        self.components_ = unmixing[order] @ whitening.matrix
        self.mixing_ = mixing[:, order]
        self.kurtosis_ = kurtosis[order]
        self.gaussian_sources_ = find_gaussian_sources(
            np.diff(source) if self.differenced_ else source
            for source in sources_of(white, unmixing[order])
        )

    def transform(self, X: ArrayLike) -> Matrix:
        """Separate observations into their sources.

        Arguments:
            X: The observations, (n_samples, n_features), or a `Raw` or `Epochs`.

        Returns:
            The sources, (n_samples, n_components). Epochs follow one another.
        """
        check_is_fitted(self)
        if not mne_objects.is_mne(X):
            data = validate_data(self, X, dtype=np.float64, reset=False)
        elif names := self._names_in(info := cast(Any, X).info):
            data = check_array(mne_objects.read_samples(X, names))
        else:
            samples = mne_objects.read_samples(X, mne_objects.good_channels(info))
            data = validate_data(self, samples, reset=False)
        return (data - self.mean_) @ self.components_.T

    def inverse_transform(self, X: ArrayLike) -> Matrix:
        """Mix sources back into observations. To remove a source, first set its column to zero.

        Arguments:
            X: The sources, (n_samples, n_components).

        Returns:
            The observations, (n_samples, n_features).
        """
        check_is_fitted(self)
        return check_array(X, dtype=np.float64) @ self.mixing_.T + self.mean_

    def to_mne(self, info: "mne.Info") -> "mne.preprocessing.ICA":
        """Convert the fit to MNE's `ICA`, which can plot, apply and save it.

        Arguments:
            info: The recording's `info`. If an array was fitted, its columns must be all of these
                channels, or the good data channels, in order and in MNE's units, such as volts.
                A DataFrame's columns are matched by name.

        Returns:
            A fitted `ICA` with the same sources, numbered from 0.
        """
        check_is_fitted(self)
        if self.channel_names_ is None and len(self.components_) < self._rank:
            raise InputError(
                "MNE keeps other principal components than a fit of an array does. To have fewer "
                "components than the rank, fit the Raw or Epochs itself."
            )
        names = self._names_in(info)
        ica = mne_objects.build_ica(info, names, self.mean_, self.mixing_, self._scales)
        ica.n_samples_, ica.n_iter_ = self.n_samples_, self.n_iter_
        return ica

    def _names_in(self, info: "mne.Info") -> list[str] | None:
        """Name the fitted channels, if MNE did, or a DataFrame with any of the names in `info`."""
        columns = list(getattr(self, "feature_names_in_", ()))
        return self.channel_names_ or (columns if {*columns} & {*info.ch_names} else None)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _warn(self) -> None:
        if len(self.outliers_):
            warnings.warn(
                f"Rows {_listed(self.outliers_)} look like glitches, placeholders, dropouts or "
                "transients, and were left out of the fit.",
                OutlierWarning,
                stacklevel=3,
            )
        if len(self.gaussian_sources_):
            warnings.warn(
                f"Sources {_listed(self.gaussian_sources_)} are too near Gaussian to be told "
                "apart: each may be any mixture of them. The other sources are not affected.",
                GaussianSourcesWarning,
                stacklevel=3,
            )
        if not self.converged_:
            advice = "It stalled, so look for a faulty stretch or channel."
            if self.n_iter_ >= self.max_iter:
                advice = "Raise max_iter."
            warnings.warn(
                f"SpreadICA did not converge in {self.n_iter_} iterations. {advice}",
                ConvergenceWarning,
                stacklevel=3,
            )


def count_components(data: ArrayLike, n_components: int | None = None) -> int:
    """Count the sources that `SpreadICA(n_components)` would find, without separating them.

    Arguments:
        data: The observations, (n_samples, n_features).
        n_components: The number asked for, or None.

    Returns:
        `n_components` if it is given. Otherwise the rank of the data, not counting directions that
        hold only rounding error.

    Raises:
        InputError: If that rank is 0, or less than `n_components`.

    >>> leads = np.random.default_rng(0).laplace(scale=100, size=(500, 2)).round()
    >>> count_components(np.c_[leads, leads.mean(axis=1).round()])
    2
    """
    values = _with_finite_values(_check_observations(data, SpreadICA()))
    return len(fit_whitening(values, good_rows(values), n_components).matrix)


def _check_observations(
    X: ArrayLike, estimator: SpreadICA, names: list[str] | None = None
) -> Matrix:
    """Return float64 (n_samples, n_features), whose features `estimator` notes.

    `names` are the channels to read, if `X` is one of MNE's objects.
    """
    values = X if names is None else mne_objects.read_samples(X, names)
    data = validate_data(
        estimator, values, dtype=np.float64, ensure_min_samples=2, ensure_all_finite=False
    )
    if len(data) < data.shape[1]:
        raise InputError(
            f"X has the shape {data.shape}, but SpreadICA needs (samples, channels), with more "
            "samples than channels. If each row is a channel, pass X.T."
        )
    return data


def _as_indices(bad_rows: ArrayLike, count: int) -> Rows:
    rows = np.asarray(bad_rows)
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    # As many whole numbers as rows are a mask of 0 and 1, and two axes are starts and stops.
    are_indices = rows.dtype.kind in "iu" and rows.ndim < 2 and rows.size < count
    if not (are_indices and -count <= rows.min() and rows.max() < count):
        raise ArgumentError(
            "bad_rows",
            f"is {rows.dtype} in the shape {rows.shape}. Give a list of indices below {count}, or "
            f"a mask of {count} booleans.",
        )
    return rows.astype(np.intp) % count


def _with_finite_values(data: Matrix, marked: ArrayLike = ()) -> Matrix:
    """Refuse NaN or infinity, except in the `marked` rows, where a copy gets zeros instead."""
    if not len(rows := np.flatnonzero(~np.isfinite(data).all(axis=1))):
        return data
    if len(unmarked := np.setdiff1d(rows, marked)):
        raise InputError(
            f"Rows {_listed(unmarked)} hold NaN or infinity. Leave them out with bad_rows, or in "
            "MNE with an annotation that begins with BAD."
        )
    return np.nan_to_num(data, posinf=0, neginf=0)


def _standardise(unmixing: Matrix, white: Matrix) -> tuple[Matrix, Matrix]:
    """Scale each row to give its source unit variance and positive skew. Also return kurtoses."""
    factors, kurtosis = np.empty((2, len(unmixing)))
    for index, source in enumerate(sources_of(white, unmixing)):
        squares = np.square(source, dtype=float)
        factors[index] = np.copysign(squares.mean() ** -0.5, squares @ source)
        kurtosis[index] = np.square(squares).mean() / squares.mean() ** 2 - 3
    return factors[:, None] * unmixing, kurtosis


def _listed(indices: Rows) -> str:
    more = f" and {len(indices) - MAX_NAMED} more" if len(indices) > MAX_NAMED else ""
    return f"{(indices[:MAX_NAMED] + 1).tolist()}{more} (counting from 1)"
