"""Networks that spend their arithmetic at low resolutions, where it buys the most."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from spreadlab.delta_vae.networks import Autoencoder, ToChannelsLast, normalised
from spreadlab.errors import InputError, require_count

LEAST_SIDE = 4
MOST_WIDENING = 8


class ResidualAutoencoder(Autoencoder):
    """Strided 4 × 4 layers down to a side of 4 to 7, and back up with residual `blocks` on the way.

    The decoder has `width` channels at half the image's size, and twice as many at each smaller
    size, up to eight times. The encoder starts from `encoder_width`, and can be narrower, because
    the samples do not pass through it.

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
    ):
        require_count("latent_dim", latent_dim)
        require_count("width", width)
        require_count("encoder_width", encoder_width)
        require_count("blocks", blocks, at_least=0)
        channels, rows, columns = image_shape
        widenings: list[int] = []
        while rows % 2 == columns % 2 == 0 and min(rows, columns) >= 2 * LEAST_SIDE:
            rows, columns = rows // 2, columns // 2
            widenings.append(min(2 ** len(widenings), MOST_WIDENING))
        if not widenings:
            raise InputError(
                f"ResidualAutoencoder needs even image sides of at least {2 * LEAST_SIDE}, not "
                f"{rows}x{columns}. Use MLPAutoencoder (model=mlp)."
            )

        trunk = nn.Sequential()
        for inputs, outputs in pairwise([channels, *(encoder_width * w for w in widenings)]):
            trunk += normalised(nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False), outputs)
        trunk.append(nn.Flatten())

        widths = [width * widening for widening in reversed(widenings)]
        start = (rows, columns, widths[0])
        decoder = nn.Sequential(nn.Linear(latent_dim, math.prod(start), bias=False))
        decoder += normalised(ToChannelsLast(start), widths[0])
        for inputs, outputs in pairwise(widths):
            decoder.extend(_Block(inputs) for _ in range(blocks))
            decoder += normalised(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False), outputs)
        # Four pixels from each position: a deconvolution to so few channels is slow on a CPU.
        decoder.extend([nn.Conv2d(width, 4 * channels, 3, padding=1), nn.PixelShuffle(2)])

        features = encoder_width * widenings[-1] * rows * columns
        super().__init__(trunk, features, decoder, latent_dim, encoder_variance)
        self.to(memory_format=torch.channels_last)


class _Block(nn.Module):
    """x + h(x), through a quarter of the channels. h starts at zero."""

    def __init__(self, channels: int):
        super().__init__()
        inner = math.ceil(channels / 4)
        last = nn.Conv2d(inner, channels, 3, padding=1, bias=False)
        nn.init.zeros_(last.weight)
        self.branch = normalised(nn.Conv2d(channels, inner, 3, padding=1, bias=False), inner)
        self.branch.append(last)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)
