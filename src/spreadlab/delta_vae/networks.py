"""The encoders and decoders of appendices H and I."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, pixel_shuffle

from spreadlab.batches import InputSpec
from spreadlab.delta_vae.linear import Linear
from spreadlab.errors import InputError, require_choice, require_count
from spreadlab.modes import MixedPrecision, evaluating, measuring
from spreadlab.parts import Part

SAMPLING_BATCH_SIZE = 100


def prior_codes(n: int, latent_dim: int, seed: int) -> Tensor:
    """Draw (n, latent_dim) codes from N(0, I) in float64. The i-th does not depend on `n`."""
    require_count("n", n)
    require_count("seed", seed, at_least=0)
    return torch.from_numpy(np.random.RandomState(seed).randn(n, latent_dim))


class Autoencoder(Part, MixedPrecision):
    """A Gaussian encoder q(z|y) and a deterministic decoder g(z), with the prior N(0, I).

    This is the base class of a δ-VAE's networks. Subclass it to use your own layers.

    Arguments:
        trunk: Maps images (N, C, H, W) to features (N, F). A linear layer then gives q.
        features: The number F. With None, no layer is added, and the trunk must output q's means
            and then its log-variances, (N, 2Z).
        decoder: Maps codes (N, Z) to logits (N, C, H, W), or with a linear `output` to the data.
        latent_dim: The size Z of a code.
        encoder_variance: "diagonal" for a variance that depends on the input and the coordinate, or
            "scalar" for one learned number.
        output: "sigmoid" for images in [0, 1], or "linear" for real values of any shape.

    >>> decoder = nn.Sequential(nn.Linear(2, 16), nn.Unflatten(1, (1, 4, 4)))
    >>> Autoencoder(nn.Flatten(), features=16, decoder=decoder, latent_dim=2).sample(3).shape
    torch.Size([3, 1, 4, 4])
    """

    def __init__(
        self,
        trunk: nn.Module,
        features: int | None,
        decoder: nn.Module,
        latent_dim: int,
        encoder_variance: str = "diagonal",
        output: str = "sigmoid",
    ):
        super().__init__()
        require_choice("output", output, ("sigmoid", "linear"))
        self._is_linear = output == "linear"
        require_choice("encoder_variance", encoder_variance, VARIANCE_HEADS)
        self.latent_dim = latent_dim
        self.encoder = nn.Sequential(trunk)
        if features is not None:
            self.encoder.append(VARIANCE_HEADS[encoder_variance](features, 2 * latent_dim))
        self.decoder = decoder
        # Lazy layers would otherwise start under the fixed seed of the first measurement.
        if any(map(nn.parameter.is_lazy, self.state_dict(keep_vars=True).values())):
            with evaluating(self):
                self.encoder(decoder(torch.zeros(1, latent_dim)))

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Run the encoder on its input as given. `DeltaVAE.posterior` applies the spread first.

        Arguments:
            images: The input y, (N, C, H, W).

        Returns:
            The mean and the log-variance of q(z|y), each (N, Z).
        """
        mean, log_variance = self._run(self.encoder, images).chunk(2, dim=1)
        return mean, log_variance

    def decode(self, codes: Tensor) -> Tensor:
        """Run the decoder.

        Arguments:
            codes: The codes z, (N, Z).

        Returns:
            The images g(z) in [0, 1], (N, C, H, W), or with a linear output any real values.
        """
        outputs = self._run(self.decoder, codes)
        return outputs if self._is_linear else outputs.sigmoid()

    def input_spec(self) -> InputSpec:
        """Return the shape and the range of the data that the decoder can generate."""
        has_sigmoid = not self._is_linear and type(self).decode is Autoencoder.decode
        with measuring(self):
            return InputSpec(tuple(self.sample(1).shape[1:]), "unit" if has_sigmoid else "real")

    def prior_codes(self, n: int, seed: int = 0) -> Tensor:
        """Return the codes that `sample` decodes, (n, Z)."""
        return prior_codes(n, self.latent_dim, seed)

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """Generate images by decoding draws from the prior. No map or noise is applied.

        The i-th code depends only on `seed`, i and the latent size: not on `n`, the device or the
        weights. Different models can therefore be compared image by image.

        Arguments:
            n: The number of images.
            seed: The seed of the codes.

        Returns:
            Images in [0, 1] on the CPU, (n, C, H, W).
        """
        return torch.cat(list(self.sample_batches(n, seed))).contiguous()

    def sample_batches(self, n: int, seed: int = 0) -> Iterator[Tensor]:
        """Generate the same images as `sample` in batches, to save memory.

        Arguments:
            n: The number of images in all.
            seed: The seed of the codes.

        Returns:
            An iterator over batches on the CPU, (B, C, H, W), with B at most 100.
        """
        return self.decode_batches(self.prior_codes(n, seed))

    def decode_batches(self, codes: Tensor) -> Iterator[Tensor]:
        """Decode any number of codes in batches, in evaluation mode and without gradients.

        Arguments:
            codes: The codes, (N, Z), on any device.

        Yields:
            Images in [0, 1] on the CPU, (B, C, H, W), with B at most 100.
        """
        parameter = next(self.parameters())
        for batch in codes.split(SAMPLING_BATCH_SIZE):
            with evaluating(self):
                images = self.decode(batch.to(parameter))
            yield images.cpu()


class MLPAutoencoder(Autoencoder):
    """A fully connected encoder and decoder with ReLUs, as the paper uses for MNIST.

    Arguments:
        image_shape: The shape of an image, (C, H, W), or of any other example, such as (D,).
        latent_dim: The size of a code.
        width: The units in each hidden layer.
        depth: The number of hidden layers in each of the two networks.
        encoder_variance: As for `Autoencoder`.
        output: As for `Autoencoder`. Use "linear" for a table, and standardise its columns.

    Reference:
        Spread Divergence, appendix H.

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
        output: str = "sigmoid",
    ):
        require_count("latent_dim", latent_dim)
        require_count("width", width)
        require_count("depth", depth)
        pixels = math.prod(image_shape)

        def hidden_layers(inputs: int) -> Iterator[nn.Module]:
            for fan_in, fan_out in pairwise([inputs] + depth * [width]):
                yield from (Linear(fan_in, fan_out), nn.ReLU(inplace=True))

        trunk = nn.Sequential(nn.Flatten(), *hidden_layers(pixels))
        decoder = nn.Sequential(
            *hidden_layers(latent_dim),
            Linear(width, pixels),
            nn.Unflatten(1, tuple(image_shape)),
        )
        super().__init__(trunk, width, decoder, latent_dim, encoder_variance, output)


class ConvAutoencoder(Autoencoder):
    """A convolutional encoder and decoder, as the paper uses for CelebA.

    Each has four 5 × 5 layers, with batch norm and ReLUs between them.

    Arguments:
        image_shape: The shape of an image, (C, H, W). H and W must be multiples of 16.
        latent_dim: The size of a code.
        width: The channels of the layer nearest the image. They double in each deeper layer.
        encoder_variance: As for `Autoencoder`.
        decoder: "paper" starts from an eighth of the image's side, 8 × 8 for CelebA. The appendix
            prints 10 × 10, from which three doublings cannot reach 64 × 64. "authors" follows their
            code: it starts from 4 × 4 with a ReLU, and has a fifth layer, with `width` / 2
            channels.

    Reference:
        Spread Divergence, appendix I.

    >>> ConvAutoencoder(image_shape=(3, 32, 32), width=4).sample(2).shape
    torch.Size([2, 3, 32, 32])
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
        layers.append(ToPixels(upward[-1], channels, 5, padding=2))

        features = widths[-1] * (rows // 16) * (columns // 16)
        super().__init__(trunk, features, layers, latent_dim, encoder_variance)
        self.to(memory_format=torch.channels_last)


def normalised(layer: nn.Module, channels: int) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


class ToPixels(nn.Conv2d):
    """A convolution to an image's few channels, which would leave most of a GPU's cores idle."""

    bias: Tensor

    def forward(self, features: Tensor) -> Tensor:
        return self.by_blocks(features) if features.is_cuda else super().forward(features)

    def by_blocks(self, features: Tensor) -> Tensor:
        """Compute the same by a strided layer, with each 4 × 4 block's pixels as its channels."""
        shifted = [pad(self.weight, (x, 3 - x, y, 3 - y)) for y in range(4) for x in range(4)]
        blocks = conv2d(features, torch.stack(shifted, 1).flatten(0, 1), None, 4, self.padding)
        return pixel_shuffle(blocks, 4) + self.bias[:, None, None]


class ToChannelsLast(nn.Module):
    """Reshapes (N, H·W·C) to a channels-last (N, C, H, W), without a copy."""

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
