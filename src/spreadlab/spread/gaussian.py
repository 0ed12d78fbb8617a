"""The spread KL between Gaussians, in closed form."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import (
    Independent,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Normal,
    kl_divergence,
)

from spreadlab.errors import InputError
from spreadlab.spread.noise import GaussianNoise


class Gaussian(NamedTuple):
    """A mean (..., D) and a covariance (..., D, D) that, unlike PyTorch's, may be singular."""

    mean: Tensor
    covariance: Tensor


GaussianLike = (
    Gaussian | Tensor | Normal | Independent | MultivariateNormal | LowRankMultivariateNormal
)


def gaussian_kl(p: GaussianLike, q: GaussianLike, noise: GaussianNoise) -> Tensor:
    """KL(p̃ ‖ q̃), shaped like the batch. A plain tensor (..., D) is a point mass.

    A `Normal`'s last axis counts as the D coordinates. Eq. 4, where σ² = 0.5:

    >>> gaussian_kl(torch.tensor([0.0, 0.0]), torch.tensor([3.0, 4.0]), GaussianNoise(0.5**0.5))
    tensor(25.)
    """
    if not isinstance(noise, GaussianNoise):
        raise InputError("The closed form needs Gaussian noise. Use sampled_divergence instead.")
    p, q = _moments(p), _moments(q)
    dimensions = p.mean.shape[-1]
    if any(g.mean.shape[-1] != dimensions or g.covariance.shape[-1] != dimensions for g in (p, q)):
        raise InputError("p and q must have means (..., D) and covariances (..., D, D) with one D.")
    # In float64, because the KL is a small difference of log-determinants and traces.
    added = noise.covariance(dimensions).to(p.mean.device, torch.float64)
    spread_p, spread_q = (_spread(g, added) for g in (p, q))
    return kl_divergence(spread_p, spread_q).to(torch.promote_types(p.mean.dtype, q.mean.dtype))


def _spread(gaussian: Gaussian, added: Tensor) -> MultivariateNormal:
    factor, failures = torch.linalg.cholesky_ex(gaussian.covariance.double() + added)
    if failures.any():
        raise InputError("A covariance is not positive semi-definite.")
    return MultivariateNormal(gaussian.mean.double(), scale_tril=factor)


def _moments(distribution: GaussianLike) -> Gaussian:
    match distribution:
        case (mean, covariance):
            return Gaussian(torch.atleast_1d(mean) * 1.0, torch.atleast_2d(covariance))
        case Tensor():
            return _moments(Gaussian(distribution, _diagonal(torch.zeros_like(distribution))))
        case Normal() | Independent(base_dist=Normal()):
            return _moments(Gaussian(distribution.mean, _diagonal(distribution.variance)))
        case MultivariateNormal() | LowRankMultivariateNormal():
            return Gaussian(distribution.mean, distribution.covariance_matrix)
    raise InputError(f"{distribution} is not a Gaussian. Use sampled_divergence on its samples.")


def _diagonal(variances: Tensor) -> Tensor:
    return torch.atleast_1d(variances).diag_embed()
