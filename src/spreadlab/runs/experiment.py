"""What `train` asks of a model family. The config's `family` key names the class."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from torch import nn

from spreadlab.runs.hardware import Hardware
from spreadlab.runs.history import Row
from spreadlab.runs.module import ResumableModule


@dataclass(frozen=True)
class Stage:
    """Training that several runs start from. Equal settings and fingerprints share one copy."""

    name: str
    settings: dict[str, Any]
    fingerprints: dict[str, str]
    module: Callable[[], ResumableModule]


@dataclass(frozen=True)
class Outcome:
    """`pictures` are those that may be uploaded and kept in `results/`.

    `history` is for an experiment without a module, and `provenance` overrides `train`'s own.
    `tables` are named lists of rows, for measurements that are more than one number.
    `sampler` is what the config's section of that name builds, once fitted to the trained model.
    """

    metrics: dict[str, float]
    pictures: list[Path]
    provenance: dict[str, Any]
    history: list[Row] = field(default_factory=list)
    tables: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    sampler: nn.Module | None = None
    notices: list[str] = field(default_factory=list)


class Experiment(ABC):
    trains_in_a_team = False  # whether its modules share their work under trainer=ddp

    @abstractmethod
    def __init__(self, cfg: DictConfig, hardware: Hardware):
        """Check every setting and input, so that nothing is found missing after training.

        It may fill in settings that follow from the data: `cfg` is a copy.
        """

    @abstractmethod
    def fingerprints(self) -> dict[str, str]:
        """A digest of each input file that the result depends on, by a name fit for a message."""

    def fill_caches(self) -> None:  # noqa: B027
        """Compute ahead what `evaluate` would cache. Building it has already fetched the inputs."""

    def first_stage(self) -> Stage | None:
        return None

    def module(self) -> ResumableModule | None:
        """What to train. An experiment too short to need resuming does its work in `evaluate`."""
        return None

    @abstractmethod
    def evaluate(self, folder: Path) -> Outcome:
        """Score the trained module, and draw its pictures into `folder`."""
