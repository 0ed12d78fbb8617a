"""Grids of images, as PNG files."""

from pathlib import Path
from typing import Protocol

from torch import Tensor
from torchvision.utils import save_image

from spreadlab.files import atomic_write

COLUMNS = 8
GRID_SEED = 0  # not the run's seed: every grid shows the same latent codes


class Generator(Protocol):
    def sample(self, n: int, seed: int = 0) -> Tensor: ...


def save_samples(model: Generator, folder: Path) -> Path:
    return save_grid(model.sample(COLUMNS**2, GRID_SEED), folder / "samples.png")


def save_grid(images: Tensor, path: Path, columns: int = COLUMNS) -> Path:
    with atomic_write(path) as file:
        save_image(images, file, format="png", nrow=columns)
    return path
