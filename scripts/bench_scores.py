"""The mixture's fit, and KID, precision and recall: spreadlab against plain versions on the CPU."""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.mixture import GaussianMixture
from timing import best_seconds, report

from spreadlab.data import load_mnist
from spreadlab.delta_vae.gaussian_mixture import fit_gaussian_mixture
from spreadlab.metrics.features import Features
from spreadlab.metrics.fid import FEATURES, NEIGHBOURS, pairwise_scores
from spreadlab.training.devices import choose_hardware

MIXTURES = ((32, 50, 20), (128, 50, 2))  # latents, components, iterations
MIN_VARIANCE = 1e-3
SAMPLES = 2000  # as at scale=small
TOLERANCE = 1e-9


def bench_mixture(latents: int, components: int, iterations: int, device: torch.device) -> None:
    splits = load_mnist(".", bundled_sample=True).splits
    digits = torch.tensor(np.concatenate([*splits.values()])).flatten(1).double()
    codes = torch.pca_lowrank(digits, latents)[0] * len(digits) ** 0.5  # white, as codes are
    stock = GaussianMixture(components, reg_covar=MIN_VARIANCE, max_iter=iterations, random_state=0)
    fits = {
        "stock": lambda: stock.fit(codes.numpy()),
        "ours": lambda: fit_gaussian_mixture(
            codes.to(device), components, iterations, MIN_VARIANCE, seed=0
        ),
    }
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        seconds = best_seconds(fits, rounds=2)
    report(
        f"Mixture of {components} Gaussians in {latents} dimensions",
        f"{seconds['ours']:.2f} s against scikit-learn's {seconds['stock']:.2f}, on "
        f"{len(codes):,} codes",
        ratio=seconds["stock"] / seconds["ours"],
        at_least=2,
    )


def plain_scores(generated: Features, real: Features) -> dict[str, float]:
    """Compute each score by its definition, from whole matrices in float64."""
    a, b = generated.astype(float), real.astype(float)
    kernels = (polynomial_kernel(x) for x in (a, b))
    within = sum((k.sum() - k.trace()) / (k.size - len(k)) for k in kernels)

    def covered(points: torch.Tensor, manifold: torch.Tensor) -> float:
        radii = torch.cdist(manifold, manifold).kthvalue(NEIGHBOURS + 1).values
        return (torch.cdist(points, manifold) <= radii).any(dim=1).double().mean().item()

    return {
        "kid": within - 2 * polynomial_kernel(a, b).mean(),
        "precision": covered(torch.from_numpy(a), torch.from_numpy(b)),
        "recall": covered(torch.from_numpy(b), torch.from_numpy(a)),
    }


def bench_pairwise_scores(device: torch.device) -> None:
    factors = torch.randn(2, SAMPLES, 16) + torch.tensor([0, 0.3])[:, None, None]
    generated, real = (0.3 + 0.1 * factors @ torch.randn(16, FEATURES)).relu().numpy()
    plain: dict[str, float] = {}
    ours: dict[str, float] = {}
    candidates = {
        "plain": lambda: plain.update(plain_scores(generated, real)),
        "ours": lambda: ours.update(pairwise_scores(generated, real, device)),
    }
    seconds = best_seconds(candidates, rounds=2)
    error = max(abs(ours[name] - plain[name]) for name in plain)
    report(
        "KID, precision and recall",
        f"{seconds['ours']:.2f} s against {seconds['plain']:.2f}, for {SAMPLES:,} samples, scores "
        f"equal to {error:.0e}",
        ratio=seconds["plain"] / seconds["ours"],
        at_least=2,
    )
    if error > TOLERANCE:
        raise SystemExit(f"The scores differ by more than {TOLERANCE}.")


def main() -> None:
    torch.manual_seed(0)
    device = choose_hardware().device
    for sizes in MIXTURES:
        bench_mixture(*sizes, device)
    bench_pairwise_scores(device)


if __name__ == "__main__":
    main()
