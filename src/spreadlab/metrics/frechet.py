"""The Fréchet distance between two Gaussians."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from spreadlab.errors import InputError


def frechet_distance(
    mean1: ArrayLike | Tensor,
    cov1: ArrayLike | Tensor,
    mean2: ArrayLike | Tensor,
    cov2: ArrayLike | Tensor,
) -> float:
    r"""Compute the squared Fréchet distance between two Gaussians, which is what FID reports.

    .. math::
        d^2 = \left\| m_1 - m_2 \right\|^2
        + \mathrm{tr}\left( C_1 + C_2 - 2 \sqrt{C_1 C_2} \right)

    With C = AAᵀ, the trace of the root is the sum of the singular values of A₁ᵀA₂. That needs only
    symmetric eigendecompositions, so it stays accurate for singular covariances, such as those of
    fewer images than features.

    Arguments:
        mean1: The first Gaussian's mean, (D,).
        cov1: Its covariance, (D, D).
        mean2: The second Gaussian's mean, (D,).
        cov2: Its covariance, (D, D).

    Returns:
        d², computed in float64.

    >>> frechet_distance([0, 0], [[1, 0], [0, 0]], [3, 0], [[4, 0], [0, 0]])
    10.0
    """
    m1, m2 = (np.atleast_1d(_float64(mean)) for mean in (mean1, mean2))
    c1, c2 = (np.atleast_2d(_float64(cov)) for cov in (cov1, cov2))
    if not (m1.shape == m2.shape == (len(m1),) and c1.shape == c2.shape == (len(m1), len(m1))):
        shapes = ", ".join(str(array.shape) for array in (m1, c1, m2, c2))
        raise InputError(f"Expected the shapes (D,), (D, D), (D,), (D, D), but got {shapes}.")
    overlap = np.linalg.svdvals(_factor(c1).T @ _factor(c2)).sum()
    return max(0.0, float(np.square(m1 - m2).sum() + np.trace(c1) + np.trace(c2) - 2 * overlap))


def _float64(values: ArrayLike | Tensor) -> NDArray[np.float64]:
    if isinstance(values, Tensor):
        values = values.detach().cpu().double().numpy()
    array = np.asarray(values, dtype=np.float64)
    if not np.isfinite(array).all():
        raise InputError("A mean or covariance holds NaN or infinity.")
    return array


def _factor(covariance: NDArray[np.float64]) -> NDArray[np.float64]:
    variances, axes = np.linalg.eigh(covariance)
    # A square root would magnify the rounding error in a zero eigenvalue from 1e-16 to 1e-8.
    kept = variances > len(variances) * np.finfo(np.float64).eps * max(variances[-1], 0)
    return axes[:, kept] * np.sqrt(variances[kept])
