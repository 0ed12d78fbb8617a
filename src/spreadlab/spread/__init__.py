"""Spread divergences, and the parts of a spread p(y|x) = K(y − f(x)): noises and injective maps.

Plain PyTorch. Equation numbers are those of the paper *Spread Divergence*.
"""

from spreadlab.spread.detail import DetailMap
from spreadlab.spread.discrete import check_discrete_noise, discrete_divergence, uniform_noise
from spreadlab.spread.gaussian import Gaussian, gaussian_kl
from spreadlab.spread.low_rank import LowRankGaussianNoise
from spreadlab.spread.maps import IdentityMap, InjectiveMap, ResidualMap
from spreadlab.spread.noise import (
    DistributionNoise,
    GaussianNoise,
    LaplaceNoise,
    Noise,
    StudentNoise,
)
from spreadlab.spread.perturbation import perturbation_estimate
from spreadlab.spread.sampled import sampled_divergence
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
    "uniform_noise",
]
