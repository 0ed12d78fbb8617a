"""Stationary noise (section 3)."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, constraints

from spreadlab.errors import InputError, require_positive
from spreadlab.parts import Part


class Noise(Part, nn.Module, ABC):
    """A density K(r) = exp(−energy(r)) / Z. Tensors are batches: (N, ...) with D numbers a point.

    The energy is kept apart from Z because training needs it alone: Z does not depend on the
    model, and it cancels from the objective that learns the noise.
    """

    @abstractmethod
    def sample_like(self, points: Tensor) -> Tensor:
        """One draw of the noise for each point, differentiable in the noise's parameters."""

    @abstractmethod
    def energy(self, residuals: Tensor) -> Tensor:
        """−log K(r) − log Z: (N, ...) to (N,)."""

    @abstractmethod
    def log_normaliser(self, dimensions: int) -> Tensor | float:
        """log Z."""

    def forward(self, points: Tensor) -> Tensor:
        """The points with noise added."""
        return points + self.sample_like(points)

    def log_prob(self, residuals: Tensor) -> Tensor:
        """log K(r): (N, ...) to (N,)."""
        return -self.energy(residuals) - self.log_normaliser(math.prod(residuals.shape[1:]))

    def covariance(self, dimensions: int) -> Tensor:
        """Σ, (D, D). Only closed forms and the exact perturbation trace need it."""
        raise InputError(f"{type(self).__name__} does not define its covariance.")

    def statistics(self) -> dict[str, Tensor]:
        """Scalars that show what the noise has learned."""
        return {}

    def learned_factor(self) -> Tensor | None:
        """L, (D, R), if the noise has learned to add LLᵀ to its covariance."""
        return None

    def patterns(self) -> dict[str, Tensor]:
        """Titled batches of points that show what the noise has learned."""
        return {}


class GaussianNoise(Noise):
    """K = N(0, σ²I), eq. 14.

    >>> GaussianNoise(sigma=0.5).energy(torch.tensor([[3.0, 4.0]]))
    tensor([50.])
    """

    def __init__(self, sigma: float):
        super().__init__()
        require_positive("sigma", sigma)
        self.sigma = float(sigma)

    def sample_like(self, points: Tensor) -> Tensor:
        draws = points.new_empty(points.numel()).normal_(std=self.sigma)
        return _laid_out_like(points, draws)

    def energy(self, residuals: Tensor) -> Tensor:
        return _sum_per_point(residuals.square()) / (2 * self.sigma**2)

    def log_normaliser(self, dimensions: int) -> Tensor | float:
        return dimensions * math.log(self.sigma * math.sqrt(2 * math.pi))

    def covariance(self, dimensions: int) -> Tensor:
        return self.sigma**2 * torch.eye(dimensions, dtype=torch.float64)


class LaplaceNoise(Noise):
    """K(r) = Π exp(−|rᵢ| / b) / 2b, eq. 15. As in appendix H, `sigma` is the scale b.

    The standard deviation is √2 b.

    >>> LaplaceNoise(sigma=0.5).energy(torch.tensor([[3.0, -4.0]]))
    tensor([14.])
    """

    def __init__(self, sigma: float):
        super().__init__()
        require_positive("sigma", sigma)
        self.sigma = float(sigma)

    def sample_like(self, points: Tensor) -> Tensor:
        """By the inverse CDF, in place: `torch.distributions` takes three times as long."""
        uniform = points.new_empty(points.numel()).uniform_(torch.finfo(points.dtype).eps - 1, 1)
        draws = (1 - uniform.abs()).log_().mul_(self.sigma).copysign_(uniform)
        return _laid_out_like(points, draws)

    def energy(self, residuals: Tensor) -> Tensor:
        return _sum_per_point(residuals.abs()) / self.sigma

    def log_normaliser(self, dimensions: int) -> Tensor | float:
        return dimensions * math.log(2 * self.sigma)

    def covariance(self, dimensions: int) -> Tensor:
        return 2 * self.sigma**2 * torch.eye(dimensions, dtype=torch.float64)


class StudentNoise(Noise):
    """K(r) ∝ Π (1 + rᵢ² / νσ²)^(−(ν + 1)/2), with ν `degrees` of freedom and the scale `sigma`.

    It is a mixture of Gaussians, so its Fourier transform is positive, as a spread's must be.

    >>> StudentNoise(sigma=1.0, degrees=1).energy(torch.tensor([[1.0, -1.0]])).exp()
    tensor([4.])
    """

    def __init__(self, sigma: float, degrees: float = 3.0):
        super().__init__()
        require_positive("sigma", sigma)
        require_positive("degrees", degrees)
        if degrees < 1:
            raise InputError(f"degrees is {degrees}. Below 1, the draws overflow.")
        self.sigma, self.degrees = float(sigma), float(degrees)

    def sample_like(self, points: Tensor) -> Tensor:
        """By Bailey's polar method, which needs two uniform draws and no slow gamma draw."""
        radial, angular = points.new_empty(2, points.numel()).uniform_()
        radii = (self.degrees * (-2 / self.degrees * (-radial).log1p()).expm1()).sqrt()
        return _laid_out_like(points, self.sigma * radii * (2 * math.pi * angular).cos())

    def energy(self, residuals: Tensor) -> Tensor:
        squares = residuals.square() / (self.degrees * self.sigma**2)
        return (self.degrees + 1) / 2 * _sum_per_point(squares.log1p())

    def log_normaliser(self, dimensions: int) -> Tensor | float:
        gammas = math.lgamma(self.degrees / 2) - math.lgamma((self.degrees + 1) / 2)
        return dimensions * (gammas + math.log(self.sigma * math.sqrt(math.pi * self.degrees)))

    def covariance(self, dimensions: int) -> Tensor:
        if self.degrees <= 2:
            raise InputError("Student noise has a covariance only with spread.degrees above 2.")
        variance = self.sigma**2 * self.degrees / (self.degrees - 2)
        return variance * torch.eye(dimensions, dtype=torch.float64)


class DistributionNoise(Noise):
    """Any reparameterised `torch.distributions` density on all the reals, as the noise.

    Its shape must be that of a point's last axes; it is drawn independently along the others.
    For a valid spread, its Fourier transform must also vanish at most on a countable set, which
    cannot be checked here.

    >>> DistributionNoise(torch.distributions.Cauchy(0.0, 1.0))(torch.zeros(5, 3)).shape
    torch.Size([5, 3])
    """

    def __init__(self, distribution: Distribution):
        super().__init__()
        support = distribution.support
        if getattr(support, "base_constraint", support) is not constraints.real:
            raise InputError(f"{distribution} is not positive everywhere, as spread noise must be.")
        self.distribution = distribution

    def sample_like(self, points: Tensor) -> Tensor:
        own_axes = len(self.distribution.batch_shape + self.distribution.event_shape)
        return self.distribution.rsample(points.shape[: points.ndim - own_axes]).to(points)

    def energy(self, residuals: Tensor) -> Tensor:
        return -_sum_per_point(self.distribution.log_prob(residuals))

    def log_normaliser(self, dimensions: int) -> Tensor | float:
        return 0.0


def _laid_out_like(points: Tensor, draws: Tensor) -> Tensor:
    """Flat, independent draws in the shape and memory order of `points`.

    On the CPU, drawing straight into a channels-last tensor is several times slower.
    """
    return draws.as_strided(points.shape, torch.empty_like(points).stride())


def _sum_per_point(values: Tensor) -> Tensor:
    return values.sum(dim=tuple(range(1, values.ndim))) if values.ndim > 1 else values
