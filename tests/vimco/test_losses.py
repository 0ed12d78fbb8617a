"""Every estimator against a tiny model, in which each way to draw the samples is enumerated."""

import math
from functools import partial

import pytest
import torch
from torch.distributions import Bernoulli

from spreadlab.errors import InputError
from spreadlab.vimco import (
    OVIS,
    AlphaVIMCO,
    Helmholtz,
    WakeSleep,
    alpha_bound,
    helmholtz_loss,
    ovis_loss,
    surrogate_loss,
    vimco_loss,
    wake_sleep_loss,
)

FORBIDDEN = pytest.mark.parametrize("forbidden", [[], [0, 3]], ids=["free", "constrained"])
ESTIMATORS = pytest.mark.parametrize(
    "estimator",
    [
        AlphaVIMCO(),
        AlphaVIMCO("arithmetic", centre_weights=True),
        WakeSleep(),
        Helmholtz(),
        OVIS(),
        OVIS(gamma=0, epsilon=0),
    ],
    ids=["vimco", "arithmetic", "wake_sleep", "helmholtz", "ovis", "unbiased_ovis"],
)


class Enumerated:
    """Two binary latents and three pixels. The states in `forbidden` have p(x, h) = 0."""

    def __init__(self, shape, forbidden=()):
        self.decoder = torch.randn(3, 3, dtype=torch.float64, requires_grad=True)
        self.proposal = torch.randn(2, dtype=torch.float64, requires_grad=True)
        states = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]).double()
        pixels = Bernoulli(logits=states @ self.decoder[:2] + self.decoder[2])
        log_prior = torch.tensor([-math.inf if state in forbidden else -20 for state in range(4)])
        self.log_p_of_state = (
            pixels.log_prob(torch.tensor([1.0, 0, 1]).double()).sum(-1) + log_prior
        )
        self.log_q_of_state = Bernoulli(logits=self.proposal).log_prob(states).sum(-1)
        draws = torch.cartesian_prod(*math.prod(shape) * [torch.arange(4)]).view(-1, *shape)
        self.log_p, self.log_q = self.log_p_of_state[draws], self.log_q_of_state[draws]
        self.chances = self.log_q.flatten(1).sum(1).exp()

    def gradient(self, value, weights=None):
        return torch.autograd.grad(value, (self.decoder, self.proposal), weights, retain_graph=True)

    def mean_gradient(self, loss):
        """The expectation of the gradient of −loss."""
        return self.gradient(-loss(self.log_p, self.log_q), self.chances.detach())

    def gradient_of_expected_bound(self, alpha, floor):
        """The bound is written out here, on the weights themselves."""
        means = (self.log_p - self.log_q).exp().mean(dim=-1)
        means = means.view(len(means), -1)
        empty = means == 0
        finite = ~empty.any(dim=1) if alpha == 1 else ~empty.all(dim=1)
        means, empty = means[finite].masked_fill(empty[finite], 1), empty[finite]
        if alpha == 1:
            bounds = means.log().mean(dim=1)
        else:
            bounds = (means ** (1 - alpha) * ~empty).mean(dim=1).log() / (1 - alpha)
        return self.gradient(self.chances[finite] @ bounds + floor * self.chances[~finite].sum())


@FORBIDDEN
@pytest.mark.parametrize("alpha", [0, 0.5, 0.9, 1])
@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (2, 2)])
def test_alpha_vimco_is_unbiased_with_every_control_variate(shape, alpha, forbidden):
    model = Enumerated(shape, forbidden)
    for floor, options in [
        (-1000, {}),
        (-60, {"floor": -60, "control_variate": "arithmetic"}),
        (-60, {"floor": torch.full_like(model.chances, -60), "centre_weights": True}),
    ]:
        found = model.mean_gradient(partial(surrogate_loss, alpha=alpha, **options))
        torch.testing.assert_close(found, model.gradient_of_expected_bound(alpha, floor))


@pytest.mark.parametrize("alpha", [0, 0.5, 0.9, 1])
@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (2, 2)])
@pytest.mark.parametrize("control_variate", ["geometric", "arithmetic"])
def test_the_control_variate_takes_away_most_of_the_variance(shape, alpha, control_variate):
    model = Enumerated(shape)
    bounds = alpha_bound(model.log_p - model.log_q, alpha)
    assert model.chances @ bounds < model.log_p_of_state.logsumexp(0)

    def variance(losses):
        each = torch.eye(len(losses), dtype=torch.float64)
        (gradients,) = torch.autograd.grad(
            losses, model.proposal, each, retain_graph=True, is_grads_batched=True
        )
        return (model.chances @ (gradients - model.chances @ gradients) ** 2).sum()

    ours = surrogate_loss(model.log_p, model.log_q, alpha, control_variate=control_variate)
    assert variance(ours) < variance(bounds + bounds.detach() * model.log_q.sum((1, 2))) / 10


@FORBIDDEN
@pytest.mark.parametrize("loss", [vimco_loss, partial(ovis_loss, gamma=0, epsilon=0)])
def test_vimco_and_ovis_at_zero_are_unbiased_for_the_importance_weighted_bound(loss, forbidden):
    model = Enumerated((4,), forbidden)
    exact = model.gradient_of_expected_bound(alpha=0, floor=-1000)
    torch.testing.assert_close(model.mean_gradient(partial(loss, dim=1)), exact)


@FORBIDDEN
@pytest.mark.parametrize(
    ("loss", "power", "signals"),
    [
        (wake_sleep_loss, 1, lambda v: v),
        (helmholtz_loss, 0.5, lambda v: v - 1 / 3),
        (ovis_loss, 1, lambda v: (2 / 3 / (1 - v).clamp(min=2**-23)).log()),
        (
            partial(ovis_loss, alpha=0.7, epsilon=0.2),
            0.3,
            lambda v: -(1.5 - 1.5 * v).clamp(0.3).log(),
        ),
        (partial(ovis_loss, alpha=0.7, gamma=0), 0.3, lambda v: -(1 - v).clamp(2**-23).log() - v),
    ],
)
def test_a_biased_estimator_has_its_closed_form_in_every_draw(loss, power, signals, forbidden):
    model = Enumerated((3,), forbidden)
    log_p, log_q = (values.detach().requires_grad_() for values in (model.log_p, model.log_q))
    powers = (log_p - log_q).detach().exp() ** power
    v = (powers / powers.sum(dim=1, keepdim=True)).nan_to_num(0)
    losses = loss(log_p, log_q, dim=1)
    torch.testing.assert_close(losses, -powers.mean(dim=1).log() / power)
    torch.testing.assert_close(torch.autograd.grad(-losses.sum(), (log_p, log_q)), (v, signals(v)))


@FORBIDDEN
def test_wake_sleep_and_helmholtz_tend_to_their_objectives(forbidden):
    model = Enumerated((2,), forbidden)
    log_p, log_q = model.log_p_of_state, model.log_q_of_state
    draws = torch.multinomial(log_q.exp(), 100_000, replacement=True)
    for loss, objective in {
        wake_sleep_loss: log_p.logsumexp(0) + log_p.detach().softmax(0) @ log_q,
        helmholtz_loss: 2 * ((log_p + log_q) / 2).logsumexp(0),
    }.items():
        found = model.gradient(-loss(log_p[draws], log_q[draws]))
        torch.testing.assert_close(found, model.gradient(objective), atol=0.01, rtol=0)


def loss_and_gradients(estimator, log_p, log_q, alpha):
    given = [values.detach().requires_grad_() for values in (log_p, log_q)]
    losses = estimator(*given, alpha)
    return losses.detach(), *torch.autograd.grad(losses.sum(), given)


@ESTIMATORS
@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (3, 2)])
@pytest.mark.parametrize("alpha", [0, 0.75, 1 - 2**-20, 1])
def test_weights_of_zero_give_no_nan_and_alpha_may_be_a_tensor(estimator, shape, alpha):
    log_p, log_q = 30 * torch.randn(2, 300, *shape) - 300
    log_p[torch.rand_like(log_p) < torch.rand(300, 1, 1)] = -math.inf
    losses, *gradients = found = loss_and_gradients(estimator, log_p, log_q, alpha)
    assert all(gradient.isfinite().all() for gradient in gradients)
    groups = log_p if isinstance(estimator, AlphaVIMCO) else log_p.view(300, -1, 1)
    empty = groups.isneginf().all(dim=2)
    needs_every_group = alpha == 1 and isinstance(estimator, AlphaVIMCO | OVIS)
    infinite = empty.any(dim=1) if needs_every_group else empty.all(dim=1)
    assert torch.equal(losses.isposinf(), infinite) and losses[~infinite].isfinite().all()
    as_tensor = loss_and_gradients(estimator, log_p, log_q, torch.tensor(float(alpha)))
    torch.testing.assert_close(as_tensor, found)


@ESTIMATORS
def test_a_nan_is_not_hidden(estimator):
    log_p = torch.tensor([[[0, math.nan], [0, -math.inf]]])
    assert estimator(log_p, torch.zeros(1, 2, 2), 0.5).isnan().all()


FLOORED = [
    vimco_loss,
    partial(vimco_loss, floor=0),
    partial(surrogate_loss, alpha=0.5),
    partial(surrogate_loss, alpha=0.9999),  # one forbidden sample costs the bound 4,000 nats
    partial(surrogate_loss, alpha=1),
    partial(ovis_loss, gamma=0, epsilon=0),
]


@pytest.mark.parametrize("level", [-100, -5000])
@pytest.mark.parametrize("loss", [*FLOORED, wake_sleep_loss, helmholtz_loss, ovis_loss])
def test_a_proposal_learns_to_avoid_what_the_model_forbids(loss, level):
    logits = torch.tensor([2.0, 0, 0], requires_grad=True)
    log_p = torch.tensor([-math.inf, 0, -1]) + level
    optimiser = torch.optim.Adam([logits], lr=0.2)
    for _ in range(40):
        h = torch.multinomial(logits.softmax(0), 150, replacement=True).view(50, 3)
        optimiser.zero_grad()
        loss(log_p[h], logits.log_softmax(0)[h], dim=1).mean().backward()
        optimiser.step()
    assert logits.softmax(0)[0] < 0.05


@pytest.mark.parametrize("loss", FLOORED)
def test_far_below_the_floor_the_mean_gradient_still_leads_to_the_posterior(loss):
    log_p = torch.tensor([-math.inf, 0, -1], dtype=torch.float64) - 1e6
    draws = torch.cartesian_prod(*3 * [torch.arange(3)])

    def mean_gradient(q):
        logits = q.log().requires_grad_()
        log_q = logits.log_softmax(0)[draws]
        return torch.autograd.grad(-loss(log_p[draws], log_q, dim=1), logits, q[draws].prod(1))[0]

    for forbidden in (0.99, 0.5, 0.01, 1e-9):
        q = (1 - forbidden) * log_p.softmax(0) + torch.tensor([forbidden, 0, 0])
        assert mean_gradient(q)[0] < 0
    assert mean_gradient(q).abs().max() < 1e-4


@pytest.mark.parametrize("floor", [math.nan, -math.inf, None, torch.zeros(8, 1)])
def test_a_floor_that_cannot_be_used_is_refused(floor):
    with pytest.raises(InputError, match="floor"):
        vimco_loss(torch.zeros(8, 5), torch.zeros(8, 5), dim=1, floor=floor)


@ESTIMATORS
def test_bfloat16_inputs_are_widened_before_they_are_subtracted(estimator):
    log_p, log_q = ((centre + 3 * torch.randn(8, 5, 5)).bfloat16() for centre in (-600, -60))
    narrow = loss_and_gradients(estimator, log_p, log_q, 0.75)
    wide = loss_and_gradients(estimator, log_p.double(), log_q.double(), 0.75)
    for found, exact in zip(narrow, wide, strict=True):
        assert (found - exact).norm() < 0.01 * exact.norm()


@pytest.mark.parametrize("loss", [vimco_loss, wake_sleep_loss, helmholtz_loss, ovis_loss])
def test_samples_that_cannot_be_compared_are_refused(loss):
    with pytest.raises(InputError, match="at least two samples"):
        loss(torch.zeros(8, 1), torch.zeros(8, 1), dim=1)
    with pytest.raises(InputError, match=r"Give both one value"):
        loss(torch.zeros(8, 5), torch.zeros(8, 1), dim=1)
