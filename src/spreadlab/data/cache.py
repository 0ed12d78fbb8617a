"""Preprocessed images, decoded once into a file and memory-mapped from then on."""

import hashlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from tqdm import tqdm

from spreadlab.data.images import CHUNK, Pixels
from spreadlab.files import atomic_write, lock_for

Item = TypeVar("Item")
DIGEST_BYTES = hashlib.sha256().digest_size


def cached_images(
    path: Path, items: Sequence[Item], decode: Callable[[Item], Pixels], shape: tuple[int, int, int]
) -> tuple[Pixels, str]:
    """The decoded `items`, each shaped (H, W, C), mapped from `path`; and their SHA-256.

    The file holds the raw pixels and then their digest, so one rename publishes both. `path` must
    be named after everything that determines its content.
    """
    pixel_bytes = len(items) * math.prod(shape)

    def is_whole() -> bool:
        return path.exists() and path.stat().st_size == pixel_bytes + DIGEST_BYTES

    if not is_whole():
        with lock_for(path):
            if not is_whole():  # another job may have built it while this one waited
                _write(path, items, decode)
    pixels = np.memmap(path, np.uint8, "r", shape=(len(items), *shape))
    return pixels, np.fromfile(path, np.uint8, offset=pixel_bytes).tobytes().hex()


def _write(path: Path, items: Sequence[Item], decode: Callable[[Item], Pixels]) -> None:
    sha = hashlib.sha256()
    with (
        atomic_write(path) as file,
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
        tqdm(total=len(items), desc="Caching images", unit="image", disable=None) as progress,
    ):
        for start in range(0, len(items), CHUNK):
            chunk = np.stack(list(pool.map(decode, items[start : start + CHUNK])))
            sha.update(chunk.data)
            file.write(chunk.data)
            progress.update(len(chunk))
        file.write(sha.digest())
