"""How a belief net is optimised."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from spreadlab.errors import require_choice, require_count, require_positive


@dataclass(frozen=True)
class Schedule:
    """Without `steps_per_epoch`, an epoch is one pass over the data.

    `keep` is the epoch whose weights are scored at the end: the "best" by the validation bound, or
    the "last". `curve_images` limits the images of each held-out split that the curves use.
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

    def __post_init__(self) -> None:
        require_count("schedule.epochs", self.epochs)
        require_count("schedule.batch_size", self.batch_size, at_least=2)
        require_positive("schedule.learning_rate", self.learning_rate)
        require_positive("schedule.decay", self.decay)
        require_count("schedule.decay_after", self.decay_after, at_least=0)
        require_choice("schedule.keep", self.keep, ("best", "last"))
        for name, require in {
            "steps_per_epoch": require_count,
            "curve_images": require_count,
            "max_gradient_norm": require_positive,
            "max_gradient_value": require_positive,
        }.items():
            if getattr(self, name) is not None:
                require(f"schedule.{name}", getattr(self, name))

    def rate_in(self, epoch: int) -> float:
        """Epochs count from 1.

        >>> [Schedule(1000, 100, 1.0).rate_in(epoch) for epoch in (1, 500, 501, 502)]
        [1.0, 1.0, 0.99, 0.9801]
        """
        return self.learning_rate * self.decay ** max(0, epoch - self.decay_after)

    def clip(self, parameters: Sequence[nn.Parameter]) -> None:
        """The paper limits the gradient's "sum", read here as its L2 norm; then each element."""
        if self.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(parameters, self.max_gradient_norm, foreach=True)
        if self.max_gradient_value is not None:
            nn.utils.clip_grad_value_(parameters, self.max_gradient_value, foreach=True)
