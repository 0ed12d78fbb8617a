import math

import numpy as np
import pytest
import scipy.integrate
import scipy.spatial
import scipy.stats
import torch
from torch import distributions as D

from spreadlab.errors import InputError
from spreadlab.spread import (
    DistributionNoise,
    Gaussian,
    GaussianNoise,
    LaplaceNoise,
    LowRankGaussianNoise,
    check_discrete_noise,
    discrete_divergence,
    gaussian_kl,
    sampled_divergence,
    uniform_noise,
)


def chi_squared(ratio):
    return (ratio - 1) ** 2


# Each divergence between two vectors of probabilities, from SciPy where it has one.
REFERENCES = {
    "kl": scipy.stats.entropy,
    "reverse_kl": lambda p, q: scipy.stats.entropy(q, p),
    "jensen_shannon": lambda p, q: scipy.spatial.distance.jensenshannon(p, q) ** 2,
    "total_variation": lambda p, q: scipy.spatial.distance.cityblock(p, q) / 2,
    "hellinger": lambda p, q: 1 - np.sqrt(p * q).sum(),
    chi_squared: lambda p, q: scipy.stats.chisquare(p, q).statistic,
}


def simplex(*shape):
    return D.Dirichlet(torch.full(shape, 0.7, dtype=torch.float64)).sample()


def on_a_grid(points, density):
    grid = np.linspace(-9, 9, 36_001)
    masses = density.pdf(grid[:, None] - points.detach().numpy()).sum(axis=1)
    return masses / masses.sum()


@pytest.mark.parametrize("f", REFERENCES)
def test_discrete_values_and_the_data_processing_inequality(f):
    for states in range(2, 22):
        p, q, noise = simplex(states), simplex(states), simplex(states, states).T
        spread = discrete_divergence(D.Categorical(p), q, noise, f).item()
        assert spread == pytest.approx(REFERENCES[f]((noise @ p).numpy(), (noise @ q).numpy()))
        assert 0 < spread <= REFERENCES[f](p.numpy(), q.numpy())
        assert discrete_divergence(p, p, noise, f).item() == pytest.approx(0, abs=1e-12)


def test_disjoint_supports_have_a_finite_divergence_and_batches_broadcast():
    values = discrete_divergence(torch.eye(2), torch.tensor([0, 1]), uniform_noise(2, 0.2))
    assert values.tolist() == pytest.approx([0.8 * math.log(9), 0])


@pytest.mark.parametrize(
    ("noise", "condition"),
    [
        ([[0.5, 0.5, 0.5], [0.5, 0.5, 0.5]], "square"),
        ([[1.1, 0.2], [-0.1, 0.8]], r"entry \[1, 0\] is negative"),
        ([[0.9, 0.1], [0.3, 0.7]], r"column 0 sums to 1\.2"),
        ([[0.3, 0.3], [0.7, 0.7]], r"not invertible \(eq\. 5\)"),
        ([[1.0, 0.5], [0.0, 0.5]], r"same support \(eq\. 6\): entry \[1, 0\]"),
    ],
)
def test_invalid_noise_names_the_condition(noise, condition):
    with pytest.raises(InputError, match=condition):
        check_discrete_noise(torch.tensor(noise))


def test_noise_with_zeros_serves_only_distributions_that_reach_every_state():
    noise, fair = torch.tensor([[1.0, 0.5], [0.0, 0.5]]), torch.tensor([0.5, 0.5])
    assert discrete_divergence(fair, torch.tensor([0.0, 1]), noise, "total_variation") == 0.25
    with pytest.raises(InputError, match=r"spread q lacks full support.*state 1"):
        discrete_divergence(fair, torch.tensor([1.0, 0]), noise)
    with pytest.raises(InputError, match="sum to 1"):
        discrete_divergence(fair, torch.tensor([1.0, 1]), noise)
    with pytest.raises(InputError, match=r"f\(1\) = 0"):
        discrete_divergence(fair, fair, noise, torch.square)


def test_eq_4_two_point_masses_are_their_squared_distance_apart():
    a, b, noise = torch.randn(6, 3), torch.randn(3), GaussianNoise(0.5**0.5)
    torch.testing.assert_close(gaussian_kl(a, b, noise), (a - b).square().sum(dim=1))
    estimate = sampled_divergence(a[:1], b[None], noise, draws=50_000)
    assert estimate.item() == pytest.approx((a[0] - b).square().sum().item(), rel=0.02)


def test_the_gaussian_kl_of_singular_gaussians_and_any_way_to_write_one():
    noise = LowRankGaussianNoise(0.1**0.5, (2,), rank=1)
    noise.weight.data = torch.tensor([[1.0], [0.0]])
    p = Gaussian(torch.zeros(2), torch.tensor([1.0, 0]).diag())
    q = Gaussian(torch.tensor([1.0, 0]), torch.tensor([2.0, 0]).diag())
    assert gaussian_kl(p, q, noise).item() == pytest.approx(0.1947, abs=1e-4)

    mean, scale = torch.tensor([1.0, 2]), torch.tensor([0.5, 3])
    expected = gaussian_kl(Gaussian(mean, scale.square().diag()), q, noise)
    for form in (
        D.Normal(mean, scale),
        D.Independent(D.Normal(mean, scale), 1),
        D.MultivariateNormal(mean, scale_tril=scale.diag()),
        D.LowRankMultivariateNormal(mean, torch.zeros(2, 1), scale.square()),
    ):
        torch.testing.assert_close(gaussian_kl(form, q, noise), expected)
    with pytest.raises(InputError, match="needs Gaussian noise"):
        gaussian_kl(p, q, LaplaceNoise(1))


def test_more_gaussian_noise_never_raises_the_kl():
    for _ in range(20):
        roots = torch.randn(2, 4, 4, dtype=torch.float64)
        p, q = (D.MultivariateNormal(root[0], root @ root.T) for root in roots)
        spread = [gaussian_kl(p, q, GaussianNoise(sigma)) for sigma in (1e-8, 0.1, 1, 10)]
        assert spread[0].item() == pytest.approx(D.kl_divergence(p, q).item(), rel=1e-4)
        assert spread == sorted(spread, reverse=True)


@pytest.mark.parametrize("f", REFERENCES)
@pytest.mark.parametrize(
    ("noise", "density"),
    [
        (GaussianNoise(0.8), scipy.stats.norm(scale=0.8)),
        (D.Laplace(0.0, 0.6), scipy.stats.laplace(scale=0.6)),
    ],
    ids=["gaussian", "torch-laplace"],
)
def test_the_sampled_estimate_and_its_gradient_match_quadrature(f, noise, density):
    p = torch.tensor([-0.5, 0.2, 1.0], dtype=torch.float64)
    q = torch.tensor([0.0, 0.4, 1.5, -0.2], dtype=torch.float64)
    shift = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    estimate = sampled_divergence(p, q + shift, noise, f, draws=20_000)
    below, exact, above = (
        REFERENCES[f](on_a_grid(p, density), on_a_grid(q + at, density)) for at in (0.29, 0.3, 0.31)
    )
    assert estimate.item() == pytest.approx(exact, rel=0.05)
    (slope,) = torch.autograd.grad(estimate, shift)
    assert slope.item() == pytest.approx((above - below) / 0.02, rel=0.05)


def test_the_sampled_estimate_is_biased_upward_by_less_with_more_samples():
    def bias(count):
        pairs = torch.randn(30, 2, count, 2)
        return np.mean([sampled_divergence(*pair, GaussianNoise(0.5)) for pair in pairs])

    assert bias(10) > 3 * bias(100) > 0


def literal_kl(p, q, noise):
    """Estimate the KL from every difference at once, in float64, with the same draws of noise."""
    total = 0
    for y in (noise(p), noise(q)):
        log_p, log_q = (
            (-noise.energy((y[:, None].double() - c).flatten(0, 1))).view(len(y), -1).logsumexp(1)
            - math.log(len(c))
            for c in (p, q)
        )
        total += ((log_p - log_q).sigmoid() * (log_p - log_q)).mean()
    return total


class HeavierNoise(GaussianNoise):
    def energy(self, residuals):
        return super().energy(residuals).log1p()


@pytest.mark.parametrize("max_chunk", [50, 2**20])
@pytest.mark.parametrize("kind", ["gaussian", "low rank", "subclass", "learned distribution"])
def test_the_estimate_and_every_gradient_match_the_literal_form(monkeypatch, kind, max_chunk):
    monkeypatch.setattr("spreadlab.spread.batches.MAX_CHUNK", max_chunk)
    p, q = (torch.randn(n, 2, 3, dtype=torch.float64, requires_grad=True) for n in (9, 7))
    low_rank = LowRankGaussianNoise(0.7, (2, 3), rank=2, norm=2).double()
    log_scale = torch.zeros((), dtype=torch.float64, requires_grad=True)
    noise, *parameters = {
        "gaussian": [GaussianNoise(0.7)],
        "low rank": [low_rank, low_rank.weight],
        "subclass": [HeavierNoise(0.7)],
        "learned distribution": [DistributionNoise(D.Laplace(0, log_scale.exp())), log_scale],
    }[kind]

    def value_and_gradients(divergence):
        torch.manual_seed(1)
        value = divergence(p, q, noise)
        return value, *torch.autograd.grad(3 * value, [p, q, *parameters], retain_graph=True)

    torch.testing.assert_close(*map(value_and_gradients, (sampled_divergence, literal_kl)))
    with torch.no_grad():
        assert not sampled_divergence(p, q, noise).requires_grad


@pytest.mark.parametrize(
    ("gap", "dtype"), [(0, torch.float32), (300, torch.float32), (1e8, torch.float64)]
)
def test_clusters_many_widths_apart_keep_their_precision_under_autocast(gap, dtype):
    p, q = 0.1 * torch.randn(2, 20, 3, dtype=dtype) + gap * (torch.arange(20) % 2)[:, None]
    torch.manual_seed(1)
    expected = literal_kl(p, q, GaussianNoise(0.1)).item()
    torch.manual_seed(1)
    with torch.autocast("cpu"):
        value = sampled_divergence(p, q, 0.1)
    assert value.dtype == dtype
    assert value.item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("noise", "message"), [(0, "sigma is 0"), (math.nan, "sigma is nan"), ("wide", "noise is")]
)
def test_a_noise_that_is_no_positive_number_is_refused(noise, message):
    with pytest.raises(InputError, match=message):
        sampled_divergence(torch.zeros(2), torch.ones(2), noise)


@pytest.mark.parametrize("f", ["kl", "reverse_kl", "jensen_shannon", "hellinger"])
def test_far_apart_samples_have_a_finite_value_and_gradient(f):
    q = torch.full((3, 2), 50.0, requires_grad=True)
    value = sampled_divergence(torch.zeros(3, 2), q, GaussianNoise(0.1), f)
    limits = {"jensen_shannon": math.log(2), "hellinger": 1}
    assert value.item() == pytest.approx(limits.get(f, 5000 / 0.02), rel=0.01)
    assert torch.autograd.grad(value, q)[0].isfinite().all()


def test_noise_without_full_support_is_refused():
    with pytest.raises(InputError, match="not positive everywhere"):
        sampled_divergence(torch.zeros(2), torch.ones(2), D.Uniform(-1.0, 1.0))


def test_appendix_c_mmd_and_total_variation_are_two_norms_of_one_difference():
    p, q, noise = torch.randn(6).double(), torch.randn(4).double() + 1, GaussianNoise(0.5)
    grid = torch.linspace(-9, 9, 9001).double()

    def spread_density(points):
        return noise.log_prob((grid[:, None] - points).flatten()).view(9001, -1).exp().mean(dim=1)

    def mean_kernel(a, b):  # the noise convolved with itself
        return scipy.stats.norm.pdf(a[:, None] - b, scale=0.5 * 2**0.5).mean()

    difference = spread_density(p) - spread_density(q)
    mmd_squared = mean_kernel(p, p) + mean_kernel(q, q) - 2 * mean_kernel(p, q)
    assert torch.trapezoid(difference**2, grid).item() == pytest.approx(mmd_squared)
    total_variation = sampled_divergence(p, q, noise, "total_variation", draws=10_000)
    half_l1 = torch.trapezoid(difference.abs(), grid).item() / 2
    assert total_variation.item() == pytest.approx(half_l1, rel=0.02)
