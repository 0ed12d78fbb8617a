"""The δ-VAE: a deterministic decoder, trained through a spread (section 5.2.2, appendix G)."""

from typing import TYPE_CHECKING

from spreadlab.delta_vae.flow import FlowSampler
from spreadlab.delta_vae.model import DeltaVAE, Objective, Terms
from spreadlab.delta_vae.networks import Autoencoder, ConvAutoencoder, MLPAutoencoder
from spreadlab.delta_vae.objectives import (
    ElboObjective,
    PaperObjective,
    PerturbationObjective,
    PlainVAEObjective,
)
from spreadlab.delta_vae.residual_networks import ResidualAutoencoder, SpatialAutoencoder
from spreadlab.delta_vae.samplers import MixtureSampler, PriorSampler, Sampler
from spreadlab.delta_vae.schedule import AlternateEpochs, AlternateSteps, Schedule
from spreadlab.lazy import lazy_names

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
    "FlowSampler",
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
    "SpatialAutoencoder",
    "Terms",
]

__getattr__ = lazy_names(__name__, DeltaVAEModule="spreadlab.delta_vae.module:DeltaVAEModule")
