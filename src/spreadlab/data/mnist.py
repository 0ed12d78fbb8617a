"""MNIST and Fashion-MNIST, which share a file format.

MNIST is by Yann LeCun, Corinna Cortes and Christopher Burges. Fashion-MNIST is by Han Xiao, Kashif
Rasul and Roland Vollgraf.
"""

import gzip
import struct
import tempfile
import zlib
from http.client import HTTPException
from importlib.resources import files
from pathlib import Path

import numpy as np

from spreadlab.data.images import SPLITS, ImageSet, Pixels
from spreadlab.errors import InputError
from spreadlab.files import lock_for, user_path

ARCHIVES = ("train-images-idx3-ubyte", "t10k-images-idx3-ubyte")
FULL_COUNTS = (55_000, 5_000, 10_000)
IDX_HEADER = struct.Struct(">4I")
IDX_MAGIC = 2051
SIDE = 28


def load_mnist(root: str | Path, download: bool = True, bundled_sample: bool = False) -> ImageSet:
    """Load MNIST. The last 5,000 of its 60,000 training images become the validation split.

    Arguments:
        root: A folder that holds the IDX files, gzipped or not, directly or in `MNIST/raw`.
        download: Whether to download them into `root` if they are missing.
        bundled_sample: Whether to ignore `root`, and use the 5,000 images that ship with the
            package.

    Returns:
        The three splits, each as bytes (N, 28, 28, 1).

    >>> load_mnist("data", bundled_sample=True).image_shape
    (1, 28, 28)
    """
    if bundled_sample:
        return _image_set("mnist", _bundled_splits())
    root = user_path(root)
    folders = [root / "MNIST" / "raw", root / "MNIST", root / "raw", root]
    return _image_set("mnist", _splits("MNIST", root, folders, download))


def load_fashion_mnist(root: str | Path, download: bool = True) -> ImageSet:
    """Load Fashion-MNIST. Its files have MNIST's names, so they must be in `root/FashionMNIST`."""
    root = user_path(root)
    folders = [root / "FashionMNIST" / "raw", root / "FashionMNIST"]
    return _image_set("fashion_mnist", _splits("FashionMNIST", root, folders, download))


def _image_set(name: str, splits: dict[str, Pixels]) -> ImageSet:
    return ImageSet(
        name=name,
        splits=splits,
        complete=tuple(map(len, splits.values())) == FULL_COUNTS,
        shareable=True,
    )


def _bundled_splits() -> dict[str, Pixels]:
    with files("spreadlab.data").joinpath("mnist_sample.npz").open("rb") as file:
        archive = np.load(file)
        return {split: archive[split] for split in SPLITS}


def _splits(name: str, root: Path, folders: list[Path], download: bool) -> dict[str, Pixels]:
    holder = "a folder" if root in folders else f"a folder with a subfolder {name}"
    remedy = f"Set data.root to {holder} that holds {' and '.join(ARCHIVES)}, gzipped or not."
    if download and not all(_find(folders, archive) for archive in ARCHIVES):
        try:
            with lock_for(root / name):
                # Another job may have fetched them while this one waited.
                if not all(_find(folders, archive) for archive in ARCHIVES):
                    _download(name, root)
        except (OSError, HTTPException, RuntimeError) as error:
            raise InputError(
                f"{name} is not in {root}, and its download failed. {remedy}"
            ) from error
    parts = []
    for archive in ARCHIVES:
        if (path := _find(folders, archive)) is None:
            raise InputError(f"{name}'s {archive} is not in {root}. {remedy}")
        parts.append(_read(path))
    return with_validation_split(*parts)


def with_validation_split(training: Pixels, test: Pixels) -> dict[str, Pixels]:
    """Hold out the last twelfth of the training images, as is usual for MNIST."""
    boundary = len(training) - len(training) // 12
    return {"train": training[:boundary], "validation": training[boundary:], "test": test}


def _download(name: str, root: Path) -> None:
    """Download through a temporary folder: torchvision leaves a file that fails its checksum."""
    from torchvision import datasets  # it takes seconds, and only a download needs it

    with tempfile.TemporaryDirectory(dir=root, prefix=".download-") as scratch:
        getattr(datasets, name)(Path(scratch), download=True)
        for path in sorted(Path(scratch).glob("*/raw/*")):
            target = root / path.relative_to(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            if not target.exists():
                path.rename(target)


def _find(folders: list[Path], name: str) -> Path | None:
    paths = (folder / f"{name}{suffix}" for folder in folders for suffix in ("", ".gz"))
    return next(filter(Path.is_file, paths), None)


def _read(path: Path) -> Pixels:
    damaged = InputError(f"{path} is not a whole MNIST image file. Replace it with a whole copy.")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, count, height, width = IDX_HEADER.unpack_from(content)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error) as error:
        raise damaged from error
    pixels = np.frombuffer(content, np.uint8, offset=IDX_HEADER.size)
    if (magic, height, width, len(pixels)) != (IDX_MAGIC, SIDE, SIDE, count * SIDE * SIDE):
        raise damaged
    return pixels.reshape(count, SIDE, SIDE, 1)
