"""Fitting a mixture of Gaussians with full covariances, by k-means and then EM, on any device.

The method is that of scikit-learn's `GaussianMixture`. It is faster because the distances are in
float32, and each component is fitted only to the codes for which it has some responsibility.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from spreadlab.errors import InputError
from spreadlab.metrics.features import without_tf32

CPU_ROWS, GPU_ROWS = 2**11, 2**16  # codes at once: a CPU wants them in its cache
MAX_K_MEANS_ITERATIONS = 300
K_MEANS_TOLERANCE = 1e-4  # of the centres' squared movement, over the codes' mean variance
EM_TOLERANCE = 1e-3  # of the change in the mean log-likelihood
MIN_RESPONSIBILITY = 1e-6


class Mixture(NamedTuple):
    """The weights (K,), the means (K, Z) and the covariances' lower Cholesky factors (K, Z, Z)."""

    weights: Tensor
    means: Tensor
    factors: Tensor


@torch.no_grad()
def fit_gaussian_mixture(
    codes: Tensor, components: int, iterations: int, min_variance: float, seed: int
) -> Mixture:
    """Fit a mixture on the device of `codes`. Besides copies of them, it holds N × K numbers.

    Arguments:
        codes: The points to fit, (N, Z).
        components: The number K of Gaussians.
        iterations: The most iterations of EM. It stops earlier if it has converged.
        min_variance: A number to add to each component's variances.
        seed: The seed of k-means' start. The global random state is neither used nor changed.

    Returns:
        The mixture, in float64 on that device.
    """
    if not codes.isfinite().all():
        raise InputError("The codes hold NaN or infinity, so no mixture can be fitted to them.")
    origin = codes.mean(dim=0)
    codes = (codes - origin).float()  # far from the origin, float32 would lose their distances
    # The delay keeps the quick fit for each preview from breaking into training's own bar.
    bar = tqdm(total=iterations + 1, desc="Fitting the mixture", disable=None, delay=2)
    with bar, without_tf32(), torch.autocast(codes.device.type, enabled=False):
        labels = _k_means(codes, _first_centres(codes, components, seed))
        clusters = torch.arange(components, device=codes.device)
        mixture = _maximise(codes, labels == clusters[:, None], min_variance)
        bar.update()
        previous = -math.inf
        for _ in range(iterations):
            responsibilities, likelihood = _expect(codes, mixture)
            mixture = _maximise(codes, responsibilities, min_variance)
            bar.update()
            if abs(likelihood - previous) < EM_TOLERANCE:
                break
            previous = likelihood
        bar.total = bar.n
    return mixture._replace(means=mixture.means + origin)


def _expect(codes: Tensor, mixture: Mixture) -> tuple[Tensor, float]:
    """Return the responsibilities (K, N), and the mean log-likelihood up to a constant."""
    weights, means, factors = mixture
    identity = torch.eye(codes.shape[1]).to(factors)
    inverses = torch.linalg.solve_triangular(factors, identity, upper=False)
    whitenings = inverses.mT.float().contiguous()
    log_peaks = (weights.log() - factors.diagonal(dim1=1, dim2=2).log().sum(dim=1)).float()
    responsibilities = codes.new_empty(len(weights), len(codes))
    total = factors.new_zeros(())
    for rows in _blocks(codes):
        distances = [
            torch.linalg.vector_norm((codes[rows] - mean) @ whitening, dim=1)
            for mean, whitening in zip(means.float(), whitenings, strict=True)
        ]
        joint = log_peaks[:, None] - torch.stack(distances).square() / 2
        peak = joint.amax(dim=0)
        # A CPU is many times slower on numbers that underflow.
        relative = (joint - peak).clamp(min=-50).exp()
        responsibilities[:, rows] = relative / relative.sum(dim=0)
        total += (peak + relative.sum(dim=0).log()).sum(dtype=torch.float64)
    return responsibilities, total.item() / len(codes)


def _maximise(codes: Tensor, responsibilities: Tensor, min_variance: float) -> Mixture:
    """Fit each component to its codes, in float64 so that its covariance stays positive."""
    counts, means, covariances = [], [], []
    for responsibility in responsibilities:
        (rows,) = torch.where(responsibility > MIN_RESPONSIBILITY)
        shares, own = responsibility[rows].double(), codes.index_select(0, rows).double()
        count = shares.sum() + torch.finfo(torch.float64).eps  # a component may have no codes
        mean = shares @ own / count
        own.sub_(mean).mul_((shares / count).sqrt()[:, None])
        counts.append(count)
        means.append(mean)
        covariances.append(own.T @ own)
    weights, covariance = torch.stack(counts), torch.stack(covariances)
    covariance.diagonal(dim1=1, dim2=2).add_(min_variance)
    return Mixture(weights / weights.sum(), torch.stack(means), torch.linalg.cholesky(covariance))


def _first_centres(codes: Tensor, count: int, seed: int) -> Tensor:
    """Choose codes by greedy k-means++: each is the best of a few drawn far from those before."""
    generator = torch.Generator().manual_seed(int(seed))  # on the CPU, so every device draws alike
    norms = codes.square().sum(dim=1)
    nearest = torch.full_like(norms, math.inf)
    chosen: list[Tensor] = []
    for _ in range(count):
        odds = nearest.double().cpu().clamp(min=1e-30) if chosen else torch.ones(len(codes))
        drawn = torch.multinomial(odds, 2 + int(math.log(count)), True, generator=generator)
        drawn = drawn.to(codes.device)
        distances = torch.addmm(norms[drawn, None] + norms, codes[drawn], codes.T, alpha=-2)
        distances = distances.minimum(nearest)
        best = distances.sum(dim=1).argmin()
        nearest = distances[best]
        chosen.append(codes[drawn[best]])
    return torch.stack(chosen)


def _k_means(codes: Tensor, centres: Tensor) -> Tensor:
    """Run Lloyd's algorithm from `centres`, and return each code's cluster, (N,)."""
    clusters = torch.arange(len(centres), device=codes.device)[:, None]
    labels = torch.full((len(codes),), -1, device=codes.device)
    sums = torch.zeros_like(centres, dtype=torch.float64)
    tolerance = K_MEANS_TOLERANCE * codes.square().mean()
    for _ in range(MAX_K_MEANS_ITERATIONS):
        norms = centres.square().sum(dim=1)
        for rows in _blocks(codes):
            closest = torch.addmm(norms, codes[rows], centres.T, alpha=-2).min(dim=1).indices
            # Few codes move. `index_add_` would sum them in another order in each run on a GPU.
            (moved,) = torch.where(closest != labels[rows])
            change = (closest[moved] == clusters).double() - (labels[rows][moved] == clusters).int()
            sums += change @ codes[rows][moved].double()
            labels[rows] = closest
        counts = labels.bincount(minlength=len(centres))[:, None]
        previous, centres = centres, (sums / counts).float().where(counts > 0, centres)
        if (centres - previous).square().sum() <= tolerance:
            break
    return labels


def _blocks(codes: Tensor) -> list[slice]:
    size = CPU_ROWS if codes.device.type == "cpu" else GPU_ROWS
    return [slice(start, start + size) for start in range(0, len(codes), size)]
