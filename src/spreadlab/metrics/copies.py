"""Whether samples are copies of training images, by their nearest neighbours in pixels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spreadlab.data.images import CHUNK, Pixels, batches_of, fixed_subset, to_unit_range

COPY_RATIO = 1 / 3


@dataclass(frozen=True)
class CopyCheck:
    """`nearest` is each sample's nearest training image."""

    metrics: dict[str, float]
    nearest: Pixels


def check_copies(
    samples: Pixels, training: Pixels, held_out: Pixels, device: torch.device
) -> CopyCheck:
    """Distances alone would mislead, because a blurred image is near everything. So it compares:

    `copied_share` is the share of samples whose nearest training image is under a third as far as
    the next. `nearer_to_training` is the share that are nearer to some training images than to as
    many held-out ones, which is ½ for a model that has memorised nothing.
    """
    distances, rows = nearest_two(samples, training, device)
    metrics = {"copied_share": _share(distances[:, 0] < COPY_RATIO * distances[:, 1])}
    if count := min(len(training), len(held_out)):
        seen, unseen = (
            nearest_two(samples, fixed_subset(pixels, count), device)[0][:, 0]
            for pixels in (training, held_out)
        )
        metrics["nearer_to_training"] = _share(seen < unseen)
    return CopyCheck(metrics, training[rows[:, 0].numpy()])


def nearest_two(queries: Pixels, pixels: Pixels, device: torch.device) -> tuple[Tensor, Tensor]:
    """The Euclidean distances and the rows of each query's two nearest images: both (N, 2)."""
    flat = to_unit_range(queries, device).flatten(1)
    distances = flat.new_empty(len(flat), 0)
    rows = distances.long()
    for number, images in enumerate(batches_of(pixels, CHUNK, device)):
        new_rows = torch.arange(len(images), device=device).expand(len(flat), -1) + number * CHUNK
        candidates = torch.cat([distances, torch.cdist(flat, images.flatten(1))], dim=1)
        distances, best = candidates.topk(min(2, candidates.shape[1]), largest=False)
        rows = torch.cat([rows, new_rows], dim=1).gather(1, best)
    return distances.cpu(), rows.cpu()


def _share(flags: Tensor) -> float:
    return flags.double().mean().item()
