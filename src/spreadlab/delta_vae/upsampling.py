"""Layers that double an image's size by repeating its pixels, and then convolve.

A transposed convolution treats the four pixels of each 2 × 2 cell differently, and so paints a
grid easily (Odena, Dumoulin and Olah, 2016). These layers cannot turn a flat input into a pattern.
Neither builds the large input: neighbouring taps of the kernel see the same pixel, so each adds
them up and works at the small size, which takes under half the arithmetic.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, pixel_shuffle


class UpsampleConv(nn.ConvTranspose2d):
    """(N, `inputs`, H, W) to (N, `outputs`, 2H, 2W), by a 3 × 3 kernel with no bias."""

    pairs: Tensor

    def __init__(self, inputs: int, outputs: int):
        super().__init__(inputs, outputs, 3, bias=False)
        self.register_buffer("pairs", _pairs_of_taps(3), persistent=False)

    def forward(self, features: Tensor) -> Tensor:  # type: ignore[override]
        kernel = _summed(self.weight, self.pairs)
        return conv_transpose2d(features, kernel, stride=2, padding=1)


class UpsampleToImage(nn.Conv2d):
    """The same by a 5 × 5 kernel and a bias, in the form that is quick for very few `outputs`."""

    pairs: Tensor
    bias: Tensor

    def __init__(self, inputs: int, outputs: int):
        super().__init__(inputs, outputs, 5)
        self.register_buffer("pairs", _pairs_of_taps(5), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        kernel = _summed(self.weight, self.pairs)
        phases = [kernel[..., row::2, column::2] for row in (1, 0) for column in (1, 0)]
        bias = self.bias[:, None].expand(-1, 4).flatten()
        return pixel_shuffle(conv2d(features, torch.stack(phases, 1).flatten(0, 1), bias, 1, 1), 2)


def _pairs_of_taps(size: int) -> Tensor:
    """The matrix that takes a flat size × size kernel to its sums over all 2 × 2 windows."""
    pairs = torch.eye(size + 1, size) + torch.eye(size + 1, size).roll(1, dims=0)
    return torch.kron(pairs, pairs)


def _summed(kernel: Tensor, pairs: Tensor) -> Tensor:
    """(A, B, k, k) to (A, B, k + 1, k + 1), channels-last."""
    side = kernel.shape[-1] + 1
    taps = kernel.permute(0, 2, 3, 1).flatten(1, 2)
    return pairs.expand(len(taps), -1, -1).bmm(taps).unflatten(1, (side, side)).permute(0, 3, 1, 2)
