"""A folder of a user's own images."""

import hashlib
import os
import unicodedata
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from spreadlab.data.cache import cached_images
from spreadlab.data.image_files import check_headers, decode_picture, find_pictures
from spreadlab.data.images import SPLITS, ImageSet, Pixels
from spreadlab.errors import InputError, require_count
from spreadlab.files import digest

SIZES = (32, 64, 128)
PREPROCESSING = "upright, on white, centre crop, antialiased bilinear resize"
SPLIT_BY_TENTH = 8 * ("train",) + ("validation", "test")


def load_folder(
    path: str | Path | None, cache_dir: str | Path, size: int = 64, max_per_split: int | None = None
) -> ImageSet:
    """Colour squares of `size` pixels, about a tenth of them in each held-out split."""
    if path is None:
        raise InputError("image_folder needs a folder of images. Add data.path=DIR.")
    if not isinstance(size, int) or size not in SIZES:
        raise InputError(f"data.size is {size!r}. Set it to 32, 64 or 128.")
    if max_per_split is not None:
        require_count("data.max_per_split", max_per_split, at_least=2)
    folder = Path(str(path)).expanduser()
    # By hash and not by name, so that `max_per_split` does not take one subfolder alone.
    found = sorted((_hash_of(file, folder), file) for file in find_pictures(folder))
    parts = [
        [file for number, file in found if SPLIT_BY_TENTH[number % 10] == split][:max_per_split]
        for split in SPLITS
    ]
    pixels, checksum = cached_pictures(
        [f for part in parts for f in part], cache_dir, (3, size, size)
    )
    counts = [len(part) for part in parts]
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


def cached_pictures(
    files: Sequence[Path], cache_dir: str | Path, image_shape: Sequence[int]
) -> tuple[Pixels, str]:
    """`files` fitted to (C, H, W), and their checksum. A change to any of them renews the cache."""
    channels, rows, columns = image_shape
    shape = (rows, columns, channels)
    name = digest([PREPROCESSING, shape, [_version_of(file) for file in files]])
    cache = Path(cache_dir).expanduser() / f"folder-{name}.bin"
    if not cache.exists():
        check_headers(files)
    return cached_images(cache, files, partial(decode_picture, shape=shape), shape)


def _hash_of(file: Path, folder: Path) -> int:
    """Of the path within the folder, so that no other file and no move changes an image's split.

    The suffix is left out, so that one picture in two formats is never on both sides of the split.
    """
    name = unicodedata.normalize("NFC", file.relative_to(folder).with_suffix("").as_posix())
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest())


def _version_of(file: Path) -> tuple[str, int, int]:
    if not file.is_file():
        raise InputError(f"{file} is a broken link, or not an ordinary file. Replace or remove it.")
    status = file.stat()
    return str(file.absolute()), status.st_size, status.st_mtime_ns
