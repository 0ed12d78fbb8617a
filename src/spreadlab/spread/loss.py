"""A loss for fitting any model that can be sampled, with no σ to choose."""

import math

import torch
from torch import Tensor

from spreadlab.errors import InputError
from spreadlab.spread.batches import (
    MIN_LOG2_WEIGHT,
    chunks,
    require_batches,
    widest_float,
    with_gradients,
)

WIDTHS = 3
MIN_WIDTH = 0.003
NARROWEST = 0.5
SCORED_WEIGHT = 3.0


def spread_loss(data: Tensor, samples: Tensor, *, noisy: bool = False) -> Tensor:
    """Compute a loss that fits a model's samples to data, with no setting to choose.

    Arguments:
        data: A batch of at least three points, (N, ...).
        samples: At least three of the model's samples, (M, ...), with points of the same shape.
        noisy: Whether to add the spread's noise to the points at which the mixtures are scored.

    Returns:
        The loss, of shape ().
    """
    require_batches(3, data=data, samples=samples)
    if data.device != samples.device:
        raise InputError(f"data is on {data.device} and samples on {samples.device}. Move one.")
    dtype = torch.promote_types(torch.promote_types(data.dtype, samples.dtype), torch.float32)
    with torch.autocast(data.device.type, enabled=False):
        points = torch.cat([batch.reshape(len(batch), -1).to(dtype) for batch in (data, samples)])
        if not points.detach().isfinite().all():
            name = "samples" if data.isfinite().all() else "data"
            raise InputError(f"{name} has a value that is NaN or infinite.")
        groups = _equal_groups(points, len(data))
        with torch.no_grad():
            value, gradient = _compare(groups)
        return with_gradients(value, [groups], [gradient])


def _equal_groups(points: Tensor, split: int) -> Tensor:
    batches = points[:split], points[split:]
    size, longest = sorted(map(len, batches))
    if size == longest:
        return points[None]
    count = math.ceil(longest / size)
    places = torch.arange(count * size, device=points.device).view(count, size)
    dealt = [b[torch.randperm(len(b), device=b.device)[places % len(b)]] for b in batches]
    return torch.cat(dealt, dim=1)


def _compare(groups: Tensor) -> tuple[Tensor, Tensor]:
    count, size = len(groups), groups.shape[1] // 2
    points = groups - groups.median(dim=1, keepdim=True).values
    wide = points.to(widest_float(points.device))
    norms = wide.square().sum(dim=2, keepdim=True)
    extent = 2 * norms.kthvalue(3 * size // 2, dim=1, keepdim=True).values.to(points.dtype)
    signs = points.new_tensor([1, -1])
    signs = torch.outer(signs, signs).repeat_interleave(size, dim=0)[..., None]
    fractions = (torch.arange(WIDTHS) + torch.rand(())) / WIDTHS
    value, gradient = points.new_zeros(()), torch.zeros_like(points)
    for rows in chunks(2 * size, 2 * size * count):
        squares = torch.baddbmm(norms[:, rows] + norms.mT, wide[:, rows], wide.mT, alpha=-2)
        squares = squares.to(points.dtype).unflatten(2, (2, size))
        own = torch.arange(rows.start, rows.stop, device=points.device)
        squares[:, own - rows.start, :, own % size] = math.inf
        nearest = squares.amin(dim=3, keepdim=True)
        squares -= nearest
        reach = nearest.amax(dim=2, keepdim=True).clamp(min=0)
        low = reach * NARROWEST**2 / points.shape[2] ** 0.5 + MIN_WIDTH**2 * extent[..., None]
        high = low + extent[..., None]
        pulls = torch.zeros_like(squares)
        for fraction in fractions.tolist():
            variance = low * (high / low) ** fraction
            weights = (
                (squares * (-0.5 / math.log(2) / variance)).clamp_(min=MIN_LOG2_WEIGHT).exp2_()
            )
            total, share = weights.sum(dim=3, keepdim=True), signs[rows] * variance.sqrt()
            value += (share * (total.log() - nearest / (2 * variance))).sum()
            pulls.addcmul_(weights, share / (variance * total))
        pulls, scored = pulls.flatten(2), points[:, rows]
        gradient += pulls.mT @ scored - pulls.sum(dim=1)[..., None] * points
        gradient[:, rows] += SCORED_WEIGHT * (pulls @ points - pulls.sum(dim=2)[..., None] * scored)
    return value / (WIDTHS * count * size), gradient / (WIDTHS * count * size)
