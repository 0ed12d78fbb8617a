"""FID and the DINO distance: generated images against real ones, under one recorded protocol."""

import zipfile
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.format import read_array
from numpy.typing import NDArray
from torch import Tensor

from spreadlab.data.images import ImageSet, Pixels, fixed_subset
from spreadlab.errors import InputError, require_count
from spreadlab.metrics.features import FeatureNetwork, Features, cached_features
from spreadlab.metrics.frechet import frechet_distance

Moments = tuple[NDArray[np.float64], NDArray[np.float64]]
ROWS_AT_ONCE = 1000
NEIGHBOURS = 3
FEATURES = 2048


class FrechetScore:
    """Scores `samples` generated images against up to `references` images of one split.

    Real and generated images take the same path through `network`, as bytes. The features of the
    real ones are cached.
    """

    name: str

    def __init__(
        self,
        network: FeatureNetwork,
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
        self.network = network
        self.split = split
        self.samples = samples
        self.cache_dir = Path(cache_dir).expanduser()
        self.cache_dir.mkdir(parents=True, exist_ok=True)
        self.reference_images = fixed_subset(data.splits[split], references)
        self.floor_images = fixed_subset(data.splits["train"], samples)

    def scores(self, generated: Pixels) -> dict[str, float]:
        features = self.network(generated, label=f"{self.name.upper()}: samples")
        return self.compare(features, self._reference)

    def compare(self, generated: Features, real: Features) -> dict[str, float]:
        return {self.name: distance(generated, real)}

    def floor(self) -> float:
        """Score real training images, to show what a perfect model would get at these counts."""
        return distance(self._cached(self.floor_images, "floor"), self._reference)

    def protocol(self) -> dict[str, Any]:
        return {
            "split": self.split,
            "samples": self.samples,
            "references": len(self.reference_images),
            "floor_samples": len(self.floor_images),
            **self.network.describe(),
        }

    @cached_property
    def _reference(self) -> Features:
        return self._cached(self.reference_images, "reference")

    def _cached(self, pixels: Pixels, role: str) -> Features:
        return cached_features(self.network, pixels, self.cache_dir, f"{self.name.upper()}: {role}")


class FID(FrechetScore):
    """The Fréchet distance in Inception's features, with KID, precision and recall as well."""

    name = "fid"

    def compare(self, generated: Features, real: Features) -> dict[str, float]:
        return compare(generated, real)


class DinoDistance(FrechetScore):
    """The Fréchet distance in DINOv2's features."""

    name = "dino"


def compare(generated: Features, real: Features) -> dict[str, float]:
    """Compute FID, KID, precision and recall from each set's Inception features, (N, 2048)."""
    precision, recall = precision_and_recall(generated, real)
    return {
        "fid": distance(generated, real),
        "kid": kernel_distance(generated, real),
        "precision": precision,
        "recall": recall,
    }


def distance(first: Features, second: Features) -> float:
    return frechet_distance(*moments(first), *moments(second))


def moments(features: Features) -> Moments:
    return features.mean(axis=0, dtype=np.float64), np.cov(features, rowvar=False, dtype=np.float64)


def kernel_distance(first: NDArray[np.floating], second: NDArray[np.floating]) -> float:
    """Estimate MMD² without bias from two sets (N, D), with the kernel k(a, b) = (a·b / D + 1)³.

    Unlike FID, its expectation does not depend on the counts. It can fall below 0.
    """
    a, b = first.astype(np.float64), second.astype(np.float64)
    return _mean_within(a) + _mean_within(b) - 2 * _total(a, b) / (len(a) * len(b))


def _mean_within(rows: NDArray[np.float64]) -> float:
    with_itself = ((np.square(rows).mean(axis=1) + 1) ** 3).sum()
    return float(_total(rows, rows) - with_itself) / (len(rows) * (len(rows) - 1))


def _total(a: NDArray[np.float64], b: NDArray[np.float64]) -> float:
    blocks = (a[start : start + ROWS_AT_ONCE] for start in range(0, len(a), ROWS_AT_ONCE))
    return float(sum(((block @ b.T / a.shape[1] + 1) ** 3).sum() for block in blocks))


def precision_and_recall(
    generated: NDArray[np.floating], real: NDArray[np.floating]
) -> tuple[float, float]:
    """Return the share of generated points on the real points' manifold, and the reverse.

    Both sets are (N, D). A set's manifold is a union of balls, one around each of its points, that
    reach to the point's third nearest neighbour.
    """
    ours, theirs = torch.tensor(generated).double(), torch.tensor(real).double()
    return _share_inside(ours, theirs), _share_inside(theirs, ours)


def _share_inside(points: Tensor, manifold: Tensor) -> float:
    rank = min(NEIGHBOURS + 1, len(manifold))  # the nearest is the point itself
    radii = torch.cat(
        [torch.cdist(rows, manifold).kthvalue(rank).values for rows in manifold.split(ROWS_AT_ONCE)]
    )
    inside = [(torch.cdist(rows, manifold) <= radii).any(1) for rows in points.split(ROWS_AT_ONCE)]
    return torch.cat(inside).double().mean().item()


def is_statistics(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.is_dir()


def read_statistics(path: Path) -> Moments:
    """Read the file's `mu` and `sigma`. Nothing else in it is read, and nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            mean, covariance = (
                read_array(archive.open(name), allow_pickle=False).astype(float, casting="safe")
                for name in ("mu.npy", "sigma.npy")
            )
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError, MemoryError) as error:
        raise InputError(
            f"{path} does not hold the arrays of numbers mu and sigma. Give a file from "
            "pytorch-fid's --save-stats, or a folder of images."
        ) from error
    if (mean.shape, covariance.shape) != ((FEATURES,), (FEATURES, FEATURES)):
        raise InputError(
            f"{path} has mu {mean.shape} and sigma {covariance.shape}, but FID uses {FEATURES} "
            "features. Save it with pytorch-fid's default --dims."
        )
    if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
        raise InputError(f"{path} holds NaN or infinity. Save it again, from at least 2 images.")
    return mean, covariance
