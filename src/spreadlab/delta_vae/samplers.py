"""Samplers of codes for a trained decoder: the prior, or a density fitted to the data's codes.

The encoder's codes never fill the prior exactly, and the decoder has learned nothing about the
gaps. A fitted sampler avoids them, and changes no weight of the model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from spreadlab.delta_vae.gaussian_mixture import fit_gaussian_mixture
from spreadlab.delta_vae.networks import Autoencoder, prior_codes
from spreadlab.errors import require_count
from spreadlab.parts import Part

MIN_CODES_A_COMPONENT = 100  # with fewer, a component could settle on single training images
MIN_VARIANCE = 1e-3  # added to each component's variances; the prior's are 1

# Takes the most training images to encode, or None for all, and returns their codes (N, Z).
CodeSource = Callable[[int | None], Tensor]


class Sampler(Part, nn.Module, ABC):
    """The base class of distributions over codes, from which a trained decoder generates images.

    A subclass defines `transform`, and `fit` if it learns. It must keep what it learns in buffers
    or parameters, because those are what a run saves. `fit` may change their shapes and dtypes.

    A sampler with `learns_by_gradient` is trained as a last stage of the run, which can resume. It
    has the `loss`, the `rate_at` and the sizes that `FlowSampler` has, and needs no `fit`.

    Arguments:
        latent_dim: The size Z of a code.
    """

    is_prior = False  # if so, a run need not save it
    learns_by_gradient = False
    takes_any_device = False  # if so, `fit` is given codes on the run's device and not on the CPU

    def __init__(self, latent_dim: int):
        super().__init__()
        self.latent_dim = latent_dim

    def fit(self, source: CodeSource, seed: int) -> None:
        """Fit the sampler to the codes of the training images.

        By default, this does nothing unless the sampler `learns_by_gradient`.

        Arguments:
            source: A function that takes the most images to encode, or None for all, and returns
                their codes (N, Z). A sampler with nothing to learn need not call it.
            seed: The seed of the fit.
        """
        if self.learns_by_gradient:
            from spreadlab.delta_vae.module import fit_sampler  # it imports Lightning

            fit_sampler(self, source, seed)

    @abstractmethod
    def transform(self, normal: Tensor, uniform: Tensor) -> Tensor:
        """Turn standard random draws into codes, deterministically.

        Arguments:
            normal: Draws from N(0, I) in float64, (N, Z).
            uniform: Draws from U(0, 1), (N,), for a discrete choice such as a mixture's component.

        Returns:
            The codes in float64, (N, Z).
        """

    def forward(self, noise: Tensor) -> Tensor:
        """Turn normal draws into codes, in a form that `torch.export` can trace.

        Arguments:
            noise: Draws from N(0, I), (N, Z + 1). The last makes any discrete choice.

        Returns:
            The codes, (N, Z).
        """
        return self.transform(noise[:, :-1].double(), torch.special.ndtr(noise[:, -1].double()))

    def codes(self, n: int, seed: int = 0) -> Tensor:
        """Draw codes. With the same seed, a larger `n` begins with the same codes.

        Arguments:
            n: The number of codes.
            seed: The seed of the draws.

        Returns:
            The codes in float64, (n, Z).
        """
        normal = prior_codes(n, self.latent_dim, seed)
        uniform = np.random.RandomState([seed, 1]).rand(n)
        return self.transform(normal, torch.from_numpy(uniform))

    def sample(self, model: Autoencoder, n: int, seed: int = 0) -> Tensor:
        """Generate images by drawing codes and decoding them.

        Arguments:
            model: The networks whose decoder to use.
            n: The number of images.
            seed: The seed of the codes.

        Returns:
            Images in [0, 1] on the CPU, (n, C, H, W).
        """
        return torch.cat(list(model.decode_batches(self.codes(n, seed)))).contiguous()


class PriorSampler(Sampler):
    """A sampler that draws codes from the prior N(0, I), as in the paper.

    Arguments:
        latent_dim: The size of a code.

    >>> PriorSampler(latent_dim=4).codes(3).shape
    torch.Size([3, 4])
    """

    is_prior = True

    def transform(self, normal: Tensor, uniform: Tensor) -> Tensor:
        return normal


class MixtureSampler(Sampler):
    """A sampler that fits a mixture of Gaussians with full covariances to the data's codes.

    Arguments:
        latent_dim: The size of a code.
        components: The most Gaussians. Fewer are used if there are under 100 codes for each.
        iterations: The most iterations of EM.
        images: The most training images whose codes are used. None is all of them.

    >>> sampler = MixtureSampler(latent_dim=2, components=1)
    >>> sampler.fit(lambda limit: 5 + 0.1 * torch.randn(1000, 2), seed=0)
    >>> sampler.codes(3).round().unique()
    tensor([5.], dtype=torch.float64)
    """

    takes_any_device = True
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
        codes = source(self.images)
        used = min(len(self.weights), max(1, len(codes) // MIN_CODES_A_COMPONENT))
        fitted = fit_gaussian_mixture(codes, used, self.iterations, MIN_VARIANCE, seed)
        self.weights.zero_()[:used], self.means[:used], self.factors[:used] = fitted

    def forward(self, noise: Tensor) -> Tensor:
        chosen = self._components(torch.special.ndtr(noise[:, -1].double()))
        offsets = self.factors[chosen] @ noise[:, :-1, None].to(self.factors)
        return self.means[chosen] + offsets[..., 0]

    def transform(self, normal: Tensor, uniform: Tensor) -> Tensor:
        chosen = self._components(uniform)
        codes = self.means.double()[chosen]
        for component in chosen.unique():
            rows = chosen == component
            codes[rows] += normal[rows] @ self.factors[component].double().T
        return codes

    def _components(self, uniform: Tensor) -> Tensor:
        thresholds = self.weights.double().cumsum(dim=0)
        return (thresholds <= uniform[:, None].clamp(max=1 - 1e-9) * thresholds[-1]).sum(dim=1)
