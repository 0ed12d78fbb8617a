import itertools
import math

import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli

from spreadlab.data.images import to_pixels
from spreadlab.vimco import BeliefNetModule, SigmoidBeliefNet, evaluation
from spreadlab.vimco.evaluation import Moments, study_noise
from spreadlab.vimco.layers import BernoulliLayer

IMAGES = torch.tensor([*itertools.product([0.0, 1], repeat=4)]).view(16, 1, 2, 2)


def tiny_net(hidden, **settings):
    net = SigmoidBeliefNet((1, 2, 2), [2, 2], hidden, learn_prior=True, **settings)
    for parameter in net.parameters():
        parameter.data.normal_(std=0.7)
    return net.eval()


def exact_log_likelihoods(net):
    """Summed over all 16 states of the two layers."""
    lower, upper = IMAGES.view(1, 16, 2, 2).unbind(2)
    log_prior = Bernoulli(logits=net.prior_logits).log_prob(upper).sum(-1)
    log_lower = Bernoulli(logits=net.decoder[1](upper)).log_prob(lower).sum(-1)
    log_images = Bernoulli(logits=net.decoder[0](lower)).log_prob(IMAGES.view(16, 1, 4)).sum(-1)
    return (log_prior + log_lower + log_images).logsumexp(dim=1).detach()


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("scale", [1, 300], ids=["usual", "logits past underflow"])
def test_the_fused_layer_agrees_with_torch_distributions(shared, scale):
    layer = BernoulliLayer(5, [6], 7)
    layer.output.weight.data *= scale
    given = torch.randn(4, 3, 5, requires_grad=True)
    values, weights = torch.rand(4, 1 if shared else 3, 7).round(), torch.randn(4, 3)
    results = [
        (log_prob, torch.autograd.grad((weights * log_prob).sum(), [given, *layer.parameters()]))
        for log_prob in (
            layer.log_prob(values, given),
            Bernoulli(logits=layer(given)).log_prob(values).sum(-1),
        )
    ]
    torch.testing.assert_close(*results, atol=1e-5 * scale, rtol=1e-4)


@pytest.mark.parametrize("hidden", [[], [3]])
def test_the_likelihood_is_the_enumerated_one_and_memory_is_bounded(hidden, monkeypatch):
    net, sizes = tiny_net(hidden), []
    monkeypatch.setattr(evaluation, "CPU_SAMPLES", 7_000)
    net.register_forward_hook(lambda _, __, result: sizes.append(result[0].numel()))
    exact = exact_log_likelihoods(net)
    assert exact.exp().sum().item() == pytest.approx(1, abs=1e-5)
    estimates = evaluation.log_likelihoods(net, to_pixels(IMAGES), samples=30_000)
    torch.testing.assert_close(estimates, exact, atol=0.06, rtol=0)
    assert (max(sizes), sum(sizes)) == (7_000, 16 * 30_000)
    assert evaluation.mean_bound(net, to_pixels(IMAGES.repeat(50, 1, 1, 1))) < exact.mean()


def test_samples_follow_the_model_and_do_not_depend_on_their_number():
    net = tiny_net([3])
    expected = exact_log_likelihoods(net).exp() @ IMAGES.flatten(1)
    samples = net.sample(10_000, seed=1)
    torch.testing.assert_close(samples.mean(0).flatten(), expected, atol=0.01, rtol=0)
    torch.testing.assert_close(net.sample(130, seed=1), samples[:130])


def test_the_papers_network():
    net = SigmoidBeliefNet((1, 28, 28))
    shapes = [tuple(p.shape) for p in net.decoder.parameters() if p.ndim == 2]
    assert shapes == [(200, 200), (200, 200), (200, 200), (784, 200)]
    assert sum(isinstance(part, torch.nn.BatchNorm1d) for part in net.modules()) == 6
    assert not net.prior_logits.requires_grad and (net.prior_logits.sigmoid() == 0.5).all()


def test_the_proposal_runs_once_an_image():
    net, rows = SigmoidBeliefNet((1, 2, 2), [3], [3]), []
    net.proposal[0].hidden.register_forward_hook(lambda _, __, out: rows.append(len(out)))
    net.loss(IMAGES)
    assert rows == [16]


def test_bfloat16_products_leave_the_log_weights_in_float32():
    net = tiny_net([3])
    results = []
    for dtype in (torch.float32, torch.bfloat16):
        torch.manual_seed(0)
        results.append(net.loss(IMAGES, dtype))
    assert results[1].dtype == torch.float32 and not torch.equal(*results)
    assert (results[0] - results[1]).abs().median() < 0.05
    results[1].sum().backward()
    assert all(parameter.grad.dtype == torch.float32 for parameter in net.parameters())


def test_the_norm_is_clipped_before_the_elements():
    parameter = torch.nn.Parameter(torch.zeros(3))
    parameter.grad = torch.tensor([-70.0, 10.0, math.sqrt(5000)])  # of norm 100
    module = BeliefNetModule(SigmoidBeliefNet((1, 2, 2)))
    module.on_before_optimizer_step(torch.optim.SGD([parameter]))
    assert parameter.grad.tolist() == pytest.approx([-1, 0.5, 1])


def test_the_signal_to_noise_ratio_is_not_inflated_by_few_repeats():
    draws, moments = 0.1 + torch.randn(20, 50_000), Moments()
    for draw in draws:
        moments.add(draw)
    np.testing.assert_allclose(moments.variance, draws.var(dim=0), rtol=1e-4)
    assert moments.signal_to_noise() == pytest.approx(0.1, rel=0.05)  # uncorrected: 0.24


def test_the_noise_study_measures_the_bound():
    net = tiny_net([], groups=3, group_size=2, alpha=0.5)
    rows = study_noise(net, to_pixels(IMAGES), [0.5, 1], repeats=150)
    bounds = net.bound(IMAGES.repeat(2000, 1, 1, 1)).view(2000, 16)
    assert rows[0]["bound"] == pytest.approx(bounds.mean().item(), abs=0.05)
    assert rows[0]["bound_variance"] == pytest.approx(bounds.var(0).mean().item(), rel=0.15)
    assert rows[1]["bound"] < rows[0]["bound"]


@pytest.mark.filterwarnings("error")
def test_a_net_in_float64_is_not_rounded_to_the_modules_float32():
    net, losses = tiny_net([3]).double(), []
    for dtype in (None, torch.float32):
        torch.manual_seed(0)
        losses.append(net.loss(IMAGES.double(), dtype))
    torch.testing.assert_close(*losses, rtol=0, atol=0)
