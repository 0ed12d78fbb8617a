"""How a belief net is optimised, and how α and the learning rate move with the step."""

from dataclasses import dataclass

from spreadlab.cooldown import COOLDOWN_SHAPES, Cooldown
from spreadlab.errors import (
    InputError,
    require_choice,
    require_count,
    require_fraction,
    require_non_negative,
    require_positive,
)
from spreadlab.parts import Part

ANNEALING_SHAPES = ("geometric", "linear")


@dataclass(frozen=True)
class Annealing(Part):
    """Moves α from `start` to a final value, where it stays.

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
        """α in the step of that number, counted from 0, on the way to `end`."""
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
    """A run's length and rates. Without `steps_per_epoch`, an epoch is one pass over the data.

    `keep` is the epoch whose weights are scored at the end: the "best" by the validation bound, or
    the "last". `curve_images` limits the images of each held-out split that the curves use.
    α is annealed from `alpha_start` in the first `alpha_epochs`, and the rate falls to zero in the
    last `cooldown_epochs`. Neither need be a whole number.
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
            raise InputError(
                f"cooldown_epochs is {self.cooldown_epochs}. Set it to at most the run's "
                f"{self.epochs} epochs."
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
            raise InputError(f"{missing} is not set. Annealing α needs both a start and a length.")

    def annealing(self, steps_per_epoch: int) -> Annealing | None:
        if self.alpha_start is None or self.alpha_epochs is None:
            return None
        steps = max(1, round(self.alpha_epochs * steps_per_epoch))
        return Annealing(self.alpha_start, steps, self.alpha_shape)

    def cooldown(self, steps_per_epoch: int) -> Cooldown | None:
        if not self.cooldown_epochs:
            return None
        end = self.epochs * steps_per_epoch
        steps = max(1, round(self.cooldown_epochs * steps_per_epoch))
        return Cooldown(end - steps, end, self.cooldown_shape)
