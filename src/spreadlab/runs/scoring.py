"""The implementation of `spreadlab-evaluate`."""

import io
import logging
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from spreadlab.data import ImageSet
from spreadlab.data.images import Pixels, fixed_subset, to_pixels
from spreadlab.data.pictures import Pictures
from spreadlab.errors import InputError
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


def score(request: Namespace) -> dict[str, Any]:
    device = choose_hardware(request.device).device
    run = None
    if sources.is_run(request.source):
        run = sources.load_generator(request.source, device, request.trust_code)
    if not run and not request.reference:
        raise InputError(
            f"{request.source} is not a run, so it needs --reference: a folder, an .npz file of "
            "statistics, mnist or celeba."
        )
    settings = run.record["settings"] if run else {}
    own = USUAL | settings.get("fid", {}) | {"seed": settings.get("seed", 0)}
    split, count, most, seed = (
        own[key] if vars(request)[key] is None else vars(request)[key] for key in USUAL
    )
    paths, reference = sources.usual_paths(), request.reference or request.source
    inception = dino = None
    if not (is_statistics(request.source) and is_statistics(reference)):
        inception = InceptionFeatures(request.weights or paths.fid.weights, device)
    if not (is_statistics(request.source) or is_statistics(reference)):
        dino = _load_dino(request, settings.get("dino", {}), device)

    data = _data_set(reference, request.data, request.trust_code)
    shape = _common_shape(settings.get("image_shape"), data, request.size)
    real = fixed_subset(data.splits[split], most) if data else _open(reference, shape, most, 0)
    _require_two(real, f"The {split} split" if data else reference)
    generated: Side
    if run:
        batches = sources.drawn(run, count, seed, request.prior)
        generated = np.concatenate([to_pixels(batch) for batch in batches])
    else:  # with no shape to fit, pytorch-fid's protocol applies, which takes every picture
        generated = _open(request.source, shape, count if shape else request.samples, seed)
        _require_two(generated, request.source)

    sides = generated, real, Path(paths.cache_dir).expanduser()
    scores = _inception_scores(*_both_features(inception, "FID", *sides))
    if dino:
        scores["dino"] = distance(*_both_features(dino, "DINO", *sides))
    return scores | {
        "protocol": {
            "split": split if data else None,
            "samples": _count(generated),
            "references": _count(real),
            "seed": seed,
            "image_shape": shape,
            **(inception.describe() if inception else {}),
            "dino": dino and dino.describe(),
        }
    }


def _load_dino(request: Namespace, own: dict[str, Any], device: object) -> DinoFeatures | None:
    """Load DINOv2. If it is unavailable, fail if --dino named it, and otherwise only warn."""
    model = request.dino or own.get("model", MODEL)
    try:
        size = request.dino_size or own.get("size", SIZE)
        return None if model in (None, "none") else DinoFeatures(model, size, device)
    except DinoUnavailable as error:
        if request.dino:
            raise
        log.warning("There will be no DINO distance: %s", error)
        return None


def _inception_scores(ours: Features | Moments, theirs: Features | Moments) -> dict[str, Any]:
    """Compute FID, KID, precision and recall, or only FID if either side is stored statistics."""
    if not isinstance(ours, tuple) and not isinstance(theirs, tuple):
        return compare(ours, theirs)
    first, second = (side if isinstance(side, tuple) else moments(side) for side in (ours, theirs))
    return {"fid": frechet_distance(*first, *second)}


def _both_features(
    network: Any, name: str, generated: Side, real: Side, cache_dir: Path
) -> tuple[Any, Any]:
    """Compute both sides' features, caching the real ones. Statistics need no `network`."""

    def remembered(pixels: Pixels, label: str) -> Features:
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
            with redirect_stderr(io.StringIO()):  # one progress bar, and not one for each batch
                parts.append(network(batch, label=label))
            progress.update(len(batch))
    return np.concatenate(parts)


def _open(path: Path, shape: list[int] | None, most: int | None, seed: int) -> Side:
    return read_statistics(path) if is_statistics(path) else Pictures(path, shape, most, seed)


def _data_set(reference: Path, moved_to: Path | None, trust_code: bool) -> ImageSet | None:
    """Load the data set that `reference` names. Return None for a plain folder or statistics."""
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
        raise InputError(f"--size is for two folders. These images are {shapes[0]}: leave it out.")
    return shapes[0]


def _count(side: Side) -> int | None:
    return None if isinstance(side, tuple) else len(side)


def _require_two(side: Side, where: object) -> None:
    if (count := _count(side)) in (0, 1):
        raise InputError(f"{where} has {count} images, and a score needs at least 2.")
