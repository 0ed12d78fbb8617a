"""The model x = Az with independent Laplace sources of unit variance, and Figure 1's data."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from spreadlab.errors import require_count, require_non_negative
from spreadlab.ica import Matrix
from spreadlab.parts import Part

RATE = math.sqrt(2)  # p(z) ∝ exp(−RATE |z|) has unit variance


class LaplaceMixture(Part, nn.Module):
    """The model x = Az, with independent Laplace sources z of unit variance.

    Arguments:
        channels: The number X of observed channels.
        components: The number Z of sources.

    Attributes:
        mixing: The estimate of A in float64, (X, Z). Its entries start as draws from N(0, 1).

    >>> LaplaceMixture(channels=4, components=2).sample(10).shape
    torch.Size([10, 4])
    """

    mixing: Tensor

    def __init__(self, channels: int, components: int):
        super().__init__()
        self.register_buffer("mixing", torch.randn(channels, components, dtype=torch.float64))

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """Draw observations x = Az, without observation noise.

        Arguments:
            n: The number of observations.
            seed: The seed of the sources.

        Returns:
            The observations on the CPU, (n, X).
        """
        sources = np.random.RandomState(seed).laplace(0, 1 / RATE, (n, self.mixing.shape[1]))
        return torch.from_numpy(sources) @ self.mixing.cpu().T

    def negative_log_likelihood(self, observations: Tensor, least_variance: float) -> Tensor:
        """Compute −log p(x) for each observation.

        The part of x within the span of A is taken to be exactly Az. The part outside it is taken
        to be Gaussian, with the variance that fits these observations best.

        Arguments:
            observations: The data, (N, X).
            least_variance: A lower limit on that variance, which keeps the result finite for data
                without noise.

        Returns:
            The value for each observation in nats, (N,).
        """
        channels, components = self.mixing.shape
        q, r = torch.linalg.qr(self.mixing)
        within = observations.to(q) @ q
        sources = torch.linalg.solve_triangular(r, within.T, upper=True)
        loss = RATE * sources.abs().sum(dim=0) + (RATE * r.diagonal().abs()).log().sum()
        if outside := channels - components:
            squares = (observations - within @ q.T).square().sum(dim=1)
            variance = (squares.mean() / outside).clamp(min=least_variance)
            loss += (squares / variance + outside * (2 * math.pi * variance).log()) / 2
        return loss


class Problem(NamedTuple):
    """Synthetic data for ICA, with the matrix that mixed them.

    Arguments:
        observations: The data, (N, X).
        mixing: The true matrix A, (X, Z).
    """

    observations: Matrix
    mixing: Matrix


def make_problem(channels: int, sources: int, points: int, gamma: float, seed: int) -> Problem:
    """Generate data x = Az + γε, as for the paper's Figure 1.

    A is a random matrix of full rank whose entries are −1 or +1. The sources z are Laplace with
    unit variance, and ε is standard normal.

    Arguments:
        channels: The number X of observed channels, at least Z.
        sources: The number Z of sources.
        points: The number N of observations, more than Z.
        gamma: The standard deviation γ of the observation noise.
        seed: One seed gives the same A, z and ε at every γ.

    Returns:
        A named tuple of the `observations`, (N, X), and the true `mixing`, (X, Z).

    >>> observations, mixing = make_problem(channels=4, sources=2, points=100, gamma=0.0, seed=0)
    >>> observations.shape, mixing.shape
    ((100, 4), (4, 2))
    """
    require_count("sources", sources)
    require_count("channels", channels, at_least=sources)
    require_count("points", points, at_least=sources + 1)
    require_non_negative("gamma", gamma)
    random = np.random.RandomState(seed)
    mixing = np.zeros((channels, sources))
    while np.linalg.matrix_rank(mixing) < sources:
        mixing = random.choice([-1.0, 1.0], mixing.shape)
    clean = random.laplace(0, 1 / RATE, (points, sources)) @ mixing.T
    return Problem(clean + gamma * random.standard_normal(clean.shape), mixing)
