"""The multi-sample Rényi bound."""

import math

import torch
from torch import Tensor

from spreadlab.errors import InputError, require_fraction


def alpha_bound(log_w: Tensor, alpha: float) -> Tensor:
    """L = 1/(1 − α) · log meanⱼ (meanₖ wⱼₖ)^(1 − α): log-weights (..., J, K) to bounds (...).

    With wⱼₖ = p(x, hⱼₖ) / q(hⱼₖ|x), its expectation is at most log p(x). α = 0 is the
    importance-weighted bound on all JK samples, and α = 1 the mean of J such bounds on K.

    >>> log_w = torch.tensor([[1.0, 1.0], [9.0, 9.0]]).log()
    >>> [round(alpha_bound(log_w, alpha).exp().item(), 3) for alpha in (0, 0.5, 1)]
    [5.0, 4.0, 3.0]
    """
    log_w, peak = centred(log_w)
    require_fraction("alpha", alpha)
    return peak + _log_power_mean(log_mean_exp(log_w), power=1 - alpha)


def log_mean_exp(values: Tensor) -> Tensor:
    """Over the last axis. Weights that are all zero give −∞, and a gradient of zero."""
    all_zero = values.isneginf().all(dim=-1)
    log_sums = values.masked_fill(all_zero[..., None], 0).logsumexp(dim=-1)
    return log_sums.masked_fill(all_zero, -math.inf) - math.log(values.shape[-1])


def centred(log_w: Tensor) -> tuple[Tensor, Tensor]:
    """The log-weights less their largest, and that largest, in at least float32.

    Near −500, float32 has steps of 3e-5. Subtracting first keeps them out of all that follows.
    """
    log_w = torch.as_tensor(log_w)
    if log_w.ndim < 2 or 0 in log_w.shape[-2:]:
        raise InputError(
            f"The log-weights have shape {tuple(log_w.shape)}. Give them the shape (..., J, K), "
            "for J groups of K samples."
        )
    log_w = log_w.to(torch.promote_types(log_w.dtype, torch.float32))
    peak = log_w.detach().amax(dim=(-2, -1)).nan_to_num(neginf=0.0)
    return log_w - peak[..., None, None], peak


def _log_power_mean(log_values: Tensor, power: float) -> Tensor:
    if power == 0:
        return log_values.mean(dim=-1)
    # A mean next to 1 is lost in the rounding, which the division then magnifies. So there it is
    # taken as 1 plus the mean of the small differences.
    scaled = power * log_values
    shortfall = scaled.expm1().mean(dim=-1)
    near_one = shortfall.clamp(min=-0.5).log1p()
    return torch.where(shortfall > -0.5, near_one, log_mean_exp(scaled)) / power
