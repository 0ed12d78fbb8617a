"""A learning rate that falls to zero at the end of training."""

import math
from dataclasses import dataclass
from typing import Self

from spreadlab.errors import require_choice, require_count
from spreadlab.parts import Part

__all__ = ["Cooldown"]

COOLDOWN_SHAPES = ("linear", "cosine")


@dataclass(frozen=True)
class Cooldown(Part):
    """A schedule that lowers the learning rate to zero at the end of training.

    Arguments:
        start: The last step at the full rate, counted from 0.
        end: The first step at a rate of zero. Make it the number of steps in the run.
        shape: "linear", or "cosine" for half a period of a cosine.

    >>> [Cooldown(start=60, end=100).at(step) for step in (0, 60, 90, 100)]
    [1.0, 1.0, 0.25, 0.0]
    """

    start: int
    end: int
    shape: str = "linear"

    def __post_init__(self) -> None:
        require_count("start", self.start, at_least=0)
        require_count("end", self.end, at_least=self.start + 1)
        require_choice("shape", self.shape, COOLDOWN_SHAPES)

    @classmethod
    def over(cls, steps: float, end: int, shape: str = "linear", earliest: int = 0) -> Self:
        """Make the cooldown of a run's last steps.

        Arguments:
            steps: Its length, which is rounded to at least one step.
            end: The number of steps in the run.
            shape: As for the class.
            earliest: The step at which it starts, if the run is shorter than it.

        Returns:
            The cooldown.
        """
        return cls(max(end - max(1, round(steps)), earliest), end, shape)

    def at(self, step: int) -> float:
        """Compute the factor by which to multiply the learning rate.

        Arguments:
            step: The step, counted from 0.

        Returns:
            1 up to `start`, and then less, down to 0 from `end` on.
        """
        left = min(1.0, max(0.0, (self.end - step) / (self.end - self.start)))
        return left if self.shape == "linear" else math.sin(left * math.pi / 2) ** 2
