"""Stationary noise: the same density K is added to every point (section 3)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, constraints

from spreadlab.errors import ArgumentError, InputError, require_count, require_positive
from spreadlab.parts import Part

INITIAL_FACTOR_STD = 0.01


class Noise(Part, nn.Module, ABC):
    """The base class of additive noises, with the density K(r) = exp(−energy(r)) / Z.

    A subclass defines `sample_like`, `energy` and `log_normaliser`. Tensors are batches (N, ...),
    in which each point has D numbers.

    The energy is separate from Z because training needs only the energy. Z does not depend on the
    model, and it cancels from the objective that learns the noise.

    Reference:
        Spread Divergence, section 3.
    """

    @abstractmethod
    def sample_like(self, points: Tensor) -> Tensor:
        """Draw noise for each point. The draws are differentiable in the noise's parameters.

        Arguments:
            points: A batch, (N, ...), which gives the shape, dtype and device.

        Returns:
            The noise alone, (N, ...).
        """

    @abstractmethod
    def energy(self, residuals: Tensor) -> Tensor:
        """Compute the energy −log K(r) − log Z.

        Arguments:
            residuals: Differences r between noisy and clean points, (N, ...).

        Returns:
            The energy of each, (N,).
        """

    @abstractmethod
    def log_normaliser(self, dimensions: int) -> Tensor | float:
        """Compute log Z, the logarithm of the density's normalising constant.

        Arguments:
            dimensions: The number D of values in a point.

        Returns:
            A number, or a tensor of shape ().
        """

    def forward(self, points: Tensor) -> Tensor:
        """Add a fresh draw of the noise to each point.

        Arguments:
            points: A batch, (N, ...).

        Returns:
            The noisy points, (N, ...).
        """
        return points + self.sample_like(points)

    def log_prob(self, residuals: Tensor) -> Tensor:
        """Compute the log-density log K(r).

        Arguments:
            residuals: Differences r between noisy and clean points, (N, ...).

        Returns:
            The log-density of each, (N,).
        """
        return -self.energy(residuals) - self.log_normaliser(math.prod(residuals.shape[1:]))

    def covariance(self, dimensions: int) -> Tensor:
        """Compute the noise's covariance. By default, this raises an `InputError`.

        Only `gaussian_kl` and the exact form of `perturbation_estimate` need it.

        Arguments:
            dimensions: The number D of values in a point.

        Returns:
            The matrix Σ, (D, D).
        """
        raise InputError(f"{type(self).__name__} does not define its covariance.")

    def statistics(self) -> dict[str, Tensor]:
        """Return named scalars that summarise a learned noise. Training logs them in each epoch."""
        return {}

    def learned_factor(self) -> Tensor | None:
        """Return L, (D, R), if the noise learns to add LLᵀ to its covariance, or else None."""
        return None

    def patterns(self) -> dict[str, Tensor]:
        """Return batches of images, by title, that show a learned noise in a run's `spread.png`."""
        return {}


class GaussianNoise(Noise):
    """Isotropic Gaussian noise, K = N(0, σ²I).

    Arguments:
        sigma: The standard deviation σ of each coordinate.

    Reference:
        Spread Divergence, eq. 14.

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

    def whiten(self, points: Tensor) -> Tensor:
        """Return flat points (N, D) in coordinates in which the noise is standard normal."""
        return points / self.sigma


class LowRankGaussianNoise(GaussianNoise):
    """Gaussian noise with a learned covariance, K = N(0, σ²I + LLᵀ).

    L has shape (D, R), for points of D numbers. No D × D matrix is formed in training: with
    M = σ²I + LᵀL, Woodbury's identity gives rᵀΣ⁻¹r = (‖r‖² − rᵀLM⁻¹Lᵀr) / σ².

    Arguments:
        sigma: The standard deviation σ of the fixed, isotropic part.
        shape: The shape of one point, such as (C, H, W).
        rank: The number R of columns in L, at most D.
        norm: The Frobenius norm at which to hold L. None leaves it free, as in the paper.

    Reference:
        Spread Divergence, section 4.1 and appendix J.

    >>> noise = LowRankGaussianNoise(sigma=0.3, shape=(1, 28, 28), rank=20, norm=2.0)
    >>> round(noise.factor.norm().item(), 4)
    2.0
    """

    def __init__(self, sigma: float, shape: Sequence[int], rank: int, norm: float | None = None):
        super().__init__(sigma)
        require_count("rank", rank)
        if rank > math.prod(shape):
            raise ArgumentError("rank", f"is {rank}. Set it to at most {math.prod(shape)}.")
        if norm is not None:
            require_positive("norm", norm)
        self.shape = tuple(shape)
        self.norm = norm
        self.weight = nn.Parameter(INITIAL_FACTOR_STD * torch.randn(math.prod(shape), rank))

    @property
    def factor(self) -> Tensor:
        """The learned factor L, (D, R), rescaled to `norm` if that is set."""
        return self.weight if self.norm is None else self.weight * (self.norm / self.weight.norm())

    def sample_like(self, points: Tensor) -> Tensor:
        if (values := math.prod(points.shape[1:])) != len(self.weight):
            raise ArgumentError(
                "shape",
                f"is {list(self.shape)}, but the noise is given {values} values a "
                f"point. Set it to {list(points.shape[1:])}.",
            )
        coefficients = points.new_empty(len(points), self.weight.shape[1]).normal_()
        return super().sample_like(points) + (coefficients @ self.factor.T).view(points.shape)

    def energy(self, residuals: Tensor) -> Tensor:
        projections = residuals.reshape(len(residuals), -1) @ self.factor
        explained = torch.linalg.solve_triangular(self._capacitance(), projections.T, upper=False)
        return super().energy(residuals) - super().energy(explained.T)

    def whiten(self, points: Tensor) -> Tensor:
        # With M = CCᵀ, the matrix (I − LC⁻ᵀ(C + σI)⁻¹Lᵀ) / σ is a square root of Σ⁻¹.
        factor, root = self.factor.to(points), self._capacitance().to(points)
        inner = torch.linalg.solve((root @ root.T).add(root.T, alpha=self.sigma), factor.T)
        return super().whiten(points - points @ factor @ inner)

    def log_normaliser(self, dimensions: int) -> Tensor | float:
        inflation = (self._capacitance().diagonal() / self.sigma).log().sum()
        return super().log_normaliser(dimensions) + inflation

    def covariance(self, dimensions: int) -> Tensor:
        factor = self.factor.double()
        return super().covariance(dimensions).to(factor.device) + factor @ factor.T

    def statistics(self) -> dict[str, Tensor]:
        return {"covariance_norm": self.factor.norm()}

    def learned_factor(self) -> Tensor:
        return self.factor

    def patterns(self) -> dict[str, Tensor]:
        eigenvectors = torch.linalg.svd(self.factor, full_matrices=False).U.T.unflatten(
            1, self.shape
        )
        return {
            "Leading eigenvectors of the covariance": eigenvectors,
            "Their mean absolute value": eigenvectors.abs().mean(dim=0, keepdim=True),
        }

    def _capacitance(self) -> Tensor:
        """Return the Cholesky factor of M = σ²I + LᵀL."""
        factor = self.factor
        identity = torch.eye(factor.shape[1], dtype=factor.dtype, device=factor.device)
        # Checking for failure would make the host wait for a GPU. A NaN reaches the loss instead,
        # and is reported there.
        return torch.linalg.cholesky_ex(self.sigma**2 * identity + factor.T @ factor).L


class LaplaceNoise(Noise):
    """Independent Laplace noise on each coordinate, K(r) = Π exp(−abs(rᵢ) / b) / 2b.

    Arguments:
        sigma: The scale b, which the paper's appendix H calls σ. The standard deviation is √2 b.

    Reference:
        Spread Divergence, eq. 15.

    >>> LaplaceNoise(sigma=0.5).energy(torch.tensor([[3.0, -4.0]]))
    tensor([14.])
    """

    def __init__(self, sigma: float):
        super().__init__()
        require_positive("sigma", sigma)
        self.sigma = float(sigma)

    def sample_like(self, points: Tensor) -> Tensor:
        """Draw noise by the inverse CDF. `torch.distributions` takes three times as long."""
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
    r"""Independent Student's t noise on each coordinate.

    .. math::
        K(r) \propto \prod_i \left( 1 + \frac{r_i^2}{\nu \sigma^2} \right)^{-(\nu + 1)/2}

    It is a mixture of Gaussians, so its Fourier transform is positive, as a spread's must be.

    Arguments:
        sigma: The scale σ.
        degrees: The degrees of freedom ν, at least 1. The covariance is finite only above 2.

    >>> StudentNoise(sigma=1.0, degrees=1).energy(torch.tensor([[1.0, -1.0]])).exp()
    tensor([4.])
    """

    def __init__(self, sigma: float, degrees: float = 3.0):
        super().__init__()
        require_positive("sigma", sigma)
        require_positive("degrees", degrees)
        if degrees < 1:
            raise ArgumentError("degrees", f"is {degrees}. Below 1, the draws overflow.")
        self.sigma, self.degrees = float(sigma), float(degrees)

    def sample_like(self, points: Tensor) -> Tensor:
        """Draw noise by Bailey's polar method: two uniform draws, and no slow gamma draw."""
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
    """Noise drawn from a `torch.distributions` distribution.

    For a valid spread, the density's Fourier transform may be zero on at most a countable set. That
    cannot be checked here.

    Arguments:
        distribution: It must have `rsample`, and a positive density on all the reals. Its shape
            must match a point's last axes. It is drawn independently along the other axes.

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
    """View flat, independent `draws` in the shape and memory order of `points`.

    On the CPU, drawing straight into a channels-last tensor is several times slower.
    """
    return draws.as_strided(points.shape, torch.empty_like(points).stride())


def _sum_per_point(values: Tensor) -> Tensor:
    return values.sum(dim=tuple(range(1, values.ndim))) if values.ndim > 1 else values
