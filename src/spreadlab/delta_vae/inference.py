"""What a loaded δ-VAE does with a user's images, and its generator."""

import copy
import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from spreadlab.delta_vae.model import DeltaVAE
from spreadlab.delta_vae.networks import Autoencoder
from spreadlab.delta_vae.samplers import Sampler
from spreadlab.modes import with_same_draws

NOISE_DRAWS = 8
CODES_AT_ONCE = 100
ENTROPY_DRAWS, ENTROPY_VALUES = 20_000, 2**24  # the most draws, and the most numbers in them


class DeltaVAEInference(nn.Module):
    """Codes, reconstructions and spread log-likelihoods, averaged over draws of the noise."""

    def __init__(self, vae: DeltaVAE):
        super().__init__()
        self.vae, self.input_spec = vae, vae.model.input_spec()

    def encode(self, images: Tensor) -> Tensor:
        """Return the mean of q, (N, Z). The encoder gets noisy images if it was trained on them."""
        vae = self.vae

        def observed(mapped: Tensor) -> Tensor:
            copies = mapped.repeat(NOISE_DRAWS, 1, 1, 1)
            return vae.map.image_in(vae.objective.observe(vae, copies))

        means, _ = vae.model.encode(with_same_draws(observed, vae.map(images)).flatten(0, 1))
        return means.unflatten(0, (len(images), NOISE_DRAWS)).mean(dim=1)

    def reconstruct(self, images: Tensor) -> Tensor:
        return self.vae.model.decode(self.encode(images))

    def likelihood_estimator(self, like: Tensor, samples: int) -> Callable[[Tensor], Tensor]:
        """Return a function that estimates the spread log-likelihood of images shaped as `like`."""
        return partial(self._log_likelihood, samples=samples, entropy=self._noise_entropy(like))

    def _log_likelihood(self, image: Tensor, samples: int, entropy: Tensor) -> Tensor:
        """Estimate E log p̃(y) over y = f(x) + ε, where p̃(y) = ∫ K(y − f(g(z))) p(z) dz.

        With one sample, it has the same expectation as `DeltaVAE.spread_bound`. Most of the
        variance of log p̃(y) comes from log K(ε), so that term is replaced by its mean, −`entropy`.
        """
        mapped = self.vae.map(image)
        noise = self.vae.noise.sample_like(mapped.repeat_interleave(NOISE_DRAWS, dim=0))
        estimates = torch.stack([self._log_density(y[None], samples) for y in mapped + noise])
        return (estimates - self.vae.noise.log_prob(noise)).mean() - entropy

    def _log_density(self, observed: Tensor, samples: int) -> Tensor:
        """Estimate log p̃(y) by importance sampling from q(z|y)."""
        vae = self.vae
        mean, log_variance = vae.model.encode(vae.map.image_in(observed))
        total = mean.new_tensor(-math.inf)
        for start in range(0, samples, CODES_AT_ONCE):
            standard = mean.new_empty(min(CODES_AT_ONCE, samples - start), mean.shape[1]).normal_()
            codes = mean + (log_variance / 2).exp() * standard
            prior_over_q = (standard.square() - codes.square() + log_variance).sum(dim=1) / 2
            log_k = vae.noise.log_prob(observed - vae.map(vae.model.decode(codes)))
            total = total.logaddexp((log_k + prior_over_q).logsumexp(dim=0))
        return total - math.log(samples)

    def _noise_entropy(self, image: Tensor) -> Tensor:
        """Estimate −E log K(ε) by sampling. The image gives only the shape."""
        noise, mapped = self.vae.noise, self.vae.map(image)
        points = mapped.new_zeros(CODES_AT_ONCE, *mapped.shape[1:])
        rounds = math.ceil(min(ENTROPY_DRAWS, ENTROPY_VALUES / mapped.numel()) / len(points))
        return -torch.cat([noise.log_prob(noise.sample_like(points)) for _ in range(rounds)]).mean()


class Generator(nn.Module):
    """A sampler and a decoder as one module, from N(0, I) noise (N, `noise_size`) to images."""

    def __init__(self, model: Autoencoder, sampler: Sampler | None):
        super().__init__()
        self.model, self.sampler = copy.deepcopy(model), copy.deepcopy(sampler)
        del self.model.encoder
        self.noise_size = model.latent_dim + (sampler is not None)

    def forward(self, noise: Tensor) -> Tensor:
        codes = noise if self.sampler is None else self.sampler(noise).to(noise)
        return self.model.decode(codes).contiguous()
