"""A folder's pictures for the commands, read a batch at a time and never written to disk."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from spreadlab.data.decoding import decode_as_stored, decode_picture, inspect_pictures
from spreadlab.data.image_files import find_pictures, listing_unreadable
from spreadlab.data.images import Pixels

BATCH_BYTES = 2**26


class Pictures:
    """A random choice of up to `most` of a folder's pictures. Their headers are checked up front.

    With an `image_shape` (C, H, W), they are fitted to it as for training. Without one, they are
    read as pytorch-fid reads them.
    """

    def __init__(
        self, folder: Path, image_shape: Sequence[int] | None, most: int | None, seed: int
    ):
        found = find_pictures(folder)
        rows = np.sort(np.random.RandomState(seed).permutation(len(found))[:most])
        self.files = [found[row] for row in rows]
        self.image_shape = image_shape
        with listing_unreadable(self.files):
            self.depth = inspect_pictures(self.files, found)

    def __len__(self) -> int:
        return len(self.files)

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
            for start in range(0, len(self.files), threads):
                yield from pool.map(self._decode, self.files[start : start + threads])

    def _decode(self, path: Path) -> Pixels:
        if not self.image_shape:
            return decode_as_stored(path, self.depth)
        channels, rows, columns = self.image_shape
        return decode_picture(path, (rows, columns, channels), self.depth)
