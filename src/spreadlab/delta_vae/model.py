"""The δ-VAE as a plain `nn.Module`: networks, a spread and an objective."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spreadlab.delta_vae.networks import Autoencoder
from spreadlab.errors import InputError
from spreadlab.parts import Part
from spreadlab.spread import InjectiveMap, Noise


class Terms(NamedTuple):
    """The result of a δ-VAE's forward pass: the two terms of the loss, and the decoded images.

    Arguments:
        distortion: The noise's energy at the difference between the target and f(g(z)), in nats,
            (N,).
        kl: The KL divergence from the encoder's q to the prior, in nats, (N,).
        decoded: The images g(z), (N, C, H, W).
    """

    distortion: Tensor
    kl: Tensor
    decoded: Tensor

    @property
    def loss(self) -> Tensor:
        """The loss of each image, `distortion + kl`, (N,)."""
        return self.distortion + self.kl


def draw_codes(mean: Tensor, log_variance: Tensor) -> Tensor:
    return torch.addcmul(mean, (log_variance / 2).exp(), torch.randn_like(mean))


class Objective(Part, ABC):
    """The base class of training objectives.

    An objective chooses the encoder's input, and the target that the decoder is scored against. A
    subclass defines `__call__`, usually with `DeltaVAE.terms`.
    """

    can_be_compiled = True

    @abstractmethod
    def __call__(self, vae: "DeltaVAE", mapped: Tensor) -> Terms:
        """Compute the loss of a batch.

        Arguments:
            vae: The model.
            mapped: The mapped images f(x), (N, C′, H, W).

        Returns:
            The terms of each image's loss.
        """

    def observe(self, vae: "DeltaVAE", mapped: Tensor) -> Tensor:
        """Make the encoder's input. By default, it is f(x) with the spread's noise added.

        Arguments:
            vae: The model.
            mapped: The mapped images f(x), (N, C′, H, W).

        Returns:
            The input, (N, C′, H, W).
        """
        return vae.noise(mapped)


class DeltaVAE(Part, nn.Module):
    """A VAE with a deterministic decoder x = g(z), trained through a spread.

    Such a model has no density, so it is compared with the data after both have passed through the
    spread p(y|x) = K(y − f(x)). The networks minimise the loss, and a learned spread maximises it.

    The loss leaves out the noise's normaliser. For the networks, that is a constant. For the
    spread, it cancels against H(y|x), which stands in for the entropy of the spread data. If it
    were left in, a learned covariance would grow without limit.

    Arguments:
        model: The encoder q and the decoder g.
        noise: The noise K.
        map: The injective map f. `IdentityMap()` gives a spread that only adds noise.
        objective: The loss, such as `ElboObjective()` or `PaperObjective()`.

    Reference:
        Spread Divergence, section 5.2.2 and appendix G.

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
        self._has_checked = False

    def forward(self, images: Tensor) -> Terms:
        """Compute the objective's loss for a batch.

        Arguments:
            images: Images in [0, 1], (N, C, H, W).

        Returns:
            The `Terms`, whose `loss` has shape (N,).
        """
        if not (torch.compiler.is_compiling() or self._has_checked):  # it waits for a GPU
            if isinstance(self.model, Autoencoder):
                self.model.input_spec().check(images)
            self._has_checked = True
        return self.objective(self, self.map(images))

    def terms(self, observed: Tensor, target: Tensor) -> Terms:
        """Encode an input, draw one code z for it, and score f(g(z)) against a target.

        Arguments:
            observed: The encoder's input, shaped like the map's output, (N, C′, H, W).
            target: What f(g(z)) should match, (N, C′, H, W).

        Returns:
            The terms of each image's loss.
        """
        mean, log_variance = self.model.encode(self.map.image_in(observed))
        decoded = self.model.decode(draw_codes(mean, log_variance))
        if (generated := self.map(decoded)).shape != target.shape:  # they might broadcast
            raise InputError(
                f"The batch has shape {tuple(target.shape)}, but the decoder gives "
                f"{tuple(generated.shape)}. Reshape the batch."
            )
        distortion = self.noise.energy(target - generated)
        kl = (mean.square() + log_variance.expm1() - log_variance).sum(dim=1) / 2
        return Terms(distortion, kl, decoded)

    def spread_bound(self, images: Tensor) -> Tensor:
        """Estimate a lower bound on the spread log-likelihood E log p̃(y), from one draw.

        This is eq. 27 with all its constants, whichever objective trained the model.

        Arguments:
            images: Images in [0, 1], (N, C, H, W).

        Returns:
            The estimate for each image in nats, (N,).
        """
        noisy = self.noise(self.map(images))
        normaliser = self.noise.log_normaliser(math.prod(noisy.shape[1:]))
        return -self.terms(noisy, noisy).loss - normaliser

    def posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Encode images as in training: through the map, and with noise if the objective adds it.

        Arguments:
            images: Images in [0, 1], (N, C, H, W).

        Returns:
            The mean and the log-variance of q, each (N, Z).
        """
        return self.model.encode(self.map.image_in(self.objective.observe(self, self.map(images))))

    def reconstruct(self, images: Tensor) -> Tensor:
        """Decode the mean of each image's `posterior`. The result is random if that adds noise.

        Arguments:
            images: Images in [0, 1], (N, C, H, W).

        Returns:
            The reconstructions in [0, 1], (N, C, H, W).
        """
        return self.model.decode(self.posterior(images)[0])

    def spread_parameters(self) -> list[nn.Parameter]:
        """Return the parameters ψ of the noise and the map, which are trained to maximise the loss.

        A fixed spread has none. Those of a map with its own objective, such as a `WitnessMap`, are
        left out.
        """
        of_map = [] if self.map.own_objective else self.map.parameters()
        return [*self.noise.parameters(), *of_map]
