"""Where a trained decoder's codes come from: the prior, or a density fitted to the data's codes.

The encoder's codes never fill the prior exactly, and the decoder has learned nothing about the
gaps. A fitted sampler avoids them, and changes no weight of the model.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from spreadlab.delta_vae.networks import Autoencoder, prior_codes
from spreadlab.errors import require_count
from spreadlab.parts import Part

LEAST_CODES_A_COMPONENT = 100  # with fewer, a component could settle on single training images
LEAST_VARIANCE = 1e-3  # added to each component's, beside the prior's 1

# Gives a code for each of at most so many training images, or for None, all of them: (N, Z).
CodeSource = Callable[[int | None], Tensor]


class Sampler(Part, nn.Module, ABC):
    """A distribution over codes. Whatever `fit` learns is in its `state_dict`."""

    def __init__(self, latent_dim: int):
        super().__init__()
        self.latent_dim = latent_dim

    def fit(self, source: CodeSource, seed: int) -> None:
        """A sampler with nothing to learn never asks for the codes."""

    @abstractmethod
    def transform(self, normal: Tensor, uniform: Tensor) -> Tensor:
        """Draws from N(0, I), (N, Z), and from U(0, 1), (N,), to codes (N, Z), in float64."""

    def codes(self, n: int, seed: int = 0) -> Tensor:
        """The i-th code's draws depend only on `seed`, i and the latent size, not on `n`."""
        normal = prior_codes(n, self.latent_dim, seed)
        uniform = np.random.RandomState([seed, 1]).rand(n)
        return self.transform(normal, torch.from_numpy(uniform))

    def sample(self, model: Autoencoder, n: int, seed: int = 0) -> Tensor:
        """`model`'s images for `n` of these codes, on the CPU."""
        return torch.cat(list(model.decode_batches(self.codes(n, seed)))).contiguous()


class PriorSampler(Sampler):
    """N(0, I), as in the paper."""

    def transform(self, normal: Tensor, uniform: Tensor) -> Tensor:
        return normal


class MixtureSampler(Sampler):
    """Gaussians with full covariances, fitted by `iterations` of EM to the codes of `images`.

    >>> sampler = MixtureSampler(latent_dim=2, components=1)
    >>> sampler.fit(lambda limit: 5 + 0.1 * torch.randn(1000, 2), seed=0)
    >>> sampler.codes(3).round().unique()
    tensor([5.], dtype=torch.float64)
    """

    weights: Tensor
    means: Tensor
    factors: Tensor

    def __init__(
        self, latent_dim: int, components: int = 10, iterations: int = 20, images: int | None = None
    ):
        super().__init__(latent_dim)
        require_count("components", components)
        require_count("iterations", iterations)
        if images is not None:
            require_count("images", images, at_least=2)
        self.iterations, self.images = iterations, images
        self.register_buffer("weights", torch.ones(components) / components)
        self.register_buffer("means", torch.zeros(components, latent_dim))
        self.register_buffer("factors", torch.eye(latent_dim).repeat(components, 1, 1))

    def fit(self, source: CodeSource, seed: int) -> None:
        # These take a second, which a run that only samples should not pay.
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        codes = source(self.images).double().numpy()
        used = min(len(self.weights), max(1, len(codes) // LEAST_CODES_A_COMPONENT))
        mixture = GaussianMixture(
            used, reg_covar=LEAST_VARIANCE, max_iter=self.iterations, random_state=seed
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture.fit(codes)
        self.weights.zero_()[:used] = torch.from_numpy(mixture.weights_)
        self.means[:used] = torch.from_numpy(mixture.means_)
        self.factors[:used] = torch.from_numpy(np.linalg.cholesky(mixture.covariances_))

    def transform(self, normal: Tensor, uniform: Tensor) -> Tensor:
        thresholds = self.weights.double().cumsum(dim=0)
        chosen = torch.searchsorted(thresholds, uniform * thresholds[-1], right=True)
        codes = self.means.double()[chosen]
        for component in chosen.unique():
            rows = chosen == component
            codes[rows] += normal[rows] @ self.factors[component].double().T
        return codes
