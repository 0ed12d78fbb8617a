"""α-VIMCO: a multi-sample Rényi bound, its gradient estimator, and sigmoid belief nets."""

from spreadlab.vimco.belief_net import SigmoidBeliefNet
from spreadlab.vimco.bound import alpha_bound
from spreadlab.vimco.estimator import learning_signals, surrogate_loss
from spreadlab.vimco.schedule import Schedule

__all__ = ["Schedule", "SigmoidBeliefNet", "alpha_bound", "learning_signals", "surrogate_loss"]
