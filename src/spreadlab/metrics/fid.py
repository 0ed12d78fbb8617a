"""The Fréchet Inception distance and the scores beside it, under one recorded protocol."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spreadlab.data.images import ImageSet, Pixels, fingerprint, fixed_subset
from spreadlab.errors import InputError, require_count
from spreadlab.files import atomic_write, digest, lock_for
from spreadlab.metrics.frechet import frechet_distance
from spreadlab.metrics.inception import InceptionFeatures
from spreadlab.metrics.kernel import kernel_distance
from spreadlab.metrics.precision_recall import precision_and_recall

# Part of each cache's name: a change to how features are computed must change this text.
PIPELINE = "8-bit images, bilinear resize to 299x299, pytorch-fid pool3 features in float32"

Features = NDArray[np.float32]
Moments = tuple[NDArray[np.float64], NDArray[np.float64]]


class FID:
    """Scores `samples` generated images against up to `references` images of one split.

    Real and generated images take the same path, as bytes. The features of the real ones are
    cached under a name made from their pixels, the weights and the pipeline.
    """

    def __init__(
        self,
        inception: InceptionFeatures,
        data: ImageSet,
        split: str,
        samples: int,
        references: int | None,
        cache_dir: str | Path,
    ):
        require_count("fid.samples", samples, at_least=2)
        if references is not None:
            require_count("fid.references", references, at_least=2)
        if len(data.splits[split]) < 2:
            raise InputError(
                f"FID needs at least 2 images in the {split} split, but there are "
                f"{len(data.splits[split])}. Add some, change fid.split or set fid.enabled=false."
            )
        self.inception = inception
        self.split = split
        self.samples = samples
        self.cache_dir = Path(cache_dir).expanduser()
        self.cache_dir.mkdir(parents=True, exist_ok=True)
        self.reference_images = fixed_subset(data.splits[split], references)
        self.floor_images = fixed_subset(data.splits["train"], samples)

    def scores(self, generated: Pixels) -> dict[str, float]:
        """FID, with KID, precision and recall from the same features."""
        return compare(self.inception(generated, label="FID: samples"), self._reference)

    def floor(self) -> float:
        """What a perfect model would score at these counts: the FID of training images."""
        floor = cached_features(self.inception, self.floor_images, self.cache_dir, "FID: floor")
        return _fid(floor, self._reference)

    def protocol(self) -> dict[str, Any]:
        return {
            "split": self.split,
            "samples": self.samples,
            "references": len(self.reference_images),
            "floor_samples": len(self.floor_images),
            **describe_pipeline(self.inception),
        }

    @cached_property
    def _reference(self) -> Features:
        return cached_features(self.inception, self.reference_images, self.cache_dir)


def describe_pipeline(inception: InceptionFeatures) -> dict[str, Any]:
    return {
        "pipeline": _pipeline_of(inception),
        "weights_sha256": inception.sha256,
        "official_weights": inception.is_official,
    }


def compare(generated: Features, real: Features) -> dict[str, float]:
    precision, recall = precision_and_recall(generated, real)
    return {
        "fid": _fid(generated, real),
        "kid": kernel_distance(generated, real),
        "precision": precision,
        "recall": recall,
    }


def cached_features(
    inception: InceptionFeatures, pixels: Pixels, cache_dir: Path, label: str = "FID: reference"
) -> Features:
    name = digest([fingerprint(pixels), inception.sha256, _pipeline_of(inception)])
    path = cache_dir / f"inception-{name}.npy"
    unreadable = (FileNotFoundError, EOFError, ValueError)  # absent, or cut short in a copy
    with suppress(*unreadable):  # without the lock, so that a read-only cache serves
        return np.load(path)
    with lock_for(path):
        with suppress(*unreadable):
            return np.load(path)
        features = inception(pixels, label=label)
        with atomic_write(path) as file:
            np.save(file, features)
        return features


def _pipeline_of(inception: InceptionFeatures) -> str:
    return PIPELINE.replace("float32", str(inception.dtype).removeprefix("torch."))


def _fid(first: Features, second: Features) -> float:
    return frechet_distance(*moments(first), *moments(second))


def moments(features: Features) -> Moments:
    return features.mean(axis=0, dtype=np.float64), np.cov(features, rowvar=False, dtype=np.float64)
