"""The multi-sample Rényi bound, and the layout of the log-weights that it is computed from."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral

import torch
from torch import Tensor

from spreadlab.errors import ArgumentError, InputError, is_number, require_fraction

Scalar = float | Tensor
Dim = int | tuple[int, ...] | None
LAST_TWO = (-2, -1)


def alpha_bound(log_w: Tensor, alpha: Scalar, *, dim: Dim = None) -> Tensor:
    r"""Estimate a lower bound on log p(x) from J groups of K importance weights.

    .. math::
        L = \frac{1}{1 - \alpha} \log \frac{1}{J} \sum_j
        \left( \frac{1}{K} \sum_k w_{jk} \right)^{1 - \alpha},
        \qquad w_{jk} = \frac{p(x, h_{jk})}{q(h_{jk} \mid x)}

    Its expectation is at most log p(x). α = 0 is the importance-weighted bound on all JK samples,
    and α = 1 the mean of J such bounds on K.

    Arguments:
        log_w: The log-weights, by default (N, ..., J, K).
        alpha: From 0 to 1. It may be a tensor of shape (), whose value is not read or checked.
        dim: The axes of the groups and of the samples in a group; or one axis of samples, each of
            which is a group of its own. The other axes hold the examples. It may be left out if
            there are at least three axes, and the last two are J and K.

    Returns:
        L for each example, in at least float32.

    Reference:
        Webb and Teh, A Tighter Monte Carlo Objective with Rényi α-divergence Measures.

    >>> log_w = torch.tensor([[1.0, 1.0], [9.0, 9.0]]).log()
    >>> [round(alpha_bound(log_w, alpha, dim=(0, 1)).exp().item(), 3) for alpha in (0, 0.5, 1)]
    [5.0, 4.0, 3.0]
    """
    log_w, peak = centred(in_groups(log_w, dim))
    of_groups = log_mean_exp(log_w)
    return peak + by_power(
        power_of(alpha), partial(_log_power_mean, of_groups), lambda: of_groups.mean(dim=-1)
    )


def in_groups(values: Tensor, dim: Dim) -> Tensor:
    """Check one value for each sample, and arrange them as (..., J, K) in at least float32.

    Every estimator reads its arguments through this. It looks only at shapes, so it never waits for
    the GPU.
    """
    values = torch.as_tensor(values)
    axes = sample_axes(values.shape, dim)
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    if len(axes) == 2:
        return values.movedim(axes, LAST_TWO)
    return values.movedim(axes[0], -1)[..., None]


def sample_axes(shape: torch.Size, dim: Dim = None) -> tuple[int, ...]:
    """Return the one or two axes that hold an example's samples."""
    if dim is None and len(shape) < 3:
        raise InputError(
            f"The shape {tuple(shape)} does not say which axes hold the samples. Give dim=1 for "
            "(batch, samples), dim=0 for (samples, batch), or dim=(0, 1) for one example's J "
            "groups of K samples."
        )
    axes = LAST_TWO if dim is None else tuple(dim) if isinstance(dim, tuple | list) else (dim,)
    exist = all(is_number(axis, Integral) and -len(shape) <= axis < len(shape) for axis in axes)
    if (
        not exist
        or len(axes) not in (1, 2)
        or len({axis % len(shape) for axis in axes}) < len(axes)
    ):
        raise ArgumentError(
            "dim",
            f"is {dim!r}. Set it to one axis of the shape {tuple(shape)}, or to two different "
            "ones: the groups, and the samples in a group.",
        )
    if any(shape[axis] == 0 for axis in axes):
        raise InputError(f"The shape {tuple(shape)} has no samples on the axes {axes}.")
    return axes


def power_of(alpha: Scalar) -> Scalar:
    """Return 1 − α. A tensor's value is not checked, because reading it would wait for the GPU."""
    if not isinstance(alpha, Tensor):
        require_fraction("alpha", alpha)
    elif alpha.ndim:
        raise ArgumentError(
            "alpha", f"has shape {tuple(alpha.shape)}. Give one number from 0 to 1."
        )
    return 1 - alpha


def by_power(
    power: Scalar, formula: Callable[[Scalar], Tensor], at_zero: Callable[[], Tensor]
) -> Tensor:
    """Return `formula(power)`, or the limit `at_zero()` if the power is 0. A tensor runs both."""
    if not isinstance(power, Tensor):
        return at_zero() if power == 0 else formula(power)
    is_zero = power == 0
    return torch.where(is_zero, at_zero(), formula(power.masked_fill(is_zero, 1)))


def log_mean_exp(values: Tensor) -> Tensor:
    """Compute log mean exp over the last axis. All −∞ gives −∞, with a gradient of zero."""
    all_zero = values.isneginf().all(dim=-1)
    log_sums = values.masked_fill(all_zero[..., None], 0).logsumexp(dim=-1)
    return log_sums.masked_fill(all_zero, -math.inf) - math.log(values.shape[-1])


def centred(log_w: Tensor) -> tuple[Tensor, Tensor]:
    """Subtract each example's largest log-weight. Return the result and that largest value.

    Near −500, float32 rounds to steps of 3e-5, and subtracting first keeps that error out of the
    later arithmetic.
    """
    peak = log_w.detach().amax(dim=LAST_TWO).nan_to_num(neginf=0.0)
    return log_w - peak[..., None, None], peak


def _log_power_mean(log_values: Tensor, power: Scalar) -> Tensor:
    # A mean close to 1 loses its digits to rounding, and dividing by a small power magnifies the
    # error. So near 1 it is computed with expm1 and log1p.
    scaled = power * log_values
    shortfall = scaled.expm1().mean(dim=-1)
    near_one = shortfall.clamp(min=-0.5).log1p()
    return torch.where(shortfall > -0.5, near_one, log_mean_exp(scaled)) / power
