import pytest
import torch
from torch.nn.functional import conv2d, interpolate

from spreadlab.delta_vae import ConvAutoencoder, ResidualAutoencoder, SpatialAutoencoder
from spreadlab.delta_vae.residual_networks import UpsampleConv, UpsampleToImage


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("size", [(1, 1), (3, 5)])
def test_each_layer_and_its_gradient_are_those_of_convolving_repeated_pixels(size, device):
    place = {"device": device, "dtype": torch.float64, "memory_format": torch.channels_last}
    features = torch.randn(2, 4, *size).to(**place).requires_grad_()
    repeated = interpolate(features, scale_factor=2)
    inner, last = UpsampleConv(4, 6).to(**place), UpsampleToImage(4, 3).to(**place)
    plain = {
        inner: conv2d(repeated, inner.weight.transpose(0, 1).flip(2, 3), padding=1),
        last: conv2d(repeated, last.weight, last.bias, padding=2),
    }
    for layer, expected in plain.items():
        found, inputs = layer(features), [features, *layer.parameters()]
        torch.testing.assert_close(found, expected)
        losses = (outputs.sin().sum() for outputs in (found, expected))
        gradients = (torch.autograd.grad(loss, inputs, retain_graph=True) for loss in losses)
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("upsampling", "has_grid"), [("nearest", False), ("transposed", True)])
def test_only_transposed_convolutions_turn_flat_features_into_a_grid(upsampling, has_grid):
    model = ResidualAutoencoder((3, 64, 64), width=2, blocks=0, upsampling=upsampling).eval()
    centre = model.decoder[4:](torch.ones(1, 16, 8, 8))[..., 48:80, 48:80]
    assert (centre.std(dim=(2, 3)).max() > 1e-4) == has_grid


def test_a_spatial_code_keeps_each_positions_channels_together():
    model = SpatialAutoencoder((1, 64, 64), code_channels=3, halvings=2, width=4, blocks=0).eval()
    images = torch.rand(1, 1, 64, 64).repeat(2, 1, 1, 1)
    images[1, :, :4, -4:] += 1
    for moment in model.encode(images):
        rows, columns, _ = (moment[0] != moment[1]).view(16, 16, 3).nonzero().T
        assert (rows.max() <= 2, columns.min() >= 13) == (True, True)
    codes = torch.zeros(2, 16, 16, 3)
    codes[1, 0, -1] = 5
    _, rows, columns = model.decode(codes.flatten(1)).diff(dim=0)[0].nonzero().T
    assert (rows.max() < 16, columns.min() >= 48) == (True, True)


def test_the_authors_decoder_starts_from_four_by_four_with_a_relu():
    decoder = ConvAutoencoder((3, 64, 64), width=8, decoder="authors").eval().decoder
    start = decoder[:3](torch.randn(2, 100))
    assert (start.shape, start.min()) == ((2, 64, 4, 4), 0)
    doublings = [m.out_channels for m in decoder if isinstance(m, torch.nn.ConvTranspose2d)]
    assert doublings == [32, 16, 8, 4]
    assert decoder(torch.randn(2, 100)).shape == (2, 3, 64, 64)
