"""Encoding, reconstructing and scoring a user's images with a loaded run.

They go through in batches of one size, so memory does not grow with their number, and an image's
result does not depend on the others or on their order.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from tqdm import tqdm

from spreadlab.errors import InputError, require_count
from spreadlab.modes import default_generator, measuring

MAX_SAMPLES = 10**7
BATCH_SIZE = 32

Images = Tensor | ArrayLike
Inference = Any  # what `Experiment.reopen` returns


def in_batches(inference: Inference, measure: Callable[[Tensor], Tensor], images: Images) -> Tensor:
    """Apply a method of `inference` to all the images, and join the results on the CPU."""
    results = []
    with measuring(inference):
        for batch in _checked_batches(inference, images):
            # A kernel's rounding depends on the size of its batch, so fill up the last one.
            filled = batch[torch.arange(BATCH_SIZE).clamp(max=len(batch) - 1)]
            results.append(measure(filled)[: len(batch)].cpu())
    return torch.cat(results)


def log_likelihood(inference: Inference, images: Images, samples: int, seed: int) -> Tensor:
    """Estimate each image's log-likelihood from draws of its own, so that errors average out."""
    require_count("samples", samples)
    require_count("seed", seed, at_least=0)
    if samples > MAX_SAMPLES:
        raise InputError(f"samples is {samples:,}. Set it to at most {MAX_SAMPLES:,}.")
    estimate, results = None, []
    with measuring(inference, zlib.crc32(b"%d" % seed)) as device:
        for image in (x for batch in _checked_batches(inference, images) for x in batch.split(1)):
            estimate = estimate or inference.likelihood_estimator(image, samples)
            content = image.mul(255).round().byte().cpu().numpy().tobytes()
            default_generator(device).manual_seed(zlib.crc32(b"%d " % seed + content))
            results.append(estimate(image).cpu())
    return torch.stack(results)


def _checked_batches(inference: Inference, images: Images) -> Iterator[Tensor]:
    """Check all the images, and then yield them as floats on the model's device."""
    values = images.detach() if isinstance(images, Tensor) else np.asarray(images)
    if not values.ndim or (isinstance(values, np.ndarray) and values.dtype.kind not in "biuf"):
        raise InputError("The images must be a tensor or an array of numbers.")
    spec, like = inference.input_spec, next(inference.parameters())
    is_bytes = values.dtype in (np.uint8, torch.uint8)
    white = 255 if is_bytes and len(values) and values.max() > 1 else 1

    def batch_from(start: int) -> Tensor:
        rows = values[start : start + BATCH_SIZE]
        floats = rows if isinstance(rows, Tensor) else torch.from_numpy(rows.astype(np.float32))
        return (spec.convert(floats.to(like), like.dtype) / white).contiguous()

    starts = range(0, max(1, len(values)), BATCH_SIZE)
    for start in starts:
        spec.check(batch_from(start))
    yield from map(batch_from, tqdm(starts, unit="batch", disable=None, delay=2))
