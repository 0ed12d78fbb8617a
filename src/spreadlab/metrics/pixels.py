"""Checks of samples that need no network: whether they copy training images, and how sharp."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spreadlab.data.images import (
    CHUNK,
    Pixels,
    batches_of,
    first_occurrences,
    fixed_subset,
    to_unit_range,
)
from spreadlab.metrics.features import without_tf32

COPY_RATIO = 1 / 2
NEIGHBOURS = 10  # not 2, or two JPEGs of one photograph would hide its copies
HIGH = 0.25  # cycles a pixel: half of the highest frequency that a row can hold


@dataclass(frozen=True)
class CopyCheck:
    """The metrics of `check_copies`, and each sample's nearest training image."""

    metrics: dict[str, float]
    nearest: Pixels


def check_copies(
    samples: Pixels, training: Pixels, held_out: Pixels, device: torch.device, mirror: bool = False
) -> CopyCheck:
    """Measure how many samples repeat training images.

    A distance alone would mislead, because a blurred image is near everything. So both metrics
    compare two distances.

    `copied_share` is the share of copies: samples whose nearest training image is under half as far
    as their tenth nearest. Identical training images count once.

    `nearer_to_training` is the share of samples that are copies, or are nearer to the training set
    than to the held-out set, with both cut to the same size. It is ½ for a model that has memorised
    nothing.

    With `mirror`, the model was also trained on each image's reflection. So a sample is compared
    with each set in whichever of its two orientations brings it nearer.
    """
    views = np.concatenate([samples, samples[:, :, ::-1]]) if mirror else samples
    distinct = np.unique(first_occurrences(training))
    # In a small set, the tenth nearest image is unrelated, so use a nearer one.
    neighbours = min(NEIGHBOURS, max(2, len(distinct) // 10))
    distances, rows = nearest(views, training, neighbours, device, among=distinct)
    is_reflected = distances[:, 0].view(-1, len(samples)).argmin(dim=0)
    nearer = torch.arange(len(samples)) + is_reflected * len(samples)
    copied = distances[nearer, 0] < COPY_RATIO * distances[nearer, -1]
    metrics = {"copied_share": _share(copied)}
    if count := min(len(training), len(held_out)):
        seen, unseen = (
            nearest(views, fixed_subset(pixels, count), 1, device)[0].view(-1, len(samples)).amin(0)
            for pixels in (training, held_out)
        )
        # The sets must be of equal size to compare fairly. That leaves out most copies' originals,
        # so copies are counted separately.
        metrics["nearer_to_training"] = _share(copied | (seen < unseen))
    originals, turned = np.array(training[rows[nearer, 0].numpy()]), is_reflected.bool().numpy()
    originals[turned] = originals[turned, :, ::-1]
    return CopyCheck(metrics, originals)


@without_tf32()
def nearest(
    queries: Pixels, pixels: Pixels, k: int, device: torch.device, among: np.ndarray | None = None
) -> tuple[Tensor, Tensor]:
    """Return the Euclidean distances and indices of each query's `k` nearest images: both (N, k).

    `among` limits the search to those rows of `pixels`.
    """
    flat = to_unit_range(queries, device).flatten(1)
    distances = flat.new_empty(len(flat), 0)
    rows = distances.long()
    for chunk in torch.as_tensor(np.arange(len(pixels)) if among is None else among).split(CHUNK):
        images = to_unit_range(pixels[chunk.numpy()], device).flatten(1)
        candidates = torch.cat([distances, torch.cdist(flat, images)], dim=1)
        distances, best = candidates.topk(min(k, candidates.shape[1]), largest=False)
        rows = torch.cat([rows, chunk.to(device).expand(len(flat), -1)], dim=1).gather(1, best)
    return distances.cpu(), rows.cpu()


def _share(flags: Tensor) -> float:
    return flags.double().mean().item()


def sharpness(pixels: Pixels) -> float:
    """Return the share of the images' energy above the frequency `HIGH`, or 0 if all are flat.

    Each image's mean is removed first, and the energy is summed over all the images.
    """
    rows, columns = (torch.fft.fftfreq(side) for side in pixels.shape[1:3])
    is_high = torch.hypot(rows[:, None], columns) > HIGH
    high = total = 0.0
    for images in batches_of(pixels, CHUNK, torch.device("cpu")):
        centred = images - images.mean(dim=(2, 3), keepdim=True)
        energy = torch.fft.fft2(centred).abs().square().sum(dim=(0, 1))
        high, total = high + energy[is_high].sum().item(), total + energy.sum().item()
    return high / total if total else 0.0
