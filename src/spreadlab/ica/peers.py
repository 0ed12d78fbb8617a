"""Other separators, as their libraries ship them, for comparison on the same data."""

from collections.abc import Callable
from functools import partial

from picard import picard
from sklearn.decomposition import FastICA

from spreadlab.ica.mixture import Matrix

# Observations (N, X), the number of components and a seed, to an unmixing matrix (Z, X).
Separator = Callable[[Matrix, int, int], Matrix]


def unmix_with_fastica(observations: Matrix, components: int, seed: int) -> Matrix:
    """scikit-learn's FastICA, as a `Separator`."""
    return FastICA(components, random_state=seed).fit(observations).components_


def unmix_with_picard(
    observations: Matrix, components: int, seed: int, extended: bool = False, ortho: bool = False
) -> Matrix:
    """Picard, as a `Separator`. `extended` admits light tails; `ortho` keeps the sources white."""
    whitening, unmixing, sources = picard(
        observations.T, n_components=components, ortho=ortho, extended=extended, random_state=seed
    )
    return unmixing @ whitening / sources.std(axis=1, keepdims=True)  # to unit variance, as is z


# The peers of the paper's EM experiments, and those of `SpreadICA`.
PEERS: dict[str, Separator] = {"fastica": unmix_with_fastica, "picard": unmix_with_picard}
ALL_PEERS: dict[str, Separator] = PEERS | {
    "picard_extended": partial(unmix_with_picard, extended=True),
    "picard_o": partial(unmix_with_picard, extended=True, ortho=True),
}
