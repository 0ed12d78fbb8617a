import copy

import pytest
import torch

from spreadlab.spread import (
    GaussianNoise,
    LaplaceNoise,
    LowRankGaussianNoise,
    perturbation_estimate,
)

NOISES = [GaussianNoise(0.5), LaplaceNoise(0.5), LowRankGaussianNoise(0.5, (2, 2), 2, norm=1)]


@pytest.mark.parametrize("noise", NOISES, ids=lambda noise: type(noise).__name__)
def test_both_forms_are_unbiased_for_a_quadratic(noise):
    matrix, point = torch.randn(4, 4) + 2 * torch.eye(4), torch.randn(1, 2, 2)

    def quadratic(x):
        return (x.flatten(1) @ matrix * x.flatten(1)).sum(dim=1)

    many = point.expand(200_000, 2, 2)
    sampled = quadratic(noise(many)).mean().item()
    assert perturbation_estimate(quadratic, point, noise).item() == pytest.approx(sampled, abs=0.06)
    probed = perturbation_estimate(quadratic, many, noise, probes=2).mean().item()
    assert probed == pytest.approx(sampled, abs=0.06)


def test_the_bias_is_of_fourth_order_in_the_noise():
    """E cos(σξ) = exp(−σ²/2), of which the estimate keeps 1 − σ²/2."""
    for sigma in (0.2, 0.1):
        estimate = perturbation_estimate(torch.cos, torch.zeros(1).double(), GaussianNoise(sigma))
        bias = torch.tensor(-(sigma**2) / 2).double().exp() - estimate
        assert bias.item() == pytest.approx(sigma**4 / 8, rel=0.02)


def test_a_kink_is_invisible_and_a_line_has_no_correction():
    for function in (torch.abs, torch.relu, lambda x: 3 * x):
        assert perturbation_estimate(function, torch.zeros(1), GaussianNoise(1)).item() == 0


def test_it_is_differentiable_and_also_works_without_gradients():
    def estimate(points, weight):
        return perturbation_estimate(lambda x: (x @ weight).sin(), points, GaussianNoise(0.3))

    inputs = [torch.randn(shape).double().requires_grad_() for shape in ((4, 3), (3,))]
    assert torch.autograd.gradcheck(estimate, inputs)
    expected = estimate(*inputs)
    with torch.no_grad():
        torch.testing.assert_close(estimate(*inputs), expected)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_gives_its_usual_values_and_can_be_trained_through(training):
    ours = torch.nn.BatchNorm2d(3).train(training)
    for tensor in (ours.weight.data, ours.bias.data, ours.running_mean, ours.running_var):
        tensor.uniform_(0.5, 2)
    usual, images = copy.deepcopy(ours), torch.randn(5, 3, 2, 4)
    estimate = perturbation_estimate(
        lambda x: ours(x).sin().sum((1, 2, 3)), images, GaussianNoise(1e-4), probes=1
    )
    expected = usual(images).sin().sum((1, 2, 3))
    torch.testing.assert_close(estimate, expected)
    torch.testing.assert_close(ours.state_dict(), usual.state_dict())
    gradients = [
        torch.autograd.grad(v.sum(), n.weight) for v, n in ((estimate, ours), (expected, usual))
    ]
    torch.testing.assert_close(*gradients)
