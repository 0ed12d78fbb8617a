"""The training objectives. docs/mathematics.md derives the optimum of each on Gaussian data."""

from torch import Tensor

from spreadlab.delta_vae.model import DeltaVAE, Objective, Terms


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
