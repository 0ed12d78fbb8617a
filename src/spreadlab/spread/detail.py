"""A fixed injective map that gives fine detail more weight in the loss."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, interpolate, pixel_shuffle

from spreadlab.errors import ArgumentError, require_count, require_non_negative
from spreadlab.spread.maps import InjectiveMap

MIN_STEP = 1 / 255  # smooths the kink of |step| at 0, over the size of one grey level


class DetailMap(InjectiveMap):
    """A fixed map that sharpens an image, and appends channels that measure its local contrast.

    The sharpened image is x + s·(x − Bx), for a 3 × 3 blur B. B is symmetric with eigenvalues in
    [0, 1], so the sharpening has eigenvalues in [1, 1 + s] and is invertible. The map is therefore
    injective, whatever channels are appended.

    A contrast channel holds the mean size of the steps in brightness within a window, in four
    directions. A distance between pixels favours a blur wherever the decoder cannot place a detail
    exactly. A distance between contrasts asks for as much detail as the image has, wherever in the
    window it falls.

    Arguments:
        shape: The shape of an image, (C, H, W).
        sharpening: The strength s ≥ 0. At 0, the image's own channels are unchanged.
        contrast: A weight for each contrast channel. The first is measured at full resolution, and
            each of the others at half the resolution of the one before.
        window: The side of the window in pixels, an even number.

    >>> f = DetailMap(shape=(3, 8, 8), sharpening=4, contrast=[2])
    >>> x = torch.rand(5, 3, 8, 8)
    >>> f(x).shape, torch.allclose(f.inverse(f(x)), x, atol=1e-5)
    (torch.Size([5, 4, 8, 8]), True)
    """

    kernel: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        sharpening: float = 0.0,
        contrast: Sequence[float] = (),
        window: int = 4,
    ):
        super().__init__()
        require_non_negative("sharpening", sharpening)
        for weight in contrast:
            require_non_negative("A weight in contrast", weight)
        require_count("window", window, at_least=2)
        if window % 2:
            raise ArgumentError("window", f"is {window}. Set it to an even number.")
        self.channels, rows, columns = shape
        if rows % 2 ** len(contrast) or columns % 2 ** len(contrast):
            raise ArgumentError(
                "contrast",
                f"has {len(contrast)} octaves, but {rows}x{columns} images cannot be "
                "halved that often. Give fewer weights.",
            )
        self.sharpening = float(sharpening)
        self.contrast = [float(weight) for weight in contrast]
        taps = torch.tensor([0.25, 0.5, 0.25])
        self.register_buffer(
            "kernel", taps.outer(taps).repeat(self.channels, 1, 1, 1), persistent=False
        )
        self._windows = nn.ModuleList(
            _WindowMeans(rows >> octave, columns >> octave, window)
            for octave in range(len(contrast))
        )

    def forward(self, points: Tensor) -> Tensor:
        """Apply the map.

        Arguments:
            points: Images, (N, C, H, W).

        Returns:
            The sharpened images and their contrasts, (N, C + len(contrast), H, W).
        """
        parts = [points.lerp(self._blur(points), -self.sharpening) if self.sharpening else points]
        brightness = points.mean(dim=1, keepdim=True)
        for octave, weight in enumerate(self.contrast):
            brightness = avg_pool2d(brightness, 2) if octave else brightness
            contrast = weight * _local_contrast(brightness, self._windows[octave])
            parts.append(interpolate(contrast, scale_factor=2**octave) if octave else contrast)
        return torch.cat(parts, dim=1)

    def image_in(self, mapped: Tensor) -> Tensor:
        return mapped[:, : self.channels]

    @torch.no_grad()
    def inverse(self, mapped: Tensor) -> Tensor:
        """Invert the map by iterating x ← (y + s·Bx) / (1 + s).

        The error shrinks by a factor of s / (1 + s) in each iteration.
        """
        points = sharpened = self.image_in(mapped)
        if shrinkage := self.sharpening / (1 + self.sharpening):
            for _ in range(math.ceil(math.log(torch.finfo(mapped.dtype).eps, shrinkage))):
                points = sharpened.lerp(self._blur(points), shrinkage)
        return points

    def patterns(self, points: Tensor) -> dict[str, Tensor]:
        appended = self(points)[:, self.channels :]
        return {f"Contrast in octave {i + 1}": appended[:, [i]] for i in range(appended.shape[1])}

    def _blur(self, images: Tensor) -> Tensor:
        """Blur with the border repeated, which keeps the blur's matrix symmetric."""
        return conv2d(_with_border(images), self.kernel.to(images.dtype), groups=self.channels)


def _with_border(images: Tensor) -> Tensor:
    """Repeat the outer pixels. PyTorch 2.11 cannot compile the gradient of `pad`'s way to do so."""
    wide = torch.cat([images[..., :1], images, images[..., -1:]], dim=3)
    return torch.cat([wide[:, :, :1], wide, wide[:, :, -1:]], dim=2)


def _local_contrast(brightness: Tensor, window_means: nn.Module) -> Tensor:
    """Measure the contrast of `brightness`, (N, 1, H, W), in a tensor of the same shape.

    The four pixels of each 2 × 2 cell hold the four directions, for the window around that cell.
    """
    padded = _with_border(brightness)[..., 1:, 1:]
    right, below, across = padded[..., :-1, 1:], padded[..., 1:, :-1], padded[..., 1:, 1:]
    steps = [right - brightness, below - brightness, across - brightness, below - right]
    sizes = (torch.cat(steps, dim=1).square() + MIN_STEP**2).sqrt()
    return pixel_shuffle(window_means(sizes), 2)


class _WindowMeans(nn.Module):
    """Averages a window around each 2 × 2 cell. Two matrix products are faster than pooling."""

    down: Tensor
    across: Tensor

    def __init__(self, rows: int, columns: int, window: int):
        super().__init__()
        offsets = torch.arange(window // 2)[:, None] - (window // 2 - 1) // 2
        for name, cells in {"down": rows // 2, "across": columns // 2}.items():
            pairs = torch.eye(cells).repeat_interleave(2, dim=1) / 2
            neighbours = (torch.arange(cells) + offsets).clamp(0, cells - 1)  # the border repeats
            self.register_buffer(name, pairs[neighbours].mean(dim=0), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.down.to(images.dtype) @ (images @ self.across.to(images.dtype).T)
