"""An unbiased gradient of the bound, for latent variables that need not be continuous."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from spreadlab.errors import InputError, require_fraction
from spreadlab.vimco.bound import alpha_bound, centred, log_mean_exp


def surrogate_loss(log_p: Tensor, log_q: Tensor, alpha: float) -> Tensor:
    """log p(x, h) and log q(h|x), each (..., J, K), to losses (...) for both networks.

    The value is −L, and the gradient is −(∇L + Σⱼₖ (L − L₋ⱼₖ) ∇log q(hⱼₖ|x)). The samples h must be
    independent draws from q that carry no gradient: use `sample`, not `rsample`. α = 1 is the mean
    of J standard VIMCO estimates, and with J = 1 every α is standard VIMCO.

    >>> logits = torch.zeros(3, requires_grad=True)
    >>> q = torch.distributions.Bernoulli(logits=logits)
    >>> h = q.sample((5, 5))
    >>> surrogate_loss(log_p=-h.sum(-1), log_q=q.log_prob(h).sum(-1), alpha=0.75).backward()
    >>> logits.grad.shape
    torch.Size([3])
    """
    if log_p.shape != log_q.shape:
        raise InputError(
            f"log_p has shape {tuple(log_p.shape)} and log_q {tuple(log_q.shape)}. "
            "Give both the shape (..., J, K)."
        )
    log_q = log_q.to(torch.promote_types(log_q.dtype, torch.float32))  # before any subtraction
    log_w = log_p - log_q
    score = learning_signals(log_w, alpha) * (log_q - log_q.detach())  # zero, but for its gradient
    return -(alpha_bound(log_w, alpha) + score.sum(dim=(-2, -1)))


def learning_signals(log_w: Tensor, alpha: float) -> Tensor:
    """L − L₋ⱼₖ for every sample, (..., J, K), in O(JK) and with no gradient.

    L₋ⱼₖ is the bound with wⱼₖ replaced by the geometric mean of the others in its group, or of the
    other groups when K = 1. It does not depend on hⱼₖ, so subtracting it adds no bias.
    """
    log_w, _ = centred(torch.as_tensor(log_w).detach())
    require_fraction("alpha", alpha)
    groups, group_size = log_w.shape[-2:]
    require_control_variate(groups, group_size)
    actual, replaced = log_mean_exp(log_w), _group_bounds_without_each(log_w)
    change = replaced - actual[..., None]
    power = 1 - alpha
    if power == 0:
        return -change / groups

    # L₋ⱼₖ − L is log(1 + relative) / power, where `relative` is the change in Σⱼ (meanₖ wⱼₖ)^power.
    # Formed directly, it survives a small power. It cancels only if it takes away most of the
    # sum, and then the sum is rebuilt from what remains.
    scaled = power * actual
    total = scaled.logsumexp(dim=-1, keepdim=True)
    relative = (scaled - total).exp()[..., None] * (power * change).expm1()
    rebuilt = torch.logaddexp(_log_sum_of_others(scaled)[..., None], power * replaced)
    return -torch.where(relative.abs() < 0.5, relative.log1p(), rebuilt - total[..., None]) / power


def require_control_variate(groups: int, group_size: int) -> None:
    if groups * group_size < 2:
        raise InputError(
            "J = K = 1 has no control variate: there is no other sample to compare with. "
            "Draw at least two."
        )


def _group_bounds_without_each(log_w: Tensor) -> Tensor:
    """log meanₖ wⱼₖ with each weight replaced in turn: (..., J, K)."""
    size = log_w.shape[-1]
    if size == 1:
        return _mean_of_others(log_w.squeeze(-1))[..., None]
    return torch.logaddexp(_log_sum_of_others(log_w), _mean_of_others(log_w)) - math.log(size)


def _mean_of_others(values: Tensor) -> Tensor:
    return torch.add(*_either_side(values, torch.cumsum, empty=0)) / (values.shape[-1] - 1)


def _log_sum_of_others(values: Tensor) -> Tensor:
    return torch.logaddexp(*_either_side(values, torch.logcumsumexp, empty=-math.inf))


def _either_side(
    values: Tensor, scan: Callable[..., Tensor], empty: float
) -> tuple[Tensor, Tensor]:
    """The totals before and after each position.

    The whole total less the value itself would be cheaper, and is noise when that value dominates.
    """

    def before(ordered: Tensor) -> Tensor:
        return scan(pad(ordered, (1, 0), value=empty)[..., :-1], dim=-1)

    return before(values), before(values.flip(-1)).flip(-1)
