"""The losses as modules, for a config's `estimator` or a `BeliefNetModule`."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from spreadlab.errors import ArgumentError, require_choice, require_fraction
from spreadlab.parts import Part
from spreadlab.vimco.bound import Scalar, sample_axes
from spreadlab.vimco.losses import (
    OVIS_EPSILON,
    helmholtz_loss,
    ovis_loss,
    surrogate_loss,
    wake_sleep_loss,
)
from spreadlab.vimco.signals import CONTROL_VARIATES


class Estimator(Part, nn.Module, ABC):
    """The base class of gradient estimators for a belief net.

    A subclass defines `forward`. Its parameters, if any, are trained and saved with the net's.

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
        """Return whether α has any effect. If it has none, annealing it is refused.

        Arguments:
            groups: The net's number J of groups.
        """
        return True

    def check_alpha(self, alpha: float) -> None:
        """Raise an `InputError` if the estimator cannot train at this α. By default, any will do.

        Arguments:
            alpha: The net's α, at which any annealing ends.
        """


class AlphaVIMCO(Estimator):
    """The α-VIMCO estimator, which is VIMCO at α = 1. It calls `surrogate_loss`.

    Arguments:
        control_variate: "geometric" or "arithmetic", as for `learning_signals`.
        centre_weights: Whether to centre the normalised weights, as for `surrogate_loss`.

    >>> import torch
    >>> AlphaVIMCO()(torch.zeros(8, 5, 4), torch.zeros(8, 5, 4), alpha=0.75).shape
    torch.Size([8])
    """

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
    """Reweighted wake-sleep. It calls `wake_sleep_loss` on all JK samples, and ignores α."""

    def forward(self, log_p: Tensor, log_q: Tensor, alpha: Scalar) -> Tensor:
        return wake_sleep_loss(log_p, log_q, dim=sample_axes(log_p.shape))

    def uses_alpha(self, groups: int) -> bool:
        return False


class Helmholtz(Estimator):
    """The bidirectional Helmholtz machine's estimator.

    It calls `helmholtz_loss` on all JK samples, and ignores α.
    """

    def forward(self, log_p: Tensor, log_q: Tensor, alpha: Scalar) -> Tensor:
        return helmholtz_loss(log_p, log_q, dim=sample_axes(log_p.shape))

    def uses_alpha(self, groups: int) -> bool:
        return False


class OVIS(Estimator):
    """The OVIS estimator. It calls `ovis_loss` on all JK samples, and needs α below 1.

    Arguments:
        gamma: The γ of `ovis_loss`, from 0 to 1.
        epsilon: The least value taken for 1 − v, where v is a sample's normalised weight.
    """

    def __init__(self, gamma: float = 1.0, epsilon: float = OVIS_EPSILON):
        super().__init__()
        require_fraction("gamma", gamma)
        require_fraction("epsilon", epsilon)
        self.gamma, self.epsilon = gamma, epsilon

    def forward(self, log_p: Tensor, log_q: Tensor, alpha: Scalar) -> Tensor:
        return ovis_loss(
            log_p,
            log_q,
            alpha,
            dim=sample_axes(log_p.shape),
            gamma=self.gamma,
            epsilon=self.epsilon,
        )

    def check_alpha(self, alpha: float) -> None:
        if alpha == 1:
            raise ArgumentError(
                "alpha",
                "is 1, at which OVIS teaches the proposal nothing. Set it below 1; "
                "OVIS's authors end at 0.",
            )
