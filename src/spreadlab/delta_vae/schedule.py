"""How long to train, how fast, and when it is the spread's turn."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum

from spreadlab.errors import require_count, require_positive


class Phase(StrEnum):
    MODEL = "model"  # the networks descend the loss
    SPREAD = "spread"  # the spread ascends it


# The phases that each batch of one epoch goes through, in order.
EpochPlan = tuple[Phase, ...]


@dataclass(frozen=True)
class Schedule:
    """The networks' training. Without `steps_per_epoch`, an epoch is one pass over the data."""

    epochs: int
    batch_size: int
    learning_rate: float
    steps_per_epoch: int | None = None
    decay: float = 1.0
    decay_steps: int = 100_000
    validation_images: int = 1000

    def __post_init__(self) -> None:
        require_count("schedule.epochs", self.epochs)
        require_count("schedule.batch_size", self.batch_size, at_least=2)
        require_positive("schedule.learning_rate", self.learning_rate)
        if self.steps_per_epoch is not None:
            require_count("schedule.steps_per_epoch", self.steps_per_epoch)
        require_positive("schedule.decay", self.decay)
        require_count("schedule.decay_steps", self.decay_steps)
        require_count("schedule.validation_images", self.validation_images, at_least=0)

    def rate_at(self, step: int) -> float:
        """A function of the step alone, so that no checkpoint can bring back an old rate."""
        return self.learning_rate * self.decay ** (step // self.decay_steps)


@dataclass(frozen=True)
class Alternation(ABC):
    """How a learned spread takes turns with the networks, at its own constant rate."""

    learning_rate: float

    def __post_init__(self) -> None:
        require_positive("alternation.learning_rate", self.learning_rate)

    @abstractmethod
    def plan(self, epochs: int) -> list[EpochPlan]:
        """A plan in which the networks train for `epochs`."""


@dataclass(frozen=True)
class AlternateSteps(Alternation):
    """Appendices G and I: on each batch, one step of the spread and then one of the networks."""

    def plan(self, epochs: int) -> list[EpochPlan]:
        return [(Phase.SPREAD, Phase.MODEL) for _ in range(epochs)]


@dataclass(frozen=True)
class AlternateEpochs(Alternation):
    """Appendix H: `spread_epochs` extra epochs after every `model_epochs` of the networks."""

    model_epochs: int
    spread_epochs: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("alternation.model_epochs", self.model_epochs)
        require_count("alternation.spread_epochs", self.spread_epochs)

    def plan(self, epochs: int) -> list[EpochPlan]:
        cycles, rest = divmod(epochs, self.model_epochs)
        model: list[EpochPlan] = [(Phase.MODEL,)]
        spread: list[EpochPlan] = [(Phase.SPREAD,)]
        return cycles * (self.model_epochs * model + self.spread_epochs * spread) + rest * model
