"""The δ-VAE as a plain `nn.Module`: networks, a spread and an objective."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spreadlab.delta_vae.networks import Autoencoder
from spreadlab.parts import Part
from spreadlab.spread import InjectiveMap, Noise, WitnessMap


class Terms(NamedTuple):
    """The two parts of the loss for each image, in nats: each (N,). And the images g(z)."""

    distortion: Tensor
    kl: Tensor
    decoded: Tensor

    @property
    def loss(self) -> Tensor:
        return self.distortion + self.kl


def draw_codes(mean: Tensor, log_variance: Tensor) -> Tensor:
    return torch.addcmul(mean, (log_variance / 2).exp(), torch.randn_like(mean))


class Objective(Part, ABC):
    """What the encoder sees and what the decoder is scored against, given `mapped` = f(x)."""

    @abstractmethod
    def __call__(self, vae: "DeltaVAE", mapped: Tensor) -> Terms: ...

    def observe(self, vae: "DeltaVAE", mapped: Tensor) -> Tensor:
        """The encoder's input."""
        return vae.noise(mapped)


class DeltaVAE(Part, nn.Module):
    """A model x = g(z), compared with the data through the spread p(y|x) = K(y − f(x)).

    The networks descend the loss, and a learned spread ascends it. The loss leaves out the noise's
    normaliser, which is constant for the networks. For the spread it cancels against H(y|x), the
    stand-in for the data's entropy; left in, it would grow a learned covariance without limit.

    >>> from spreadlab.delta_vae import ElboObjective, MLPAutoencoder
    >>> from spreadlab.spread import IdentityMap, LaplaceNoise
    >>> networks = MLPAutoencoder(image_shape=(1, 28, 28))
    >>> vae = DeltaVAE(networks, LaplaceNoise(0.3), IdentityMap(), ElboObjective())
    >>> vae(torch.rand(16, 1, 28, 28)).loss.shape
    torch.Size([16])
    """

    def __init__(self, model: Autoencoder, noise: Noise, map: InjectiveMap, objective: Objective):
        super().__init__()
        self.model = model
        self.noise = noise
        self.map = map
        self.objective = objective

    def forward(self, images: Tensor) -> Terms:
        return self.objective(self, self.map(images))

    def terms(self, observed: Tensor, target: Tensor) -> Terms:
        """Encode `observed`, draw one code, and score f(g(z)) against `target`."""
        mean, log_variance = self.model.encode(self.map.image_in(observed))
        decoded = self.model.decode(draw_codes(mean, log_variance))
        distortion = self.noise.energy(target - self.map(decoded))
        kl = (mean.square() + log_variance.expm1() - log_variance).sum(dim=1) / 2
        return Terms(distortion, kl, decoded)

    def spread_bound(self, images: Tensor) -> Tensor:
        """Eq. 27, constants included: a one-draw estimate of a lower bound on E log p̃(y), (N,).

        It does not depend on the objective that trained the model.
        """
        noisy = self.noise(self.map(images))
        normaliser = self.noise.log_normaliser(math.prod(noisy.shape[1:]))
        return -self.terms(noisy, noisy).loss - normaliser

    def posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """q's mean and log-variance, for the kind of input that the encoder was trained on."""
        return self.model.encode(self.map.image_in(self.objective.observe(self, self.map(images))))

    def reconstruct(self, images: Tensor) -> Tensor:
        """g at the encoder's mean."""
        return self.model.decode(self.posterior(images)[0])

    def spread_parameters(self) -> list[nn.Parameter]:
        """ψ, which ascends the loss: empty for a fixed spread. A witness has its own objective."""
        of_map = [] if isinstance(self.map, WitnessMap) else self.map.parameters()
        return [*self.noise.parameters(), *of_map]
