"""A user's own images, as one array in a `.npy` or `.npz` file."""

import logging
import math
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spreadlab.data.binary import binary_bytes
from spreadlab.data.images import CHUNK, SPLITS, ImageSet, Pixels, first_occurrences
from spreadlab.errors import InputError
from spreadlab.files import user_path

log = logging.getLogger(__name__)

CHANNELS = (1, 3)
MIN_EXAMPLES = 20  # two for each held-out split
MAX_VALUES = 2**32
MAX_IN_AN_IMAGE = 256 * 256 * 3
MAX_IN_A_BINARY_EXAMPLE = 2**16
MIN_WHITE = 32  # whole numbers that all stay below this are not bytes, but levels or labels
SLACK = 1e-3  # arithmetic can leave a float just outside its range
MIN_BITS_TO_GROUP = 64  # shorter binary examples repeat by chance, and how often is to be learned


def load_array(
    path: str | Path | None, binary: bool = False, group_duplicates: bool | None = None
) -> ImageSet:
    """Load your own images from a `.npy` file, or an `.npz` file with one array of images.

    They are shuffled in a fixed order. A tenth of them becomes the validation split, and another
    tenth the test split.

    Arguments:
        path: A file of at least 20 images, as bytes or as floats in [0, 1]. The shape is (N, H, W),
            or (N, H, W, C) or (N, C, H, W) with 1 or 3 channels, or (N, D) for flattened grey
            squares.
        binary: Whether to require binary data, as a belief net does. The shape is then (N, H, W),
            or (N, D) for any D.
        group_duplicates: Whether identical images share one split. By default they do, unless
            repeats are part of the distribution: if fewer than 20 images are distinct, or binary
            examples have fewer than 64 values.

    Returns:
        The three splits, each as bytes (N, H, W, C).
    """
    if path is None:
        raise InputError("data=npy needs a file. Add data.path=FILE.npy.")
    path = user_path(path)
    array = read_array(path)
    images = _binary_layout(array, path) if binary else channels_last(array, path)
    limit = MAX_IN_A_BINARY_EXAMPLE if binary else MAX_IN_AN_IMAGE
    if len(images) < MIN_EXAMPLES or not images.size:
        raise InputError(
            f"{path} has shape {array.shape}. It needs at least {MIN_EXAMPLES} examples, along its "
            "first axis."
        )
    if images.size > MAX_VALUES or images[0].size > limit:
        raise InputError(
            f"{path} has shape {array.shape}. The limit is {limit:,} values an example and "
            f"{MAX_VALUES:,} in all. Shrink the examples, or save fewer."
        )
    order = np.random.RandomState(0).permutation(len(images))
    if binary:
        pixels = binary_bytes(images, path)[order]
    else:
        pixels, white = np.empty(images.shape, np.uint8), white_level(images, path)
        for start in range(0, len(order), CHUNK):
            pixels[start : start + CHUNK] = as_bytes(images[order[start : start + CHUNK]], white)
    if group_duplicates is None and binary and pixels[0].size < MIN_BITS_TO_GROUP:
        group_duplicates = False
    splits = _split_in_tenths(pixels, group_duplicates)
    method = "split 80/10/10 at random"
    if binary:
        return ImageSet(path.stem, splits, preprocessing=method)
    return ImageSet("npy", splits, preprocessing=f"rounded to bytes, {method}")


def read_array(path: Path) -> NDArray:
    """Memory-map a `.npy` file, or read the images in an `.npz` file. Nothing is unpickled."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Set data.path to a .npy file.")
    try:
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            return content
        arrays = {}
        with content:
            for name in content:
                with suppress(ValueError):  # an array of objects, such as file names
                    arrays[name] = np.asarray(content[name])
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not a whole .npy or .npz file of numbers. Save one array with numpy.save."
        ) from error
    # Labels beside the images have one axis, or two if they are one-hot.
    found = [array for array in arrays.values() if array.ndim > 2]
    found = found or [array for array in arrays.values() if array.ndim == 2]
    if len(found) != 1:
        listed = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"{path} holds {listed or 'no numbers'}. Save just one array of images.")
    return found[0]


def channels_last(array: NDArray, path: Path) -> NDArray:
    """Return a view of `array` as (N, H, W, C)."""
    match array.shape:
        case (count, values) if math.isqrt(values) ** 2 == values:
            return array.reshape(count, math.isqrt(values), math.isqrt(values), 1)
        case (_, rows, columns) if rows not in CHANNELS and columns not in CHANNELS:
            return array[..., None]
        case (_, first, _, last) if last in CHANNELS and first not in CHANNELS:
            return array
        case (_, first, _, last) if first in CHANNELS and last not in CHANNELS:
            return array.transpose(0, 2, 3, 1)
    raise InputError(
        f"{path} has shape {array.shape}. Save images as (N, H, W), or as (N, H, W, C) or "
        "(N, C, H, W) with 1 or 3 channels."
    )


def white_level(images: NDArray, path: Path) -> int:
    """Return the value that means white: 1, or 255 for bytes, even if they are stored as floats."""
    if images.dtype.kind not in "biuf":
        raise InputError(f"{path} holds values of type {images.dtype}. Save bytes or floats.")
    if not images.size:
        raise InputError(f"{path} holds no images.")
    low, high = float(images.min()), float(images.max())
    if not math.isfinite(low + high):
        raise InputError(f"{path} holds NaN or infinity. Replace those values, or their images.")
    if low == high:
        raise InputError(f"Every value in {path} is {low:g}, so its images are blank.")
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


def as_bytes(images: NDArray, white: int) -> Pixels:
    return (np.float32(255 / white) * images).round().astype(np.uint8)


def _binary_layout(array: NDArray, path: Path) -> NDArray:
    """Reshape binary examples to (N, H, W, 1), for pictures. A vector is square if it can be."""
    sides = [side for side in array.shape[1:] if side != 1]
    if len(sides) not in (1, 2):
        raise InputError(f"{path} has shape {array.shape}. Save it shaped (N, D) or (N, H, W).")
    if len(sides) == 1:
        side = math.isqrt(sides[0])
        sides = [side, side] if side * side == sides[0] else [1, sides[0]]
    return array.reshape(len(array), *sides, 1)


def _split_in_tenths(shuffled: Pixels, group_duplicates: bool | None) -> dict[str, Pixels]:
    """Hold out the last two tenths of the distinct images. Their duplicates go with them."""
    groups = np.arange(len(shuffled))
    if group_duplicates is not False:
        distinct, ranks = np.unique(first_occurrences(shuffled), return_inverse=True)
        if len(distinct) >= MIN_EXAMPLES:
            groups = ranks
        elif group_duplicates:
            raise InputError(
                f"Only {len(distinct)} images are distinct, and splitting them needs "
                f"{MIN_EXAMPLES}. Add some, or set data.group_duplicates=false."
            )
        else:
            log.warning("Only %d images are distinct, so the splits share them.", len(distinct))
    count = groups.max() + 1
    if count < len(shuffled):
        log.info("Some images are duplicates. Each joins the split of its original.")
        order = np.argsort(groups, kind="stable")
        shuffled, groups = shuffled[order], groups[order]
    boundaries = np.searchsorted(groups, [count - 2 * (count // 10), count - count // 10])
    return dict(zip(SPLITS, np.split(shuffled, boundaries), strict=True))
