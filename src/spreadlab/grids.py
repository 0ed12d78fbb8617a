"""Grids of images, as PNG files."""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

from spreadlab.files import atomic_write

COLUMNS, GAP = 8, 2
GRID_SEED = 0  # not the run's seed: every grid shows the same latent codes


def save_samples(sample: Callable[[int, int], Tensor], folder: Path) -> Path:
    """Save `samples.png`, from a function that takes a count and a seed."""
    return save_grid(sample(COLUMNS**2, GRID_SEED), folder / "samples.png")


def save_pairs(above: Tensor, below: Tensor, path: Path, columns: int = COLUMNS) -> Path:
    """Save two equal batches in alternating rows. A short last pair of rows is padded in black."""
    columns = min(len(above), columns)
    blanks = above.new_zeros(-len(above) % columns, *above.shape[1:])
    rows = [torch.cat([batch, blanks]).unflatten(0, (-1, columns)) for batch in (above, below)]
    return save_grid(torch.stack(rows, dim=1).flatten(0, 2), path, columns)


def save_grid(images: Tensor, path: Path, columns: int = COLUMNS) -> Path:
    with atomic_write(path) as file:
        # For pictures, run lengths compress about as well as the default, in a quarter of the time.
        Image.fromarray(tiled(images, columns)).save(file, "png", compress_type=zlib.Z_RLE)
    return path


def tiled(images: Tensor, columns: int) -> NDArray[np.uint8]:
    """Lay images (N, C, H, W) out as one picture in bytes, (height, width, 3), with black lines.

    torchvision's `make_grid` does the same, but importing it takes as long as importing PyTorch.
    """
    columns, gap = min(columns, len(images)), GAP if len(images) > 1 else 0
    images = images.expand(-1, 3, -1, -1) if images.shape[1] == 1 else images
    cells = pad(images, (gap, 0, gap, 0, 0, 0, 0, -len(images) % columns))
    grid = cells.unflatten(0, (-1, columns)).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    return pad(grid, (0, 0, 0, gap, 0, gap)).mul(255).add(0.5).clamp(0, 255).byte().cpu().numpy()
