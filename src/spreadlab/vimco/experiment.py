"""From a configuration to a belief net's module and its final evaluation."""

import logging
from pathlib import Path

import torch
from omegaconf import DictConfig

from spreadlab.data import ImageSet
from spreadlab.data.binary import require_binary
from spreadlab.data.images import fixed_subset
from spreadlab.errors import InputError, require_count, require_fraction
from spreadlab.grids import save_samples
from spreadlab.runs.config import as_dict, build
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.runs.hardware import Hardware
from spreadlab.vimco.evaluation import log_likelihoods, mean_bound
from spreadlab.vimco.module import BeliefNetModule
from spreadlab.vimco.noise_study import study_noise
from spreadlab.vimco.pictures import save_curves, save_noise_study

log = logging.getLogger(__name__)


class BeliefNetExperiment(Experiment):
    trains_in_a_team = True

    def __init__(self, cfg: DictConfig, hardware: Hardware):
        self.cfg = cfg
        self.hardware = hardware
        # The quick checks come first: a bad setting must not wait for a download.
        require_count("likelihood.samples", cfg.likelihood.samples)
        require_count("noise_study.repeats", cfg.noise_study.repeats, at_least=2)
        for alpha in cfg.noise_study.alphas:
            require_fraction("A value in noise_study.alphas", alpha)
        self.schedule = build(cfg.schedule)
        hardware.team.require_share_of(self.schedule.batch_size)
        build(as_dict(cfg.model) | {"image_shape": [1]})

        self.data: ImageSet = build(cfg.data)
        require_binary(self.data)
        if cfg.image_shape not in (None, list(self.data.image_shape)):
            raise InputError(
                f"image_shape is {cfg.image_shape}, but the images are {self.data.image_shape}. "
                "Leave it as the data set has it."
            )
        cfg.image_shape = list(self.data.image_shape)

    def fingerprints(self) -> dict[str, str]:
        return {"data": self.data.fingerprint}

    def module(self) -> BeliefNetModule:
        torch.manual_seed(self.cfg.seed)
        net = build(self.cfg.model)
        net.start_at(torch.from_numpy(self.data.splits["train"].mean(axis=0) / 255))
        self._module = BeliefNetModule(net, self.data, self.schedule, self.hardware, self.cfg.seed)
        return self._module

    def evaluate(self, folder: Path) -> Outcome:
        net = self._module.model.to(self.hardware.device)
        test, validation = self.data.splits["test"], self.data.splits["validation"]
        samples, study = self.cfg.likelihood.samples, self.cfg.noise_study
        log.info("Estimating the test log-likelihood with %d samples an image.", samples)
        estimates = log_likelihoods(net, test, samples)
        metrics = {
            "log_likelihood": estimates.mean().item(),
            "log_likelihood_error": estimates.std().item() / len(estimates) ** 0.5,
            "test_bound": mean_bound(net, test),
            "validation_bound": mean_bound(net, validation),
            "kept_epoch": self._module.kept_epoch,
        }
        shown = [save_samples(net, folder), save_curves(self._module.history, folder)]
        tables = {}
        if study.alphas:
            batch = fixed_subset(validation, self.schedule.batch_size)
            tables["noise"] = study_noise(net, batch, list(study.alphas), study.repeats)
            shown.append(save_noise_study(tables["noise"], folder))
        provenance = {"data": self.data.describe(), "likelihood_samples": samples}
        return Outcome(metrics, shown, provenance, tables=tables)
