"""The losses as parts, which a config's `estimator` or a `BeliefNetModule` can be given."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from spreadlab.errors import InputError, require_choice, require_fraction
from spreadlab.parts import Part
from spreadlab.vimco.bound import Scalar
from spreadlab.vimco.losses import (
    OVIS_EPSILON,
    helmholtz_loss,
    ovis_loss,
    surrogate_loss,
    wake_sleep_loss,
)
from spreadlab.vimco.signals import CONTROL_VARIATES


class Estimator(Part, nn.Module, ABC):
    """A gradient estimator. Its parameters, if any, are trained and saved with the net's.

    >>> import torch
    >>> class Reinforce(Estimator):
    ...     def forward(self, log_p, log_q, alpha):
    ...         log_w = log_p - log_q
    ...         return -(log_w + log_w.detach() * (log_q - log_q.detach())).mean(dim=(1, 2))
    >>> Reinforce()(torch.zeros(8, 5, 4), torch.zeros(8, 5, 4), alpha=1).shape
    torch.Size([8])
    """

    @abstractmethod
    def forward(self, log_p: Tensor, log_q: Tensor, alpha: Scalar) -> Tensor:
        """Compute losses whose value is minus a bound, and whose gradient trains both networks.

        Arguments:
            log_p: log p(x, h), (N, J, K), for J groups of K samples of each of N examples.
            log_q: log q(h|x) of the same samples, (N, J, K).
            alpha: A number; or, if α is annealed, a tensor of shape (). Reading that tensor's
                value, as `if` and `float` do, stops a GPU from replaying the step as a graph.

        Returns:
            The loss of each example, (N,).
        """

    def uses_alpha(self, groups: int) -> bool:
        """Whether α has any effect with that many groups. If not, annealing it is refused."""
        return True

    def check_alpha(self, alpha: float) -> None:
        """Raise an `InputError` if training cannot end at this α."""


class AlphaVIMCO(Estimator):
    """α-VIMCO, which is VIMCO at α = 1. The arguments are those of `surrogate_loss`."""

    def __init__(self, control_variate: str = "geometric", centre_weights: bool = False):
        super().__init__()
        require_choice("control_variate", control_variate, CONTROL_VARIATES)
        self.control_variate, self.centre_weights = control_variate, centre_weights

    def forward(self, log_p: Tensor, log_q: Tensor, alpha: Scalar) -> Tensor:
        return surrogate_loss(
            log_p,
            log_q,
            alpha,
            control_variate=self.control_variate,
            centre_weights=self.centre_weights,
        )

    def uses_alpha(self, groups: int) -> bool:
        return groups > 1


class WakeSleep(Estimator):
    """Reweighted wake-sleep: `wake_sleep_loss` on all JK samples."""

    def forward(self, log_p: Tensor, log_q: Tensor, alpha: Scalar) -> Tensor:
        return wake_sleep_loss(log_p.flatten(-2), log_q.flatten(-2))

    def uses_alpha(self, groups: int) -> bool:
        return False


class Helmholtz(Estimator):
    """The bidirectional Helmholtz machine: `helmholtz_loss` on all JK samples."""

    def forward(self, log_p: Tensor, log_q: Tensor, alpha: Scalar) -> Tensor:
        return helmholtz_loss(log_p.flatten(-2), log_q.flatten(-2))

    def uses_alpha(self, groups: int) -> bool:
        return False


class OVIS(Estimator):
    """OVIS on all JK samples. The arguments are those of `ovis_loss`."""

    def __init__(self, gamma: float = 1.0, epsilon: float = OVIS_EPSILON):
        super().__init__()
        require_fraction("gamma", gamma)
        require_fraction("epsilon", epsilon)
        self.gamma, self.epsilon = gamma, epsilon

    def forward(self, log_p: Tensor, log_q: Tensor, alpha: Scalar) -> Tensor:
        return ovis_loss(
            log_p.flatten(-2), log_q.flatten(-2), alpha, gamma=self.gamma, epsilon=self.epsilon
        )

    def check_alpha(self, alpha: float) -> None:
        if alpha == 1:
            raise InputError(
                "alpha is 1, at which OVIS teaches the proposal nothing. Set it below 1; "
                "OVIS's authors end at 0."
            )
