"""Linear-Gaussian models, for which every quantity has a closed form."""

import math

import pytest
import torch
from torch import nn

from spreadlab.delta_vae import (
    DeltaVAE,
    ElboObjective,
    PaperObjective,
    PerturbationObjective,
    PlainVAEObjective,
)
from spreadlab.spread import GaussianNoise, IdentityMap, InjectiveMap, LowRankGaussianNoise

DRAWS = 200_000


class Linear(nn.Module):
    """x = w z for a scalar z, and q(z|y) = N(aᵀy, exp(log_variance))."""

    def __init__(self, w, a, log_variance):
        super().__init__()
        self.w, self.a, self.log_variance = (
            nn.Parameter(torch.as_tensor(value, dtype=torch.float64))
            for value in (w, a, log_variance)
        )

    @classmethod
    def with_true_posterior(cls, w, noise_covariance):
        w = torch.tensor(w).double()
        pull = torch.linalg.solve(noise_covariance.double(), w)
        variance = 1 / (1 + w @ pull)
        return cls(w, variance * pull, variance.log())

    def encode(self, y):
        mean = (y @ self.a)[:, None]
        return mean, self.log_variance.expand_as(mean)

    def decode(self, z):
        return z * self.w


class Scaling(InjectiveMap):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def forward(self, x):
        return self.gain * x

    def inverse(self, y):
        return y / self.gain


def fitted_variance(objective, data_variance, spread_variance):
    x = torch.randn(DRAWS, 1, dtype=torch.float64)
    x *= (data_variance / x.square().mean()).sqrt()
    noise = GaussianNoise(spread_variance**0.5)
    vae = DeltaVAE(Linear([1.0], [0.3], -1.0), noise, IdentityMap(), objective)
    optimiser = torch.optim.LBFGS(vae.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss():
        torch.manual_seed(1)  # the same draws each time make the loss a smooth function
        optimiser.zero_grad()
        value = vae(x).loss.mean()
        value.backward()
        return value

    optimiser.step(loss)
    return vae.model.w.item() ** 2


@pytest.mark.parametrize(
    ("objective", "data_variance", "expected"),
    [
        (ElboObjective(), 4, 4.0),
        (PlainVAEObjective(), 4, 3.0),
        (PaperObjective(), 4, 2.2),
        (ElboObjective(), 1, 1.0),
        (PaperObjective(), 1, 0.0),  # s⁴/(s² + v) − v is negative, so the model collapses
    ],
)
def test_only_the_elbo_recovers_the_scale_of_the_data(objective, data_variance, expected):
    assert fitted_variance(objective, data_variance, 1) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("objective", [ElboObjective(), PaperObjective(), PlainVAEObjective()])
def test_the_bound_is_tight_at_the_true_posterior_whatever_the_objective(objective):
    x = 2 * torch.randn(DRAWS, 1, dtype=torch.float64)
    log_likelihood = -math.log(2 * math.pi * math.e * (4 + 0.25)) / 2
    model = Linear.with_true_posterior([2.0], 0.25 * torch.eye(1))
    vae = DeltaVAE(model, GaussianNoise(0.5), IdentityMap(), objective)
    assert vae.spread_bound(x).mean().item() == pytest.approx(log_likelihood, abs=0.01)
    model.a.data *= 0.8
    assert vae.spread_bound(x).mean().item() < log_likelihood - 0.1


def test_the_cross_term_of_eq_55_is_not_zero():
    """Eq. 55 with its cross term dropped: the `paper` loss, plus E‖ε‖²/2σ² = D/2, plus log Z."""
    x = 2 * torch.randn(DRAWS, 1, dtype=torch.float64)
    model = Linear.with_true_posterior([2.0], torch.eye(1))
    vae = DeltaVAE(model, GaussianNoise(1), IdentityMap(), PaperObjective())
    eq_56 = -vae(x).loss.mean() - 1 / 2 - vae.noise.log_normaliser(1)
    cross_term = (model.w * model.a).item()  # E[ε g] / σ²
    assert cross_term == pytest.approx(0.8)
    assert (vae.spread_bound(x).mean() - eq_56).item() == pytest.approx(cross_term, abs=0.02)


@pytest.mark.parametrize(("factor", "expected"), [((1.0, 0.0), 1.32), ((0.0, 1.0), 2.20)])
def test_the_surrogate_depends_on_the_noise_when_the_divergence_is_zero(factor, expected):
    noise = LowRankGaussianNoise(0.1**0.5, (2,), rank=1).double()
    noise.weight.data = torch.tensor(factor).double()[:, None]
    covariance = 0.1 * torch.eye(2) + torch.tensor(factor).diag()
    model = Linear.with_true_posterior([1.0, 0.0], covariance)
    x = torch.randn(DRAWS, 1, dtype=torch.float64) * torch.tensor([1.0, 0.0])
    surrogate = DeltaVAE(model, noise, IdentityMap(), ElboObjective())(x).loss.mean()
    assert surrogate.item() == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("objective", [ElboObjective(), PaperObjective()])
def test_a_map_that_scales_by_k_is_a_spread_of_sigma_over_k(objective):
    x = torch.randn(50, 1, dtype=torch.float64)
    mapped = DeltaVAE(Linear([1.5], [0.2], -1.0), GaussianNoise(0.6), Scaling(3), objective)
    plain = DeltaVAE(Linear([1.5], [0.6], -1.0), GaussianNoise(0.2), IdentityMap(), objective)
    losses = []
    for vae in (mapped, plain):
        torch.manual_seed(1)
        losses.append(vae(x).loss)
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize("probes", [None, 1])
@pytest.mark.parametrize(
    ("name", "sampled"), [("paper", PaperObjective()), ("elbo", ElboObjective())]
)
def test_the_perturbation_is_exact_for_a_linear_model(name, sampled, probes):
    x = torch.randn(DRAWS, 2, dtype=torch.float64)
    model = Linear([1.5, -0.5], [0.3, 0.1], -1.0)

    def loss_and_gradient(objective):
        loss = DeltaVAE(model, GaussianNoise(0.8), IdentityMap(), objective)(x).loss.mean()
        return loss, *torch.autograd.grad(loss, [*model.parameters()])

    expanded = loss_and_gradient(PerturbationObjective(name, probes))
    torch.testing.assert_close(expanded, loss_and_gradient(sampled), atol=0.04, rtol=0)
