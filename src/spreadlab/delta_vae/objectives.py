"""The training objectives. docs/mathematics.md derives the optimum of each on Gaussian data."""

import torch
from torch import Tensor

from spreadlab.delta_vae.model import DeltaVAE, Objective, Terms
from spreadlab.errors import require_choice, require_count
from spreadlab.spread import perturbation_estimate


class PaperObjective(Objective):
    """Eq. 56–58: encode the noisy y, and score the decoder against the clean f(x).

    This is what the paper's experiments use. It is not a bound on the spread likelihood, because
    eq. 55's cross term is not zero.
    """

    def __call__(self, vae: DeltaVAE, mapped: Tensor) -> Terms:
        return vae.terms(observed=self.observe(vae, mapped), target=mapped)


class ElboObjective(Objective):
    """Eq. 27: encode the noisy y, and score the decoder against it. A true bound."""

    def __call__(self, vae: DeltaVAE, mapped: Tensor) -> Terms:
        noisy = self.observe(vae, mapped)
        return vae.terms(observed=noisy, target=noisy)


class PlainVAEObjective(Objective):
    """The ordinary VAE: no noise is added, and K serves as the observation model."""

    def __call__(self, vae: DeltaVAE, mapped: Tensor) -> Terms:
        return vae.terms(observed=mapped, target=mapped)

    def observe(self, vae: DeltaVAE, mapped: Tensor) -> Tensor:
        return mapped


class PerturbationObjective(Objective):
    """Appendix F: "paper" or "elbo", expanded to second order around f(x) instead of sampled.

    Eq. 40 perturbs both uses of x, so it approximates "elbo". For "paper", only the encoder's
    input is perturbed. `probes` is as in `perturbation_estimate`.
    """

    def __init__(self, approximates: str = "paper", probes: int | None = 1):
        require_choice("approximates", approximates, ("paper", "elbo"))
        if probes is not None:
            require_count("probes", probes)
        self.perturbs_target = approximates == "elbo"
        self.probes = probes

    @torch.compiler.disable  # compiled code has no second derivatives
    def __call__(self, vae: DeltaVAE, mapped: Tensor) -> Terms:
        unperturbed: list[Terms] = []

        def loss(observed: Tensor) -> Tensor:
            unperturbed.append(vae.terms(observed, observed if self.perturbs_target else mapped))
            return unperturbed[0].loss

        estimate = perturbation_estimate(loss, mapped, vae.noise, self.probes)
        # The correction is not split between the terms: all of it counts as distortion.
        return unperturbed[0]._replace(distortion=estimate - unperturbed[0].kl)
