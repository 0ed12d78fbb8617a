"""FID, KID, precision, recall and the DINO distance, each under one recorded protocol."""

import math
import zipfile
import zlib
from functools import cached_property
from itertools import combinations_with_replacement, product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.format import read_array
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from spreadlab.data.images import ImageSet, Pixels, fixed_subset
from spreadlab.errors import InputError, require_count
from spreadlab.files import user_path
from spreadlab.metrics.features import FeatureNetwork, Features, cached_features
from spreadlab.metrics.frechet import frechet_distance

Moments = tuple[NDArray[np.float64], NDArray[np.float64]]
TILE = 512  # the products of this many features with as many others are held at once
NEIGHBOURS = 3
ROUNDING = 1e-12  # of a squared distance in float64, relative to the features' squared length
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
        self.cache_dir = user_path(cache_dir)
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
        return compare(generated, real, self.network.device)


class DinoDistance(FrechetScore):
    """The Fréchet distance in DINOv2's features."""

    name = "dino"


def compare(generated: Features, real: Features, device: torch.device) -> dict[str, float]:
    """Compute FID, KID, precision and recall from each set's Inception features, (N, 2048)."""
    return {"fid": distance(generated, real)} | pairwise_scores(generated, real, device)


def distance(first: Features, second: Features) -> float:
    return frechet_distance(*moments(first), *moments(second))


def moments(features: Features) -> Moments:
    return features.mean(axis=0, dtype=np.float64), np.cov(features, rowvar=False, dtype=np.float64)


def pairwise_scores(generated: Features, real: Features, device: torch.device) -> dict[str, float]:
    """Compute KID, precision and recall on `device`, from two sets of features (N, D).

    KID, of Bińkowski, Sutherland, Arbel and Gretton, estimates MMD² without bias, with the kernel
    k(a, b) = (a·b / D + 1)³. It can fall below 0.

    Precision, of Kynkäänniemi, Karras, Laine, Lehtinen and Aila, is the share of generated points
    in a ball around some real point, which reaches to that point's third nearest neighbour. Recall
    exchanges the two sets.

    All three need only the pairs' inner products, so each of those is computed once. They are in
    float64, which neither TF32 nor autocast affects.
    """
    ours, theirs = (torch.tensor(features, device=device) for features in (generated, real))
    m, n = len(_slices(ours)), len(_slices(theirs))
    tiles = (m * (m + 1) + n * (n + 1)) // 2 + m * n
    with tqdm(total=tiles, desc="KID, precision, recall", unit="tile", disable=None) as progress:
        our_kernel, our_radii = _within(ours, progress)
        their_kernel, their_radii = _within(theirs, progress)
        cross_kernel = torch.zeros_like(our_kernel)
        precise, recalled = (
            torch.zeros_like(r, dtype=torch.bool) for r in (our_radii, their_radii)
        )
        for rows, columns in product(_slices(ours), _slices(theirs)):
            kernel, distances = _tile(ours[rows], theirs[columns])
            cross_kernel += kernel.sum() / (len(ours) * len(theirs))
            precise[rows] |= (distances <= their_radii[columns]).any(dim=1)
            recalled[columns] |= (distances <= our_radii[rows, None]).any(dim=0)
            progress.update()
    return {
        "kid": (our_kernel + their_kernel - 2 * cross_kernel).item(),
        "precision": precise.double().mean().item(),
        "recall": recalled.double().mean().item(),
    }


def _within(points: Tensor, progress: tqdm) -> tuple[Tensor, Tensor]:
    """Return the kernel's mean over distinct pairs, and the squared radius of each point's ball."""
    count = min(NEIGHBOURS, len(points) - 1)
    nearest = points.new_full((len(points), count), math.inf, dtype=torch.float64)
    total = nearest.new_zeros(())

    def keep_nearest(rows: slice, distances: Tensor) -> None:
        nearest[rows] = torch.cat([nearest[rows], distances], 1).topk(count, largest=False).values

    for rows, columns in combinations_with_replacement(_slices(points), 2):
        kernel, distances = _tile(points[rows], points[columns])
        if rows == columns:
            total += kernel.fill_diagonal_(0).sum()
            distances.fill_diagonal_(math.inf)
        else:  # this tile also stands for its mirror image
            total += 2 * kernel.sum()
            keep_nearest(columns, distances.T)
        keep_nearest(rows, distances)
        progress.update()
    # A duplicate can lie exactly on a ball's surface, and rounding must not put it outside.
    slack = ROUNDING * torch.linalg.vector_norm(points, dim=1).square()
    return total / (len(points) * (len(points) - 1)), nearest[:, -1] + slack


def _tile(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the kernel and the squared distance for each pair of rows."""
    a, b = first.double(), second.double()
    inner = a @ b.T
    lengths_a, lengths_b = (torch.linalg.vector_norm(rows, dim=1).square() for rows in (a, b))
    return (inner / a.shape[1] + 1) ** 3, lengths_a[:, None] + lengths_b - 2 * inner


def _slices(points: Tensor) -> list[slice]:
    return [slice(start, start + TILE) for start in range(0, len(points), TILE)]


def is_statistics(path: Path) -> bool:
    """Return whether `path` is an `.npz` file with a mean or a covariance, as pytorch-fid saves."""
    try:
        with zipfile.ZipFile(path) as archive:
            return not {"mu.npy", "sigma.npy"}.isdisjoint(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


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
