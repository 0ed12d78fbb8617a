"""Which sources are too near Gaussian to be told apart."""

import numpy as np
import scipy.stats
from numpy.typing import NDArray

from spreadlab.ica.mixture import Matrix


def find_gaussian_sources(sources: Matrix) -> NDArray[np.intp]:
    """The indices of the near-Gaussian rows of `sources` (Z, N), if there are two or more."""
    statistics = np.array([scipy.stats.jarque_bera(source).statistic for source in sources])
    near = np.flatnonzero(statistics < 20 + 5 * len(sources))
    return near if len(near) > 1 else near[:0]
