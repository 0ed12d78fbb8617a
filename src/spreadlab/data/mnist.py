"""MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges."""

import gzip
import struct
import zlib
from importlib.resources import files
from pathlib import Path

import numpy as np
from torchvision.datasets import MNIST

from spreadlab.data.images import SPLITS, ImageSet, Pixels, fingerprint
from spreadlab.errors import InputError
from spreadlab.files import lock_for

ARCHIVES = ("train-images-idx3-ubyte", "t10k-images-idx3-ubyte")
FULL_COUNTS = (55_000, 5_000, 10_000)
IDX_HEADER = struct.Struct(">4I")
IDX_MAGIC = 2051
SIDE = 28


def load_mnist(root: str | Path, download: bool = True, bundled_sample: bool = False) -> ImageSet:
    """MNIST from `root`, or the 5,000 images that ship with the package.

    The last 5,000 of the 60,000 training images are the validation split.
    """
    splits = _bundled_splits() if bundled_sample else _splits(Path(root).expanduser(), download)
    return ImageSet(
        name="mnist",
        splits=splits,
        fingerprint=fingerprint(*splits.values()),
        preprocessing="none",
        complete=tuple(map(len, splits.values())) == FULL_COUNTS,
        shareable=True,
    )


def _bundled_splits() -> dict[str, Pixels]:
    with files("spreadlab.data").joinpath("mnist_sample.npz").open("rb") as file:
        archive = np.load(file)
        return {split: archive[split] for split in SPLITS}


def _splits(root: Path, download: bool) -> dict[str, Pixels]:
    if download and not all(_find(root, name) for name in ARCHIVES):
        _download(root)
    training, test = (_read(root, name) for name in ARCHIVES)
    boundary = len(training) - len(training) // 12
    return {"train": training[:boundary], "validation": training[boundary:], "test": test}


def _find(root: Path, name: str) -> Path | None:
    folders = (root / "MNIST" / "raw", root / "MNIST", root / "raw", root)
    paths = (folder / f"{name}{suffix}" for folder in folders for suffix in ("", ".gz"))
    return next(filter(Path.is_file, paths), None)


def _download(root: Path) -> None:
    try:
        with lock_for(root / "MNIST"):
            MNIST(root, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(f"MNIST is not in {root}, and its download failed. {_remedy()}") from error


def _remedy() -> str:
    return f"Set data.root to a folder that holds {' and '.join(ARCHIVES)}, gzipped or not."


def _read(root: Path, name: str) -> Pixels:
    path = _find(root, name)
    if path is None:
        raise InputError(f"MNIST's {name} is not in {root}. {_remedy()}")
    damaged = InputError(f"{path} is not a whole MNIST image file. Delete it and get it again.")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, count, height, width = IDX_HEADER.unpack_from(content)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error) as error:
        raise damaged from error
    pixels = np.frombuffer(content, np.uint8, offset=IDX_HEADER.size)
    if (magic, height, width, len(pixels)) != (IDX_MAGIC, SIDE, SIDE, count * SIDE * SIDE):
        raise damaged
    return pixels.reshape(count, SIDE, SIDE, 1)
