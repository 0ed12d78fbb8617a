import math
from functools import partial

import pytest
import scipy.stats
import torch
from torch.distributions import MultivariateNormal, kl_divergence

from spreadlab.errors import InputError
from spreadlab.spread import GaussianNoise, LaplaceNoise, LowRankGaussianNoise, StudentNoise

INDEPENDENT = [
    (GaussianNoise, scipy.stats.norm),
    (LaplaceNoise, scipy.stats.laplace),
    *[(partial(StudentNoise, degrees=v), partial(scipy.stats.t, v)) for v in (1, 4.5)],
]


def dense_covariance(noise):
    return noise.sigma**2 * torch.eye(len(noise.factor)) + noise.factor @ noise.factor.T


@pytest.mark.parametrize(("kind", "reference"), INDEPENDENT)
@pytest.mark.parametrize("shape", [(5,), (5, 3), (5, 3, 4, 2)])
def test_density_matches_scipy(kind, reference, shape):
    residuals = torch.randn(shape, dtype=torch.float64)
    expected = reference(scale=0.3).logpdf(residuals.numpy()).reshape(5, -1).sum(axis=1)
    assert kind(0.3).log_prob(residuals).numpy() == pytest.approx(expected)


@pytest.mark.parametrize(("kind", "reference"), INDEPENDENT)
@pytest.mark.parametrize(
    "points",
    [
        torch.zeros(40, 3, 8, 8),
        torch.zeros(40, 8, 8, 3).permute(0, 3, 1, 2),
        torch.zeros(1, 3, 8, 8).expand(40, 3, 8, 8),
        torch.zeros(80, 3, 8, 16)[::2, ..., ::2],
    ],
    ids=["contiguous", "channels-last", "expanded", "strided"],
)
def test_draws_follow_the_density_in_any_memory_layout(kind, reference, points):
    draws = kind(0.3).sample_like(points)
    assert draws.shape == points.shape
    assert len(draws.unique()) > 0.99 * draws.numel()
    assert scipy.stats.kstest(draws.flatten(), reference(scale=0.3).cdf).pvalue > 0.001


@pytest.mark.parametrize("kind", [GaussianNoise, LaplaceNoise, StudentNoise])
@pytest.mark.parametrize("sigma", [0, -0.3, math.nan, math.inf, None, "wide"])
def test_sigma_must_be_positive(kind, sigma):
    with pytest.raises(InputError, match=r"^sigma.*above 0"):
        kind(sigma)


@pytest.mark.parametrize("seed", range(8))
def test_low_rank_density_and_gradient_match_the_dense_gaussian(seed):
    torch.manual_seed(seed)
    sigma, rank = torch.rand(()).item() + 0.1, seed + 1
    noise = LowRankGaussianNoise(sigma, (2, 3, 2), rank, norm=0.5 + seed).double()
    residuals = torch.randn(7, 3, 2, 2, dtype=torch.float64).permute(0, 3, 1, 2)
    dense = MultivariateNormal(torch.zeros(12).double(), dense_covariance(noise))
    ours, expected = noise.log_prob(residuals), dense.log_prob(residuals.flatten(1))
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-5)
    gradients = [torch.autograd.grad(value.sum(), noise.weight) for value in (ours, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_low_rank_draws_have_the_covariance_and_carry_its_gradient():
    noise = LowRankGaussianNoise(0.5, (4,), rank=2, norm=1.5)
    draws = noise.sample_like(torch.zeros(200_000, 4))
    torch.testing.assert_close(draws.T.cov(), dense_covariance(noise), atol=0.02, rtol=0)

    free = LowRankGaussianNoise(0.5, (4,), rank=2)
    free.weight.data.normal_()
    free.sample_like(torch.zeros(200_000, 4)).square().sum(dim=1).mean().backward()
    torch.testing.assert_close(free.weight.grad, 2 * free.weight.data, atol=0.05, rtol=0)


def test_a_free_factor_starts_small():
    factor = LowRankGaussianNoise(0.3, (1, 28, 28), rank=20).factor
    assert factor.shape == (784, 20)
    assert factor.std().item() == pytest.approx(0.01, rel=0.03)


def test_patterns_are_the_leading_eigenvectors():
    noise = LowRankGaussianNoise(0.3, (1, 3, 3), rank=2, norm=2)
    ours = noise.patterns()["Leading eigenvectors of the covariance"].flatten(1)
    expected = torch.linalg.eigh(dense_covariance(noise)).eigenvectors.T.flip(0)[:2]
    torch.testing.assert_close((ours @ expected.T).abs(), torch.eye(2), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("factor", "expected"), [((1.0, 0.0), 0.1947), ((0.0, 1.0), 0.3233), ((0.0, 0.0), 0.3233)]
)
def test_spread_kl_is_least_with_the_noise_along_the_data(factor, expected):
    """p = N(0, diag(1, 0)) and q = N((1, 0), diag(2, 0)), spread by the noise's own precision."""
    noise = LowRankGaussianNoise(0.1**0.5, (2,), rank=1)
    noise.weight.data = torch.tensor(factor)[:, None]
    precision = torch.autograd.functional.hessian(lambda r: noise.energy(r[None])[0], torch.ones(2))
    covariance = precision.inverse()
    p = MultivariateNormal(torch.zeros(2), torch.tensor([1.0, 0]).diag() + covariance)
    q = MultivariateNormal(torch.tensor([1.0, 0]), torch.tensor([2.0, 0]).diag() + covariance)
    assert kl_divergence(p, q).item() == pytest.approx(expected, abs=1e-4)
