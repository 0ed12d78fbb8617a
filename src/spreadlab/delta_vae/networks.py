"""The encoders and decoders of appendices H and I."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from spreadlab.errors import InputError, require_choice, require_count
from spreadlab.modes import evaluating
from spreadlab.parts import Part

SAMPLING_BATCH_SIZE = 100


def prior_codes(n: int, latent_dim: int, seed: int) -> Tensor:
    """Draws from N(0, I) in float64, (n, latent_dim). The i-th does not depend on `n`."""
    require_count("n", n)
    require_count("seed", seed, at_least=0)
    return torch.from_numpy(np.random.RandomState(seed).randn(n, latent_dim))


class Autoencoder(Part, nn.Module):
    """A Gaussian encoder q(z|y) and a deterministic decoder g(z), with the prior N(0, I).

    `trunk` maps images to `features` numbers each, and `decoder` maps codes to logits. The
    encoder's variance is a "diagonal" that depends on the input, or one learned "scalar". With
    `features=None`, the trunk itself gives q's means and then its log-variances.
    """

    def __init__(
        self,
        trunk: nn.Module,
        features: int | None,
        decoder: nn.Module,
        latent_dim: int,
        encoder_variance: str = "diagonal",
    ):
        super().__init__()
        require_choice("encoder_variance", encoder_variance, VARIANCE_HEADS)
        self.latent_dim = latent_dim
        self.encoder = nn.Sequential(trunk)
        if features is not None:
            self.encoder.append(VARIANCE_HEADS[encoder_variance](features, 2 * latent_dim))
        self.decoder = decoder
        self._compute_dtype = torch.float32

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(N, C, H, W) to the mean and log-variance of q, each (N, Z)."""
        mean, log_variance = self._run(self.encoder, images).chunk(2, dim=1)
        return mean, log_variance

    def decode(self, codes: Tensor) -> Tensor:
        """(N, Z) to images (N, C, H, W) in [0, 1]."""
        return self._run(self.decoder, codes).sigmoid()

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """g(z) for `n` draws from the prior, on the CPU, with neither map nor noise."""
        return torch.cat(list(self.sample_batches(n, seed))).contiguous()

    def sample_batches(self, n: int, seed: int = 0) -> Iterator[Tensor]:
        """`sample`, a few images at a time.

        The i-th code depends only on `seed`, i and the latent size: not on `n`, the device or
        the weights. So different models can be compared image by image.
        """
        return self.decode_batches(prior_codes(n, self.latent_dim, seed))

    def decode_batches(self, codes: Tensor) -> Iterator[Tensor]:
        """g of any codes, a few at a time, in evaluation mode and handed back on the CPU."""
        parameter = next(self.parameters())
        for batch in codes.split(SAMPLING_BATCH_SIZE):
            with evaluating(self):
                images = self.decode(batch.to(parameter))
            yield images.cpu()

    @contextmanager
    def computing_in(self, dtype: torch.dtype) -> Iterator[None]:
        """Run the layers, and nothing else, in `dtype`.

        The sigmoid and the loss stay in float32: in bfloat16, sigmoid(7) is 1 and sums are coarse.
        """
        previous, self._compute_dtype = self._compute_dtype, dtype
        try:
            yield
        finally:
            self._compute_dtype = previous

    def _run(self, network: nn.Module, inputs: Tensor) -> Tensor:
        if self._compute_dtype == torch.float32:
            return network(inputs)
        with torch.autocast(inputs.device.type, self._compute_dtype):
            return network(inputs).float()


class MLPAutoencoder(Autoencoder):
    """Appendix H: `depth` hidden ReLU layers of `width` units each way.

    >>> MLPAutoencoder(image_shape=(1, 28, 28)).sample(3).shape
    torch.Size([3, 1, 28, 28])
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        latent_dim: int = 64,
        width: int = 400,
        depth: int = 3,
        encoder_variance: str = "diagonal",
    ):
        require_count("latent_dim", latent_dim)
        require_count("width", width)
        require_count("depth", depth)
        pixels = math.prod(image_shape)

        def hidden_layers(inputs: int) -> Iterator[nn.Module]:
            for fan_in, fan_out in pairwise([inputs] + depth * [width]):
                yield from (nn.Linear(fan_in, fan_out), nn.ReLU(inplace=True))

        trunk = nn.Sequential(nn.Flatten(), *hidden_layers(pixels))
        decoder = nn.Sequential(
            *hidden_layers(latent_dim),
            nn.Linear(width, pixels),
            nn.Unflatten(1, tuple(image_shape)),
        )
        super().__init__(trunk, width, decoder, latent_dim, encoder_variance)


class ConvAutoencoder(Autoencoder):
    """Appendix I: four 5 × 5 layers each way, with `width` channels nearest the image.

    The "paper" `decoder` starts from an eighth of the image's size, 8 × 8 for CelebA. The appendix
    prints 10 × 10, from which three doublings cannot reach 64 × 64. The "authors" one is that of
    their code: it starts from 4 × 4, with a ReLU, and doubles once more, to half of `width`.
    """

    def __init__(
        self,
        image_shape: Sequence[int],
        latent_dim: int = 100,
        width: int = 128,
        encoder_variance: str = "diagonal",
        decoder: str = "paper",
    ):
        require_choice("decoder", decoder, ("paper", "authors"))
        require_count("latent_dim", latent_dim)
        require_count("width", width)
        channels, rows, columns = image_shape
        if rows % 16 or columns % 16:
            raise InputError(
                f"ConvAutoencoder needs image sides that divide by 16, not {rows}x{columns}. "
                "Use MLPAutoencoder (model=mlp)."
            )
        widths = [width, 2 * width, 4 * width, 8 * width]
        trunk = nn.Sequential()
        for inputs, outputs in pairwise([channels, *widths]):
            trunk += normalised(nn.Conv2d(inputs, outputs, 5, 2, 2, bias=False), outputs)
        trunk.append(nn.Flatten())

        is_authors = decoder == "authors"
        upward = [*reversed(widths), *([math.ceil(width / 2)] if is_authors else [])]
        growth = 2 ** (len(upward) - 1)
        start = (rows // growth, columns // growth, upward[0])
        layers = nn.Sequential(nn.Linear(latent_dim, math.prod(start)), ToChannelsLast(start))
        if is_authors:
            layers.append(nn.ReLU())
        for inputs, outputs in pairwise(upward):
            layers += normalised(
                nn.ConvTranspose2d(inputs, outputs, 5, 2, 2, 1, bias=False), outputs
            )
        # At stride 1, a deconvolution is a convolution with the kernel flipped.
        layers.append(nn.Conv2d(upward[-1], channels, 5, padding=2))

        features = widths[-1] * (rows // 16) * (columns // 16)
        super().__init__(trunk, features, layers, latent_dim, encoder_variance)
        self.to(memory_format=torch.channels_last)


def normalised(layer: nn.Module, channels: int) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


class ToChannelsLast(nn.Module):
    """(N, H·W·C) to (N, C, H, W) without a copy."""

    def __init__(self, shape: tuple[int, int, int]):
        super().__init__()
        self.shape = shape

    def forward(self, flat: Tensor) -> Tensor:
        return flat.unflatten(1, self.shape).permute(0, 3, 1, 2)


class _ScalarVarianceHead(nn.Module):
    def __init__(self, features: int, outputs: int):
        super().__init__()
        self.mean = nn.Linear(features, outputs // 2)
        self.log_variance = nn.Parameter(torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        mean = self.mean(features)
        return torch.cat([mean, self.log_variance.expand_as(mean)], dim=1)


VARIANCE_HEADS = {"diagonal": nn.Linear, "scalar": _ScalarVarianceHead}
