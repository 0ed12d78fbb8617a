"""The E-step, eq. 22–24: posterior moments of the sources, by importance sampling.

The posterior of z is N(z | μ, CCᵀ) times the Laplace prior, so draws from the Gaussian are weighted
by the prior. Every form takes the means μ (N, Z), the factor C (Z, Z) and the number of draws, and
returns E[z] for each point (N, Z) and the mean of E[zzᵀ] over the points (Z, Z).
"""

from collections.abc import Callable

import torch
from torch import Tensor

from spreadlab.ica.mixture import RATE

Moments = tuple[Tensor, Tensor]
EStep = Callable[[Tensor, Tensor, int], Moments]

# Numbers held at once, so that memory does not grow with N.
CPU_CHUNK, GPU_CHUNK = 2**20, 2**26


def literal_e_step(means: Tensor, factor: Tensor, samples: int) -> Moments:
    """Estimate the sources' posterior moments with fresh draws for each point, as in the paper.

    The posterior of z is proportional to N(z | μ, CCᵀ) times the Laplace prior, so each draw from
    that Gaussian is weighted by the prior. This is the slow reference for the other two E-steps.

    Arguments:
        means: The Gaussian's mean μ for each point, (N, Z).
        factor: The factor C of its covariance, (Z, Z).
        samples: The number of draws for each point.

    Returns:
        E[z] for each point, (N, Z), and the mean of E[zzᵀ] over the points, (Z, Z).

    Reference:
        Spread Divergence, eq. 22–24.

    >>> first, second = literal_e_step(torch.randn(100, 3), 0.1 * torch.eye(3), samples=50)
    >>> first.shape, second.shape
    (torch.Size([100, 3]), torch.Size([3, 3]))
    """
    first, second = [], torch.zeros_like(factor)
    for rows in _chunks(means, samples * means.shape[1]):
        standard = torch.randn(len(rows), samples, len(factor), device=means.device)
        z = rows[:, None].float() + standard @ factor.T.float()
        weighted = z * torch.softmax(-RATE * z.abs().sum(dim=2, keepdim=True), dim=1)
        first.append(weighted.sum(dim=1).to(means))
        second += weighted.flatten(0, 1).T @ z.flatten(0, 1)
    return torch.cat(first), second / len(means)


def torch_e_step(means: Tensor, factor: Tensor, samples: int) -> Moments:
    """Estimate the same moments as `literal_e_step`, with draws that all the points share.

    This form uses only PyTorch operations, and suits a GPU.

    Arguments:
        means: The Gaussian's mean μ for each point, (N, Z).
        factor: The factor C of its covariance, (Z, Z).
        samples: The number of draws. They come in ± pairs, so an odd number is rounded up.

    Returns:
        E[z] for each point, (N, Z), and the mean of E[zzᵀ] over the points, (Z, Z).
    """
    return _with_shared_draws(_weigh_with_torch, means, factor, samples)


def fused_e_step(means: Tensor, factor: Tensor, samples: int) -> Moments:
    """Compute the same estimate as `torch_e_step`, in one compiled, threaded loop on the CPU.

    Arguments:
        means: The Gaussian's mean μ for each point, (N, Z), on the CPU.
        factor: The factor C of its covariance, (Z, Z).
        samples: The number of draws. They come in ± pairs, so an odd number is rounded up.

    Returns:
        E[z] for each point, (N, Z), and the mean of E[zzᵀ] over the points, (Z, Z).
    """
    return _with_shared_draws(_weigh_fused, means, factor, samples)


def _with_shared_draws(
    weigh: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    means: Tensor,
    factor: Tensor,
    samples: int,
) -> Moments:
    """Estimate the moments from draws z = μ + e, with one set of offsets e for all the points.

    The offsets come in ± pairs, so that equal weights give exactly μ. Both moments follow from what
    `weigh` returns: each point's weighted mean offset, and each pair's total weight.
    """
    factor = factor.float()
    offsets = factor.new_empty((samples + 1) // 2, len(factor)).normal_() @ factor.T
    # Beyond the largest offset, |μ + e| is linear in e, so moving μ further only scales all of a
    # point's weights alike. Clamping is therefore exact, and keeps outliers in range.
    reach = offsets.abs().amax(dim=0)
    shifts, totals = weigh(means.float().clamp(-reach, reach), offsets)
    shifts, offsets = shifts.to(means), offsets.to(means)
    # One long product instead of three: its symmetric part is μᵀμ + μᵀd + dᵀμ, for the shifts d.
    second = means.T @ means.add(shifts, alpha=2) + offsets.T * totals.to(means) @ offsets
    return shifts.add_(means), (second + second.T) / (2 * len(means))


def _weigh_fused(means: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    from spreadlab.ica import fused  # Numba is slow to import, and only this needs it

    return (fused.weigh if fused.is_in_range(offsets) else _weigh_with_torch)(means, offsets)


def _weigh_with_torch(means: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    signed = torch.cat([offsets, -offsets])
    shifts, totals = [], signed.new_zeros(len(signed), dtype=torch.float64)
    for rows in _chunks(means, len(signed)):
        # One coordinate at a time, so that nothing of shape (N, S, Z) is formed.
        distances = rows.new_zeros(len(rows), len(signed))
        for mean, offset in zip(rows.T, signed.T.contiguous(), strict=True):
            distances += (mean[:, None] + offset).abs_()
        weights = distances.mul_(-RATE).softmax(dim=1)
        shifts.append(weights @ signed)
        totals += weights.sum(dim=0)
    return torch.cat(shifts), totals.view(2, -1).sum(dim=0)


def _chunks(means: Tensor, numbers_per_point: int) -> tuple[Tensor, ...]:
    return means.split(max(1, (CPU_CHUNK if means.is_cpu else GPU_CHUNK) // numbers_per_point))
