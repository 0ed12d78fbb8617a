"""A δ-VAE's run: its parts and inputs, its two stages, and its final evaluation."""

import logging
import time
from functools import cached_property
from pathlib import Path

from omegaconf import DictConfig

from spreadlab.data.images import ImageSet, fixed_subset
from spreadlab.data.modules import ImageDataModule, require_two_a_rank
from spreadlab.delta_vae import building, evaluation, pictures, scoring
from spreadlab.errors import require_choice, require_count
from spreadlab.metrics.copies import check_copies
from spreadlab.metrics.fid import FID
from spreadlab.metrics.sharpness import sharpness
from spreadlab.runs.config import build
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.runs.inputs import load_images
from spreadlab.training.devices import Hardware
from spreadlab.training.fit import Training

log = logging.getLogger(__name__)


class DeltaVAEExperiment(Experiment):
    uses_gradients = True
    length_key = "schedule.epochs"

    def __init__(self, cfg: DictConfig, hardware: Hardware):
        super().__init__(cfg, hardware)
        # The quick checks come first: a bad setting must not wait for a download or a cache.
        require_choice("fid.split", cfg.fid.split, ("test", "validation"))
        require_choice("fid.enabled", str(cfg.fid.enabled).lower(), ("true", "false", "auto"))
        require_count("inspection.samples", cfg.inspection.samples)
        require_count("first_stage.epochs", cfg.first_stage.epochs, at_least=0)
        schedule = build(cfg.schedule)
        require_two_a_rank(schedule.batch_size, hardware.world_size)
        if cfg.image_shape is None:  # only the data can say
            cfg.image_shape = list(self.data.image_shape)
        self.module = building.build_module(cfg, schedule, hardware)
        first_module = building.build_first_stage(cfg, schedule, hardware)
        self.sampler = building.build_sampler(cfg, self.module.model)
        self.initial_statistics = evaluation.spread_statistics(self.module.vae)
        self._fetch_inputs()

        curves = fixed_subset(self.data.splits["validation"], schedule.validation_images)
        batches = ImageDataModule(
            self.data, schedule.batch_size, schedule.steps_per_epoch, cfg.seed, [curves]
        )
        if first_epochs := cfg.first_stage.epochs:
            self.first_stage = Training(self.data.name, first_module, batches, first_epochs)
        turns = self.module.alternation
        epochs = first_epochs + (turns.length(schedule.epochs) if turns else schedule.epochs)
        self.training = Training(cfg.experiment, self.module, batches, epochs)

    @cached_property
    def data(self) -> ImageSet:
        return load_images(self.cfg)

    def fingerprints(self) -> dict[str, str]:
        weights = {"FID weights": self.fid.inception.sha256} if self.fid else {}
        return {"data": self.data.fingerprint} | weights

    def fill_caches(self) -> None:
        if self.fid:
            self.fid.floor()

    def scores(self) -> dict[str, str]:
        names = scoring.HELD_OUT_SCORES + (scoring.FID_SCORES if self.fid else ())
        return dict.fromkeys(names, self.cfg.fid.split)

    def evaluate(self, folder: Path) -> Outcome:
        cfg, vae, sampler = self.cfg, self.module.vae, self.sampler
        training, held_out = self.data.splits["train"], self.data.splits[cfg.fid.split]
        vae.model = self.module.model
        vae.to(self.hardware.device)
        started = time.monotonic()
        evaluation.fit_sampler(sampler, vae, training, cfg.seed)
        provenance = {
            "data": self.data.describe() | {"held_out_split": cfg.fid.split},
            "fid": self.fid.protocol() if self.fid else None,
            "sampler_seconds": round(time.monotonic() - started, 1),
        }

        samples = evaluation.sample_pixels(vae.model, cfg.inspection.samples, cfg.seed, sampler)
        copies = check_copies(samples, training, held_out, self.hardware.device)
        metrics = {}
        if self.fid:
            metrics = scoring.fid_scores(self.fid, vae.model, sampler, cfg.seed, cfg.fid.prior)
        metrics |= {
            **copies.metrics,
            "sharpness": sharpness(samples),
            "sharpness_real": sharpness(fixed_subset(training, len(samples))),
            **scoring.held_out_scores(vae, held_out),
            **evaluation.spread_statistics(vae),
            **{f"{name}_initial": value for name, value in self.initial_statistics.items()},
        }
        generated = pictures.save_generated(vae, sampler, folder)
        real = pictures.save_beside_real(vae, held_out, samples, copies.nearest, folder)
        shown = generated + real if self.data.shareable else generated
        return Outcome(
            metrics, shown, provenance, sampler=sampler if sampler.state_dict() else None
        )

    def _fetch_inputs(self) -> None:
        """The Inception weights come before the images, whose cache takes longer."""
        fid, device = self.cfg.fid, self.hardware.device
        inception = scoring.load_inception(fid, device) if fid.enabled is True else None
        data = self.data
        if fid.enabled == "auto" and scoring.has_enough_for_fid(data, fid.split):
            inception = scoring.load_inception(fid, device)
        self.fid = inception and FID(
            inception, self.data, fid.split, fid.samples, fid.references, self.cfg.cache_dir
        )
        if not len(self.data.splits[fid.split]):
            log.warning("There are no %s images, so there will be no held-out bound.", fid.split)
