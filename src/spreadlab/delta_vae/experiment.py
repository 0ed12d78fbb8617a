"""From a configuration to a δ-VAE's modules and its final evaluation."""

import logging
import time
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from omegaconf import DictConfig

from spreadlab.data import ImageSet
from spreadlab.data.images import fixed_subset
from spreadlab.delta_vae import evaluation, pictures
from spreadlab.delta_vae.averaging import WeightAverage
from spreadlab.delta_vae.model import DeltaVAE
from spreadlab.delta_vae.module import DeltaVAEModule
from spreadlab.delta_vae.samplers import Sampler
from spreadlab.delta_vae.schedule import Phase
from spreadlab.errors import InputError, require_choice, require_count
from spreadlab.grids import COLUMNS, GRID_SEED, save_grid
from spreadlab.metrics.copies import check_copies
from spreadlab.metrics.fid import FID
from spreadlab.metrics.inception import InceptionFeatures
from spreadlab.metrics.sharpness import sharpness
from spreadlab.modes import measuring
from spreadlab.runs.config import build
from spreadlab.runs.experiment import Experiment, Outcome, Stage
from spreadlab.runs.hardware import Hardware, has_native_bfloat16
from spreadlab.runs.identity import settings_of
from spreadlab.spread import IdentityMap

log = logging.getLogger(__name__)

# Everything that the first stage's weights depend on. Experiments that agree on it share them.
FIRST_STAGE_SECTIONS = ("seed", "data", "model", "schedule", "first_stage", "trainer")
LEAST_FOR_AUTOMATIC_FID = 100


class DeltaVAEExperiment(Experiment):
    trains_in_a_team = True

    def __init__(self, cfg: DictConfig, hardware: Hardware):
        self.cfg = cfg
        self.hardware = hardware
        # The quick checks come first: a bad setting must not wait for a download or a cache.
        require_choice("fid.split", cfg.fid.split, ("test", "validation"))
        require_choice("fid.enabled", str(cfg.fid.enabled).lower(), ("true", "false", "auto"))
        require_count("inspection.samples", cfg.inspection.samples)
        require_count("first_stage.epochs", cfg.first_stage.epochs, at_least=0)
        self.schedule = build(cfg.schedule)
        hardware.team.require_share_of(self.schedule.batch_size)
        self.alternation = build(cfg.alternation)
        self.vae = self._build_vae(cfg)
        self.first_vae = self._build_vae(cfg.first_stage)
        self.initial_statistics = evaluation.spread_statistics(self.vae)
        power = cfg.averaging.power
        self.average = None if power is None else WeightAverage(self.vae.model, power)
        self.sampler: Sampler = build(cfg.sampler, latent_dim=self.vae.model.latent_dim)
        planned = chain.from_iterable(self.alternation.plan(self.schedule.epochs))
        if self.vae.spread_parameters() and Phase.SPREAD not in planned:
            log.warning("schedule.epochs ends before the spread's first turn: it will not learn.")

        inception = self._inception() if cfg.fid.enabled is True else None
        self.data: ImageSet = build(cfg.data)
        if list(self.data.image_shape) != cfg.image_shape:
            raise InputError(
                f"image_shape is {cfg.image_shape}, but the images are {self.data.image_shape}. "
                "Leave it as the data set has it."
            )
        if cfg.fid.enabled == "auto":
            if (count := len(self.data.splits[cfg.fid.split])) >= LEAST_FOR_AUTOMATIC_FID:
                inception = self._inception()
            else:
                log.info("There will be no FID: %d held-out images are too few for one.", count)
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
            average=self.average,
        )

    def evaluate(self, folder: Path) -> Outcome:
        if self.average:
            self.vae.model = self.average.model
        vae = self.vae.to(self.hardware.device)
        started = time.monotonic()
        evaluation.fit_sampler(self.sampler, vae, self.data.splits["train"], self.cfg.seed)
        sampler_seconds = time.monotonic() - started

        held_out = self.data.splits[self.cfg.fid.split]
        metrics = self._scores() | self._inspect_samples(folder)
        metrics |= evaluation.held_out_metrics(vae, held_out) | evaluation.spread_statistics(vae)
        metrics |= {f"{name}_initial": value for name, value in self.initial_statistics.items()}
        grid = self.sampler.sample(vae.model, COLUMNS**2, GRID_SEED)
        shown = [save_grid(grid, folder / "samples.png"), pictures.save_spread(vae, folder)]
        if len(held_out):
            metrics |= evaluation.residual_metrics(vae, held_out)
            metrics |= evaluation.tangent_metrics(vae, held_out)
            reconstructions = pictures.save_reconstructions(vae, held_out, folder)
            shown += [reconstructions] if self.data.shareable else []
        shown += [folder / pictures.NEIGHBOURS] if self.data.shareable else []
        provenance = {
            "data": self.data.describe() | {"held_out_split": self.cfg.fid.split},
            "fid": self.fid.protocol() if self.fid else None,
            "sampler_seconds": round(sampler_seconds, 1),
        }
        fitted = self.sampler if self.sampler.state_dict() else None
        return Outcome(metrics, shown, provenance, sampler=fitted)

    def _scores(self) -> dict[str, float]:
        """Of the run's own sampler, and if that was fitted, of the prior as well."""
        if not self.fid:
            return {}
        log.info("Computing FID on %d samples.", self.fid.samples)
        draw = partial(evaluation.sample_pixels, self.vae.model, self.fid.samples, self.cfg.seed)
        scores = self.fid.scores(draw(self.sampler)) | {"fid_floor": self.fid.floor()}
        if self.sampler.state_dict() and self.cfg.fid.prior:
            scores |= {f"{name}_prior": value for name, value in self.fid.scores(draw()).items()}
        return scores

    def _inspect_samples(self, folder: Path) -> dict[str, float]:
        count, training = self.cfg.inspection.samples, self.data.splits["train"]
        samples = evaluation.sample_pixels(self.vae.model, count, self.cfg.seed, self.sampler)
        held_out = self.data.splits[self.cfg.fid.split]
        copies = check_copies(samples, training, held_out, self.hardware.device)
        pictures.save_neighbours(samples, copies.nearest, folder)
        return copies.metrics | {
            "sharpness": sharpness(samples),
            "sharpness_real": sharpness(fixed_subset(training, count)),
        }

    def _inception(self) -> InceptionFeatures:
        device = self.hardware.device
        quick = not self.cfg.fid.exact and has_native_bfloat16(device)
        dtype = torch.bfloat16 if quick else torch.float32
        return InceptionFeatures(self.cfg.fid.weights, device, dtype)

    def _build_vae(self, parts: DictConfig) -> DeltaVAE:
        torch.manual_seed(self.cfg.seed)
        model, noise = build(self.cfg.model), build(parts.spread)
        map = build(parts.map) if "map" in parts else IdentityMap()
        vae = DeltaVAE(model, noise, map, build(parts.objective))
        with measuring(vae):  # a noise that cannot follow this map says so now
            noise(map(torch.zeros(1, *self.cfg.image_shape)))
        return vae
