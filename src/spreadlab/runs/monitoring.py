"""The metrics that early stopping and sweeps monitor. Their names are checked before training."""

import csv
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping

from spreadlab.errors import InputError, require_choice
from spreadlab.runs.building import build
from spreadlab.runs.experiment import Experiment
from spreadlab.training.fit import Training
from spreadlab.training.history import HISTORY

log = logging.getLogger(__name__)


def build_callbacks(cfg: DictConfig, training: Training) -> list[Callback]:
    callbacks = {name: build(section) for name, section in cfg.get("callbacks", {}).items()}
    for name, callback in callbacks.items():
        if isinstance(callback, EarlyStopping) and (known := _curves(training, callbacks.values())):
            require_choice(f"callbacks.{name}.monitor", callback.monitor, known)
    return list(callbacks.values())


def check_optimized_metric(
    cfg: DictConfig, experiment: Experiment, training: Training | None
) -> None:
    name, scores = cfg.optimized_metric, experiment.scores()
    if name is None or not training:
        return
    if curves := _curves(training, training.callbacks):
        require_choice("optimized_metric", name, dict.fromkeys([*curves, *scores]))
    if scores.get(name) == "test":
        log.warning(
            "Warning: %s is measured on the test split, so the value of the winning run will be "
            "too good. Optimise validation_loss, or for a δ-VAE set fid.split=validation.",
            name,
        )


def optimized_value(name: str, metrics: dict[str, float], folder: Path) -> float:
    """Return the metric of that name, or else the last value in that column of the history."""
    if name in metrics:
        return metrics[name]
    with (folder / HISTORY).open() as file:
        values = [row[name] for row in csv.DictReader(file) if row.get(name)]
    if not values:
        raise InputError(f"{folder} has no {name}. Its metrics are: {', '.join(metrics)}.")
    return float(values[-1])


def _curves(training: Training, callbacks: Iterable[Callback]) -> list[str]:
    """List the metrics that training will log, or none if a user's callback makes that unknown."""
    sources: list[Any] = [training.module]
    sources += [callback for callback in callbacks if not isinstance(callback, EarlyStopping)]
    if not all(hasattr(source, "curves") for source in sources):
        return []
    return [name for source in sources for name in source.curves]
