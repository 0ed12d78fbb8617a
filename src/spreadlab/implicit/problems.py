"""Ten implicit models to fit, each with a measure of error that no loss sees.

Each function draws its data and its model's start from PyTorch's global random state.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

POINTS = 20_000


@dataclass(frozen=True)
class Problem:
    """Data, and a model to fit to them.

    Attributes:
        sample: Draws that many points from the model, differentiably in `parameters`.
        error: Scores the model as it now is. Lower is better, and 0 is perfect.
    """

    data: Tensor
    parameters: list[nn.Parameter]
    sample: Callable[[int], Tensor]
    error: Callable[[], Tensor]


def g_and_k() -> Problem:
    """The four parameters of a skewed distribution with heavy tails, in one dimension."""

    def simulate(theta: Tensor, n: int) -> Tensor:
        location, scale, g, k = _absolute(theta, [1, 3])
        z = torch.randn(n, 1)
        return location + scale * (1 + 0.8 * (g * z / 2).tanh()) * z * (1 + z * z) ** k

    truth, start = torch.tensor([3, 1, 2, 0.5]), torch.tensor([0, 0.5, 0.5, 0.1])
    return _calibration(simulate, truth, start, lambda theta: _absolute(theta, [1, 3]))


def far_circle() -> Problem:
    """The centre and radius of a circle that lies 14 radii from the model's start."""

    def simulate(theta: Tensor, n: int) -> Tensor:
        return theta[:2] + theta[2] * _on_circle(2 * math.pi * torch.rand(n))

    truth, start = torch.tensor([20.0, -20, 2]), torch.tensor([0, 0, 1.0])
    return _calibration(simulate, truth, start, lambda theta: _absolute(theta, [2]), points=5000)


def low_rank() -> Problem:
    """A Gaussian of rank 5 in 20 dimensions, scored by its covariance's square root."""

    def simulate(loadings: Tensor, n: int) -> Tensor:
        return torch.randn(n, 5) @ loadings.T

    def relative_root(loadings: Tensor) -> Tensor:
        axes, lengths, _ = torch.linalg.svd(loadings, full_matrices=False)
        return axes * lengths @ axes.T * (len(truth) / truth.norm())

    truth = torch.randn(20, 5) * torch.tensor([2, 1, 0.5, 0.25, 0.12])
    return _calibration(simulate, truth, 0.1 * torch.randn(20, 5), relative_root)


def scales() -> Problem:
    """The 20 standard deviations of N(0, I), which a biased loss shrinks."""
    truth = torch.ones(20)
    return _calibration(lambda theta, n: theta * torch.randn(n, 20), truth, 0.3 * truth, torch.abs)


def moving_average() -> Problem:
    """Series of 12 values from an MA(2) process, scored by its three autocovariances."""

    def simulate(weights: Tensor, n: int) -> Tensor:
        return torch.randn(n, 14).unfold(1, 3, 1) @ weights

    def autocovariances(weights: Tensor) -> Tensor:
        return torch.stack([weights[lag:] @ weights[: 3 - lag] for lag in range(3)])

    truth, start = torch.tensor([1, 0.6, 0.2]), torch.tensor([0.5, 0, 0])
    return _calibration(simulate, truth, start, autocovariances)


def drug_levels() -> Problem:
    """A drug's level at eight times, in people whose absorption, elimination and dose vary.

    Those three are log-normal, and the parameters are their logarithms' means and deviations.
    """
    hours = torch.tensor([0.25, 0.5, 1, 2, 4, 6, 9, 12])

    def simulate(theta: Tensor, n: int) -> Tensor:
        logs = theta[:3] + theta[3:] * torch.randn(n, 3)
        absorption, elimination, dose = logs.exp().split(1, dim=1)
        return dose * (-elimination * hours).exp() * -(-absorption * hours).expm1()

    truth = torch.tensor([0.4, -1.6, 2, 0.5, 0.3, 0.2])
    start = torch.tensor([0, -1, 1, 0.1, 0.1, 0.1])
    return _calibration(simulate, truth, start, lambda theta: _absolute(theta, [3, 4, 5]))


def outliers() -> Problem:
    """The means and deviations of a Gaussian in 5 dimensions, when 5% of the data are junk."""

    def simulate(theta: Tensor, n: int) -> Tensor:
        return theta[0] + theta[1] * torch.randn(n, 5)

    truth, start = torch.ones(2, 5), torch.tensor([[0.0], [0.5]]).repeat(1, 5)
    problem = _calibration(simulate, truth, start, lambda theta: _absolute(theta, [1]))
    problem.data[::20] = 10 + 5 * torch.randn(POINTS // 20, 5)
    return problem


def ring() -> Problem:
    """A network for eight narrow modes, scored by the mass off them or beyond a mode's share."""
    centres, deviation = 2 * _on_circle(torch.arange(8) * math.pi / 4), 0.05
    inside = 1 - math.exp(-(3**2) / 2)  # a mode's mass within three deviations

    def error(sample: Callable[[int], Tensor]) -> Tensor:
        distance, mode = torch.cdist(sample(8000), centres).min(dim=1)
        shares = torch.bincount(mode[distance < 3 * deviation], minlength=8) / 8000
        return 1 - shares.clamp(max=inside / 8).sum() / inside

    data = centres[torch.randint(8, (POINTS,))] + deviation * torch.randn(POINTS, 2)
    return _generation(data, error, inputs=4, width=64)


def manifold() -> Problem:
    """A network for a curved surface of 4 dimensions in 20."""
    weights, phases = 0.49 * torch.randn(4, 20), 6 * torch.rand(20)

    def draw(n: int) -> Tensor:
        return torch.sin(torch.randn(n, 4) @ weights + phases)

    held_out = draw(2000)
    return _generation(draw(POINTS), lambda sample: _separability(held_out, sample), 4, width=64)


def digits() -> Problem:
    """A network for 1,300 of scikit-learn's 8 × 8 digits, scored on the other 497."""
    images = torch.tensor(load_digits().data).float() / 16
    data, held_out = images[torch.randperm(len(images))].tensor_split([1300])
    return _generation(data, lambda sample: _separability(held_out, sample), inputs=16, width=128)


PROBLEMS = {
    problem.__name__: problem
    for problem in (
        *(g_and_k, far_circle, low_rank, scales, moving_average, drug_levels, outliers),
        *(ring, manifold, digits),
    )
}


def _calibration(
    simulate: Callable[[Tensor, int], Tensor],
    truth: Tensor,
    start: Tensor,
    identified: Callable[[Tensor], Tensor],
    points: int = POINTS,
) -> Problem:
    """Recover a simulator's parameters. The error is the RMS error of `identified(parameters)`."""
    theta = nn.Parameter(start)

    def error() -> Tensor:
        return (identified(theta) - identified(truth)).square().mean().sqrt()

    return Problem(simulate(truth, points), [theta], lambda n: simulate(theta, n), error)


def _generation(
    data: Tensor, error: Callable[[Callable[[int], Tensor]], Tensor], inputs: int, width: int
) -> Problem:
    """Train a network with three hidden layers to turn Gaussian noise into the data."""
    hidden = [part for n in (inputs, width, width) for part in (nn.Linear(n, width), nn.SiLU())]
    network = nn.Sequential(*hidden, nn.Linear(width, data.shape[1]))

    def sample(n: int) -> Tensor:
        return network(torch.randn(n, inputs))

    return Problem(data, list(network.parameters()), sample, lambda: error(sample))


def _separability(real: Tensor, sample: Callable[[int], Tensor], repeats: int = 4) -> Tensor:
    """Measure how far from ½ a nearest-neighbour classifier's accuracy is, real against sampled."""
    is_real = torch.arange(2 * len(real)) < len(real)

    def accuracy() -> Tensor:
        both = torch.cat([real, sample(len(real))])
        nearest = torch.cdist(both, both).fill_diagonal_(math.inf).argmin(dim=1)
        return (is_real[nearest] == is_real).float().mean()

    return (torch.stack([accuracy() for _ in range(repeats)]).mean() - 0.5).abs()


def _absolute(theta: Tensor, entries: list[int]) -> Tensor:
    """Drop the signs of some entries, on which the model's distribution does not depend."""
    result = theta.clone()
    result[entries] = theta[entries].abs()
    return result


def _on_circle(angles: Tensor) -> Tensor:
    return torch.stack([angles.cos(), angles.sin()], dim=1)
