"""Losses whose gradients train a model and its proposal, for latents that may be discrete.

Each takes log p(x, h) and log q(h|x) of independent draws h from q, and gives one loss an example.
Draw with `sample`. VIMCO and α-VIMCO also take latents drawn with `rsample`: see `log_q_discrete`.
log p may be −∞. Where that makes the bound −∞, the loss is +∞ and its gradient is still finite.
"""

import math

import torch
from torch import Tensor

from spreadlab.errors import ArgumentError, InputError, require_fraction
from spreadlab.vimco.bound import LAST_TWO, Dim, Scalar, alpha_bound, centred, in_groups, power_of
from spreadlab.vimco.signals import (
    FLOOR,
    checked_floor,
    grouped_signals,
    lead_over_floor,
    log_sum_of_others,
)

OVIS_EPSILON = 2.0**-23  # float32's ε


def vimco_loss(
    log_p: Tensor,
    log_q: Tensor,
    *,
    dim: int | None = None,
    log_q_discrete: Tensor | None = None,
    floor: Scalar = FLOOR,
) -> Tensor:
    """Compute VIMCO's loss: minus the importance-weighted bound, with an unbiased gradient.

    Arguments:
        log_p: log p(x, h), for K ≥ 2 samples of each example.
        log_q: log q(h|x) of the same samples, in the same shape.
        dim: The axis of the samples. It may be left out if there is only one axis.
        log_q_discrete: As for `surrogate_loss`, of which this is the case J = 1.
        floor: As for `surrogate_loss`.

    Returns:
        The loss of each example.

    Reference:
        Mnih and Rezende (2016), Variational Inference for Monte Carlo Objectives.

    >>> q = torch.distributions.Bernoulli(logits=torch.zeros(32, 1, requires_grad=True))
    >>> h = q.expand((32, 5)).sample()  # 5 samples for each of 32 examples
    >>> vimco_loss(log_p=-h, log_q=q.log_prob(h), dim=1).shape
    torch.Size([32])
    """
    if isinstance(dim, tuple | list):
        raise ArgumentError(
            "dim",
            f"is {dim!r}, but VIMCO has one axis of samples. For groups, call surrogate_loss: "
            "alpha=0 pools them, and alpha=1 averages their bounds.",
        )
    log_p, log_q, scored = (
        values[..., None, :] for values in _pooled(dim, log_p, log_q, log_q_discrete)
    )
    return surrogate_loss(log_p, log_q, 1, dim=LAST_TWO, log_q_discrete=scored, floor=floor)


def surrogate_loss(
    log_p: Tensor,
    log_q: Tensor,
    alpha: Scalar,
    *,
    dim: Dim = None,
    log_q_discrete: Tensor | None = None,
    control_variate: str = "geometric",
    centre_weights: bool = False,
    floor: Scalar = FLOOR,
) -> Tensor:
    """Compute α-VIMCO's loss: minus `alpha_bound`, with an unbiased gradient for both networks.

    The value is −L, and the gradient is −(∇L + Σⱼₖ (L − L₋ⱼₖ) ∇log q(hⱼₖ|x)). α = 1 is the mean of
    J standard VIMCO estimates.

    Arguments:
        log_p: log p(x, h), by default (N, ..., J, K), for J groups of K samples of each example.
        log_q: log q(h|x) of the same samples, in the same shape.
        alpha: As for `alpha_bound`.
        dim: As for `alpha_bound`.
        log_q_discrete: Give this if some latents are drawn with `rsample`. It is the part of
            `log_q` that belongs to the others, drawn with `sample`, and only it is multiplied by
            the learning signals. Detach nothing in it. None is all of `log_q`.
        control_variate: "geometric" or "arithmetic", as for `learning_signals`.
        centre_weights: ∇L scales each ∇log q by minus its sample's normalised weight. This
            subtracts their mean, 1/JK, from those weights. It adds no bias, and the proposal's
            gradient then has no noise once q is the posterior.
        floor: What an L of −∞ counts as, as for `learning_signals`. It matters only if log p can
            be −∞. A tensor must not depend on the samples.

    Returns:
        The loss of each example.

    Reference:
        Webb and Teh, A Tighter Monte Carlo Objective with Rényi α-divergence Measures.

    >>> logits = torch.zeros(32, 1, 1, requires_grad=True)
    >>> q = torch.distributions.Bernoulli(logits=logits)
    >>> h = q.expand((32, 5, 4)).sample()  # 5 groups of 4 samples for each of 32 examples
    >>> surrogate_loss(log_p=-h, log_q=q.log_prob(h), alpha=0.75).mean().backward()
    >>> logits.grad.shape
    torch.Size([32, 1, 1])
    """
    log_p, log_q, scored = _grouped(dim, log_p, log_q, log_q_discrete)
    log_w = log_p - log_q
    signals = grouped_signals(log_w, alpha, control_variate, floor)
    if centre_weights:
        signals = signals + 1 / math.prod(log_w.shape[-2:])
    return _loss(alpha_bound(log_w, alpha, dim=LAST_TWO), signals.flatten(-2), scored.flatten(-2))


def wake_sleep_loss(log_p: Tensor, log_q: Tensor, *, dim: Dim = None) -> Tensor:
    """Compute the loss of reweighted wake-sleep, with the wake phase for both networks.

    The value is minus the importance-weighted bound. With v = softmax(log p − log q) held constant,
    the gradient is −Σₖ vₖ (∇log p + ∇log q). The proposal's part is biased: as K grows, it tends
    to the gradient of KL(p(h|x) ‖ q).

    Arguments:
        log_p: log p(x, h), for K ≥ 2 samples of each example.
        log_q: log q(h|x) of the same samples, in the same shape.
        dim: The axis of the samples, or two axes to pool. It may be left out if there is only one.

    Returns:
        The loss of each example.

    Reference:
        Bornschein and Bengio (2015), Reweighted Wake-Sleep.

    >>> log_q = torch.zeros(2, requires_grad=True)
    >>> wake_sleep_loss(torch.tensor([1.0, 3.0]).log(), log_q).backward()
    >>> log_q.grad
    tensor([-0.2500, -0.7500])
    """
    log_p, log_q, _ = _pooled(dim, log_p, log_q)
    bound, _, weights = _renyi_bound_and_weights(log_p, log_q, alpha=0)
    return _loss(bound, weights, log_q)


def helmholtz_loss(log_p: Tensor, log_q: Tensor, *, dim: Dim = None) -> Tensor:
    """Compute the loss of a bidirectional Helmholtz machine.

    The value is minus the Rényi bound at α = ½. With v = softmax((log p − log q) / 2) held
    constant, the gradient is −Σₖ (vₖ ∇log p + (vₖ − 1/K) ∇log q). The proposal's part is biased: as
    K grows, the whole tends to the gradient of −2 log Σₕ √(p q).

    Arguments:
        log_p: log p(x, h), for K ≥ 2 samples of each example.
        log_q: log q(h|x) of the same samples, in the same shape.
        dim: The axis of the samples, or two axes to pool. It may be left out if there is only one.

    Returns:
        The loss of each example.

    Reference:
        Bornschein, Shabanian, Fischer and Bengio (2016), Bidirectional Helmholtz Machines.

    >>> log_q = torch.zeros(2, requires_grad=True)
    >>> helmholtz_loss(torch.tensor([1.0, 9.0]).log(), log_q).backward()
    >>> log_q.grad
    tensor([ 0.2500, -0.2500])
    """
    log_p, log_q, _ = _pooled(dim, log_p, log_q)
    bound, _, weights = _renyi_bound_and_weights(log_p, log_q, alpha=0.5)
    return _loss(bound, weights - 1 / log_q.shape[-1], log_q)


def ovis_loss(
    log_p: Tensor,
    log_q: Tensor,
    alpha: Scalar = 0.0,
    *,
    dim: Dim = None,
    gamma: float = 1.0,
    epsilon: float = OVIS_EPSILON,
    floor: Scalar = FLOOR,
) -> Tensor:
    """Compute the loss of OVIS, in the form that needs no extra samples.

    The value is minus the Rényi bound. With v = softmax((1 − α)(log p − log q)) held constant, the
    gradient is −Σₖ (vₖ ∇log p + sₖ ∇log q), where sₖ = −log(1 − vₖ) + γ log(1 − 1/K) − (1 − γ) vₖ.
    It is unbiased when α, γ and ε are all 0.

    Arguments:
        log_p: log p(x, h), for K ≥ 2 samples of each example.
        log_q: log q(h|x) of the same samples, in the same shape.
        alpha: As for `alpha_bound`. At 1, the proposal learns nothing.
        dim: The axis of the samples, or two axes to pool. It may be left out if there is only one.
        gamma: From 0 to 1.
        epsilon: The least value taken for 1 − v, as in the authors' code.
        floor: As for `surrogate_loss`. It is used only if `epsilon` is 0.

    Returns:
        The loss of each example.

    Reference:
        Liévin, Dittadi, Christensen and Winther (2020), Optimal Variance Control of the Score
        Function Gradient Estimator for Importance Weighted Bounds.

    >>> log_q = torch.zeros(2, requires_grad=True)
    >>> ovis_loss(torch.tensor([1.0, 3.0]).log(), log_q).backward()
    >>> log_q.grad.exp()
    tensor([1.5000, 0.5000])
    """
    require_fraction("gamma", gamma)
    require_fraction("epsilon", epsilon)
    log_p, log_q, _ = _pooled(dim, log_p, log_q)
    bound, log_weights, weights = _renyi_bound_and_weights(log_p, log_q, alpha)
    gains = -log_sum_of_others(log_weights)  # −log(1 − v), which stays exact when v rounds to 1
    if epsilon:
        gains = gains.clamp(max=-math.log(epsilon))
    else:
        lead = lead_over_floor(bound.detach(), checked_floor(floor, bound.shape))
        gains = torch.where(gains.isposinf(), lead[..., None], gains)
    gains = gains.masked_fill(bound.isneginf()[..., None], 0)
    signals = gains + gamma * math.log1p(-1 / log_q.shape[-1]) - (1 - gamma) * weights
    return _loss(bound, signals, log_q)


def _grouped(
    dim: Dim, log_p: Tensor, log_q: Tensor, log_q_discrete: Tensor | None = None
) -> list[Tensor]:
    """Return log p, log q and the part of log q that the signals multiply, each (..., J, K)."""
    for name, values in {"log_q": log_q, "log_q_discrete": log_q_discrete}.items():
        if values is not None and values.shape != log_p.shape:
            raise InputError(
                f"log_p has shape {tuple(log_p.shape)} and {name} {tuple(values.shape)}. Give "
                "both one value for each sample, summed over its latents."
            )
    log_p, log_q = in_groups(log_p, dim), in_groups(log_q, dim)
    return [log_p, log_q, log_q if log_q_discrete is None else in_groups(log_q_discrete, dim)]


def _pooled(
    dim: Dim, log_p: Tensor, log_q: Tensor, log_q_discrete: Tensor | None = None
) -> list[Tensor]:
    """Do the same for an estimator that has no groups: each is (..., K)."""
    if dim is None and log_p.ndim > 1:
        raise InputError(
            f"The shape {tuple(log_p.shape)} does not say which axis holds the samples. Give "
            "dim=-1 if it is the last, as in (batch, samples), or dim=0 if it is the first."
        )
    grouped = _grouped(0 if dim is None else dim, log_p, log_q, log_q_discrete)
    pooled = [values.flatten(-2) for values in grouped]
    if pooled[0].shape[-1] < 2:
        raise InputError(
            f"log_p has shape {tuple(log_p.shape)}, and dim is {dim!r}. Draw at least two samples "
            "of each example."
        )
    return pooled


def _renyi_bound_and_weights(
    log_p: Tensor, log_q: Tensor, alpha: Scalar
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the Rényi bound, log v and v, where v are the samples' normalised weights.

    The bound's gradient is Σₖ vₖ ∇log p. Where the bound is −∞, v is 0.
    """
    log_w = log_p - log_q.detach()
    bound = alpha_bound(log_w, alpha, dim=-1)
    log_w = centred(log_w.detach()[..., None])[0].squeeze(-1)
    log_v = (power_of(alpha) * log_w).log_softmax(dim=-1)
    log_v = log_v.masked_fill(bound.isneginf()[..., None], -math.inf)
    return bound, log_v, log_v.exp()


def _loss(bound: Tensor, signals: Tensor, log_q: Tensor) -> Tensor:
    """Return −bound, with the gradient −(∇bound + Σ signals ∇log q). A bound of −∞ is constant."""
    score = signals * (log_q - log_q.detach())  # its value is zero, but its gradient is not
    return -(torch.where(bound.isneginf(), bound.detach(), bound) + score.sum(dim=-1))
