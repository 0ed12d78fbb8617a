"""A δ-VAE's run: its parts and inputs, its stages, its final scores, and reopening it."""

from __future__ import annotations

import logging
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from omegaconf import DictConfig
from torch import Tensor

from spreadlab.data.images import ImageSet, fixed_subset
from spreadlab.delta_vae import evaluation
from spreadlab.delta_vae.inference import DeltaVAEInference, Generator
from spreadlab.delta_vae.model import DeltaVAE, Objective
from spreadlab.delta_vae.networks import Autoencoder
from spreadlab.delta_vae.samplers import Sampler
from spreadlab.delta_vae.schedule import Phase
from spreadlab.errors import InputError, require_choice, require_count, require_non_negative
from spreadlab.metrics.dino import DinoFeatures, DinoUnavailable, require_size
from spreadlab.modes import measuring
from spreadlab.parts import describe, restore
from spreadlab.runs.building import build, build_optimiser, load_images, naming_keys
from spreadlab.runs.checks import require_two_a_rank
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.spread import IdentityMap, InjectiveMap, Noise
from spreadlab.training.checkpoints import load_weights
from spreadlab.training.devices import Hardware, has_native_bfloat16

if TYPE_CHECKING:
    from spreadlab.delta_vae.module import DeltaVAEModule
    from spreadlab.metrics.fid import FrechetScore
    from spreadlab.runs.loading import Run
    from spreadlab.training.fit import Training

log = logging.getLogger(__name__)

MIN_FOR_AUTOMATIC_FID = 100
PREVIEW_IMAGES = 500
SAMPLE_SCORES = {"fid": ("fid", "kid", "precision", "recall"), "dino": ("dino",)}
HELD_OUT_SCORES = ("loss", "spread_bound", "reconstruction_mse")


class DeltaVAEExperiment(Experiment):
    uses_gradients = True
    spread_weights = ("vae.noise.", "vae.map.")

    def __init__(self, cfg: DictConfig, hardware: Hardware):
        super().__init__(cfg, hardware)
        # The quick checks come first: a bad setting must not wait for a download or a cache.
        require_choice("fid.split", cfg.fid.split, ("test", "validation"))
        require_choice("fid.enabled", str(cfg.fid.enabled).lower(), ("true", "false", "auto"))
        require_size(cfg.dino.size)
        require_count("inspection.samples", cfg.inspection.samples)
        require_count("first_stage.epochs", cfg.first_stage.epochs, at_least=0)
        if cfg.averaging.power is not None:
            require_non_negative("averaging.power", cfg.averaging.power)
        self.schedule, self.alternation = build(cfg.schedule), build(cfg.alternation)
        # A cooldown is counted back from the end, so a longer run's earlier epochs would differ.
        self.length_key = None if self.schedule.cooldown_epochs else "schedule.epochs"
        require_two_a_rank(self.schedule.batch_size, hardware.world_size)
        if cfg.image_shape is None:  # the shape is known only once the data are loaded
            cfg.image_shape = list(self.data.image_shape)
        self.vae, self.first_vae = build_vae(cfg, cfg), build_vae(cfg, cfg.first_stage)
        self.sampler = _build_sampler(cfg.sampler, self.vae.model.latent_dim)
        self.initial_statistics = evaluation.spread_statistics(self.vae)
        self._missing: Exception | None = None
        self.distances = self._load_distances()
        self.optimiser = build_optimiser(cfg.optimiser)
        validation = self.data.splits["validation"]
        self.curve_images = fixed_subset(validation, self.schedule.validation_images)

    @cached_property
    def data(self) -> ImageSet:
        return load_images(self.cfg)

    def first_stage(self) -> Training | None:
        epochs = self.cfg.first_stage.epochs
        module = self._module(self.first_vae, alternation=None)
        return self._stage(self.data.name, module, epochs) if epochs else None

    def training(self) -> Training:
        schedule = self.schedule
        self.module = self._module(
            self.vae,
            alternation=self.alternation,
            averaging_power=self.cfg.averaging.power,
            cooldown_epochs=schedule.cooldown_epochs,
        )
        epochs, cost = schedule.epochs, 1
        if turns := self.module.turns:
            epochs, cost = turns.length(epochs), len(turns.phases_in(0))
            if not any(Phase.SPREAD in turns.phases_in(epoch) for epoch in range(epochs)):
                log.warning(
                    "schedule.epochs ends before the spread's first turn: it will not learn."
                )
        epochs += self.cfg.first_stage.epochs
        return self._stage(self.cfg.experiment, self.module, epochs, cost)

    def last_stage(self) -> Training | None:
        from spreadlab.delta_vae.module import SamplerModule
        from spreadlab.training.fit import Training

        if not self.sampler.learns_by_gradient:
            return None
        self.sampler_module = module = SamplerModule(self.sampler, self.hardware)
        held_out = evaluation.codes_of(self._trained_vae(), self.curve_images, self.cfg.seed)
        codes = module.batches(self._training_codes(self.sampler.images), held_out)
        return Training("flow", module, codes, self.sampler.epochs)

    def fingerprints(self) -> dict[str, str]:
        weights = {f"{d.name.upper()} weights": d.network.sha256 for d in self.distances}
        return {"data": self.data.fingerprint} | weights

    def prepare(self, features: bool) -> None:
        for distance in self.distances if features else []:
            distance.floor()
        if self._missing:
            raise self._missing

    def scores(self) -> dict[str, str]:
        names = [name for distance in self.distances for name in SAMPLE_SCORES[distance.name]]
        return dict.fromkeys([*HELD_OUT_SCORES, *names], self.cfg.fid.split)

    def evaluate(self, folder: Path) -> Outcome:
        from spreadlab.delta_vae import pictures
        from spreadlab.metrics.pixels import check_copies, sharpness

        cfg, vae, sampler = self.cfg, self._trained_vae(), self.sampler
        training, held_out = self.data.splits["train"], self.data.splits[cfg.fid.split]
        provenance = {
            "data": self.data.describe() | {"held_out_split": cfg.fid.split},
            "spread": {"noise": describe(vae.noise), "map": describe(vae.map)},
            **dict.fromkeys(SAMPLE_SCORES),
            **{distance.name: distance.protocol() for distance in self.distances},
            "sampler_seconds": round(self._fit_sampler(), 1),
        }
        samples = evaluation.sample_pixels(vae.model, cfg.inspection.samples, cfg.seed, sampler)
        device, mirror = self.hardware.device, self.schedule.mirror
        copies = check_copies(samples, training, held_out, device, mirror)
        metrics = {
            **self._sample_scores(vae.model),
            **copies.metrics,
            "sharpness": sharpness(samples),
            "sharpness_real": sharpness(fixed_subset(training, len(samples))),
            **evaluation.held_out_scores(vae, held_out),
            **evaluation.spread_statistics(vae),
            **{f"{name}_initial": value for name, value in self.initial_statistics.items()},
        }
        generated = pictures.save_generated(vae, sampler, folder)
        real = pictures.save_beside_real(vae, held_out, samples, copies.nearest, folder)
        shown = generated + real if self.data.shareable else generated
        return Outcome(metrics, shown, provenance, sampler=None if sampler.is_prior else sampler)

    @staticmethod
    def reopen(run: Run) -> DeltaVAEInference:
        settings = run.record["settings"]
        if settings["first_stage"]["epochs"] and not run.stored["parent"]:
            settings = settings["first_stage"]  # the run is still in its first stage
        parts = {"noise": settings["spread"], "map": describe(IdentityMap())}
        parts |= {name: settings[name] for name in ("map", "objective") if name in settings}
        vae = DeltaVAE(run.model, **{name: run.build(part) for name, part in parts.items()})
        for name, description in run.stored.get("changed_parts", {}).items():
            setattr(vae, name, restore(getattr(vae, name), description, run.build))
        weights = run.stored["state_dict"].items()
        for prefix in DeltaVAEExperiment.spread_weights:
            own = {key.removeprefix(prefix): v for key, v in weights if key.startswith(prefix)}
            load_weights(vae.get_submodule(prefix.split(".")[1]), own, run.checkpoint)
        return DeltaVAEInference(vae)

    @staticmethod
    def generator(run: Run) -> Generator:
        return Generator(run.model, run.sampler)

    def _module(self, vae: DeltaVAE, **options: Any) -> DeltaVAEModule:
        from spreadlab.delta_vae.module import DeltaVAEModule

        module = DeltaVAEModule(
            vae,
            self.schedule.learning_rate,
            decay=self.schedule.decay,
            decay_steps=self.schedule.decay_steps,
            optimiser=self.optimiser,
            hardware=self.hardware,
            **options,
        )
        if self.sampler.state_dict():
            module.preview_images = fixed_subset(self.data.splits["train"], PREVIEW_IMAGES)
        return module

    def _stage(self, label: str, module: DeltaVAEModule, epochs: int, cost: int = 1) -> Training:
        from spreadlab.data.modules import ImageDataModule
        from spreadlab.training.fit import Training

        batches = ImageDataModule(
            self.data,
            self.schedule.batch_size,
            self.schedule.steps_per_epoch,
            self.cfg.seed,
            held_out=[self.curve_images],
            mirror=self.schedule.mirror,
        )
        return Training(label, module, batches, epochs, step_cost=cost)

    def _trained_vae(self) -> DeltaVAE:
        """Return the trained δ-VAE, with the averaged weights if the run has them."""
        self.vae.model = self.module.model
        return self.vae.to(self.hardware.device)

    def _training_codes(self, limit: int | None) -> Tensor:
        images, cfg = fixed_subset(self.data.splits["train"], limit), self.cfg
        codes = evaluation.codes_of(self._trained_vae(), images, cfg.seed, cfg.schedule.mirror)
        return codes if self.sampler.takes_any_device else codes.cpu()

    def _fit_sampler(self) -> float:
        """Fit the sampler, unless that was the last stage, and return the seconds taken."""
        if self.sampler.learns_by_gradient:
            self.sampler.to(self.hardware.device)
            return self.sampler_module.seconds
        started = time.monotonic()
        self.sampler.fit(self._training_codes, self.cfg.seed)
        return time.monotonic() - started

    def _sample_scores(self, model: Autoencoder) -> dict[str, float]:
        """Score the run's samples, and with `fid.prior` and another sampler the prior's too."""
        if not self.distances:
            return {}
        count = self.distances[0].samples
        scores: dict[str, float] = {}
        log.info("Scoring %d samples.", count)
        prior = {"_prior": None} if self.cfg.fid.prior and not self.sampler.is_prior else {}
        for suffix, sampler in ({"": self.sampler} | prior).items():
            pixels = evaluation.sample_pixels(model, count, self.cfg.seed, sampler)
            for distance in self.distances:
                scores |= {name + suffix: value for name, value in distance.scores(pixels).items()}
        return scores | {f"{distance.name}_floor": distance.floor() for distance in self.distances}

    def _load_distances(self) -> list[FrechetScore]:
        """Load the feature networks of FID and the DINO distance."""
        fid, dino, device = self.cfg.fid, self.cfg.dino, self.hardware.device
        if fid.enabled is not True:
            count = len(self.data.splits[fid.split])
            if not count:
                log.warning(
                    "There are no %s images, so there will be no held-out bound.", fid.split
                )
            if fid.enabled == "auto" and count < MIN_FOR_AUTOMATIC_FID:
                log.info("There will be no FID: %d held-out images are too few for one.", count)
            if fid.enabled != "auto" or count < MIN_FOR_AUTOMATIC_FID:
                return []
        from spreadlab.metrics.fid import FID, DinoDistance
        from spreadlab.metrics.inception import InceptionFeatures, require_weights

        # Bad weights must not wait for the images' cache, nor missing images for the networks.
        require_weights(fid.weights)
        protocol = self.data, fid.split, fid.samples, fid.references, self.cfg.cache_dir
        dtype = torch.bfloat16 if not fid.exact and has_native_bfloat16(device) else torch.float32
        networks: dict[Any, Any] = {FID: InceptionFeatures(fid.weights, device, dtype)}
        try:
            if dino.model:
                networks[DinoDistance] = DinoFeatures(dino.model, dino.size, device)
        except DinoUnavailable as error:
            log.warning("There will be no DINO distance: %s", error)
            self._missing = error
        return [distance(network, *protocol) for distance, network in networks.items()]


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


def _build_sampler(section: DictConfig, latent_dim: int) -> Any:
    """Build a sampler, and refuse one that would fail only after the networks were trained."""
    sampler = _part(section, Sampler, latent_dim=latent_dim)
    if sampler.latent_dim != latent_dim:
        raise InputError(
            f"{section._target_} draws codes of size {sampler.latent_dim}, but the networks' have "
            f"size {latent_dim}. Give its constructor a latent_dim argument, which is filled in."
        )
    if type(sampler).fit is not Sampler.fit and not sampler.state_dict():
        raise InputError(
            f"{section._target_} has a fit, but nowhere to save what it learns. Call "
            "register_buffer for that in its constructor."
        )
    return sampler


def _part(section: DictConfig, kind: type, **offered: object) -> Any:
    part = build(section, **offered)
    if not isinstance(part, kind):
        package = kind.__module__.rpartition(".")[0]
        raise InputError(f"{section._target_} must be a subclass of {package}.{kind.__name__}.")
    return part
