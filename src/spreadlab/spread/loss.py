"""A loss for fitting any model that can be sampled, with no σ to choose.

Inside this module, points are (G, 2n, D): G groups, each of n data points and then n samples.
Lengths are in units of a group's radius. Whatever belongs to a row, which is a point being scored,
is (G, R, 2, n) against the two mixtures' components, and broadcasts to that shape otherwise.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from spreadlab.errors import ArgumentError, InputError
from spreadlab.spread.batches import (
    LOG2_E,
    MIN_LOG2_WEIGHT,
    chunks,
    exact_products,
    require_batches,
    widest_float,
    with_gradients,
)

MIN_POINTS = 3
WIDTHS = 3  # in one call; their offset is random, so that a fit uses every width in the range
WIDTH_POWER = 1.5  # a width's weight; more favours the overall shape, and less the fine detail
MIN_WIDTH = 0.003  # for duplicates, whose neighbours are at distance 0
# A point's narrowest width, as a multiple of its reach. Narrow widths pull samples onto a thin
# support. With only widths above the reach, a heavy tail's samples would drive each other outwards.
NARROWEST = 0.1
OUTER_SHARE = 0.05  # of the points, which lie beyond the radius
MAX_COORDINATE = 1e12  # an outlier's squared distance must fit in float32


def spread_loss(data: Tensor, samples: Tensor, *, noisy: bool = False) -> Tensor:
    r"""Compute a loss that fits a model's samples to data, with no setting to choose.

    Gaussian noise of width σ spreads the data x into a mixture p̂, and the samples y into a mixture
    q̂. Each point is scored under both, with its own component left out:

    .. math::
        L = \operatorname{mean}_x \log \frac{\hat p(x)}{\hat q(x)}
          + \operatorname{mean}_y \log \frac{\hat q(y)}{\hat p(y)}

    The loss is a weighted mean of these terms over several widths, which follow from the distances
    between the points. The gradient holds the widths and weights constant. If the model is right,
    the loss and its gradient have expectation zero, so a single value may be negative.

    Changing the units or origin of both batches leaves the gradient as it is. Columns are compared
    by Euclidean distance, so standardise them first if their units differ.

    The time is O(N · M · D), and the memory is O((N + M) · D).

    Arguments:
        data: A batch of at least three points, (N, ...).
        samples: At least three independent samples of the model, (M, ...), with points of the same
            shape.
        noisy: Whether to give all points the same widths, and add that noise to each point before
            it is scored. Each width's L then estimates the paper's spread KL, in both directions.
            The default fits better, but is not known to be a divergence.

    Returns:
        The loss in the data's units, of shape () and in at least float32. It is differentiable
        once, in both batches. It uses PyTorch's global random state.

    Raises:
        InputError: If a batch is too small or is not finite, or the shapes or devices differ.

    >>> data, shift = 5 + torch.randn(100, 2), torch.zeros(2, requires_grad=True)
    >>> spread_loss(data, shift + torch.randn(100, 2)).backward()
    >>> shift.grad.sign()  # descending moves the model towards the data
    tensor([-1., -1.])
    """
    require_batches(MIN_POINTS, data=data, samples=samples)
    if data.device != samples.device:
        raise InputError(f"data is on {data.device} and samples on {samples.device}. Move one.")
    dtype = torch.promote_types(torch.promote_types(data.dtype, samples.dtype), torch.float32)
    with torch.autocast(data.device.type, enabled=False):
        wide = widest_float(data.device)
        groups = _equal_groups(
            *(batch.reshape(len(batch), -1).to(wide) for batch in (data, samples))
        )
        if not groups.detach().abs().max() < math.inf:
            name = "samples" if data.isfinite().all() else "data"
            raise ArgumentError(name, "has a value that is NaN or infinite.")
        points, radius = _standardised(groups.detach())
        values, gradient = _compare(points.to(exact_products(dtype, data.device)), dtype, noisy)
        return with_gradients((values * radius.flatten()).sum().to(dtype), [groups], [gradient])


def _equal_groups(data: Tensor, samples: Tensor) -> Tensor:
    """Deal the larger batch at random into groups of the smaller one's size, and join that to each.

    The logarithm of a mixture is biased by its size, so only mixtures of one size cancel. The last
    group is filled up with points from the first.
    """
    size, longest = sorted((len(data), len(samples)))
    if size == longest:
        return torch.cat([data, samples])[None]
    places = torch.arange(math.ceil(longest / size) * size, device=data.device).view(-1, size)
    dealt = [
        batch[torch.randperm(len(batch), device=batch.device)[places % len(batch)]]
        for batch in (data, samples)
    ]
    return torch.cat(dealt, dim=1)


def _standardised(groups: Tensor) -> tuple[Tensor, Tensor]:
    """Centre each group and divide it by its radius, ignoring outliers. Returns the radii too.

    Like every choice of width or weight here, this does not know which batch a point came from.
    That is what keeps the expected gradient at zero.
    """
    tiny = torch.finfo(groups.dtype).tiny
    distances = (groups - groups.mean(dim=1, keepdim=True)).norm(dim=2, keepdim=True)
    inside = (2 - distances / _outer_quantile(distances).clamp(min=tiny)).clamp(0, 1)
    centred = groups - (inside / inside.sum(dim=1, keepdim=True)).mT @ groups
    radius = _outer_quantile(centred.norm(dim=2, keepdim=True)).clamp(min=tiny)
    return (centred / radius).clamp(-MAX_COORDINATE, MAX_COORDINATE), radius


def _outer_quantile(values: Tensor) -> Tensor:
    return values.topk(int(OUTER_SHARE * values.shape[1]) + 1, dim=1).values[:, -1:]


def _compare(exact: Tensor, dtype: torch.dtype, noisy: bool) -> tuple[Tensor, Tensor]:
    """Return each group's part of the loss, (G,), and the loss's gradient, (G, 2n, D).

    The distances are found in the type of the points `exact`, and the rest is done in `dtype`.
    """
    points, (count, length, _) = exact.to(dtype), exact.shape
    # A row's own batch counts for it, and the other against it.
    signs = 2 * torch.eye(2, dtype=dtype, device=exact.device) - 1
    signs = signs.repeat_interleave(length // 2, dim=0)[..., None] / (WIDTHS * count * length / 2)
    values, gradient = points.new_zeros(count), torch.zeros_like(points)
    received = points.new_zeros(count, length)
    for rows, scored, squares, variances, weights in _rows_to_score(exact, dtype, noisy):
        nearest, weights = squares.amin(dim=3, keepdim=True), weights * signs[rows]
        squares, pulls = squares.sub_(nearest), torch.zeros_like(squares)
        totals = torch.empty_like(weights)
        for rate, strength, total in zip(
            -LOG2_E / 2 / variances, weights / variances, totals, strict=True
        ):
            components = (squares * rate).clamp_(min=MIN_LOG2_WEIGHT).exp2_()
            torch.sum(components, dim=3, keepdim=True, out=total)
            pulls.addcmul_(components, strength / total)
        values += (weights * (totals.log() - nearest / (2 * variances))).sum(dim=(0, 2, 3, 4))
        # A log-mixture's gradient pulls the scored point and each component towards one another.
        pulls = pulls.flatten(2)
        gradient[:, rows] += pulls @ points - pulls.sum(dim=2, keepdim=True) * scored
        gradient.baddbmm_(pulls.mT, scored)
        received += pulls.sum(dim=1)
    return values, gradient - received[..., None] * points


def _rows_to_score(
    exact: Tensor, dtype: torch.dtype, noisy: bool
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor, Tensor]]:
    """Yield chunks of rows: their slice, points, squared distances, and σ² and weight by width."""
    count, length, _ = exact.shape
    parts, norms = list(chunks(length, count * length)), exact.square().sum(dim=2)[:, None]
    fractions = torch.arange(WIDTHS, device=exact.device) + torch.rand((), device=exact.device)
    fractions = (fractions.to(dtype) / WIDTHS).view(-1, 1, 1, 1, 1)

    def squares_from(scored: Tensor, rows: slice) -> Tensor:
        squares = (scored.square().sum(dim=2, keepdim=True) + norms).baddbmm_(
            scored, exact.mT, alpha=-2
        )
        # Row i of either batch leaves component i out of both mixtures.
        for offset in (-length // 2, 0, length // 2):
            squares.diagonal(rows.start + offset, dim1=1, dim2=2).fill_(math.inf)
        return squares.to(dtype).clamp_(min=0).unflatten(2, (2, -1))

    if not noisy:
        for rows in parts:
            squares = squares_from(exact[:, rows], rows)
            reach = squares.amin(dim=3, keepdim=True).amax(dim=2, keepdim=True)
            yield rows, exact[:, rows].to(dtype), squares, *_widths(reach, fractions)
        return
    gaps = exact.new_empty(count, length, 1, 1, dtype=dtype)
    for rows in parts:
        gaps[:, rows] = squares_from(exact[:, rows], rows).amin(dim=(2, 3), keepdim=True)
    for variance, weight in zip(*_widths(_outer_quantile(gaps), fractions), strict=True):
        moved = exact + variance[..., 0].sqrt() * torch.randn_like(exact)
        for rows in parts:
            squares = squares_from(moved[:, rows], rows)
            weights = weight.expand(1, count, rows.stop - rows.start, 1, 1)
            yield rows, moved[:, rows].to(dtype), squares, variance[None], weights


def _widths(reach: Tensor, fractions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the variances σ² and their weights, for points whose squared reach is given.

    A point's reach is the distance within which it has a neighbour in each batch. Its widths run
    geometrically from a part of that to the radius. A reach of over two radii marks an outlier,
    whose weight falls with its fourth power.
    """
    low = NARROWEST**2 * reach + MIN_WIDTH**2
    variances = low * (1 + 1 / low) ** fractions
    return variances, variances ** (WIDTH_POWER / 2) / (reach / 4).clamp(min=1).square()
