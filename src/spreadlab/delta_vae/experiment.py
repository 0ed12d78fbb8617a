"""A δ-VAE's run: its parts and inputs, its stages, and its final evaluation."""

import logging
import time
from functools import cached_property
from pathlib import Path

from omegaconf import DictConfig
from torch import Tensor

from spreadlab.data.images import ImageSet, fixed_subset
from spreadlab.data.modules import ImageDataModule, RandomRowsDataModule, require_two_a_rank
from spreadlab.delta_vae import building, evaluation, pictures, scoring
from spreadlab.delta_vae.flow import FlowSampler
from spreadlab.delta_vae.flow_module import FlowModule
from spreadlab.delta_vae.model import DeltaVAE
from spreadlab.errors import require_choice, require_count
from spreadlab.metrics.pixels import check_copies, sharpness
from spreadlab.runs.building import build, load_images
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.training.devices import Hardware
from spreadlab.training.fit import Training

log = logging.getLogger(__name__)


class DeltaVAEExperiment(Experiment):
    uses_gradients = True

    def __init__(self, cfg: DictConfig, hardware: Hardware):
        super().__init__(cfg, hardware)
        # The quick checks come first: a bad setting must not wait for a download or a cache.
        require_choice("fid.split", cfg.fid.split, ("test", "validation"))
        require_choice("fid.enabled", str(cfg.fid.enabled).lower(), ("true", "false", "auto"))
        require_count("inspection.samples", cfg.inspection.samples)
        require_count("first_stage.epochs", cfg.first_stage.epochs, at_least=0)
        schedule = build(cfg.schedule)
        # A cooldown is counted back from the end, so a longer run's earlier epochs would differ.
        self.length_key = None if schedule.cooldown_epochs else "schedule.epochs"
        require_two_a_rank(schedule.batch_size, hardware.world_size)
        if cfg.image_shape is None:  # the shape is known only once the data are loaded
            cfg.image_shape = list(self.data.image_shape)
        self.module = building.build_module(cfg, schedule, hardware)
        first_module = building.build_first_stage(cfg, schedule, hardware)
        self.sampler = building.build_sampler(cfg, self.module.model)
        self.initial_statistics = evaluation.spread_statistics(self.module.vae)
        self._fetch_inputs()

        self.curve_images = fixed_subset(self.data.splits["validation"], schedule.validation_images)
        batches = ImageDataModule(
            self.data,
            schedule.batch_size,
            schedule.steps_per_epoch,
            cfg.seed,
            held_out=[self.curve_images],
            mirror=schedule.mirror,
        )
        if first_epochs := cfg.first_stage.epochs:
            self.first_stage = Training(self.data.name, first_module, batches, first_epochs)
        turns = self.module.alternation
        epochs = first_epochs + (turns.length(schedule.epochs) if turns else schedule.epochs)
        self.training = Training(cfg.experiment, self.module, batches, epochs)

    @cached_property
    def data(self) -> ImageSet:
        return load_images(self.cfg)

    def last_stage(self) -> Training | None:
        if not isinstance(flow := self.sampler, FlowSampler):
            return None
        held_out = evaluation.codes_of(self._trained_vae(), self.curve_images, self.cfg.seed)
        codes = RandomRowsDataModule(
            self._training_codes(flow.images), held_out, flow.batch_size, flow.steps_per_epoch
        )
        self.flow_module = FlowModule(flow, self.hardware)
        return Training("flow", self.flow_module, codes, flow.epochs)

    def fingerprints(self) -> dict[str, str]:
        weights = {f"{judge.name.upper()} weights": judge.network.sha256 for judge in self.judges}
        return {"data": self.data.fingerprint} | weights

    def fill_caches(self) -> None:
        for judge in self.judges:
            judge.floor()

    def scores(self) -> dict[str, str]:
        names = [name for judge in self.judges for name in scoring.SAMPLE_SCORES[judge.name]]
        return dict.fromkeys([*scoring.HELD_OUT_SCORES, *names], self.cfg.fid.split)

    def evaluate(self, folder: Path) -> Outcome:
        cfg, vae, sampler = self.cfg, self._trained_vae(), self.sampler
        training, held_out = self.data.splits["train"], self.data.splits[cfg.fid.split]
        seconds = self._fit_sampler()
        provenance = {
            "data": self.data.describe() | {"held_out_split": cfg.fid.split},
            **dict.fromkeys(scoring.SAMPLE_SCORES),
            **{judge.name: judge.protocol() for judge in self.judges},
            "sampler_seconds": round(seconds, 1),
        }

        samples = evaluation.sample_pixels(vae.model, cfg.inspection.samples, cfg.seed, sampler)
        copies = check_copies(samples, training, held_out, self.hardware.device)
        metrics = {
            **scoring.sample_scores(self.judges, vae.model, sampler, cfg.seed, cfg.fid.prior),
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

    def _trained_vae(self) -> DeltaVAE:
        """Return the trained δ-VAE, with the averaged weights if the run has them."""
        self.module.vae.model = self.module.model
        return self.module.vae.to(self.hardware.device)

    def _training_codes(self, limit: int | None) -> Tensor:
        images, cfg = fixed_subset(self.data.splits["train"], limit), self.cfg
        return evaluation.codes_of(self._trained_vae(), images, cfg.seed, cfg.schedule.mirror)

    def _fit_sampler(self) -> float:
        """Fit the sampler, and return the seconds taken. A flow was fitted as the last stage."""
        if isinstance(self.sampler, FlowSampler):
            self.sampler.to(self.hardware.device)
            return self.flow_module.seconds
        started = time.monotonic()
        self.sampler.fit(self._training_codes, self.cfg.seed)
        return time.monotonic() - started

    def _fetch_inputs(self) -> None:
        """Load the feature networks and the images.

        Where possible the networks come first, so that missing weights fail before the slow caching
        of the images.
        """
        fid, device = self.cfg.fid, self.hardware.device
        networks = scoring.load_networks(self.cfg, device) if fid.enabled is True else {}
        data = self.data
        if fid.enabled == "auto" and scoring.has_enough_for_fid(data, fid.split):
            networks = scoring.load_networks(self.cfg, device)
        protocol = data, fid.split, fid.samples, fid.references, self.cfg.cache_dir
        self.judges = [score(network, *protocol) for score, network in networks.items()]
        if not len(self.data.splits[fid.split]):
            log.warning("There are no %s images, so there will be no held-out bound.", fid.split)
