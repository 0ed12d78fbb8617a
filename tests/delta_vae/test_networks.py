import itertools

import pytest
import torch
from torch import nn

from spreadlab.delta_vae import (
    Autoencoder,
    ConvAutoencoder,
    DeltaVAE,
    ElboObjective,
    MLPAutoencoder,
    PaperObjective,
)
from spreadlab.spread import (
    GaussianNoise,
    IdentityMap,
    LaplaceNoise,
    LowRankGaussianNoise,
    ResidualMap,
)

SHAPE = (3, 16, 16)


def layers(network, kind):
    return [layer for layer in network.modules() if isinstance(layer, kind)]


def test_the_mnist_networks_are_those_of_appendix_h():
    model = MLPAutoencoder((1, 28, 28))
    assert [layer.out_features for layer in layers(model.encoder, nn.Linear)] == [400] * 3 + [128]
    assert [layer.out_features for layer in layers(model.decoder, nn.Linear)] == [400] * 3 + [784]


def test_the_celeba_networks_are_those_of_appendix_i():
    with torch.device("meta"):
        model = ConvAutoencoder((3, 64, 64))
    convolutions = layers(model, nn.Conv2d | nn.ConvTranspose2d)
    assert [c.out_channels for c in convolutions] == [128, 256, 512, 1024, 512, 256, 128, 3]
    assert [c.stride[0] for c in convolutions] == [2] * 7 + [1]
    assert {c.kernel_size for c in convolutions} == {(5, 5)}
    assert len(layers(model, nn.BatchNorm2d)) == 7
    assert layers(model.decoder, nn.Linear)[0].weight.shape == (8 * 8 * 1024, 100)
    assert model.decoder(torch.empty(2, 100, device="meta")).shape == (2, 3, 64, 64)


@pytest.mark.parametrize(("variance", "distinct"), [("scalar", 1), ("diagonal", 20)])
def test_the_encoders_variance(variance, distinct):
    model = MLPAutoencoder(SHAPE, latent_dim=4, width=32, encoder_variance=variance)
    mean, log_variance = model.encode(torch.rand(5, *SHAPE))
    assert mean.shape == log_variance.shape == (5, 4)
    assert len(log_variance.unique()) == distinct


def test_sampling_depends_on_the_seed_alone_and_changes_nothing():
    model = ConvAutoencoder(SHAPE, latent_dim=4, width=2)
    state = {name: value.clone() for name, value in model.state_dict().items()}
    random_state = torch.get_rng_state()
    many = model.sample(130, seed=3)
    torch.testing.assert_close(model.sample(1, seed=3), many[:1])
    assert not torch.equal(model.sample(1, seed=4), many[:1])
    assert model.training
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_every_map_combines_with_every_noise_and_objective():
    for noise, map, objective in itertools.product(
        [GaussianNoise(0.3), LaplaceNoise(0.3), LowRankGaussianNoise(0.3, SHAPE, rank=2)],
        [IdentityMap(), ResidualMap(SHAPE, blocks=2), ResidualMap(SHAPE, 0.8, "fourier", 1, [4])],
        [PaperObjective(), ElboObjective()],
    ):
        vae = DeltaVAE(ConvAutoencoder(SHAPE, latent_dim=4, width=2), noise, map, objective)
        gradients = torch.autograd.grad(vae(torch.rand(4, *SHAPE)).loss.mean(), [*vae.parameters()])
        assert all(g.isfinite().all() and g.any() for g in gradients)


def test_bfloat16_reaches_the_layers_but_not_the_sigmoid_or_the_loss():
    model = MLPAutoencoder((1, 4, 4), latent_dim=2, width=8, encoder_variance="scalar")
    last = layers(model.decoder, nn.Linear)[-1]
    last.weight.data.zero_()
    last.bias.data.fill_(7)
    seen = []
    last.register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    vae = DeltaVAE(model, GaussianNoise(0.3), IdentityMap(), PaperObjective())
    with model.computing_in(torch.bfloat16):
        assert model.decode(torch.zeros(1, 2)).max().item() == pytest.approx(0.999089, abs=1e-6)
        assert {term.dtype for term in vae(torch.rand(3, 1, 4, 4))} == {torch.float32}
    model.sample(1)
    assert (set(seen[:-1]), seen[-1]) == ({torch.bfloat16}, torch.float32)


def test_the_last_layer_by_blocks_is_the_same_function():
    layer = ConvAutoencoder((3, 16, 32), width=4).decoder[-1].double()
    features = torch.randn(2, 4, 16, 32).double()
    outputs = layer(features), layer.by_blocks(features)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), layer.weight) for y in outputs))


def test_lazy_layers_get_their_first_weights_from_the_callers_seed():
    def built(seed):
        torch.manual_seed(seed)
        model = Autoencoder(nn.LazyLinear(4), None, nn.LazyLinear(5), latent_dim=2)
        model.input_spec()  # it draws a sample under a seed of its own
        return nn.utils.parameters_to_vector(model.parameters())

    assert torch.equal(built(1), built(1))
    assert (built(1) != built(2)).all()
