"""A folder of a user's own images."""

import hashlib
import logging
import os
import unicodedata
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from pathlib import Path

import numpy as np

from spreadlab.data.cache import cached_images, read_cache
from spreadlab.data.decoding import decode_picture, inspect_pictures, listing_unreadable
from spreadlab.data.images import SPLITS, ImageSet, Pixels, first_occurrences
from spreadlab.data.pictures import find_pictures
from spreadlab.errors import ArgumentError, InputError, is_number, require_count
from spreadlab.files import digest, user_path

log = logging.getLogger(__name__)

SIZES = (32, 64, 128)
PREPROCESSING = "upright, sRGB, opaque, centre crop, antialiased bilinear resize"
DECODER_VERSION = 2  # part of each cache's name: raise it if any file's pixels would change
SPLIT_BY_TENTH = 8 * ("train",) + ("validation", "test")


def load_folder(
    path: str | Path | None, cache_dir: str | Path, size: int = 64, max_per_split: int | None = None
) -> ImageSet:
    """Load your own images from a folder and its subfolders, as colour squares.

    Each is cropped about its centre and resized. A hash of its path within the folder chooses its
    split: about a tenth go to validation, and a tenth to test. Duplicates share one split.

    Arguments:
        path: The folder.
        cache_dir: Where the resized images are stored, so that they are decoded only once.
        size: The side of a square in pixels: 32, 64 or 128.
        max_per_split: The most images in each split. None is all of them.

    Returns:
        The three splits, each as memory-mapped bytes (N, size, size, 3).
    """
    if path is None:
        raise InputError("image_folder needs a folder of images. Add data.path=DIR.")
    if not (is_number(size, Integral) and size in SIZES):
        raise ArgumentError("size", f"is {size!r}. Set it to 32, 64 or 128.")
    if max_per_split is not None:
        require_count("max_per_split", max_per_split, at_least=2)
    folder, cache_dir = user_path(path), user_path(cache_dir)
    shape = (int(size), int(size), 3)
    # Sort by hash, not by name, so that `max_per_split` draws from every subfolder.
    found = sorted(find_pictures(folder), key=lambda file: (_hash_of(file, folder), file))
    rows, _ = _by_split(found, folder, max_per_split)
    files = [found[row] for row in rows]
    pixels, checksum = _cached_pictures(files, found, cache_dir, shape)

    rows, counts = _by_split(_originals(files, pixels), folder, max_per_split)
    if rows != list(range(len(files))):
        log.info("Some images are duplicates. Each joins the split of its original.")
        regrouped = cache_dir / f"folder-{digest([checksum, shape, rows])}.bin"
        pixels, checksum = cached_images(regrouped, rows, pixels.__getitem__, shape)
    if counts[0] < 2:
        raise InputError(
            f"Training needs at least 2 images, but {folder} has {counts[0]} outside the held-out "
            "splits. Add some."
        )
    return ImageSet(
        name="folder",
        splits=dict(zip(SPLITS, np.split(pixels, np.cumsum(counts[:-1])), strict=True)),
        fingerprint=digest([checksum, counts]),
        preprocessing=f"{PREPROCESSING} to {size}x{size}",
        complete=len(pixels) == len(found),
        shareable=False,
    )


def _cached_pictures(
    files: Sequence[Path],
    whole_folder: Sequence[Path],
    cache_dir: Path,
    shape: tuple[int, int, int],
) -> tuple[Pixels, str]:
    """Return `files` resized to (H, W, C), and their checksum. A changed folder is read anew."""
    name = digest(
        [DECODER_VERSION, shape, len(files), [_version_of(file) for file in whole_folder]]
    )
    cache = cache_dir / f"folder-{name}.bin"
    if found := read_cache(cache, len(files), shape):
        return found
    with listing_unreadable(files):
        decode = partial(decode_picture, shape=shape, depth=inspect_pictures(files, whole_folder))
        return cached_images(cache, files, decode, shape)


def _by_split(files: Sequence[Path], folder: Path, most: int | None) -> tuple[list[int], list[int]]:
    """Return the indices of up to `most` files of each split, split by split, and their counts."""
    splits = [SPLIT_BY_TENTH[_hash_of(file, folder) % 10] for file in files]
    parts = [[row for row, own in enumerate(splits) if own == split][:most] for split in SPLITS]
    return [row for part in parts for row in part], [len(part) for part in parts]


def _originals(files: Sequence[Path], pixels: Pixels) -> list[Path]:
    """Find each file's original: the file with the shortest path among those with its pixels.

    A copy is usually called "a (1).jpg" or "backup/a.jpg", so adding one does not change the split
    of "a.jpg".
    """
    groups = first_occurrences(pixels).tolist()
    shortest: dict[int, Path] = {}
    for row in sorted(range(len(files)), key=lambda row: (len(str(files[row])), str(files[row]))):
        shortest.setdefault(groups[row], files[row])
    return [shortest[group] for group in groups]


def _hash_of(file: Path, folder: Path) -> int:
    """Hash a file's path within the folder, which decides its split.

    Adding other files or moving the folder then changes no split. The suffix is left out, so that
    one picture in two formats always falls in one split.
    """
    name = unicodedata.normalize("NFC", file.relative_to(folder).with_suffix("").as_posix())
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest())


def _version_of(file: Path) -> tuple[str, int, int]:
    status = file.stat() if file.is_file() else file.lstat()
    return str(file.absolute()), status.st_size, status.st_mtime_ns
