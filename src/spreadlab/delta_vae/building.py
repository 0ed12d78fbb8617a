"""Building a δ-VAE and its Lightning modules from a configuration."""

import logging
from typing import Any

import torch
from omegaconf import DictConfig

from spreadlab.delta_vae.model import DeltaVAE, Objective
from spreadlab.delta_vae.module import DeltaVAEModule
from spreadlab.delta_vae.networks import Autoencoder
from spreadlab.delta_vae.samplers import Sampler
from spreadlab.delta_vae.schedule import Phase, Schedule
from spreadlab.errors import InputError, require_non_negative
from spreadlab.modes import measuring
from spreadlab.runs.building import build, build_optimiser, naming_keys
from spreadlab.spread import IdentityMap, InjectiveMap, Noise
from spreadlab.training.devices import Hardware

log = logging.getLogger(__name__)


def build_vae(cfg: DictConfig, parts: DictConfig) -> DeltaVAE:
    """Build a δ-VAE with the networks of `cfg`, and the spread, map and objective of `parts`.

    `parts` is `cfg` itself or `cfg.first_stage`.
    """
    torch.manual_seed(cfg.seed)
    model, noise = _part(cfg.model, Autoencoder), _part(parts.spread, Noise)
    map = _part(parts.map, InjectiveMap) if "map" in parts else IdentityMap()
    vae = DeltaVAE(model, noise, map, _part(parts.objective, Objective))
    # Try the noise on the map's output, so that a mismatch of shapes fails before training.
    with measuring(vae), naming_keys("spread", parts.spread):
        noise(map(torch.zeros(1, *cfg.image_shape)))
    return vae


def build_sampler(cfg: DictConfig, model: Autoencoder) -> Sampler:
    return _part(cfg.sampler, Sampler, latent_dim=model.latent_dim)


def build_first_stage(cfg: DictConfig, schedule: Schedule, hardware: Hardware) -> DeltaVAEModule:
    return _module(build_vae(cfg, cfg.first_stage), cfg, schedule, hardware, alternation=None)


def build_module(cfg: DictConfig, schedule: Schedule, hardware: Hardware) -> DeltaVAEModule:
    if (power := cfg.averaging.power) is not None:
        require_non_negative("averaging.power", power)
    options = {"alternation": build(cfg.alternation), "averaging_power": power}
    options["cooldown_epochs"] = schedule.cooldown_epochs
    module = _module(build_vae(cfg, cfg), cfg, schedule, hardware, **options)
    if turns := module.alternation:
        phases = map(turns.phases_in, range(turns.length(schedule.epochs)))
        if not any(Phase.SPREAD in epoch for epoch in phases):
            log.warning("schedule.epochs ends before the spread's first turn: it will not learn.")
    return module


def _module(
    vae: DeltaVAE, cfg: DictConfig, schedule: Schedule, hardware: Hardware, **options: Any
) -> DeltaVAEModule:
    return DeltaVAEModule(
        vae,
        schedule.learning_rate,
        decay=schedule.decay,
        decay_steps=schedule.decay_steps,
        optimiser=build_optimiser(cfg.optimiser),
        hardware=hardware,
        **options,
    )


def _part(section: DictConfig, kind: type, **offered: object) -> Any:
    part = build(section, **offered)
    if not isinstance(part, kind):
        package = kind.__module__.rpartition(".")[0]
        raise InputError(f"{section._target_} must be a subclass of {package}.{kind.__name__}.")
    return part
