import itertools
import math
from decimal import Decimal, localcontext

import pytest
import torch
from torch.distributions import Normal

import spreadlab
from spreadlab.errors import InputError
from spreadlab.vimco import alpha_bound, learning_signals, surrogate_loss

ALPHAS = [0, 0.1, 0.5, 0.9, 1 - 1e-4, 1 - 1e-7, 1]
SHAPES = [(1, 4), (4, 1), (2, 2), (5, 5)]


def exact_bound(groups, alpha):
    """The formula as written, in 80 digits."""
    means = [sum(value.exp() for value in group) / len(group) for group in groups]
    power = 1 - Decimal(alpha)
    if not power:
        return sum(mean.ln() for mean in means) / len(means)
    return (sum(mean**power for mean in means) / len(means)).ln() / power


def exact_replacement(groups, j, k, alpha, control_variate):
    in_group = groups[j][:k] + groups[j][k + 1 :]
    others = in_group or [group[0] for group in groups[:j] + groups[j + 1 :]]
    if control_variate == "geometric":
        return sum(others) / len(others)
    return exact_bound([others] if in_group else [[other] for other in others], alpha)


def exact_bound_and_signals(log_w, alpha, control_variate):
    with localcontext(prec=80):
        groups = [[Decimal(value) for value in group] for group in log_w.tolist()]
        bound, signals = exact_bound(groups, alpha), torch.empty(log_w.shape, dtype=torch.float64)
        for j, k in itertools.product(*map(range, log_w.shape)):
            replaced = [list(group) for group in groups]
            replaced[j][k] = exact_replacement(groups, j, k, alpha, control_variate)
            signals[j, k] = float(bound - exact_bound(replaced, alpha))
    return float(bound), signals


@pytest.mark.parametrize("alpha", ALPHAS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("lead", [0, 20, 300], ids="one weight leads by {}".format)
@pytest.mark.parametrize("control_variate", ["geometric", "arithmetic"])
def test_float32_near_minus_500_agrees_with_80_digits(shape, alpha, lead, control_variate):
    log_w = 3 * torch.randn(shape) - 500
    log_w[0, 0] += lead
    bound, signals = exact_bound_and_signals(log_w, alpha, control_variate)
    assert alpha_bound(log_w, alpha, dim=(0, 1)).item() == pytest.approx(bound, abs=1e-4)
    found = learning_signals(log_w, alpha, dim=(0, 1), control_variate=control_variate)
    assert found.dtype == torch.float32
    torch.testing.assert_close(found.double(), signals, atol=3e-6 + 2e-7 * lead, rtol=1e-5)


@pytest.mark.parametrize("alpha", ALPHAS)
def test_the_gradient_of_the_bound_is_the_two_softmaxes(alpha):
    log_w = (5 * torch.randn(7, 4, 3) - 500).requires_grad_()
    alpha_bound(log_w, alpha).sum().backward()
    exact = log_w.detach().double()
    of_groups = ((1 - alpha) * exact.logsumexp(-1)).softmax(-1)
    expected = of_groups[..., None] * exact.softmax(-1)
    torch.testing.assert_close(log_w.grad.double(), expected, atol=1e-6, rtol=1e-5)


def test_the_limits_in_alpha_and_the_order_between_them():
    log_w = 4 * torch.randn(3, 20, 5, 4, dtype=torch.float64)
    bounds = torch.stack([spreadlab.alpha_bound(log_w, alpha) for alpha in ALPHAS])
    torch.testing.assert_close(bounds[0], log_w.exp().mean((-2, -1)).log())
    torch.testing.assert_close(bounds[-1], log_w.exp().mean(-1).log().mean(-1))
    assert (bounds.diff(dim=0) < 0).all()


def test_one_dominant_weight_among_very_many():
    log_w = torch.full((100_000,), -80.0)
    log_w[0] = 0
    assert alpha_bound(log_w, 0, dim=0).item() == pytest.approx(-math.log(100_000), abs=1e-5)


def test_weights_of_zero():
    log_w = torch.tensor([[0.0, 2.0], [0.0, 0.0]]).log().requires_grad_()
    bound = alpha_bound(log_w, 0.5, dim=(0, 1))
    assert bound.item() == pytest.approx(math.log(0.25))
    assert torch.autograd.grad(bound, log_w)[0].tolist() == [[0, pytest.approx(1)], [0, 0]]
    assert alpha_bound(torch.full((1, 2, 2), -math.inf), 0.5) == -math.inf


def test_half_precision_is_widened():
    assert alpha_bound(torch.zeros(1, 2, 2, dtype=torch.bfloat16), 0.5).dtype == torch.float32


def test_a_continuous_model_gets_the_reparameterised_gradient():
    mean = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    q, p = Normal(mean, 1.0), Normal(1.0, 0.7)
    h = q.rsample((100_000, 2, 2))
    (pathwise,) = torch.autograd.grad(alpha_bound(p.log_prob(h) - q.log_prob(h), 0.5).mean(), mean)
    h = h.detach()
    (ours,) = torch.autograd.grad(-surrogate_loss(p.log_prob(h), q.log_prob(h), 0.5).mean(), mean)
    assert ours.item() == pytest.approx(pathwise.item(), rel=0.04)


def test_the_value_of_the_loss_is_minus_the_bound():
    log_p, log_q = torch.randn(2, 6, 3, 4)
    assert torch.equal(surrogate_loss(log_p, log_q, 0.3), -alpha_bound(log_p - log_q, 0.3))


@pytest.mark.parametrize(
    ("shapes", "alpha", "message"),
    [
        (((4, 1, 1), (4, 1, 1)), 0.5, "J = K = 1 has no control variate"),
        (((1, 2, 2), (1, 2, 2)), 1.5, "from 0 to 1"),
        (((1, 2, 2), (1, 2, 2)), torch.zeros(2), "Give one number"),
        (((1, 2, 2), (1, 2, 2)), math.nan, "from 0 to 1"),
        (((5,), (5,)), 0.5, "J groups of K"),
        (((5, 0, 2), (5, 0, 2)), 0.5, "no samples"),
        (((2, 2), (2, 1)), 0.5, "Give both"),
    ],
)
def test_bad_arguments(shapes, alpha, message):
    with pytest.raises(InputError, match=message):
        surrogate_loss(*map(torch.zeros, shapes), alpha)


def test_the_bound_of_a_single_sample_is_its_log_weight():
    assert alpha_bound(torch.tensor([[[-3.0]]]), 0.5) == -3


@pytest.mark.parametrize("shape", SHAPES)
def test_centred_weights_leave_no_noise_when_the_proposal_is_the_posterior(shape):
    log_q = torch.randn(3, *shape, dtype=torch.float64, requires_grad=True)
    surrogate_loss(log_q.detach() - 90, log_q, 0.5, centre_weights=True).sum().backward()
    assert log_q.grad.abs().max() < 1e-12
