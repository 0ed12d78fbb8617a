"""What `spreadlab-evaluate` measures."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spreadlab.commands import sources
from spreadlab.data import ImageSet
from spreadlab.data.images import Pixels, fixed_subset, to_pixels
from spreadlab.errors import InputError
from spreadlab.metrics.fid import cached_features, compare, describe_pipeline
from spreadlab.metrics.inception import InceptionFeatures
from spreadlab.runs.config import build, compose
from spreadlab.training.devices import choose_hardware

DATA_SETS = ("mnist", "celeba")
USUAL = {"split": "test", "samples": 10_000, "references": None, "seed": 0}
USUAL_SIZE = 64


def score(request: Namespace) -> dict[str, Any]:
    device = choose_hardware(request.device).device
    run = None
    if sources.is_run(request.source):
        run = sources.load_generator(request.source, device, request.trust_code)
    if not run and not request.reference:
        raise InputError(
            f"{request.source} is not a run, so it needs --reference: a folder, mnist or celeba."
        )
    settings = run.record["settings"] if run else {}
    own = USUAL | settings.get("fid", {}) | {"seed": settings.get("seed", 0)}
    split, count, most, seed = (
        own[key] if vars(request)[key] is None else vars(request)[key] for key in USUAL
    )
    paths = sources.usual_paths()
    inception = InceptionFeatures(request.weights or paths.fid.weights, device)

    reference = request.reference or request.source
    data = _data_set(reference, request.data, request.trust_code)
    shape = _common_shape(settings.get("image_shape"), data, request.size)
    if not run:
        generated = sources.pictures_in(request.source, shape, count, seed)
        _require_two(generated, request.source)
    if data:
        real = fixed_subset(data.splits[split], most)
    else:
        real = sources.pictures_in(reference, shape, most, seed=0)
    _require_two(real, f"The {split} split" if data else reference)
    if run:
        batches = sources.drawn(run, count, seed, request.prior)
        generated = np.concatenate([to_pixels(batch) for batch in batches])

    features = cached_features(inception, real, Path(paths.cache_dir).expanduser())
    return compare(inception(generated, label="FID: samples"), features) | {
        "protocol": {
            "split": split if data else None,
            "samples": len(generated),
            "references": len(real),
            "seed": seed,
            "image_shape": shape,
            **describe_pipeline(inception),
        }
    }


def _data_set(reference: Path, moved_to: Path | None, trust_code: bool) -> ImageSet | None:
    """None for a plain folder, which has no splits."""
    if sources.is_run(reference):
        return sources.data_of(reference, moved_to, trust_code)
    if str(reference) in DATA_SETS and not reference.exists():
        section = compose([f"experiment={reference}_vae"]).data
        return build(section, root=str(moved_to or section.root))
    return None


def _common_shape(
    of_run: Sequence[int] | None, data: ImageSet | None, size: int | None
) -> list[int]:
    """Resizing either side alone would move the FID by more than most models differ."""
    shapes = [list(shape) for shape in (of_run, data and data.image_shape) if shape]
    if not shapes:
        return [3, size or USUAL_SIZE, size or USUAL_SIZE]
    if shapes[0] != shapes[-1]:
        raise InputError(
            f"The run draws images of shape {shapes[0]}, but the reference's are {shapes[-1]}."
        )
    if size and shapes[0][1:] != [size, size]:
        raise InputError(f"--size is for two folders. These images are {shapes[0]}: leave it out.")
    return shapes[0]


def _require_two(pixels: Pixels, where: object) -> None:
    if len(pixels) < 2:
        raise InputError(f"{where} has {len(pixels)} images, and a score needs at least 2.")
