"""Spread divergences: exact for discrete distributions and Gaussians, and estimated from samples.

An f-divergence is D(p‖q) = ∫ q f(p/q), eq. 2. Its spread form applies the same noise to p and q.
"""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.distributions import (
    Categorical,
    Distribution,
    Independent,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Normal,
    kl_divergence,
)

from spreadlab.errors import ArgumentError, InputError, require_choice, require_count
from spreadlab.spread.batches import (
    LOG2_E,
    MIN_LOG2_WEIGHT,
    chunks,
    exact_products,
    require_batches,
    widest_float,
    with_gradients,
)
from spreadlab.spread.noise import DistributionNoise, GaussianNoise, LowRankGaussianNoise, Noise

# The name of a divergence, or a convex f with f(1) = 0 that maps a tensor of ratios to a tensor.
F = str | Callable[[Tensor], Tensor]
Integrand = Callable[[Tensor, Tensor], Tensor]
MIN_LOG_DENSITY = -300.0  # so that a ratio and its square both fit in float64
SUM_TOLERANCE = 1e-4
MAX_LOG_DENSITY_ERROR = 1e-3  # from rounding, where a Gaussian mixture is found by matrix products


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return log_p.exp() * (log_p - log_q)


def _jensen_shannon(log_p: Tensor, log_q: Tensor) -> Tensor:
    log_mean = torch.logaddexp(log_p, log_q) - math.log(2)
    return (_kl(log_p, log_mean) + _kl(log_q, log_mean)) / 2


INTEGRANDS: dict[str, Integrand] = {
    "kl": _kl,
    "reverse_kl": lambda log_p, log_q: _kl(log_q, log_p),
    "jensen_shannon": _jensen_shannon,
    "total_variation": lambda log_p, log_q: (log_p.exp() - log_q.exp()).abs() / 2,
    "hellinger": lambda log_p, log_q: ((log_p / 2).exp() - (log_q / 2).exp()).square() / 2,
}


def _integrand_of(f: F) -> Integrand:
    """Return the function that computes q·f(p/q) from log p and log q."""
    if isinstance(f, str):
        require_choice("f", f, INTEGRANDS)
        return INTEGRANDS[f]
    at_one = f(torch.ones(1, dtype=torch.float64)).item()
    if not abs(at_one) < 1e-9:
        raise InputError(f"An f-divergence needs f(1) = 0, but f(1) is {at_one:g}.")

    def integrand(log_p: Tensor, log_q: Tensor) -> Tensor:
        wide_p, wide_q = (log.double().clamp(min=MIN_LOG_DENSITY) for log in (log_p, log_q))
        return (wide_q.exp() * f((wide_p - wide_q).exp())).to(log_p.dtype)

    return integrand


def uniform_noise(states: int, rate: float) -> Tensor:
    """Build the noise that, with some probability, replaces a state by one drawn uniformly.

    Arguments:
        states: The number n of states.
        rate: The probability of replacing the state, between 0 and 1, both excluded.

    Returns:
        The matrix P with P[i, j] = p(y = i | x = j), (n, n).

    >>> uniform_noise(2, rate=0.2)
    tensor([[0.9000, 0.1000],
            [0.1000, 0.9000]])
    """
    require_count("states", states)
    if not 0 < rate < 1:
        raise ArgumentError("rate", f"is {rate}. Set it between 0 and 1, both excluded.")
    return (1 - rate) * torch.eye(states) + rate / states


def check_discrete_noise(noise: Tensor) -> None:
    """Check that a discrete noise gives a valid spread divergence for every p and q.

    Each column must be a distribution, the matrix must be invertible (eq. 5), and no entry may be
    zero (eq. 6).

    Arguments:
        noise: The matrix P with P[i, j] = p(y = i | x = j), (n, n).

    Raises:
        InputError: If a condition fails. The message says which.

    >>> check_discrete_noise(uniform_noise(3, rate=0.1))
    """
    _require_invertible_channel(noise)
    if zeros := (noise == 0).nonzero().tolist():
        raise InputError(
            f"The noise does not give all distributions the same support (eq. 6): entry "
            f"{zeros[0]} is 0. Mix in some uniform noise."
        )


def discrete_divergence(
    p: Tensor | Categorical, q: Tensor | Categorical, noise: Tensor, f: F = "kl"
) -> Tensor:
    """Compute the exact spread divergence D_f(Pp ‖ Pq) between distributions on n states.

    Arguments:
        p: Probabilities, (..., n), or a `Categorical`.
        q: The same for the second distribution. The batch shapes of p and q broadcast.
        noise: An invertible matrix P with P[i, j] = p(y = i | x = j), (n, n). It may have zeros,
            provided that Pp and Pq have none.
        f: "kl", "reverse_kl", "jensen_shannon", "total_variation" or "hellinger". Or a convex
            function with f(1) = 0, which is applied to a tensor of ratios.

    Returns:
        The divergence of each pair, (...).

    Reference:
        Spread Divergence, section 2.1.

    >>> heads, tails = torch.tensor([1.0, 0.0]), torch.tensor([0.0, 1.0])
    >>> discrete_divergence(heads, tails, uniform_noise(2, rate=0.2), "total_variation")
    tensor(0.8000)
    """
    integrand = _integrand_of(f)
    _require_invertible_channel(noise)
    return integrand(_log_spread("p", p, noise), _log_spread("q", q, noise)).sum(dim=-1)


def _log_spread(name: str, distribution: Tensor | Categorical, noise: Tensor) -> Tensor:
    probs = distribution.probs if isinstance(distribution, Categorical) else distribution
    if probs.shape[-1:] != noise.shape[1:]:
        raise InputError(
            f"{name} has shape {tuple(probs.shape)}; the noise has {len(noise)} states."
        )
    if not ((probs >= 0).all() and ((probs.sum(dim=-1) - 1).abs() < SUM_TOLERANCE).all()):
        raise InputError(f"{name} must be non-negative and sum to 1 along its last axis.")
    dtype = torch.promote_types(probs.dtype, noise.dtype)
    spread = probs.to(dtype) @ noise.to(probs.device, dtype).T
    if zeros := (spread == 0).nonzero().tolist():
        raise InputError(
            f"The spread {name} lacks full support (eq. 6): state {zeros[0][-1]} has probability "
            "0. Mix some uniform noise into the noise."
        )
    return spread.log()


def _require_invertible_channel(noise: Tensor) -> None:
    if noise.ndim != 2 or noise.shape[0] != noise.shape[1]:
        raise InputError(f"The noise must be a square matrix, not of shape {tuple(noise.shape)}.")
    if bad := (~(noise >= 0)).nonzero().tolist():
        raise InputError(f"The noise is not a distribution: entry {bad[0]} is negative or NaN.")
    sums = noise.sum(dim=0)
    if bad := ((sums - 1).abs() > SUM_TOLERANCE).nonzero().tolist():
        raise InputError(
            f"The noise is not a distribution: column {bad[0][0]} sums to {sums[bad[0][0]]:g}, "
            "not 1. Entry [i, j] is p(y = i | x = j), so a transition matrix needs transposing."
        )
    rank = torch.linalg.matrix_rank(noise.detach() * 1.0)
    if rank < len(noise):
        raise InputError(
            f"The noise is not invertible (eq. 5): its rank is {rank} of {len(noise)}, so "
            "different distributions would spread to the same one."
        )


class Gaussian(NamedTuple):
    """A Gaussian for `gaussian_kl`. Unlike PyTorch's, it may have a singular covariance.

    Arguments:
        mean: The mean, (..., D).
        covariance: A positive semi-definite matrix, (..., D, D).
    """

    mean: Tensor
    covariance: Tensor


GaussianLike = (
    Gaussian | Tensor | Normal | Independent | MultivariateNormal | LowRankMultivariateNormal
)


def gaussian_kl(p: GaussianLike, q: GaussianLike, noise: GaussianNoise) -> Tensor:
    """Compute the spread divergence KL(p̃ ‖ q̃) between two Gaussians, in closed form.

    p̃ and q̃ are p and q with the noise's covariance added to their own. The divergence is
    therefore finite even between two point masses.

    Arguments:
        p: A `Gaussian`, a normal distribution from `torch.distributions`, or a tensor (..., D) for
            a point mass. The last axis of a `Normal` counts as the D coordinates.
        q: The same for the second distribution. The batch shapes of p and q broadcast.
        noise: A `GaussianNoise` or a `LowRankGaussianNoise`.

    Returns:
        The divergence of each pair in nats, (...).

    Reference:
        Spread Divergence, eq. 4, which has σ² = 0.5 as in this example.

    >>> gaussian_kl(torch.tensor([0.0, 0.0]), torch.tensor([3.0, 4.0]), GaussianNoise(0.5**0.5))
    tensor(25.)
    """
    if not isinstance(noise, GaussianNoise):
        raise InputError("The closed form needs Gaussian noise. Use sampled_divergence instead.")
    p, q = _moments(p), _moments(q)
    dimensions = p.mean.shape[-1]
    if any(g.mean.shape[-1] != dimensions or g.covariance.shape[-1] != dimensions for g in (p, q)):
        raise InputError("p and q must have means (..., D) and covariances (..., D, D) with one D.")
    # In float64, because the KL is a small difference of log-determinants and traces.
    added = noise.covariance(dimensions).to(p.mean.device, torch.float64)
    spread_p, spread_q = (_spread(g, added) for g in (p, q))
    return kl_divergence(spread_p, spread_q).to(torch.promote_types(p.mean.dtype, q.mean.dtype))


def _spread(gaussian: Gaussian, added: Tensor) -> MultivariateNormal:
    factor, failures = torch.linalg.cholesky_ex(gaussian.covariance.double() + added)
    if failures.any():
        raise InputError("A covariance is not positive semi-definite.")
    return MultivariateNormal(gaussian.mean.double(), scale_tril=factor)


def _moments(distribution: GaussianLike) -> Gaussian:
    match distribution:
        case (mean, covariance):
            return Gaussian(torch.atleast_1d(mean) * 1.0, torch.atleast_2d(covariance))
        case Tensor():
            return _moments(Gaussian(distribution, _diagonal(torch.zeros_like(distribution))))
        case Normal() | Independent(base_dist=Normal()):
            return _moments(Gaussian(distribution.mean, _diagonal(distribution.variance)))
        case MultivariateNormal() | LowRankMultivariateNormal():
            return Gaussian(distribution.mean, distribution.covariance_matrix)
    raise InputError(f"{distribution} is not a Gaussian. Use sampled_divergence on its samples.")


def _diagonal(variances: Tensor) -> Tensor:
    return torch.atleast_1d(variances).diag_embed()


def sampled_divergence(
    p: Tensor, q: Tensor, noise: float | Noise | Distribution, f: F = "kl", draws: int = 1
) -> Tensor:
    """Estimate the spread divergence D_f(p̃ ‖ q̃) between two sets of samples.

    Adding noise turns each set into a mixture with one component for each sample. The estimate is
    unbiased for the divergence between those two mixtures. For the distributions that the samples
    came from, it is too large on average, because a divergence is jointly convex. That bias falls
    as N and M grow. It rises steeply with the dimension D, and as the noise narrows.
    So minimising it shrinks a model: to fit one, use `spread_loss`.

    The time is O(draws · (N + M)² · D), and the memory is O(draws · (N + M) · D).

    Arguments:
        p: Samples of the first distribution, (N, ...).
        q: Samples of the second, (M, ...), with points of the same shape.
        noise: A number σ for `GaussianNoise(σ)`, a `Noise`, or a distribution that
            `DistributionNoise` accepts.
        f: Which divergence, as for `discrete_divergence`.
        draws: The draws of noise for each sample. More draws lower the variance.

    Returns:
        The estimate, of shape (). It is differentiable in p, q and the noise's parameters.

    >>> far_apart = torch.zeros(5, 2), torch.full((7, 2), 100.0)
    >>> sampled_divergence(*far_apart, 1.0, "total_variation")
    tensor(1.)
    """
    integrand = _integrand_of(f)
    require_count("draws", draws)
    require_batches(1, p=p, q=q)
    noise = _as_noise(noise)
    dtype = torch.result_type(p * 1.0, q * 1.0)
    p, q = p.to(dtype), q.to(dtype)
    # Drawing from (p̃ + q̃)/2 keeps both importance weights below 2, whatever f is.
    y = torch.cat([noise(points.repeat_interleave(draws, dim=0)) for points in (p, q)])
    with torch.autocast(y.device.type, enabled=False):
        log_mixture: Callable[[Tensor, Tensor], Tensor]
        if whitened := _whitened(noise, y, p, q):
            (y, p, q), log_mixture = whitened, _log_standard_mixture
            parameters, numbers_a_pair = [], 1
        else:
            log_mixture = partial(_log_mixture, noise)
            parameters, numbers_a_pair = _leaves(noise.energy(y[:1].detach())), y[0].numel()
        counts = [draws * len(p), draws * len(q)]
        shares = torch.cat([y.new_full((n,), 1 / n, dtype=widest_float(y.device)) for n in counts])

        def integral(rows: slice, y: Tensor, p: Tensor, q: Tensor) -> Tensor:
            log_p, log_q = log_mixture(y[rows], p), log_mixture(y[rows], q)
            log_sum = torch.logaddexp(log_p, log_q)
            return (shares[rows] * integrand(log_p - log_sum, log_q - log_sum)).sum()

        parts = list(chunks(len(y), numbers_a_pair * max(len(p), len(q))))
        return _sum_over(parts, integral, [y, p, q], parameters).to(dtype)


def _as_noise(noise: float | Noise | Distribution) -> Noise:
    if isinstance(noise, Distribution):
        return DistributionNoise(noise)
    if isinstance(noise, Noise):
        return noise
    if not isinstance(noise, Real):
        raise ArgumentError(
            "noise", f"is {noise!r}. Set it to a number, a Noise or a Distribution."
        )
    return GaussianNoise(float(noise))


def _whitened(noise: Noise, *batches: Tensor) -> list[Tensor] | None:
    """Centre and flatten the batches, in coordinates in which the noise is standard normal.

    Returns None if there are none, or if matrix products would round their distances too coarsely.
    """
    if type(noise) not in (GaussianNoise, LowRankGaussianNoise):  # a subclass has its own energy
        return None
    points = torch.cat(batches)
    for dtype in (exact_products(points.dtype, points.device), widest_float(points.device)):
        flat = points.reshape(len(points), -1).to(dtype)
        white = cast(GaussianNoise, noise).whiten(flat - flat.detach().mean(dim=0))
        if white.detach().norm(dim=1).max() ** 2 * torch.finfo(dtype).eps < MAX_LOG_DENSITY_ERROR:
            return list(white.split([len(batch) for batch in batches]))
    return None


def _log_mixture(noise: Noise, y: Tensor, centres: Tensor) -> Tensor:
    """Compute the mixture's log-density at each y, without the normaliser, which cancels."""
    energies = noise.energy((y[:, None] - centres).flatten(0, 1))
    return _log_mean_exp(-energies.view(len(y), len(centres)))


def _log_standard_mixture(y: Tensor, centres: Tensor) -> Tensor:
    """Do the same for standard normal noise, also without −‖y‖²/2, which cancels too."""
    return _log_mean_exp(torch.addmm(centres.norm(dim=1).square() / -2, y, centres.T))


def _log_mean_exp(logs: Tensor) -> Tensor:
    """Reduce each row of `logs`, which is overwritten."""
    largest = logs.detach().amax(dim=1, keepdim=True)
    weights = logs.sub_(largest).mul_(LOG2_E).clamp_(min=MIN_LOG2_WEIGHT).exp2_()
    return weights.mean(dim=1).log() + largest[:, 0]


def _sum_over(
    parts: list[slice], term: Callable[..., Tensor], batches: list[Tensor], parameters: list[Tensor]
) -> Tensor:
    """Add up `term(part, *batches)`, holding only one part's intermediate results at a time."""
    if len(parts) == 1:
        return term(parts[0], *batches)
    copies = [batch.detach().requires_grad_(batch.requires_grad) for batch in batches]
    inputs, leaves = (
        [tensor for tensor in (*tensors, *parameters) if tensor.requires_grad]
        for tensors in (batches, copies)
    )
    total, gradients = torch.tensor(0.0), [torch.zeros_like(leaf) for leaf in leaves]
    for part in parts:
        value = term(part, *copies)
        total = total + value.detach()
        if value.requires_grad:
            # The graph is retained because a distribution's parameters may have one of their own.
            found = torch.autograd.grad(value, leaves, retain_graph=True, materialize_grads=True)
            for gradient, more in zip(gradients, found, strict=True):
                gradient += more
    return with_gradients(total, inputs, gradients)


def _leaves(result: Tensor) -> list[Tensor]:
    """Find the parameters that `result` depends on. A distribution does not list its own."""
    seen, waiting = set(), [result.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]
