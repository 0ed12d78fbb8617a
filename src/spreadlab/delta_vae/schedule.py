"""How long to train, how fast, and when it is the spread's turn."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum

from spreadlab.errors import require_count, require_non_negative, require_positive
from spreadlab.parts import Part


class Phase(StrEnum):
    MODEL = "model"  # the networks descend the loss
    SPREAD = "spread"  # the spread ascends it


@dataclass(frozen=True)
class Schedule:
    """The networks' training.

    Attributes:
        steps_per_epoch: By default, an epoch is one pass over the data.
        decay: Multiplies the learning rate every `decay_steps` steps.
        cooldown_epochs: The last epochs, in which the rate falls linearly to zero. In a
            shorter run it falls throughout.
        mirror: Whether half the images, at random, are flipped left to right.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    steps_per_epoch: int | None = None
    decay: float = 1.0
    decay_steps: int = 100_000
    validation_images: int = 1000
    cooldown_epochs: float = 0
    mirror: bool = False

    def __post_init__(self) -> None:
        require_count("epochs", self.epochs)
        require_count("batch_size", self.batch_size, at_least=2)
        require_positive("learning_rate", self.learning_rate)
        if self.steps_per_epoch is not None:
            require_count("steps_per_epoch", self.steps_per_epoch)
        require_positive("decay", self.decay)
        require_count("decay_steps", self.decay_steps)
        require_count("validation_images", self.validation_images, at_least=0)
        require_non_negative("cooldown_epochs", self.cooldown_epochs)


@dataclass(frozen=True)
class Alternation(Part, ABC):
    """How a learned spread takes turns with the networks, at its own constant rate."""

    learning_rate: float

    def __post_init__(self) -> None:
        require_positive("learning_rate", self.learning_rate)

    @abstractmethod
    def phases_in(self, epoch: int) -> tuple[Phase, ...]:
        """The phases that each batch of that epoch goes through, in order. Epochs count from 0."""

    def length(self, epochs: int) -> int:
        """The epochs that it takes for the networks to have had `epochs` of them."""
        return epochs


@dataclass(frozen=True)
class AlternateSteps(Alternation):
    """Appendices G and I: on each batch, one step of the spread and then one of the networks."""

    def phases_in(self, epoch: int) -> tuple[Phase, ...]:
        return Phase.SPREAD, Phase.MODEL


@dataclass(frozen=True)
class AlternateEpochs(Alternation):
    """Appendix H: `spread_epochs` extra epochs after every `model_epochs` of the networks."""

    model_epochs: int
    spread_epochs: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("model_epochs", self.model_epochs)
        require_count("spread_epochs", self.spread_epochs)

    def phases_in(self, epoch: int) -> tuple[Phase, ...]:
        position = epoch % (self.model_epochs + self.spread_epochs)
        return (Phase.MODEL if position < self.model_epochs else Phase.SPREAD,)

    def length(self, epochs: int) -> int:
        return epochs + epochs // self.model_epochs * self.spread_epochs
