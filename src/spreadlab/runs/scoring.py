"""Scoring a run's samples, or a set of images, against real images."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from spreadlab.data import ImageSet
from spreadlab.data.images import Pixels, fixed_subset, to_pixels
from spreadlab.data.pictures import Pictures
from spreadlab.errors import InputError
from spreadlab.files import user_path
from spreadlab.metrics.dino import MODEL, SIZE, DinoFeatures, DinoUnavailable
from spreadlab.metrics.features import Features, cached_features
from spreadlab.metrics.fid import (
    Moments,
    compare,
    distance,
    is_statistics,
    moments,
    read_statistics,
)
from spreadlab.metrics.frechet import frechet_distance
from spreadlab.metrics.inception import InceptionFeatures
from spreadlab.runs import images as sources
from spreadlab.runs.building import build
from spreadlab.runs.config import compose
from spreadlab.training.devices import choose_hardware

log = logging.getLogger(__name__)

DATA_SETS = ("mnist", "celeba")
USUAL = {"split": "test", "samples": 10_000, "references": None, "seed": 0}
MIN_TO_CACHE = 100  # or a folder of mixed sizes would leave a file for each picture

Side = Pixels | Pictures | Moments  # one of the two things that are compared


def score(
    source: Path,
    reference: Path | None = None,
    *,
    split: str | None = None,
    samples: int | None = None,
    references: int | None = None,
    seed: int | None = None,
    size: int | None = None,
    prior: bool = False,
    weights: Path | None = None,
    dino: str | None = None,
    dino_size: int | None = None,
    data: Path | None = None,
    device: str = "auto",
    trust_code: bool = False,
) -> dict[str, Any]:
    """Return the scores of `source` against `reference`, and the protocol that gave them.

    Each is a run, a folder of images, an array of images or pytorch-fid's statistics. `reference`
    can also be one of `DATA_SETS`. The other arguments are the options of `spreadlab-evaluate`.
    Those left as None take the run's own values, or else the `USUAL` ones.
    """
    _require_paths(source, reference)
    reference = reference or source
    place = choose_hardware(device).device
    run = sources.load_generator(source, place, trust_code) if sources.is_run(source) else None
    settings = run.record["settings"] if run else {}
    own = USUAL | settings.get("fid", {}) | {"seed": settings.get("seed", 0)}
    split, references = split or own["split"], references or own["references"]
    seed = own["seed"] if seed is None else seed

    paths = sources.usual_paths()
    stored = is_statistics(source), is_statistics(reference)
    inception = None if all(stored) else InceptionFeatures(weights or paths.fid.weights, place)
    dinov2 = None if any(stored) else _load_dino(dino, dino_size, settings.get("dino", {}), place)

    data_set = _data_set(reference, data, trust_code)
    shape = _common_shape(settings.get("image_shape"), data_set, size)
    real: Side
    if data_set:
        real = fixed_subset(data_set.splits[split], references)
    else:
        real = _open(reference, shape, references, 0)
    _require_two(real, f"The {split} split" if data_set else reference)
    generated: Side
    if run:
        batches = sources.drawn(run, samples or own["samples"], seed, prior)
        generated = np.concatenate([to_pixels(batch) for batch in batches])
    else:  # with no shape to fit, pytorch-fid's protocol applies, which takes every picture
        generated = _open(source, shape, samples or (own["samples"] if shape else None), seed)
        _require_two(generated, source)

    sides = generated, real, user_path(paths.cache_dir)
    scores = _inception_scores(*_both_features(inception, "FID", *sides), place)
    if dinov2:
        scores["dino"] = distance(*_both_features(dinov2, "DINO", *sides))
    return scores | {
        "protocol": {
            "split": split if data_set else None,
            "samples": _count(generated),
            "references": _count(real),
            "seed": seed,
            "image_shape": shape,
            **(inception.describe() if inception else {}),
            "dino": dinov2 and dinov2.describe(),
        }
    }


def _require_paths(source: Path, reference: Path | None) -> None:
    """Check that both sides exist, before any network is loaded."""
    for path in [source] if str(reference) in DATA_SETS else [source, reference]:
        if path and not path.exists():
            raise InputError(f"There is no file or folder {path}.")
    if not reference and not sources.is_run(source):
        raise InputError(
            f"{source} is not a run, so it needs --reference: a folder, a .npy or .npz file, mnist "
            "or celeba."
        )


def _load_dino(
    model: str | None, size: int | None, own: dict[str, Any], device: torch.device
) -> DinoFeatures | None:
    """Load DINOv2. If it is unavailable, fail if `model` names it, and otherwise only warn."""
    if (chosen := model or own.get("model", MODEL)) in (None, "none"):
        return None
    try:
        return DinoFeatures(chosen, size or own.get("size", SIZE), device)
    except DinoUnavailable as error:
        if model:
            raise
        log.warning("There will be no DINO distance: %s", error)
        return None


def _inception_scores(
    ours: Features | Moments, theirs: Features | Moments, device: torch.device
) -> dict[str, Any]:
    """Compute FID, KID, precision and recall, or only FID if either side is stored statistics."""
    if not isinstance(ours, tuple) and not isinstance(theirs, tuple):
        return compare(ours, theirs, device)
    first, second = (side if isinstance(side, tuple) else moments(side) for side in (ours, theirs))
    return {"fid": frechet_distance(*first, *second)}


def _both_features(
    network: Any, name: str, generated: Side, real: Side, cache_dir: Path
) -> tuple[Any, Any]:
    """Compute both sides' features, caching the real ones. Statistics need no `network`."""

    def remembered(pixels: Pixels, label: str | None) -> Features:
        if isinstance(real, Pictures) and len(pixels) < MIN_TO_CACHE:
            return network(pixels, label=label)
        return cached_features(network, pixels, cache_dir, label)

    ours = _features(generated, network, f"{name}: samples")
    return ours, _features(real, remembered, f"{name}: reference")


def _features(side: Side, network: Callable[..., Features], label: str) -> Features | Moments:
    """Compute the features of images. Stored statistics are returned unchanged."""
    if isinstance(side, tuple):
        return side
    if not isinstance(side, Pictures):
        return network(side, label=label)
    parts = []
    with tqdm(total=len(side), desc=label, unit="image", disable=None) as progress:
        for batch in side.batches():
            parts.append(network(batch, label=None))
            progress.update(len(batch))
    return np.concatenate(parts)


def _open(path: Path, shape: list[int] | None, most: int | None, seed: int) -> Side:
    return read_statistics(path) if is_statistics(path) else Pictures(path, shape, most, seed)


def _data_set(reference: Path, moved_to: Path | None, trust_code: bool) -> ImageSet | None:
    """Load the data set that `reference` names. Return None for a plain folder or a file."""
    if sources.is_run(reference):
        return sources.data_of(reference, moved_to, trust_code)
    if str(reference) in DATA_SETS and not reference.exists():
        section = compose([f"experiment={reference}_vae"]).data
        return build(section, root=str(moved_to or section.root))
    return None


def _common_shape(
    of_run: Sequence[int] | None, data: ImageSet | None, size: int | None
) -> list[int] | None:
    """Return the shape to which to resize folders' pictures, or None to leave them as they are.

    Both sides must match: resizing only one would change the FID by more than most models differ.
    """
    shapes = [list(shape) for shape in (of_run, data and data.image_shape) if shape]
    if not shapes:
        return [3, size, size] if size else None
    if shapes[0] != shapes[-1]:
        raise InputError(
            f"The run draws images of shape {shapes[0]}, but the reference's are {shapes[-1]}."
        )
    if size and shapes[0][1:] != [size, size]:
        raise InputError(f"--size is for folders and arrays. These images are {shapes[0]}.")
    return shapes[0]


def _count(side: Side) -> int | None:
    return None if isinstance(side, tuple) else len(side)


def _require_two(side: Side, where: object) -> None:
    if (count := _count(side)) in (0, 1):
        raise InputError(f"{where} has {count} images, and a score needs at least 2.")
