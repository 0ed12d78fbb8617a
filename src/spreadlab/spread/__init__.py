"""The parts of a spread p(y|x) = K(y − f(x)): a noise K and an injective map f.

Plain PyTorch. Equation numbers are those of the paper *Spread Divergence*.
"""

from spreadlab.spread.low_rank import LowRankGaussianNoise
from spreadlab.spread.maps import IdentityMap, InjectiveMap, ResidualMap
from spreadlab.spread.noise import GaussianNoise, LaplaceNoise, Noise

__all__ = [
    "GaussianNoise",
    "IdentityMap",
    "InjectiveMap",
    "LaplaceNoise",
    "LowRankGaussianNoise",
    "Noise",
    "ResidualMap",
]
