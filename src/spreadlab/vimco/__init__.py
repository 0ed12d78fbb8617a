"""α-VIMCO: a multi-sample Rényi bound, its gradient estimator, and sigmoid belief nets."""

from typing import TYPE_CHECKING, Any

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


def __getattr__(name: str) -> Any:
    if name != "BeliefNetModule":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from spreadlab.vimco.module import BeliefNetModule  # the one name here that needs Lightning

    return BeliefNetModule
