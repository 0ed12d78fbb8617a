"""Images as stored, bytes (N, H, W, C), and as the models take them, floats (N, C, H, W)."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spreadlab.errors import InputError

Pixels = NDArray[np.uint8]
SPLITS = ("train", "validation", "test")
CHUNK = 1024  # images held in memory at once while a whole split is read


@dataclass(frozen=True)
class ImageSet:
    """A data set's training, validation and test images, in memory or memory-mapped.

    Arguments:
        name: The name under which runs record the data set.
        splits: Bytes (N, H, W, C) under each of the keys "train", "validation" and "test". A
            held-out split that is left out is empty.
        fingerprint: A hash of the pixels and their splits, and of nothing else. The same images
            therefore match wherever and however they are stored. By default it is computed here.
        preprocessing: A description of what was done to the images, for a run's record.
        complete: False if this is only part of the data set.
        shareable: Whether pictures of these images may leave the run directory, as in an upload.
        binarise_afresh: Whether the training pixels are probabilities, from which each batch draws
            new binary images.
    """

    name: str
    splits: dict[str, Pixels]
    fingerprint: str = ""
    preprocessing: str = "none"
    complete: bool = True
    shareable: bool = False
    binarise_afresh: bool = False

    def __post_init__(self) -> None:
        for split, pixels in self.splits.items():
            if pixels.dtype != np.uint8 or pixels.ndim != 4:
                raise InputError(
                    f"The {split} images are {pixels.dtype} with shape {pixels.shape}. Give bytes "
                    "(N, H, W, C): for floats in [0, 1], (255 * x).round().astype('uint8')."
                )
        shapes = {split: pixels.shape[1:] for split, pixels in self.splits.items()}
        if "train" not in shapes or shapes.keys() - SPLITS or len(set(shapes.values())) > 1:
            raise InputError(
                f"The splits' images have the shapes {shapes}. Give images of one shape, under "
                "the keys train, validation and test."
            )
        # A split that is left out is empty.
        splits = {split: self.splits.get(split, self.splits["train"][:0]) for split in SPLITS}
        object.__setattr__(self, "splits", splits)
        object.__setattr__(self, "fingerprint", self.fingerprint or fingerprint(*splits.values()))

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The shape of one image as the models take it, (C, H, W)."""
        _, height, width, channels = self.splits["train"].shape
        return channels, height, width

    def describe(self) -> dict[str, Any]:
        """Return the data set's entry in a run's record, including the size of each split."""
        return {
            "name": self.name,
            "counts": {split: len(pixels) for split, pixels in self.splits.items()},
            "complete": self.complete,
            "preprocessing": self.preprocessing,
            "fingerprint": self.fingerprint,
        }


def fingerprint(*arrays: Pixels) -> str:
    sha = hashlib.sha256()
    for pixels in arrays:
        sha.update(str(pixels.shape).encode())
        for start in range(0, len(pixels), CHUNK):
            sha.update(pixels[start : start + CHUNK].tobytes())
    return sha.hexdigest()[:16]


def first_occurrences(pixels: Pixels) -> NDArray[np.intp]:
    """Return, for each image, the index of the first one with the same pixels.

    >>> first_occurrences(np.uint8([7, 3, 7]).reshape(3, 1, 1, 1)).tolist()
    [0, 1, 0]
    """
    first: dict[bytes, int] = {}
    digests = (hashlib.sha256(image.tobytes()).digest() for image in np.asarray(pixels))
    return np.array([first.setdefault(key, row) for row, key in enumerate(digests)], np.intp)


def fixed_subset(pixels: Pixels, count: int | None) -> Pixels:
    """Choose at most `count` images, the same in every run.

    They are drawn at random because data sets are not stored in random order: the first half of
    MNIST's test split has other writers than the second.
    """
    if count is None or count >= len(pixels):
        return pixels
    # Unlike `default_rng`, `RandomState` promises the same stream in every NumPy release.
    return pixels[np.sort(np.random.RandomState(0).permutation(len(pixels))[:count])]


def to_unit_range(pixels: Pixels | Tensor, device: torch.device | None = None) -> Tensor:
    """Convert bytes (N, H, W, C) to floats (N, C, H, W) in [0, 1], channels-last in memory."""
    stored = pixels if isinstance(pixels, Tensor) else torch.tensor(pixels, device=device)
    return stored.permute(0, 3, 1, 2).float().div_(255)


def batches_of(pixels: Pixels, size: int, device: torch.device) -> Iterator[Tensor]:
    """Yield all the images in order, in batches of floats (N, C, H, W) in [0, 1]."""
    for start in range(0, len(pixels), size):
        yield to_unit_range(pixels[start : start + size], device)


def to_pixels(images: Tensor) -> Pixels:
    """Convert floats (N, C, H, W) to the nearest bytes (N, H, W, C), clamping to [0, 1] first.

    >>> to_pixels(torch.tensor([-0.1, 0.5, 1.02]).view(1, 1, 1, 3)).ravel().tolist()
    [0, 128, 255]
    """
    return images.clamp(0, 1).mul(255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
