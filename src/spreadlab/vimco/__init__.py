"""α-VIMCO: a multi-sample Rényi bound, its gradient estimator, and sigmoid belief nets."""

from typing import TYPE_CHECKING

from spreadlab.lazy import lazy_names
from spreadlab.vimco.belief_net import SigmoidBeliefNet
from spreadlab.vimco.bound import alpha_bound
from spreadlab.vimco.estimator import learning_signals, surrogate_loss
from spreadlab.vimco.schedule import Schedule

if TYPE_CHECKING:
    from spreadlab.vimco.module import BeliefNetModule

__all__ = [
    "BeliefNetModule",
    "Schedule",
    "SigmoidBeliefNet",
    "alpha_bound",
    "learning_signals",
    "surrogate_loss",
]

__getattr__ = lazy_names(__name__, BeliefNetModule="spreadlab.vimco.module:BeliefNetModule")
