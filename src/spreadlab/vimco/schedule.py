"""How a belief net is optimised, and how α and the learning rate move with the step."""

from dataclasses import dataclass

from spreadlab.cooldown import COOLDOWN_SHAPES, Cooldown
from spreadlab.errors import (
    ArgumentError,
    InputError,
    require_choice,
    require_count,
    require_fraction,
    require_non_negative,
    require_positive,
)
from spreadlab.parts import Part
from spreadlab.vimco.belief_net import SigmoidBeliefNet
from spreadlab.vimco.estimators import Estimator

ANNEALING_SHAPES = ("geometric", "linear")


@dataclass(frozen=True)
class Annealing(Part):
    """A schedule that moves α from `start` to a final value, where it stays.

    Arguments:
        start: α at step 0.
        steps: The step at which α reaches its final value.
        shape: "geometric" multiplies 1 − α by the same factor in each step, and "linear" adds the
            same amount to it.

    >>> [round(Annealing(start=0.99, steps=100).at(step, end=0), 3) for step in (0, 50, 100, 150)]
    [0.99, 0.9, 0, 0]
    """

    start: float
    steps: int
    shape: str = "geometric"

    def __post_init__(self) -> None:
        require_fraction("start", self.start)
        require_count("steps", self.steps)
        require_choice("shape", self.shape, ANNEALING_SHAPES)

    def at(self, step: int, end: float) -> float:
        """Return the α for a step.

        Arguments:
            step: The step, counted from 0.
            end: The final value of α.
        """
        if self.shape == "geometric" and 1 in (self.start, end):
            raise InputError(
                "A geometric schedule cannot start or end at α = 1, where 1 − α is 0. "
                "Use 0.99 there, or the linear shape."
            )
        if (done := step / self.steps) >= 1:
            return end
        if self.shape == "linear":
            return self.start + done * (end - self.start)
        return 1 - (1 - self.start) ** (1 - done) * (1 - end) ** done


@dataclass(frozen=True)
class Schedule:
    """The length, learning rate and annealing of a belief net's training: a config's `schedule`.

    Arguments:
        epochs: The number of epochs.
        batch_size: The images in a batch, over all devices. At least 2.
        learning_rate: The initial learning rate.
        steps_per_epoch: The steps in an epoch. None is one pass over the data.
        decay: The factor by which the rate is multiplied in each epoch after `decay_after`.
        decay_after: The number of epochs before the decay begins.
        max_gradient_norm: The limit on the gradient's L2 norm, or None for no limit.
        max_gradient_value: The limit on each element of the gradient, or None for no limit.
        curve_images: The most images of each held-out split to score after each epoch. None is all
            of them.
        keep: Which epoch's weights are scored at the end: the "best" by the validation bound, or
            the "last".
        alpha_start: The α from which to anneal, or None for no annealing.
        alpha_epochs: The number of epochs that the annealing takes. It may be a fraction.
        alpha_shape: "geometric" or "linear", as for `Annealing`.
        cooldown_epochs: The number of final epochs over which the rate falls to zero. It may be a
            fraction.
        cooldown_shape: "linear" or "cosine", as for `Cooldown`.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    steps_per_epoch: int | None = None
    decay: float = 0.99
    decay_after: int = 500
    max_gradient_norm: float | None = 5.0
    max_gradient_value: float | None = 1.0
    curve_images: int | None = None
    keep: str = "best"
    alpha_start: float | None = None
    alpha_epochs: float | None = None
    alpha_shape: str = "geometric"
    cooldown_epochs: float = 0
    cooldown_shape: str = "linear"

    def __post_init__(self) -> None:
        require_count("epochs", self.epochs)
        require_count("batch_size", self.batch_size, at_least=2)
        require_positive("learning_rate", self.learning_rate)
        require_positive("decay", self.decay)
        require_count("decay_after", self.decay_after, at_least=0)
        require_choice("keep", self.keep, ("best", "last"))
        require_choice("alpha_shape", self.alpha_shape, ANNEALING_SHAPES)
        require_choice("cooldown_shape", self.cooldown_shape, COOLDOWN_SHAPES)
        require_non_negative("cooldown_epochs", self.cooldown_epochs)
        if self.cooldown_epochs > self.epochs:
            raise ArgumentError(
                "cooldown_epochs",
                f"is {self.cooldown_epochs}. Set it to at most the run's {self.epochs} epochs.",
            )
        for name, require in {
            "steps_per_epoch": require_count,
            "curve_images": require_count,
            "max_gradient_norm": require_positive,
            "max_gradient_value": require_positive,
            "alpha_start": require_fraction,
            "alpha_epochs": require_positive,
        }.items():
            if getattr(self, name) is not None:
                require(name, getattr(self, name))
        if (self.alpha_start is None) != (self.alpha_epochs is None):
            missing = "alpha_start" if self.alpha_start is None else "alpha_epochs"
            raise ArgumentError(missing, "is not set. Annealing α needs both a start and a length.")

    def annealing(self, steps_per_epoch: int) -> Annealing | None:
        """Return the schedule's `Annealing`, or None if α is constant.

        Arguments:
            steps_per_epoch: The actual number of steps in an epoch.
        """
        if self.alpha_start is None or self.alpha_epochs is None:
            return None
        steps = max(1, round(self.alpha_epochs * steps_per_epoch))
        return Annealing(self.alpha_start, steps, self.alpha_shape)

    def cooldown(self, steps_per_epoch: int) -> Cooldown | None:
        """Return the schedule's `Cooldown`, or None if it has none.

        Arguments:
            steps_per_epoch: The actual number of steps in an epoch.
        """
        if not self.cooldown_epochs:
            return None
        end = self.epochs * steps_per_epoch
        return Cooldown.over(self.cooldown_epochs * steps_per_epoch, end, self.cooldown_shape)


def check_estimator(
    estimator: Estimator, net: SigmoidBeliefNet, annealing: Annealing | None
) -> None:
    """Refuse an estimator that would fail in the first step, or would ignore the annealing."""
    name = type(estimator).__name__
    if not isinstance(estimator, Estimator):
        raise InputError(f"The estimator is a {name}. Make it a spreadlab.vimco.Estimator.")
    estimator.check_alpha(net.alpha)
    if annealing:
        if not estimator.uses_alpha(net.groups):
            raise InputError(
                f"α has no effect on {name} with groups={net.groups}, so it cannot be annealed. "
                "Anneal α-VIMCO with several groups, or OVIS."
            )
        annealing.at(0, net.alpha)
