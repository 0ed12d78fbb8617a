"""How a belief net is optimised."""

from dataclasses import dataclass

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
        require_count("epochs", self.epochs)
        require_count("batch_size", self.batch_size, at_least=2)
        require_positive("learning_rate", self.learning_rate)
        require_positive("decay", self.decay)
        require_count("decay_after", self.decay_after, at_least=0)
        require_choice("keep", self.keep, ("best", "last"))
        for name, require in {
            "steps_per_epoch": require_count,
            "curve_images": require_count,
            "max_gradient_norm": require_positive,
            "max_gradient_value": require_positive,
        }.items():
            if getattr(self, name) is not None:
                require(f"{name}", getattr(self, name))
