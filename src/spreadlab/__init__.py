"""Spread divergences, the δ-VAE, spread ICA and α-VIMCO."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spreadlab import spread
    from spreadlab.ica.estimator import SpreadICA
    from spreadlab.metrics.frechet import frechet_distance
    from spreadlab.runs.loading import load
    from spreadlab.vimco import alpha_bound, surrogate_loss

__all__ = ["SpreadICA", "alpha_bound", "frechet_distance", "load", "spread", "surrogate_loss"]

# Imported on first use, so that the mathematics can be used without loading Hydra or Lightning.
_HOMES = {
    "SpreadICA": "spreadlab.ica.estimator",
    "alpha_bound": "spreadlab.vimco",
    "frechet_distance": "spreadlab.metrics.frechet",
    "load": "spreadlab.runs.loading",
    "surrogate_loss": "spreadlab.vimco",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name == "spread":
        return import_module("spreadlab.spread")
    raise AttributeError(f"module 'spreadlab' has no attribute {name!r}")
