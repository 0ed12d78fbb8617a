import copy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from spreadlab.delta_vae import (
    DeltaVAE,
    MLPAutoencoder,
    PaperObjective,
    PerturbationObjective,
    linear,
)
from spreadlab.spread import GaussianNoise, IdentityMap

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def products(monkeypatch):
    """Use oneDNN on any processor and at any size, and list the products that it computes."""
    torch.manual_seed(0)
    calls, product = [], linear._Product.apply
    monkeypatch.setattr(linear, "onednn_is_faster", lambda: True)
    monkeypatch.setattr(linear, "MIN_MULTIPLICATIONS", 1)
    monkeypatch.setattr(linear._Product, "apply", lambda *two: calls.append(1) or product(*two))
    return calls


def layers(inputs=7, outputs=5):
    ours, plain = linear.Linear(inputs, outputs), nn.Linear(inputs, outputs)
    plain.load_state_dict(ours.state_dict())
    return ours, plain


def derivatives(layer, x):
    wanted = [x, layer.weight, layer.bias]
    y = layer(x).tanh()
    first = torch.autograd.grad(y.square().sum(), wanted, create_graph=True)
    return y, first, torch.autograd.grad(sum(each.square().sum() for each in first), wanted)


@pytest.mark.parametrize(
    "rows, inputs, outputs", [(1, 1, 1), (1, 9, 4), (6, 1, 3), (5, 8, 1), (100, 784, 400)]
)
@pytest.mark.parametrize("layout", ["rows", "columns", "strided", "repeated"])
def test_values_and_two_derivatives_are_those_of_pytorchs_layer(
    products, rows, inputs, outputs, layout
):
    ours, plain = layers(inputs, outputs)
    x = {
        "rows": torch.randn(rows, inputs),
        "columns": torch.randn(inputs, rows).T,
        "strided": torch.randn(rows, 2 * inputs)[:, ::2],
        "repeated": torch.randn(1, inputs).expand(rows, -1),
    }[layout].requires_grad_()
    y, first, second = derivatives(ours, x)
    expected_y, expected_first, expected_second = derivatives(plain.double(), x.double())
    for found, expected in zip(
        [y, *first, *second], [expected_y, *expected_first, *expected_second], strict=True
    ):
        assert (found - expected).norm() <= 1e-5 * expected.norm()
    assert products


def dual(layer, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos()))).tangent


def in_bfloat16(layer, x):
    with torch.autocast("cpu", torch.bfloat16):
        return layer(x)


USES = {
    "a sum": lambda layer, x: torch.autograd.grad(layer(x).sum(), [x, layer.weight]),
    "forward mode": dual,
    "torch.func": lambda layer, x: torch.func.jacrev(layer)(x),
    "a vectorised Jacobian": lambda layer, x: jacobian(layer, x, vectorize=True),
    "recomputing": lambda layer, x: torch.autograd.grad(
        checkpoint(layer, x, use_reentrant=False).square().sum(), x
    ),
    "autocast": in_bfloat16,
    "float64": lambda layer, x: layer.double()(x.double()),
    "no batch": lambda layer, x: layer(x[0]),
    "an empty batch": lambda layer, x: layer(x[:0]),
    "three axes": lambda layer, x: layer(x[None]),
    "torch.fx": lambda layer, x: torch.fx.symbolic_trace(layer)(x),
}


@pytest.mark.parametrize("use", USES)
def test_other_uses_of_a_training_layer_agree_with_pytorchs(use):
    ours, plain = layers()
    x = torch.randn(3, 7, requires_grad=True)
    assert_close(USES[use](ours, x), USES[use](plain, x))


def test_an_exported_layer_needs_no_onednn():
    program = torch.export.export(layers()[0], (torch.randn(3, 7),))
    assert "aten.linear" in str(program.graph)


@pytest.mark.parametrize("objective", [PaperObjective(), PerturbationObjective()])
def test_a_delta_vae_has_the_same_gradients_with_either_library(products, monkeypatch, objective):
    model = MLPAutoencoder((1, 6, 6), latent_dim=3, width=20)
    vae = DeltaVAE(model, GaussianNoise(0.3), IdentityMap(), objective)
    images, gradients = torch.rand(8, 1, 6, 6), []
    for faster in (False, True):
        monkeypatch.setattr(linear, "onednn_is_faster", lambda faster=faster: faster)
        torch.manual_seed(1)
        (each := copy.deepcopy(vae))(images).loss.mean().backward()
        gradients.append([weights.grad for weights in each.parameters()])
        assert bool(products) == faster
    assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_samples_do_not_depend_on_the_library(products):
    MLPAutoencoder((1, 6, 6)).sample(4)
    assert not products
