"""Finding a folder's pictures, and reading them a batch at a time with nothing written to disk."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from spreadlab.data.array import as_bytes, channels_last, read_array, white_level
from spreadlab.data.decoding import (
    SUFFIXES_BY_FORMAT,
    decode_as_stored,
    decode_picture,
    fit_picture,
    inspect_pictures,
    listing_unreadable,
)
from spreadlab.data.images import Pixels
from spreadlab.errors import InputError

log = logging.getLogger(__name__)

SUFFIXES = {suffix for suffixes in SUFFIXES_BY_FORMAT.values() for suffix in suffixes}
SYSTEM_NAMES = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "lost+found"}
RUN_MARKER = "fingerprints.json"  # marks run directories, whose pictures are not data
ARRAY_SUFFIXES = (".npy", ".npz")
BATCH_BYTES = 2**26


class Pictures:
    """A random choice of up to `most` of the pictures in a folder, or in a `.npy` or `.npz` file.

    With an `image_shape` (C, H, W), they are fitted to it as for training. Without one, they are
    read as pytorch-fid reads them. Their headers, or an array's values, are checked up front.
    """

    def __init__(
        self, source: Path, image_shape: Sequence[int] | None, most: int | None, seed: int
    ):
        self.shape = (image_shape[1], image_shape[2], image_shape[0]) if image_shape else None
        if source.suffix.lower() in ARRAY_SUFFIXES and source.is_file():
            images = channels_last(read_array(source), source)
            self.rows, self.files = _choose(len(images), most, seed), []
            self._decode = partial(self._from_array, images, white_level(images, source))
        else:
            found = find_pictures(source)
            self.rows = _choose(len(found), most, seed)
            self.files = [found[row] for row in self.rows]
            with listing_unreadable(self.files):
                self._decode = partial(self._from_file, found, inspect_pictures(self.files, found))

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self) -> Iterator[Pixels]:
        """Yield bytes (N, H, W, C). A batch ends when it is full, or the pictures' size changes."""
        batch: list[Pixels] = []
        for picture in self._decoded():
            is_full = (len(batch) + 1) * picture.nbytes > BATCH_BYTES
            if batch and (is_full or picture.shape != batch[0].shape):
                yield np.stack(batch)
                batch = []
            batch.append(picture)
        yield np.stack(batch)

    def _decoded(self) -> Iterator[Pixels]:
        # A thread holds a whole photograph, so only a few are read ahead.
        threads = min(4, torch.get_num_threads())
        with listing_unreadable(self.files), ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(self), threads):
                yield from pool.map(self._decode, self.rows[start : start + threads])

    def _from_file(self, files: list[Path], depth: int, row: int) -> Pixels:
        if self.shape:
            return decode_picture(files[row], self.shape, depth)
        return decode_as_stored(files[row], depth)

    def _from_array(self, images: NDArray, white: int, row: int) -> Pixels:
        stored = as_bytes(images[row], white)
        rgb = np.broadcast_to(stored, (*stored.shape[:2], 3)).copy()
        return fit_picture(Image.fromarray(rgb), self.shape) if self.shape else rgb


def _choose(count: int, most: int | None, seed: int) -> list[int]:
    return sorted(np.random.RandomState(seed).permutation(count)[:most].tolist())


def find_pictures(folder: Path) -> list[Path]:
    """List the pictures at or below `folder` in order of path, without hidden and system files."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that holds the images.")
    files = sorted(_files_under(folder, set()), key=Path.as_posix)
    others = Counter(path.suffix.lower() for path in files if path.suffix.lower() not in SUFFIXES)
    listed = ", ".join(f"{n} {suffix or 'without a suffix'}" for suffix, n in others.most_common(5))
    pictures = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not pictures:
        raise InputError(
            f"There are no JPEG, PNG, HEIC, AVIF, WebP, BMP, GIF, TIFF or PPM images in {folder}."
            + (f" Its files are: {listed}." if others else "")
        )
    if others:
        log.info("Leaving out files of other kinds: %s.", listed)
    return pictures


def _files_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())  # links are followed, but not in circles
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = Path(entry)
        if entry.name.startswith(".") or entry.name.lower() in SYSTEM_NAMES:
            continue
        try:
            if not entry.is_dir():
                yield path
            elif path.resolve() not in visited and not (path / RUN_MARKER).exists():
                yield from _files_under(path, visited)
        except PermissionError:
            log.warning("Leaving out %s, which may not be read.", path)
