"""Other separators, as their libraries ship them, for comparison on the same data."""

from collections.abc import Callable

from picard import picard
from sklearn.decomposition import FastICA

from spreadlab.ica.mixture import Matrix

# Observations (N, X), the number of components and a seed, to an unmixing matrix (Z, X).
Separator = Callable[[Matrix, int, int], Matrix]


def unmix_with_fastica(observations: Matrix, components: int, seed: int) -> Matrix:
    return FastICA(components, random_state=seed).fit(observations).components_


def unmix_with_picard(observations: Matrix, components: int, seed: int) -> Matrix:
    whitening, unmixing, sources = picard(
        observations.T, n_components=components, ortho=False, random_state=seed
    )
    return unmixing @ whitening / sources.std(axis=1, keepdims=True)  # to unit variance, as is z


PEERS: dict[str, Separator] = {"fastica": unmix_with_fastica, "picard": unmix_with_picard}
