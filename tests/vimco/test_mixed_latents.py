"""A binary latent d beside a Gaussian z: a sum over d, and Gauss-Hermite quadrature over z."""

import itertools
import math
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli, Normal

from spreadlab.errors import InputError
from spreadlab.vimco import surrogate_loss, vimco_loss


class Mixed:
    """Every draw of `shape` samples, with its chance. q draws `first`, then the other given it."""

    def __init__(self, first, shape, nodes):
        self.parameters = torch.tensor([0.3, 0.4, -0.5, 0.6, 0.8]).double().requires_grad_()
        points, masses = map(torch.tensor, np.polynomial.hermite_e.hermegauss(nodes))
        states = torch.tensor([*itertools.product(range(2), range(nodes))])
        draws = torch.cartesian_prod(*math.prod(shape) * [torch.arange(len(states))])
        self.draws, self.first = draws.view(-1, *shape), first
        self.d, self.noise = states[:, 0].double(), points[states[:, 1]]
        self.masses = (masses / masses.sum())[states[:, 1]]

    def log_probs(self, rsample=True):
        """Return log p, log q and log q of d alone, and the chance of each draw."""
        logit, mean, log_scale, link, slope = self.parameters
        q_z = Normal(mean + link * self.d * (self.first == "d"), log_scale.exp())
        z = q_z.loc + q_z.scale * self.noise
        z = z if rsample else z.detach()
        log_q_d = Bernoulli(logits=logit + link * z * (self.first == "z")).log_prob(self.d)
        log_p = Normal(self.d, 1.0).log_prob(z) + Normal(slope * z, 0.7).log_prob(z.new_tensor(1.5))
        chances = (log_q_d.exp() * self.masses)[self.draws].flatten(1).prod(1)
        return *(each[self.draws] for each in (log_p, log_q_d + q_z.log_prob(z), log_q_d)), chances

    def exact_gradient(self, alpha):
        """Differentiate the expectation of the bound, written out on the weights themselves."""
        log_p, log_q, _, chances = self.log_probs()
        means = (log_p - log_q).exp().mean(-1).view(len(chances), -1)
        power = 1 - alpha
        bounds = (means**power).mean(1).log() / power if power else means.log().mean(1)
        return torch.autograd.grad(chances @ bounds, self.parameters)[0]

    def mean_gradient(self, loss, rsample=True, split=True):
        log_p, log_q, log_q_d, chances = self.log_probs(rsample)
        losses = loss(log_p, log_q, log_q_discrete=log_q_d if split else None)
        return torch.autograd.grad(-losses, self.parameters, chances.detach())[0]

    def proposal_variance(self, loss, rsample):
        """The variance of the gradient in each of q's parameters."""
        log_p, log_q, log_q_d, chances = self.log_probs(rsample)
        losses = loss(log_p, log_q, log_q_discrete=log_q_d if rsample else None)
        # Differentiating a weighted gradient by its weights gives the gradient in each draw.
        weights = torch.ones_like(losses, requires_grad=True)
        (total,) = torch.autograd.grad(losses, self.parameters, weights, create_graph=True)
        each = torch.stack(
            [torch.autograd.grad(g, weights, retain_graph=True)[0] for g in total[:4]]
        )
        return ((each - (each @ chances)[:, None]) ** 2 @ chances).detach()


ORDERS = pytest.mark.parametrize("first", ["d", "z"])


@ORDERS
@pytest.mark.parametrize("alpha", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (2, 2)])
def test_the_gradient_is_unbiased(first, shape, alpha):
    model = Mixed(first, shape, nodes=4)  # both sides have the same nodes, so few are needed
    for options in ({}, {"control_variate": "arithmetic", "centre_weights": True}):
        found = model.mean_gradient(partial(surrogate_loss, alpha=alpha, **options))
        torch.testing.assert_close(found, model.exact_gradient(alpha))


@ORDERS
def test_sample_and_rsample_agree_but_only_if_the_signals_leave_out_the_density_of_z(first):
    model, loss = Mixed(first, (2,), nodes=60), partial(vimco_loss, dim=1)
    exact = model.exact_gradient(alpha=0)
    torch.testing.assert_close(model.mean_gradient(loss), exact)
    by_sample = model.mean_gradient(loss, rsample=False, split=False)
    torch.testing.assert_close(by_sample, exact, atol=1e-4, rtol=0)
    assert (model.mean_gradient(loss, split=False) - exact).abs().max() > 0.1


@ORDERS
def test_rsample_cuts_the_variance(first):
    model, loss = Mixed(first, (3,), nodes=12), partial(surrogate_loss, alpha=0.5, dim=1)
    plain, cut = (model.proposal_variance(loss, rsample) for rsample in (False, True))
    assert cut.sum() < plain.sum() / 2
    assert cut[0] == pytest.approx(plain[0])  # the logit of d gains nothing


def test_the_manuals_example_finds_both_centres():
    page = (Path(__file__).parents[2] / "docs" / "estimators.md").read_text()
    (code,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "rsample" in code]
    exec(code, names := {})
    assert names["centres"].tolist() == pytest.approx([-2, 3], abs=0.3)


def test_a_part_of_another_shape_is_refused():
    with pytest.raises(InputError, match=r"log_q_discrete \(8, 1\)"):
        vimco_loss(*torch.zeros(2, 8, 5), dim=1, log_q_discrete=torch.zeros(8, 1))
