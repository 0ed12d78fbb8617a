"""A user's own images, as one array in a `.npy` file."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spreadlab.data.binary import binary_bytes
from spreadlab.data.images import CHUNK, SPLITS, ImageSet, Pixels, fingerprint
from spreadlab.errors import InputError

CHANNELS = (1, 3)
MAX_VALUES = 2**32
MAX_IN_AN_IMAGE = 256 * 256 * 3
MIN_WHITE = 32  # whole numbers that all stay below this are not bytes, but levels or labels
MAX_COLUMNS = 2**16
SLACK = 1e-3  # arithmetic can leave a float just outside its range
MIN_ROWS = 20  # two for each held-out split


def load_array(path: str | Path | None, binary: bool = False) -> ImageSet:
    """Load your own images from a `.npy` file.

    They are shuffled in a fixed order. A tenth of them becomes the validation split, and another
    tenth the test split.

    Arguments:
        path: A file of at least 20 images, as bytes or as floats in [0, 1]. The shape is (N, H, W),
            or (N, H, W, C) or (N, C, H, W) with 1 or 3 channels, or (N, D) for flattened grey
            squares.
        binary: Whether to require binary data, as a belief net does. The shape is then (N, H, W),
            or (N, D) for any D.

    Returns:
        The three splits, each as bytes (N, H, W, C).
    """
    if binary:
        return load_binary_array(path)
    array, path = open_array(path)
    images = _channels_last(array, path)
    scale = np.float32(255 / _white_level(images, path))
    order = shuffled_rows(len(images))
    pixels = np.empty(images.shape, np.uint8)
    for start in range(0, len(order), CHUNK):
        pixels[start : start + CHUNK] = (scale * images[order[start : start + CHUNK]]).round()
    return split_in_tenths(pixels, "npy", "rounded to bytes, split 80/10/10 at random")


def _channels_last(array: NDArray, path: Path) -> NDArray:
    """Return a view of `array` as (N, H, W, C)."""
    has = f"{path} has shape {array.shape}."
    match array.shape:
        case (count, values) if math.isqrt(values) ** 2 == values:
            images = array.reshape(count, math.isqrt(values), math.isqrt(values), 1)
        case (_, rows, columns) if rows not in CHANNELS and columns not in CHANNELS:
            images = array[..., None]
        case (_, first, _, last) if last in CHANNELS and first not in CHANNELS:
            images = array
        case (_, first, _, last) if first in CHANNELS and last not in CHANNELS:
            images = array.transpose(0, 2, 3, 1)
        case _:
            raise InputError(
                f"{has} Save images as (N, H, W), or as (N, H, W, C) or (N, C, H, W) with 1 or 3 "
                "channels."
            )
    if len(images) < MIN_ROWS or not images.size:
        raise InputError(f"{has} It needs at least {MIN_ROWS} images, along its first axis.")
    if images.size > MAX_VALUES or images[0].size > MAX_IN_AN_IMAGE:
        raise InputError(
            f"{has} The limit is {MAX_IN_AN_IMAGE:,} values an image and {MAX_VALUES:,} in all. "
            "Shrink the images, or save fewer."
        )
    return images


def _white_level(images: NDArray, path: Path) -> int:
    """Return the value that means white: 1, or 255 for bytes, even if they are stored as floats."""
    if images.dtype.kind not in "biuf":
        raise InputError(f"{path} holds values of type {images.dtype}. Save bytes or floats.")
    low, high = float(images.min()), float(images.max())
    if not math.isfinite(low + high):
        raise InputError(f"{path} holds NaN or infinity. Replace those values, or their images.")
    if low == high:
        raise InputError(f"Every value in {path} is {low:g}, so there is nothing to learn.")
    if low >= -SLACK and high <= 1 + SLACK:
        return 1
    chunks = (images[start : start + CHUNK] for start in range(0, len(images), CHUNK))
    in_range = low >= 0 and MIN_WHITE <= high <= 255
    if in_range and (images.dtype.kind != "f" or not any((chunk % 1).any() for chunk in chunks)):
        return 255
    raise InputError(
        f"The values in {path} run from {low:g} to {high:g}. Save bytes with 255 for white, or "
        "floats in [0, 1], such as (x - x.min()) / (x.max() - x.min())."
    )


def open_array(path: str | Path | None) -> tuple[NDArray, Path]:
    """Return the file's array, memory-mapped, and its expanded path."""
    if path is None:
        raise InputError("data=npy needs a file. Add data.path=FILE.npy.")
    path = Path(str(path)).expanduser()
    try:
        return np.lib.format.open_memmap(path, mode="r"), path
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"There is no file {path}. Set data.path to a .npy file.") from None
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} is not a whole .npy file of numbers. Save one array with numpy.save."
        ) from error


def shuffled_rows(count: int) -> NDArray[np.intp]:
    """Return a permutation of `count` rows that is the same in every run."""
    return np.random.RandomState(0).permutation(count)


def split_in_tenths(shuffled: Pixels, name: str, preprocessing: str) -> ImageSet:
    """Split `shuffled`, with its last two tenths as the validation and the test split."""
    held_out = len(shuffled) // 10
    parts = np.split(shuffled, [-2 * held_out, -held_out])
    return ImageSet(
        name=name,
        splits=dict(zip(SPLITS, parts, strict=True)),
        fingerprint=fingerprint(*parts),
        preprocessing=preprocessing,
        complete=True,
        shareable=False,
    )


def load_binary_array(path: str | Path | None) -> ImageSet:
    """Load a `.npy` file with one binary example a row. Each held-out split is a fixed tenth."""
    array, path = open_array(path)
    rows, columns = _picture_size(array.shape, path)
    pixels = binary_bytes(array, path).reshape(len(array), rows, columns, 1)
    shuffled = pixels[shuffled_rows(len(pixels))]
    return split_in_tenths(shuffled, path.stem, "split 80/10/10 at random")


def _picture_size(shape: tuple[int, ...], path: Path) -> tuple[int, int]:
    """Choose the rows and columns in which to draw an example. A vector is square if it can be."""
    sides = [side for side in shape[1:] if side != 1]
    if len(sides) not in (1, 2) or 0 in sides or shape[0] < MIN_ROWS:
        raise InputError(
            f"{path} has shape {shape}. It needs at least {MIN_ROWS} examples, "
            "shaped (N, D) or (N, H, W)."
        )
    if math.prod(shape) > MAX_VALUES or math.prod(sides) > MAX_COLUMNS:
        raise InputError(
            f"{path} has shape {shape}. The limit is {MAX_COLUMNS:,} values an example and "
            f"{MAX_VALUES:,} in all."
        )
    if len(sides) == 2:
        return sides[0], sides[1]
    side = math.isqrt(sides[0])
    return (side, side) if side * side == sides[0] else (1, sides[0])
