"""Binary images, for belief nets. They are stored like any others, as the bytes 0 and 255."""

from dataclasses import replace
from http.client import HTTPException
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from spreadlab.data.images import CHUNK, SPLITS, ImageSet, Pixels, fingerprint
from spreadlab.data.mnist import SIDE, load_fashion_mnist, load_mnist
from spreadlab.errors import InputError
from spreadlab.files import lock_for, user_path

FIXED_URL = "https://www.cs.toronto.edu/~larocheh/public/datasets/binarized_mnist"
FIXED_FILES = tuple(f"binarized_mnist_{part}.amat" for part in ("train", "valid", "test"))
FIXED_SHA256 = (
    "ad693b29f94c14277b095f5238ddefbbdaaae0939789dd2f4f0205278cee3e4d",
    "1de3d397c40fe8eeb33dafd4099a1f665ec01e96d9be234aaeeac8a34930e2e2",
    "e6687bfea3f820c174f33b7865140b2a2dd2930ef786f35d45795fc193b5ab2c",
)
FIXED_COUNTS = (50_000, 10_000, 10_000)
FIXED_REMEDY = f"Set data.root to a folder that holds {', '.join(FIXED_FILES)}, from {FIXED_URL}."


def load_binarized_mnist(
    root: str | Path, download: bool = True, bundled_sample: bool = False
) -> ImageSet:
    """Load the fixed binarisation of MNIST, by Hugo Larochelle and Iain Murray.

    The bundled sample is not part of it, and is binarised here in the same way.
    """
    if bundled_sample:
        sample = load_mnist(root, bundled_sample=True)
        return _with_splits(sample, _drawn_once(sample, SPLITS), "binarised once")
    root = user_path(root)
    parts = [_read_amat(_find_amat(root, name, download)) for name in FIXED_FILES]
    return ImageSet(
        name="binarized_mnist",
        splits=dict(zip(SPLITS, parts, strict=True)),
        complete=tuple(map(len, parts)) == FIXED_COUNTS,
        shareable=True,
    )


def load_dynamic_mnist(
    root: str | Path, download: bool = True, bundled_sample: bool = False
) -> ImageSet:
    return binarised_afresh(load_mnist(root, download, bundled_sample))


def load_dynamic_fashion_mnist(
    root: str | Path, download: bool = True, binary: bool = True
) -> ImageSet:
    """Load Fashion-MNIST, binarised afresh for each batch, or grey if `binary` is false."""
    grey = load_fashion_mnist(root, download)
    return binarised_afresh(grey) if binary else grey


def require_binary(data: ImageSet) -> None:
    if not all(np.isin(data.splits[split], (0, 255)).all() for split in SPLITS[1:]):
        raise InputError(
            f"The {data.name} images are not binary, as a belief net needs. Choose "
            "data=binarized_mnist, data=dynamic_mnist, data=fashion_mnist, data=torchvision "
            "or data=npy, and leave data.binary true."
        )


def binarised_afresh(grey: ImageSet) -> ImageSet:
    """Treat grey levels as probabilities. Binarise the held-out images once, so runs compare."""
    splits = grey.splits | _drawn_once(grey, SPLITS[1:])
    method = "binarised afresh for each batch, and the held-out splits once"
    return replace(_with_splits(grey, splits, method), binarise_afresh=True)


def _drawn_once(grey: ImageSet, splits: tuple[str, ...]) -> dict[str, Pixels]:
    random = np.random.RandomState(0)
    levels = {split: random.randint(255, size=grey.splits[split].shape) for split in splits}
    return {split: (levels[split] < grey.splits[split]) * np.uint8(255) for split in splits}


def _with_splits(data: ImageSet, splits: dict[str, Pixels], method: str) -> ImageSet:
    digest = fingerprint(*splits.values())
    return replace(data, splits=splits, fingerprint=digest, preprocessing=method)


def _find_amat(root: Path, name: str, download: bool) -> Path:
    path = root / "binarized_mnist" / name
    for candidate in (path, root / name):
        if candidate.is_file():
            return candidate
    if not download:
        raise InputError(f"{name} is not in {root}. {FIXED_REMEDY}")
    try:
        with lock_for(path):
            if not path.exists():  # another job may have fetched it while this one waited
                sha256 = FIXED_SHA256[FIXED_FILES.index(name)]
                torch.hub.download_url_to_file(f"{FIXED_URL}/{name}", str(path), sha256)
    except (OSError, HTTPException, RuntimeError) as error:  # a wrong hash is a RuntimeError
        raise InputError(
            f"{name} is not in {root}, and its download failed. {FIXED_REMEDY} Or choose "
            "data=dynamic_mnist."
        ) from error
    return path


def _read_amat(path: Path) -> Pixels:
    damaged = InputError(f"{path} is not rows of 784 numbers. Replace it with a whole copy.")
    try:
        values = np.loadtxt(path, np.float32, ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise damaged from error
    if values.shape[1] != SIDE * SIDE:
        raise damaged
    return binary_bytes(values, path).reshape(-1, SIDE, SIDE, 1)


def binary_bytes(values: NDArray, path: Path) -> Pixels:
    """Convert values that are all 0 or 1, or all 0 or 255, to the bytes 0 and 255."""
    remedy = "Binarise them first, as in numpy.save(FILE, x > 0.5)."
    if values.dtype.kind not in "biuf":
        raise InputError(f"{path} holds values of type {values.dtype}, not numbers. {remedy}")
    on = 255 if values.max() == 255 else 1
    pixels = np.empty(values.shape, np.uint8)
    for start in range(0, len(values), CHUNK):
        chunk = values[start : start + CHUNK]
        if len(wrong := np.argwhere((chunk != 0) & (chunk != on))):
            raise InputError(
                f"The data in {path} are not binary: example {start + wrong[0][0]} has the value "
                f"{chunk[tuple(wrong[0])]:g}. {remedy}"
            )
        pixels[start : start + CHUNK] = (chunk != 0) * np.uint8(255)
    return pixels
