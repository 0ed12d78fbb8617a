"""Learning signals: how much each sample raised the bound above a control variate."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from spreadlab.errors import ArgumentError, InputError, is_number, require_choice
from spreadlab.vimco.bound import (
    LAST_TWO,
    Dim,
    Scalar,
    by_power,
    centred,
    in_groups,
    log_mean_exp,
    power_of,
    sample_axes,
)

CONTROL_VARIATES = ("geometric", "arithmetic")
FLOOR = -1000.0  # what a bound of −∞ counts as
# The fewest nats by which a finite bound beats one of −∞, wherever the floor is. Otherwise a model
# whose bounds lie below the floor would reward its proposal for drawing what it forbids.
MIN_LEAD = 10.0


def learning_signals(
    log_w: Tensor,
    alpha: Scalar,
    *,
    dim: Dim = None,
    control_variate: str = "geometric",
    floor: Scalar = FLOOR,
) -> Tensor:
    """Compute L − L₋ⱼₖ, by which α-VIMCO scales each sample's ∇log q, in O(JK).

    L₋ⱼₖ is the bound with wⱼₖ replaced by a mean of the others in its group, or of the other
    groups when K = 1. It does not depend on hⱼₖ, so subtracting it adds no bias.

    Arguments:
        log_w: The log-weights, by default (N, ..., J, K).
        alpha: As for `alpha_bound`.
        dim: As for `alpha_bound`.
        control_variate: Which mean. "geometric" is VIMCO's. "arithmetic" makes L₋ⱼₖ the bound of
            the other samples alone; when K = 1 it is therefore the mean of their w^(1 − α).
        floor: What an L or an L₋ⱼₖ of −∞ counts as: a number, or one for each example. It is
            lowered where necessary, to 10 nats below the finite bound that it is compared with.

    Returns:
        The signals, in the shape of `log_w`, with no gradient.

    >>> learning_signals(torch.tensor([[1.0, 7.0]]).log(), alpha=0, dim=(0, 1)).exp()
    tensor([[0.5714, 4.0000]])
    """
    log_w = torch.as_tensor(log_w)
    axes = sample_axes(log_w.shape, dim)
    signals = grouped_signals(in_groups(log_w, dim), alpha, control_variate, floor)
    return signals.movedim(LAST_TWO, axes) if len(axes) == 2 else signals[..., 0].movedim(-1, *axes)


def grouped_signals(log_w: Tensor, alpha: Scalar, control_variate: str, floor: Scalar) -> Tensor:
    """Compute `learning_signals` for log-weights that are already `in_groups`."""
    log_w, peak = centred(log_w.detach())
    power, (groups, group_size) = power_of(alpha), log_w.shape[-2:]
    require_control_variate(groups, group_size)
    require_choice("control_variate", control_variate, CONTROL_VARIATES)
    centred_floor = (checked_floor(floor, peak.shape) - peak)[..., None, None]
    actual = log_mean_exp(log_w)
    replaced = _group_bounds_without_each(log_w, power, control_variate)
    change = replaced - actual[..., None]

    def at_zero() -> Tensor:
        bound = actual.mean(dim=-1)[..., None, None]
        without = (_sum_of_others(actual)[..., None] + replaced) / groups
        return _floored(-change / groups, bound, without, centred_floor)

    def formula(power: Scalar) -> Tensor:
        # L₋ⱼₖ − L is log(1 + relative) / power, where `relative` is the relative change in Σⱼ
        # (meanₖ wⱼₖ)^power. Computing that change directly is accurate even for a small power. It
        # loses precision only if it removes most of the sum, and then the sum is rebuilt from the
        # remaining terms.
        scaled = power * actual
        total = scaled.logsumexp(dim=-1)[..., None, None]
        relative = (scaled[..., None] - total).exp() * (power * change).expm1()
        rebuilt = torch.logaddexp(log_sum_of_others(scaled)[..., None], power * replaced)
        signals = -torch.where(relative.abs() < 0.5, relative.log1p(), rebuilt - total) / power
        bound, without = ((sums - math.log(groups)) / power for sums in (total, rebuilt))
        return _floored(signals, bound, without, centred_floor)

    return by_power(power, formula, at_zero)


def require_control_variate(groups: int, group_size: int) -> None:
    if groups * group_size < 2:
        raise InputError(
            "J = K = 1 has no control variate: there is no other sample to compare with. "
            "Draw at least two."
        )


def checked_floor(floor: Scalar, examples: torch.Size) -> Scalar:
    if not isinstance(floor, Tensor):
        if not (is_number(floor) and math.isfinite(floor)):
            raise ArgumentError("floor", f"is {floor!r}. Set it to a finite number.")
        return floor
    if floor.ndim and floor.shape != examples:
        raise ArgumentError(
            "floor",
            f"has shape {tuple(floor.shape)}. Give one number, or one for each example: "
            f"{tuple(examples)}.",
        )
    return floor.detach()


def lead_over_floor(bound: Tensor, floor: Scalar) -> Tensor:
    """Return by how much a bound beats one of −∞. That is 0 if it is −∞ itself."""
    return (bound - floor).clamp(min=MIN_LEAD).masked_fill(bound.isneginf(), 0)


def log_sum_of_others(values: Tensor) -> Tensor:
    """Compute, for each position on the last axis, the logsumexp of all the other positions."""
    return torch.logaddexp(*_either_side(values, torch.logcumsumexp, empty=-math.inf))


def _floored(difference: Tensor, bound: Tensor, without: Tensor, floor: Tensor) -> Tensor:
    """Return `bound − without`, with −∞ counted as `floor`.

    Where both are finite, `difference` is used: it is the same value, computed more exactly.
    """
    floored = lead_over_floor(bound, floor) - lead_over_floor(without, floor)
    return torch.where(bound.isneginf() | without.isneginf(), floored, difference)


def _group_bounds_without_each(log_w: Tensor, power: Scalar, control_variate: str) -> Tensor:
    """Compute log meanₖ wⱼₖ with each weight in turn replaced by a mean of others: (..., J, K)."""
    size = log_w.shape[-1]
    if size == 1:
        power = 0 if control_variate == "geometric" else power
        return _log_power_mean_of_others(log_w.squeeze(-1), power)[..., None]
    if control_variate == "arithmetic":
        return log_sum_of_others(log_w) - math.log(size - 1)
    return torch.logaddexp(log_sum_of_others(log_w), _mean_of_others(log_w)) - math.log(size)


def _log_power_mean_of_others(log_values: Tensor, power: Scalar) -> Tensor:
    def formula(power: Scalar) -> Tensor:
        scaled = power * log_values
        shortfall = _mean_of_others(scaled.expm1())  # exact near a mean of 1, as in the bound
        log_mean = log_sum_of_others(scaled) - math.log(scaled.shape[-1] - 1)
        return torch.where(shortfall > -0.5, shortfall.log1p(), log_mean) / power

    return by_power(power, formula, lambda: _mean_of_others(log_values))


def _mean_of_others(values: Tensor) -> Tensor:
    return _sum_of_others(values) / (values.shape[-1] - 1)


def _sum_of_others(values: Tensor) -> Tensor:
    return torch.add(*_either_side(values, torch.cumsum, empty=0))


def _either_side(
    values: Tensor, scan: Callable[..., Tensor], empty: float
) -> tuple[Tensor, Tensor]:
    """Return the totals before and after each position.

    Subtracting each value from the whole total would be cheaper, but leaves only rounding error
    when that value dominates.
    """

    def before(ordered: Tensor) -> Tensor:
        return scan(pad(ordered, (1, 0), value=empty)[..., :-1], dim=-1)

    return before(values), before(values.flip(-1)).flip(-1)
