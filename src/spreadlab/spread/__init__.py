"""A loss for implicit models, spread divergences, and the parts of a spread p(y|x) = K(y − f(x)).

Plain PyTorch. Equation numbers are those of the paper *Spread Divergence*.
"""

from spreadlab.spread.detail import DetailMap
from spreadlab.spread.divergences import (
    Gaussian,
    check_discrete_noise,
    discrete_divergence,
    gaussian_kl,
    sampled_divergence,
    uniform_noise,
)
from spreadlab.spread.loss import spread_loss
from spreadlab.spread.maps import IdentityMap, InjectiveMap, ResidualMap
from spreadlab.spread.noise import (
    DistributionNoise,
    GaussianNoise,
    LaplaceNoise,
    LowRankGaussianNoise,
    Noise,
    StudentNoise,
)
from spreadlab.spread.perturbation import perturbation_estimate
from spreadlab.spread.witness import WitnessMap

__all__ = [
    "DetailMap",
    "DistributionNoise",
    "Gaussian",
    "GaussianNoise",
    "IdentityMap",
    "InjectiveMap",
    "LaplaceNoise",
    "LowRankGaussianNoise",
    "Noise",
    "ResidualMap",
    "StudentNoise",
    "WitnessMap",
    "check_discrete_noise",
    "discrete_divergence",
    "gaussian_kl",
    "perturbation_estimate",
    "sampled_divergence",
    "spread_loss",
    "uniform_noise",
]
