"""The losses that `spread_loss` is compared with. Each takes two batches (N, D), data first."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from spreadlab.errors import missing_extra

Loss = Callable[[Tensor, Tensor], Tensor]
MMD_WIDTHS = (0.01, 0.1, 1, 10)  # squared, as multiples of the data's median squared distance
SLICES = 128


def energy_distance(data: Tensor, samples: Tensor) -> Tensor:
    """Estimate the energy distance without bias, leaving out the term of the data alone."""
    pairs = len(samples) * (len(samples) - 1)
    return 2 * torch.cdist(data, samples).mean() - torch.cdist(samples, samples).sum() / pairs


def mmd(data: Tensor, samples: Tensor) -> Tensor:
    """Estimate the squared MMD of four Cauchy kernels likewise."""
    median, n = torch.cdist(data, data).median().square(), len(samples)

    def total_kernel(a: Tensor, b: Tensor) -> Tensor:
        squares = torch.cdist(a, b).square()
        return torch.stack([(1 / (1 + squares / (median * t))).sum() for t in MMD_WIDTHS]).sum()

    within = (total_kernel(samples, samples) - len(MMD_WIDTHS) * n) / (n * (n - 1))
    return within - 2 * total_kernel(data, samples) / (len(data) * n)


def sliced_wasserstein(data: Tensor, samples: Tensor) -> Tensor:
    """Average the 1-Wasserstein distance over random directions. The batches have one size."""
    dimensions = data.shape[1]
    directions = torch.randn(1 if dimensions == 1 else SLICES, dimensions)
    directions = nn.functional.normalize(directions, dim=1)
    real, sampled = ((directions @ batch.T).sort().values for batch in (data, samples))
    return (real - sampled).abs().mean()


def sinkhorn() -> Loss:
    """Build geomloss's Sinkhorn divergence, with its default settings."""
    try:
        from geomloss import SamplesLoss
    except ImportError:
        raise missing_extra("loss=sinkhorn", "peers") from None
    return SamplesLoss("sinkhorn", p=2, blur=0.05, scaling=0.5, backend="tensorized")
