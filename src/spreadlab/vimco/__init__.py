"""α-VIMCO: a multi-sample Rényi bound, gradient estimators, and sigmoid belief nets."""

from typing import TYPE_CHECKING

from spreadlab.cooldown import Cooldown
from spreadlab.lazy import lazy_names
from spreadlab.vimco.belief_net import SigmoidBeliefNet
from spreadlab.vimco.bound import alpha_bound
from spreadlab.vimco.estimators import OVIS, AlphaVIMCO, Estimator, Helmholtz, WakeSleep
from spreadlab.vimco.losses import (
    helmholtz_loss,
    ovis_loss,
    surrogate_loss,
    vimco_loss,
    wake_sleep_loss,
)
from spreadlab.vimco.schedule import Annealing, Schedule
from spreadlab.vimco.signals import learning_signals

if TYPE_CHECKING:
    from spreadlab.vimco.module import BeliefNetModule

__all__ = [
    "OVIS",
    "AlphaVIMCO",
    "Annealing",
    "BeliefNetModule",
    "Cooldown",
    "Estimator",
    "Helmholtz",
    "Schedule",
    "SigmoidBeliefNet",
    "WakeSleep",
    "alpha_bound",
    "helmholtz_loss",
    "learning_signals",
    "ovis_loss",
    "surrogate_loss",
    "vimco_loss",
    "wake_sleep_loss",
]

__getattr__ = lazy_names(__name__, BeliefNetModule="spreadlab.vimco.module:BeliefNetModule")
