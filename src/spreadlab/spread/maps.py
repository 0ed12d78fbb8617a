"""Injective maps f, applied before the noise (section 4.2)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from spreadlab.errors import InputError, require_choice, require_count, require_positive
from spreadlab.parts import Part
from spreadlab.spread.lipschitz import KERNEL_NORMS, KernelNorm

KERNEL_SIZE = 3


class InjectiveMap(Part, nn.Module, ABC):
    """A one-to-one map of a batch to a batch of the same shape, or with more channels."""

    @abstractmethod
    def inverse(self, mapped: Tensor) -> Tensor:
        """Training never needs this; it is the evidence that the map loses nothing."""

    def image_in(self, mapped: Tensor) -> Tensor:
        """The part of `mapped` that has the points' own shape, and that an encoder reads."""
        return mapped

    def patterns(self, points: Tensor) -> dict[str, Tensor]:
        """Titled batches that show what the map does to `points`."""
        return {}


class IdentityMap(InjectiveMap):
    """f(x) = x."""

    def forward(self, points: Tensor) -> Tensor:
        return points

    def inverse(self, mapped: Tensor) -> Tensor:
        return mapped


class ResidualMap(InjectiveMap):
    """`blocks` steps of x ↦ x + g(x) on images of `shape` (C, H, W), each with Lip(g) < 1.

    g is one 3 × 3 convolution, the paper's, or several with `hidden_channels` and ELUs between
    them. Every kernel is rescaled so that its `norm`, "reshaped" or "fourier", is `c`.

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
            raise InputError(
                f"c is {c}, so the map may not be invertible: with norm={norm}, c must be "
                f"below {1 / slack:.4g}. Lower it; norm=fourier allows any c below 1."
            )
        channels, height, width = shape
        widths = (channels, *hidden_channels, channels)
        self.lipschitz_bound = (c * slack) ** (len(widths) - 1)
        rescale = _Rescale(c, KERNEL_NORMS[norm], (height, width))
        self.branches = nn.ModuleList(_branch(widths, rescale) for _ in range(blocks))

    def forward(self, points: Tensor) -> Tensor:
        for branch in self.branches:
            points = points + branch(points)
        return points

    @torch.no_grad()
    def inverse(self, mapped: Tensor) -> Tensor:
        """Iterates x ← y − g(x), whose error shrinks by the Lipschitz bound each time."""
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
        # A last bias would cancel from f(x) − f(g), and could only serve to mislead the encoder.
        is_last = depth == len(widths)
        convolution = nn.Conv2d(inputs, outputs, KERNEL_SIZE, padding=1, bias=not is_last)
        layers += [parametrize.register_parametrization(convolution, "weight", rescale), nn.ELU()]
    return nn.Sequential(*layers[:-1])
