"""The interface between `train` and a model family. The config's `family` names the class."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spreadlab.errors import InputError

if TYPE_CHECKING:
    from omegaconf import DictConfig
    from torch import nn

    from spreadlab.training.devices import Hardware
    from spreadlab.training.fit import Training
    from spreadlab.training.history import Row


@dataclass(frozen=True)
class Outcome:
    """The result of evaluating a run.

    Attributes:
        pictures: The pictures that may be uploaded, and kept in `results/`.
        provenance: Entries for the record, which override `train`'s own.
        history: The rows of `history.csv`, for an experiment without a `Training`.
        tables: Named lists of rows, for measurements that are more than one number.
        sampler: The fitted sampler, if there is one to save.
        notices: Messages to show the user whenever the run is returned.
    """

    metrics: dict[str, float]
    pictures: list[Path]
    provenance: dict[str, Any]
    history: list[Row] = field(default_factory=list)
    tables: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    sampler: nn.Module | None = None
    notices: list[str] = field(default_factory=list)


class Experiment(ABC):
    """Builds a family's parts from a config, and evaluates them once they are trained.

    Lightning takes seconds to import. So `__init__` does without it, and reports a mistake at once.
    """

    uses_gradients = False  # if so, it accepts an optimiser, clipping and trainer=ddp
    length_key: str | None = None  # the setting that can be raised to extend a run
    spread_weights: tuple[str, ...] = ()  # how the names begin of those that `reopen` needs

    def __init__(self, cfg: DictConfig, hardware: Hardware):
        """Check every setting and input here, so that nothing is found missing after training.

        A subclass may fill in settings that follow from the data, because `cfg` is a copy.
        """
        self.cfg = cfg
        self.hardware = hardware

    @abstractmethod
    def fingerprints(self) -> dict[str, str]:
        """Return a hash of each input that the result depends on, by the name to use in errors."""

    def prepare(self, features: bool) -> None:  # noqa: B027
        """Fail if an optional input is missing. With `features`, fill `evaluate`'s caches."""

    def training(self) -> Training | None:
        """Build what to train. An experiment too short to need resuming works in `evaluate`."""
        return None

    def first_stage(self) -> Training | None:
        """Build what to train before that, if anything, labelled with the name of its data."""
        return None

    def last_stage(self) -> Training | None:
        """Build what to train once `training` has ended, if anything. Every rank calls this."""
        return None

    def scores(self) -> dict[str, str]:
        """Return the metrics of `evaluate` that a sweep may optimise, each with its data split."""
        return {}

    @abstractmethod
    def evaluate(self, folder: Path) -> Outcome:
        """Score the trained module, and draw its pictures into `folder`."""

    @staticmethod
    def reopen(run: Any) -> nn.Module:
        """Return a module with a loaded run's `input_spec`, `encode` and `reconstruct`."""
        raise InputError(f"A run of {run.record['experiment']} is not a model of images.")

    @staticmethod
    def generator(run: Any) -> nn.Module:
        """Return a module from noise (N, `noise_size`) to a loaded run's images."""
        raise InputError(f"A run of {run.record['experiment']} is not a model of images.")
