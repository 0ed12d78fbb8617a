"""The base class of the feature networks that score images, and the cache of their features."""

import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from spreadlab.data.images import Pixels, fingerprint, to_unit_range
from spreadlab.files import atomic_write, digest, lock_for

Features = NDArray[np.float32]
GPU_BATCH_SIZE = 200


class FeatureNetwork(ABC):
    """A pretrained network that maps each image to a vector.

    Attributes:
        sha256: The hash of its weights.
        pipeline: A description of how it computes features. It is part of each cache's name, so it
            must change whenever the computation does.
    """

    name: str
    cpu_batch_size: int  # on a CPU, small batches keep the activations in cache
    device = torch.device("cpu")
    sha256: str
    pipeline: str

    @abstractmethod
    def features(self, images: Tensor) -> Tensor:
        """Map colour images (N, 3, H, W) in [0, 1] to features (N, D)."""

    def describe(self) -> dict[str, Any]:
        return {"pipeline": self.pipeline, "weights_sha256": self.sha256}

    def __call__(
        self, pixels: Pixels, batch_size: int | None = None, label: str | None = "Features"
    ) -> Features:
        """Map bytes (N, H, W, 1 or 3) to features (N, D). A `label` shows a progress bar."""
        size = batch_size or (self.cpu_batch_size if self.device.type == "cpu" else GPU_BATCH_SIZE)
        batches = []
        progress = tqdm(
            total=len(pixels), desc=label, unit="image", disable=None if label else True
        )
        with progress, torch.inference_mode(), without_tf32():
            for start in range(0, len(pixels), size):
                images = to_unit_range(pixels[start : start + size], self.device)
                batches.append(self.features(images.expand(-1, 3, -1, -1)).float().cpu().numpy())
                progress.update(len(images))
        return np.concatenate(batches)


def cached_features(
    network: FeatureNetwork, pixels: Pixels, cache_dir: Path, label: str | None = "Reference"
) -> Features:
    """Return `network(pixels)`, cached by the pixels, the weights and the pipeline."""
    name = digest([fingerprint(pixels), network.sha256, network.pipeline])
    path = cache_dir / f"{network.name}-{name}.npz"  # a zip, whose checksum reveals damage
    if (features := _read(path)) is None:
        with lock_for(path):
            if (features := _read(path)) is None:  # another job may have made it meanwhile
                features = network(pixels, label=label)
                with atomic_write(path) as file:
                    np.savez(file, features=features)
    return features


def _read(path: Path) -> Features | None:
    try:
        with np.load(path) as archive:
            return archive["features"]
    except (FileNotFoundError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        return None


@contextmanager
def without_tf32() -> Iterator[None]:
    """Compute float32 in full. TF32, cuDNN's default, keeps only ten bits of each factor.

    `torch.set_float32_matmul_precision` has a CPU round its factors too, which this also undoes.
    """
    libraries: Any = torch.backends
    backends = [libraries.cudnn.conv, libraries.cuda.matmul, libraries.mkldnn.matmul]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
