"""What `train` asks of a model family. The config's `family` key names the class."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from spreadlab.runs.hardware import Hardware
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
    """`pictures` are those that may be uploaded and kept in `results/`."""

    metrics: dict[str, float]
    pictures: list[Path]
    provenance: dict[str, Any]


class Experiment(ABC):
    @abstractmethod
    def __init__(self, cfg: DictConfig, hardware: Hardware):
        """Check every setting and input, so that nothing is found missing after training."""

    @abstractmethod
    def fingerprints(self) -> dict[str, str]:
        """A digest of each input file that the result depends on, by a name fit for a message."""

    def first_stage(self) -> Stage | None:
        return None

    @abstractmethod
    def module(self) -> ResumableModule: ...

    @abstractmethod
    def evaluate(self, folder: Path) -> Outcome:
        """Score the trained module, and draw its pictures into `folder`."""
