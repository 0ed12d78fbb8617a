"""Injective maps f, applied before the noise (section 4.2)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from spreadlab.errors import (
    ArgumentError,
    require_choice,
    require_count,
    require_positive,
)
from spreadlab.modes import MixedPrecision
from spreadlab.parts import Part
from spreadlab.spread.lipschitz import KERNEL_NORMS, KernelNorm
from spreadlab.spread.noise import Noise

KERNEL_SIZE = 3


class InjectiveMap(Part, MixedPrecision, ABC):
    """The base class of the one-to-one maps f that are applied before the noise.

    A subclass defines `forward` and `inverse`. `forward` takes a batch (N, C, H, W), and returns
    one of the same shape or with more channels. A map that adds channels also defines `image_in`.

    A map's weights are trained to maximise the δ-VAE's loss. One that has an objective of its own
    instead names it in `own_objective`, and defines `own_bound` and a `learning_rate`.

    Reference:
        Spread Divergence, section 4.2.
    """

    own_objective: str | None = None
    learning_rate: float

    @abstractmethod
    def inverse(self, mapped: Tensor) -> Tensor:
        """Recover x from f(x). Training never calls this; it shows that the map loses nothing.

        Arguments:
            mapped: The map's output f(x), (N, C′, H, W).

        Returns:
            The points x, (N, C, H, W).
        """

    def image_in(self, mapped: Tensor) -> Tensor:
        """Drop any channels that the map has added. An encoder reads what is left.

        Arguments:
            mapped: The map's output, with or without noise, (N, C′, H, W).

        Returns:
            The part with the shape of the map's input, (N, C, H, W).
        """
        return mapped

    def own_bound(self, real: Tensor, generated: Tensor, noise: Noise) -> Tensor:
        """Compute the map's `own_objective`, which it ascends after each step of the networks.

        Arguments:
            real: The step's images, (N, C, H, W).
            generated: Their reconstructions, without gradients, (N, C, H, W).
            noise: The spread's noise.

        Returns:
            The value to maximise, of shape ().
        """
        raise NotImplementedError

    def patterns(self, points: Tensor) -> dict[str, Tensor]:
        """Make images that show what the map does, for a run's `spread.png`.

        Arguments:
            points: Example inputs, (N, C, H, W).

        Returns:
            Batches of images, by title. By default there are none.
        """
        return {}


class IdentityMap(InjectiveMap):
    """The map f(x) = x, for a spread that only adds noise."""

    def forward(self, points: Tensor) -> Tensor:
        """Return the points unchanged.

        Arguments:
            points: A batch, (N, ...).
        """
        return points

    def inverse(self, mapped: Tensor) -> Tensor:
        return mapped


class ResidualMap(InjectiveMap):
    """A learned, invertible map of images, made of residual blocks x ↦ x + g(x).

    Each g has a Lipschitz constant below 1, which makes its block invertible. To ensure that, every
    kernel is rescaled to the norm `c`. By default g is one 3 × 3 convolution, as in the paper.

    Arguments:
        shape: The shape of an image, (C, H, W).
        c: The norm of each kernel. It must be below 1/3 for "reshaped", and below 1 for "fourier".
        norm: How a kernel is measured. "reshaped" is its spectral norm as a matrix, as in the
            paper. "fourier" is a tight bound on the operator norm of the convolution itself.
        blocks: The number of residual blocks.
        hidden_channels: The channels of each hidden layer of g. An ELU follows each.

    Reference:
        Spread Divergence, section 4.2 and appendix I.

    >>> f = ResidualMap(shape=(3, 8, 8), c=0.9, norm="fourier", blocks=2)
    >>> x = torch.rand(5, 3, 8, 8)
    >>> torch.allclose(f.inverse(f(x)), x, atol=1e-4)
    True
    """

    def __init__(
        self,
        shape: Sequence[int],
        c: float = 0.1,
        norm: str = "reshaped",
        blocks: int = 1,
        hidden_channels: Sequence[int] = (),
    ):
        super().__init__()
        require_positive("c", c)
        require_choice("norm", norm, KERNEL_NORMS)
        require_count("blocks", blocks)
        for width in hidden_channels:
            require_count("A width in hidden_channels", width)
        slack = KERNEL_NORMS[norm].slack(KERNEL_SIZE)
        if c * slack >= 1:
            raise ArgumentError(
                "c",
                f"is {c}, so the map may not be invertible: with norm={norm}, c must be "
                f"below {1 / slack:.4g}. Lower it; norm=fourier allows any c below 1.",
            )
        channels, height, width = shape
        widths = (channels, *hidden_channels, channels)
        self.lipschitz_bound = (c * slack) ** (len(widths) - 1)
        rescale = _Rescale(c, KERNEL_NORMS[norm], (height, width))
        self.branches = nn.ModuleList(_branch(widths, rescale) for _ in range(blocks))

    def forward(self, points: Tensor) -> Tensor:
        """Apply the map.

        Arguments:
            points: Images x, (N, C, H, W).

        Returns:
            f(x), (N, C, H, W).
        """
        for branch in self.branches:
            points = points + branch(points)
        return points

    @torch.no_grad()
    def inverse(self, mapped: Tensor) -> Tensor:
        """Invert each block by iterating x ← y − g(x).

        The error shrinks by a factor of `lipschitz_bound` or better in each iteration.
        """
        iterations = math.ceil(math.log(torch.finfo(mapped.dtype).eps, self.lipschitz_bound))
        with parametrize.cached():
            for branch in reversed(self.branches):
                points = mapped
                for _ in range(iterations):
                    points = mapped - branch(points)
                mapped = points
        return mapped

    def patterns(self, points: Tensor) -> dict[str, Tensor]:
        return {"What the map adds, f(x) − x": self(points) - points}


class _Rescale(nn.Module):
    def __init__(self, c: float, norm: KernelNorm, image_size: tuple[int, int]):
        super().__init__()
        self.c, self.norm, self.image_size = c, norm, image_size

    def forward(self, kernel: Tensor) -> Tensor:
        return kernel * (self.c / self.norm(kernel, self.image_size))


def _branch(widths: Sequence[int], rescale: _Rescale) -> nn.Sequential:
    layers: list[nn.Module] = []
    for depth, (inputs, outputs) in enumerate(pairwise(widths), start=2):
        # The last layer has no bias. It would cancel between the mapped image and the mapped
        # reconstruction, so training could use it only to mislead the encoder.
        is_last = depth == len(widths)
        convolution = nn.Conv2d(inputs, outputs, KERNEL_SIZE, padding=1, bias=not is_last)
        parametrize.register_parametrization(convolution, "weight", rescale)
        # In place, the ELU's slope comes from its output, which saves a second exponential.
        layers += [convolution, nn.ELU(inplace=True)]
    return nn.Sequential(*layers[:-1])
