"""Spread divergences, the δ-VAE and spread ICA."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spreadlab import spread
    from spreadlab.ica.estimator import SpreadICA
    from spreadlab.metrics.frechet import frechet_distance
    from spreadlab.runs.loading import load

__all__ = ["SpreadICA", "frechet_distance", "load", "spread"]

# Imported on first use, so that the mathematics can be used without loading Hydra or Lightning.
_HOMES = {
    "SpreadICA": "spreadlab.ica.estimator",
    "frechet_distance": "spreadlab.metrics.frechet",
    "load": "spreadlab.runs.loading",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name == "spread":
        return import_module("spreadlab.spread")
    raise AttributeError(f"module 'spreadlab' has no attribute {name!r}")
