"""Residual networks that do most of their computation at low resolutions, where it is cheap."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pixel_shuffle

from spreadlab.delta_vae.networks import Autoencoder, ToChannelsLast, normalised
from spreadlab.errors import ArgumentError, InputError, require_choice, require_count

MIN_SIDE = 4
MAX_WIDENING = 8
UPSAMPLINGS = ("transposed", "nearest")


class ResidualAutoencoder(Autoencoder):
    """A convolutional encoder and a residual decoder, with one vector as the code.

    The encoder halves the image with strided 4 × 4 layers, while both sides are even and at least
    8. The decoder doubles it back, with residual blocks on the way.

    Arguments:
        image_shape: The shape of an image, (C, H, W). H and W must be even, and at least 8.
        latent_dim: The size of a code.
        width: The decoder's channels at half the image's size. They double at each smaller size, up
            to 8 × `width`.
        encoder_width: The same for the encoder. It can be narrower, because sampling does not use
            it.
        blocks: The residual blocks at each of the decoder's sizes but the largest.
        encoder_variance: As for `Autoencoder`.
        upsampling: "transposed" for transposed convolutions, or "nearest" to repeat each pixel and
            then convolve.

    >>> ResidualAutoencoder(image_shape=(1, 28, 28), width=8).sample(3).shape
    torch.Size([3, 1, 28, 28])
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        latent_dim: int = 128,
        width: int = 32,
        encoder_width: int = 16,
        blocks: int = 1,
        encoder_variance: str = "diagonal",
        upsampling: str = "transposed",
    ):
        require_count("latent_dim", latent_dim)
        require_choice("upsampling", upsampling, UPSAMPLINGS)
        _require_sizes(width, encoder_width, blocks)
        channels, rows, columns = image_shape
        halvings = 0
        while rows % 2 == columns % 2 == 0 and min(rows, columns) >= 2 * MIN_SIDE:
            rows, columns, halvings = rows // 2, columns // 2, halvings + 1
        if not halvings:
            raise InputError(
                f"ResidualAutoencoder needs even image sides of at least {2 * MIN_SIDE}, not "
                f"{rows}x{columns}. Use MLPAutoencoder (model=mlp)."
            )
        down, up = _widths(encoder_width, halvings), _widths(width, halvings)[::-1]
        trunk = _downward(channels, down).append(nn.Flatten())
        start = (rows, columns, up[0])
        decoder = nn.Sequential(nn.Linear(latent_dim, math.prod(start), bias=False))
        decoder += normalised(ToChannelsLast(start), up[0])
        decoder += _upward(up, channels, blocks, upsampling)
        super().__init__(trunk, down[-1] * rows * columns, decoder, latent_dim, encoder_variance)
        self.to(memory_format=torch.channels_last)


class SpatialAutoencoder(Autoencoder):
    """A fully convolutional encoder and decoder, whose code is a small image: 8 × 8 for CelebA.

    Such a code holds far more detail than one vector. But its positions depend on each other, while
    the prior treats them as independent, so good samples need a fitted sampler such as
    `FlowSampler`. Codes are flattened to (N, Z), with each position's channels together.

    Arguments:
        image_shape: The shape of an image, (C, H, W).
        code_channels: The channels at each position of the code.
        halvings: How many times the image is halved to reach the code's size.
        width: As for `ResidualAutoencoder`.
        encoder_width: As for `ResidualAutoencoder`.
        blocks: As for `ResidualAutoencoder`. The encoder also has this many, at the code's size.

    >>> SpatialAutoencoder(image_shape=(3, 64, 64), code_channels=12, width=4).latent_dim
    768
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        code_channels: int = 12,
        halvings: int = 3,
        width: int = 32,
        encoder_width: int = 16,
        blocks: int = 1,
    ):
        require_count("code_channels", code_channels)
        require_count("halvings", halvings)
        _require_sizes(width, encoder_width, blocks)
        channels, rows, columns = image_shape
        if halvings > rows or rows % 2**halvings or columns % 2**halvings:
            raise ArgumentError(
                "halvings",
                f"is {halvings}, but {rows}x{columns} images cannot be halved that often.",
            )
        down, up = _widths(encoder_width, halvings), _widths(width, halvings)[::-1]
        encoder = _downward(channels, down).extend(_Block(down[-1]) for _ in range(blocks))
        encoder.extend([nn.Conv2d(down[-1], 2 * code_channels, 3, padding=1), _FlattenPositions()])
        code = (rows // 2**halvings, columns // 2**halvings, code_channels)
        decoder = nn.Sequential(ToChannelsLast(code))
        decoder += normalised(nn.Conv2d(code_channels, up[0], 3, padding=1, bias=False), up[0])
        decoder += _upward(up, channels, blocks, "nearest")
        super().__init__(encoder, None, decoder, math.prod(code))
        self.to(memory_format=torch.channels_last)


def _require_sizes(width: int, encoder_width: int, blocks: int) -> None:
    require_count("width", width)
    require_count("encoder_width", encoder_width)
    require_count("blocks", blocks, at_least=0)


def _widths(first: int, count: int) -> list[int]:
    return [first * min(2**level, MAX_WIDENING) for level in range(count)]


def _downward(channels: int, widths: Sequence[int]) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in pairwise([channels, *widths]):
        layers += normalised(nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False), outputs)
    return layers


def _upward(widths: Sequence[int], channels: int, blocks: int, upsampling: str) -> nn.Sequential:
    layers, repeats = nn.Sequential(), upsampling == "nearest"
    for inputs, outputs in pairwise(widths):
        layers.extend(_Block(inputs) for _ in range(blocks))
        doubling = (
            UpsampleConv(inputs, outputs)
            if repeats
            else nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)
        )
        layers += normalised(doubling, outputs)
    if repeats:
        return layers.append(UpsampleToImage(widths[-1], channels))
    # Predict four pixels at each position and shuffle them. A transposed convolution to so few
    # channels is slow on a CPU.
    return layers.extend([nn.Conv2d(widths[-1], 4 * channels, 3, padding=1), nn.PixelShuffle(2)])


class _Block(nn.Module):
    """A residual block x + h(x). h narrows to a quarter of the channels, and starts at zero."""

    def __init__(self, channels: int):
        super().__init__()
        inner = math.ceil(channels / 4)
        last = nn.Conv2d(inner, channels, 3, padding=1, bias=False)
        nn.init.zeros_(last.weight)
        self.branch = normalised(nn.Conv2d(channels, inner, 3, padding=1, bias=False), inner)
        self.branch.append(last)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


class _FlattenPositions(nn.Module):
    """Flattens (N, 2C, H, W) to (N, 2·H·W·C): all the means, and then all the log-variances."""

    def forward(self, moments: Tensor) -> Tensor:
        return moments.unflatten(1, (2, -1)).permute(0, 1, 3, 4, 2).flatten(1)


class UpsampleConv(nn.ConvTranspose2d):
    """Upsamples (N, `inputs`, H, W) to (N, `outputs`, 2H, 2W), with a 3 × 3 kernel and no bias.

    It equals repeating each pixel and then convolving, with a quarter of the products. To repeat
    pixels is to space them out and sum each 2 × 2 window, and those sums may as well come last.
    """

    def __init__(self, inputs: int, outputs: int):
        super().__init__(inputs, outputs, 3, stride=2, bias=False)

    def forward(self, features: Tensor) -> Tensor:  # type: ignore[override]
        return _window_sums(super().forward(features))


class UpsampleToImage(nn.Conv2d):
    """Like `UpsampleConv`, with a 5 × 5 kernel and a bias. It is faster for very few `outputs`."""

    bias: Tensor

    def __init__(self, inputs: int, outputs: int):
        super().__init__(inputs, outputs, 5)

    def forward(self, features: Tensor) -> Tensor:
        kernel = _window_sums(self.weight, padding=1)
        phases = [kernel[..., row::2, column::2] for row in (1, 0) for column in (1, 0)]
        # The bias comes last, because Inductor in PyTorch 2.11 cannot convolve with a repeated one.
        outputs = conv2d(features, torch.stack(phases, 1).flatten(0, 1), padding=1)
        return pixel_shuffle(outputs, 2) + self.bias[:, None, None]


def _window_sums(values: Tensor, padding: int = 0) -> Tensor:
    # Not `avg_pool2d`: on channels-last input, its gradient can be wrong on a GPU (PyTorch issues
    # 188344 and 175190).
    channels = values.shape[1]
    return conv2d(values, values.new_ones(channels, 1, 2, 2), padding=padding, groups=channels)
