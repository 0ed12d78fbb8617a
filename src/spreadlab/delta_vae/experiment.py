"""From a configuration to a δ-VAE's modules and its final evaluation."""

import logging
from dataclasses import replace
from itertools import chain
from pathlib import Path

import torch
from omegaconf import DictConfig

from spreadlab.data import ImageSet
from spreadlab.delta_vae import evaluation, pictures
from spreadlab.delta_vae.model import DeltaVAE
from spreadlab.delta_vae.module import DeltaVAEModule
from spreadlab.delta_vae.schedule import Phase
from spreadlab.errors import InputError, require_choice, require_count
from spreadlab.metrics.fid import FID
from spreadlab.metrics.inception import InceptionFeatures
from spreadlab.runs.config import build
from spreadlab.runs.experiment import Experiment, Outcome, Stage
from spreadlab.runs.hardware import Hardware
from spreadlab.runs.identity import settings_of
from spreadlab.spread import IdentityMap

log = logging.getLogger(__name__)

# Everything that the first stage's weights depend on. Experiments that agree on it share them.
FIRST_STAGE_SECTIONS = ("seed", "data", "model", "schedule", "first_stage", "trainer")


class DeltaVAEExperiment(Experiment):
    trains_in_a_team = True

    def __init__(self, cfg: DictConfig, hardware: Hardware):
        self.cfg = cfg
        self.hardware = hardware
        # The quick checks come first: a bad setting must not wait for a download or a cache.
        require_choice("fid.split", cfg.fid.split, ("test", "validation"))
        require_count("first_stage.epochs", cfg.first_stage.epochs, at_least=0)
        self.schedule = build(cfg.schedule)
        hardware.team.require_share_of(self.schedule.batch_size)
        self.alternation = build(cfg.alternation)
        self.vae = self._build_vae(cfg)
        self.first_vae = self._build_vae(cfg.first_stage)
        planned = chain.from_iterable(self.alternation.plan(self.schedule.epochs))
        if self.vae.spread_parameters() and Phase.SPREAD not in planned:
            log.warning("schedule.epochs ends before the spread's first turn: it will not learn.")

        inception = InceptionFeatures(cfg.fid.weights, hardware.device) if cfg.fid.enabled else None
        self.data: ImageSet = build(cfg.data)
        if list(self.data.image_shape) != cfg.image_shape:
            raise InputError(
                f"image_shape is {cfg.image_shape}, but the images are {self.data.image_shape}. "
                "Leave it as the data set has it."
            )
        self.fid = inception and FID(
            inception, self.data, cfg.fid.split, cfg.fid.samples, cfg.fid.references, cfg.cache_dir
        )
        if not len(self.data.splits[cfg.fid.split]):
            log.warning(
                "There are no %s images, so there will be no held-out bound.", cfg.fid.split
            )

    def fingerprints(self) -> dict[str, str]:
        weights = {"FID weights": self.fid.inception.sha256} if self.fid else {}
        return {"data": self.data.fingerprint} | weights

    def fill_caches(self) -> None:
        if self.fid:
            self.fid.floor()

    def first_stage(self) -> Stage | None:
        epochs = self.cfg.first_stage.epochs
        if not epochs:
            return None
        settings = settings_of(self.cfg)
        settings["schedule"]["epochs"] = epochs
        schedule = replace(self.schedule, epochs=epochs)
        return Stage(
            name=self.data.name,
            settings={section: settings[section] for section in FIRST_STAGE_SECTIONS},
            fingerprints={"data": self.data.fingerprint},
            module=lambda: DeltaVAEModule(
                self.first_vae, self.data, schedule, None, self.hardware, self.cfg.seed
            ),
        )

    def module(self) -> DeltaVAEModule:
        return DeltaVAEModule(
            self.vae,
            self.data,
            self.schedule,
            self.alternation,
            self.hardware,
            self.cfg.seed,
            inherited_epochs=self.cfg.first_stage.epochs,
        )

    def evaluate(self, folder: Path) -> Outcome:
        vae = self.vae.to(self.hardware.device)
        held_out = self.data.splits[self.cfg.fid.split]
        metrics = evaluation.held_out_metrics(vae, held_out) | evaluation.spread_statistics(vae)
        shown = [pictures.save_samples(vae.model, folder), pictures.save_spread(vae, folder)]
        if len(held_out):
            metrics |= evaluation.residual_metrics(vae, held_out)
            reconstructions = pictures.save_reconstructions(vae, held_out, folder)
            shown += [reconstructions] if self.data.shareable else []
        if self.fid:
            log.info("Computing FID on %d samples.", self.fid.samples)
            samples = evaluation.sample_pixels(vae.model, self.fid.samples, self.cfg.seed)
            metrics = {"fid": self.fid.score(samples), "fid_floor": self.fid.floor()} | metrics
        provenance = {
            "data": self.data.describe() | {"held_out_split": self.cfg.fid.split},
            "fid": self.fid.protocol() if self.fid else None,
        }
        return Outcome(metrics, shown, provenance)

    def _build_vae(self, parts: DictConfig) -> DeltaVAE:
        torch.manual_seed(self.cfg.seed)
        model, noise = build(self.cfg.model), build(parts.spread)
        map = build(parts.map) if "map" in parts else IdentityMap()
        return DeltaVAE(model, noise, map, build(parts.objective))
