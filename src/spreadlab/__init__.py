"""Spread divergences, the δ-VAE, spread ICA and α-VIMCO."""

from typing import TYPE_CHECKING

from spreadlab.lazy import lazy_names

if TYPE_CHECKING:
    from spreadlab import spread
    from spreadlab.ica.estimator import SpreadICA
    from spreadlab.metrics.frechet import frechet_distance
    from spreadlab.report.records import read_records
    from spreadlab.runs.loading import load, pretrained
    from spreadlab.vimco import alpha_bound, surrogate_loss, vimco_loss

__all__ = [
    "SpreadICA",
    "alpha_bound",
    "frechet_distance",
    "load",
    "pretrained",
    "read_records",
    "spread",
    "surrogate_loss",
    "vimco_loss",
]

__getattr__ = lazy_names(
    __name__,
    SpreadICA="spreadlab.ica.estimator:SpreadICA",
    alpha_bound="spreadlab.vimco:alpha_bound",
    frechet_distance="spreadlab.metrics.frechet:frechet_distance",
    load="spreadlab.runs.loading:load",
    pretrained="spreadlab.runs.loading:pretrained",
    read_records="spreadlab.report.records:read_records",
    spread="spreadlab.spread:",
    surrogate_loss="spreadlab.vimco:surrogate_loss",
    vimco_loss="spreadlab.vimco:vimco_loss",
)
