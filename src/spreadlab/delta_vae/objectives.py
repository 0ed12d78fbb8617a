"""The training objectives. docs/mathematics.md derives the optimum of each on Gaussian data."""

from torch import Tensor

from spreadlab.delta_vae.model import DeltaVAE, Objective, Terms
from spreadlab.errors import require_choice, require_count
from spreadlab.spread import perturbation_estimate


class PaperObjective(Objective):
    """The objective of the paper's experiments: encode the noisy y, and predict the clean f(x).

    It is not a bound on the spread likelihood, because the cross term in eq. 55 is not zero.

    Reference:
        Spread Divergence, eq. 56–58.
    """

    def __call__(self, vae: DeltaVAE, mapped: Tensor) -> Terms:
        return vae.terms(observed=self.observe(vae, mapped), target=mapped)


class ElboObjective(Objective):
    """The evidence lower bound on the spread likelihood: encode the noisy y, and predict y.

    Reference:
        Spread Divergence, eq. 27.
    """

    def __call__(self, vae: DeltaVAE, mapped: Tensor) -> Terms:
        noisy = self.observe(vae, mapped)
        return vae.terms(observed=noisy, target=noisy)


class PlainVAEObjective(Objective):
    """The ordinary VAE's objective: no noise is added, and K serves as the observation model."""

    def __call__(self, vae: DeltaVAE, mapped: Tensor) -> Terms:
        return vae.terms(observed=mapped, target=mapped)

    def observe(self, vae: DeltaVAE, mapped: Tensor) -> Tensor:
        return mapped


class PerturbationObjective(Objective):
    """An objective that replaces sampling the noise by a second-order expansion around f(x).

    Arguments:
        approximates: "elbo" perturbs both the encoder's input and the target, as eq. 40 does, and
            so approximates `ElboObjective`. "paper" perturbs only the input, and approximates
            `PaperObjective`.
        probes: The draws that estimate the Hessian's trace, as for `perturbation_estimate`. None
            computes it exactly.

    Reference:
        Spread Divergence, appendix F.
    """

    can_be_compiled = False  # compiled code has no second derivatives

    def __init__(self, approximates: str = "paper", probes: int | None = 1):
        require_choice("approximates", approximates, ("paper", "elbo"))
        if probes is not None:
            require_count("probes", probes)
        self.perturbs_target = approximates == "elbo"
        self.probes = probes

    def __call__(self, vae: DeltaVAE, mapped: Tensor) -> Terms:
        unperturbed: list[Terms] = []

        def loss(observed: Tensor) -> Tensor:
            unperturbed.append(vae.terms(observed, observed if self.perturbs_target else mapped))
            return unperturbed[0].loss

        estimate = perturbation_estimate(loss, mapped, vae.noise, self.probes)
        # The correction is not split between the terms: all of it counts as distortion.
        return unperturbed[0]._replace(distortion=estimate - unperturbed[0].kl)
