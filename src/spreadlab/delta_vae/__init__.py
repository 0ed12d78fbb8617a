"""The δ-VAE: a deterministic decoder, trained through a spread (section 5.2.2, appendix G)."""

from typing import TYPE_CHECKING, Any

from spreadlab.delta_vae.model import DeltaVAE, Objective, Terms
from spreadlab.delta_vae.networks import Autoencoder, ConvAutoencoder, MLPAutoencoder
from spreadlab.delta_vae.objectives import (
    ElboObjective,
    PaperObjective,
    PerturbationObjective,
    PlainVAEObjective,
)
from spreadlab.delta_vae.residual_networks import ResidualAutoencoder
from spreadlab.delta_vae.samplers import MixtureSampler, PriorSampler, Sampler
from spreadlab.delta_vae.schedule import AlternateEpochs, AlternateSteps, Schedule

if TYPE_CHECKING:
    from spreadlab.delta_vae.module import DeltaVAEModule

__all__ = [
    "AlternateEpochs",
    "AlternateSteps",
    "Autoencoder",
    "ConvAutoencoder",
    "DeltaVAE",
    "DeltaVAEModule",
    "ElboObjective",
    "MLPAutoencoder",
    "MixtureSampler",
    "Objective",
    "PaperObjective",
    "PerturbationObjective",
    "PlainVAEObjective",
    "PriorSampler",
    "ResidualAutoencoder",
    "Sampler",
    "Schedule",
    "Terms",
]


def __getattr__(name: str) -> Any:
    if name != "DeltaVAEModule":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from spreadlab.delta_vae.module import DeltaVAEModule  # the one name here that needs Lightning

    return DeltaVAEModule
