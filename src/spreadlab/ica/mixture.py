"""The model x = Az with independent Laplace sources of unit variance, and Figure 1's data."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spreadlab.errors import InputError, require_count
from spreadlab.parts import Part

RATE = math.sqrt(2)  # p(z) ∝ exp(−RATE |z|) has unit variance
Matrix = NDArray[np.floating]


class LaplaceMixture(Part, nn.Module):
    """Holds the estimate of A, (channels, components), which starts as a standard normal."""

    mixing: Tensor

    def __init__(self, channels: int, components: int):
        super().__init__()
        self.register_buffer("mixing", torch.randn(channels, components, dtype=torch.float64))

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """(n, channels), without observation noise."""
        sources = np.random.RandomState(seed).laplace(0, 1 / RATE, (n, self.mixing.shape[1]))
        return torch.from_numpy(sources) @ self.mixing.cpu().T

    def negative_log_likelihood(self, observations: Tensor, least_variance: float) -> Tensor:
        """−log p(x) for each row of `observations` (N, channels), in nats: (N,).

        Within the span of A, x = Az exactly. What lies outside it is Gaussian, with the variance
        that fits these observations best, but at least `least_variance`.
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
    observations: Matrix
    mixing: Matrix


def make_problem(channels: int, sources: int, points: int, gamma: float, seed: int) -> Problem:
    """x = Az + γε, for a random A of full rank whose entries are −1 or +1.

    One seed gives the same A, z and ε at every γ.
    """
    require_count("sources", sources)
    require_count("channels", channels, at_least=sources)
    require_count("points", points, at_least=sources + 1)
    if not isinstance(gamma, int | float) or not 0 <= gamma < math.inf:
        raise InputError(f"gamma is {gamma!r}. Set it to a finite number of at least 0.")
    random = np.random.RandomState(seed)
    mixing = np.zeros((channels, sources))
    while np.linalg.matrix_rank(mixing) < sources:
        mixing = random.choice([-1.0, 1.0], mixing.shape)
    clean = random.laplace(0, 1 / RATE, (points, sources)) @ mixing.T
    return Problem(clean + gamma * random.standard_normal(clean.shape), mixing)
