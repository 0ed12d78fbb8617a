"""From a configuration to a belief net's module and its final evaluation."""

import logging
from pathlib import Path

import torch
from omegaconf import DictConfig

from spreadlab.data.binary import require_binary
from spreadlab.data.images import SPLITS, fixed_subset
from spreadlab.data.modules import ImageDataModule, require_two_a_rank
from spreadlab.errors import require_count, require_fraction
from spreadlab.grids import save_samples
from spreadlab.runs.config import build, build_optimiser
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.runs.inputs import load_images
from spreadlab.training.devices import Hardware
from spreadlab.training.fit import Training
from spreadlab.vimco.evaluation import images_at_once, log_likelihoods, mean_bound
from spreadlab.vimco.module import BeliefNetModule
from spreadlab.vimco.noise_study import study_noise
from spreadlab.vimco.pictures import save_curves, save_noise_study

log = logging.getLogger(__name__)


class BeliefNetExperiment(Experiment):
    uses_gradients = True
    length_key = "schedule.epochs"

    def __init__(self, cfg: DictConfig, hardware: Hardware):
        super().__init__(cfg, hardware)
        # The quick checks come first: a bad setting must not wait for a download.
        require_count("likelihood.samples", cfg.likelihood.samples)
        require_count("noise_study.repeats", cfg.noise_study.repeats, at_least=2)
        for alpha in cfg.noise_study.alphas:
            require_fraction("A value in noise_study.alphas", alpha)
        schedule, optimiser = build(cfg.schedule), build_optimiser(cfg.optimiser)
        require_two_a_rank(schedule.batch_size, hardware.world_size)
        build(cfg.model, image_shape=cfg.image_shape or [1])

        self.data = load_images(cfg)
        require_binary(self.data)
        torch.manual_seed(cfg.seed)
        net = build(cfg.model)
        net.start_at(torch.from_numpy(self.data.splits["train"].mean(axis=0) / 255))
        self.module = BeliefNetModule(
            net,
            schedule.learning_rate,
            decay=schedule.decay,
            decay_after=schedule.decay_after,
            max_gradient_norm=schedule.max_gradient_norm,
            max_gradient_value=schedule.max_gradient_value,
            keep=schedule.keep,
            optimiser=optimiser,
            hardware=hardware,
        )
        batches = ImageDataModule(
            self.data,
            schedule.batch_size,
            schedule.steps_per_epoch,
            cfg.seed,
            [fixed_subset(self.data.splits[s], schedule.curve_images) for s in SPLITS[1:]],
            images_at_once(net, hardware.device),
        )
        self.training = Training(cfg.experiment, self.module, batches, schedule.epochs)

    def fingerprints(self) -> dict[str, str]:
        return {"data": self.data.fingerprint}

    def scores(self) -> dict[str, str]:
        return {"validation_bound": "validation", "log_likelihood": "test", "test_bound": "test"}

    def evaluate(self, folder: Path) -> Outcome:
        net = self.module.model.to(self.hardware.device).requires_grad_(True)  # for the noise study
        test, validation = self.data.splits["test"], self.data.splits["validation"]
        samples, study = self.cfg.likelihood.samples, self.cfg.noise_study
        log.info("Estimating the test log-likelihood with %d samples an image.", samples)
        estimates = log_likelihoods(net, test, samples)
        metrics = {
            "log_likelihood": estimates.mean().item(),
            "log_likelihood_error": estimates.std().item() / len(estimates) ** 0.5,
            "test_bound": mean_bound(net, test),
            "validation_bound": mean_bound(net, validation),
            "kept_epoch": self.module.kept_epoch,
        }
        shown = [save_samples(net, folder), save_curves(self.module.history, folder)]
        tables = {}
        if study.alphas:
            batch = fixed_subset(validation, self.cfg.schedule.batch_size)
            tables["noise"] = study_noise(net, batch, list(study.alphas), study.repeats)
            shown.append(save_noise_study(tables["noise"], folder))
        provenance = {"data": self.data.describe(), "likelihood_samples": samples}
        return Outcome(metrics, shown, provenance, tables=tables)
