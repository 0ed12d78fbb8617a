"""From a configuration to a belief net's module and its final evaluation."""

import logging
from pathlib import Path

import torch
from omegaconf import DictConfig

from spreadlab.data.binary import require_binary
from spreadlab.data.images import fixed_subset
from spreadlab.data.modules import ImageDataModule, require_two_a_rank
from spreadlab.errors import require_count, require_fraction
from spreadlab.grids import save_samples
from spreadlab.runs.building import build, build_optimiser, load_images, naming_keys
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.training.devices import Hardware
from spreadlab.training.fit import Training
from spreadlab.vimco.belief_net import SigmoidBeliefNet
from spreadlab.vimco.evaluation import images_at_once, log_likelihoods, mean_bound
from spreadlab.vimco.module import BeliefNetModule, check_estimator
from spreadlab.vimco.noise_study import study_noise
from spreadlab.vimco.pictures import save_curves, save_noise_study

log = logging.getLogger(__name__)


class BeliefNetExperiment(Experiment):
    uses_gradients = True

    def __init__(self, cfg: DictConfig, hardware: Hardware):
        super().__init__(cfg, hardware)
        # The quick checks come first: a bad setting must not wait for a download.
        require_count("likelihood.samples", cfg.likelihood.samples)
        if cfg.likelihood.validation_images is not None:
            require_count("likelihood.validation_images", cfg.likelihood.validation_images)
        require_count("noise_study.repeats", cfg.noise_study.repeats, at_least=2)
        for alpha in cfg.noise_study.alphas:
            require_fraction("A value in noise_study.alphas", alpha)
        schedule, optimiser = build(cfg.schedule), build_optimiser(cfg.optimiser)
        require_two_a_rank(schedule.batch_size, hardware.world_size)
        unsized = build(cfg.model, image_shape=cfg.image_shape or [1])
        with naming_keys("model", ["alpha"]):
            check_estimator(build(cfg.estimator), unsized, schedule.annealing(steps_per_epoch=1))
        # A cooldown is counted back from the end, so a longer run's earlier epochs would differ.
        self.length_key = None if schedule.cooldown_epochs else "schedule.epochs"

        self.data = load_images(cfg)
        require_binary(self.data)
        torch.manual_seed(cfg.seed)
        net = build(cfg.model)
        net.start_at(torch.from_numpy(self.data.splits["train"].mean(axis=0) / 255))
        one_pass = max(1, len(self.data.splits["train"]) // schedule.batch_size)
        steps_per_epoch = schedule.steps_per_epoch or one_pass
        self.module = BeliefNetModule(
            net,
            schedule.learning_rate,
            estimator=build(cfg.estimator),
            annealing=schedule.annealing(steps_per_epoch),
            cooldown=schedule.cooldown(steps_per_epoch),
            decay=schedule.decay,
            decay_after=schedule.decay_after,
            max_gradient_norm=schedule.max_gradient_norm,
            max_gradient_value=schedule.max_gradient_value,
            keep=schedule.keep,
            optimiser=optimiser,
            hardware=hardware,
        )
        held_out = ("validation", "test") if cfg.likelihood.test else ("validation",)
        batches = ImageDataModule(
            self.data,
            schedule.batch_size,
            steps_per_epoch,
            cfg.seed,
            [fixed_subset(self.data.splits[s], schedule.curve_images) for s in held_out],
            images_at_once(net, hardware.device),
        )
        self.training = Training(cfg.experiment, self.module, batches, schedule.epochs)

    def fingerprints(self) -> dict[str, str]:
        return {"data": self.data.fingerprint}

    def scores(self) -> dict[str, str]:
        on_validation = ("validation_log_likelihood", "validation_bound")
        on_test = ("log_likelihood", "test_bound") if self.cfg.likelihood.test else ()
        return dict.fromkeys(on_validation, "validation") | dict.fromkeys(on_test, "test")

    def evaluate(self, folder: Path) -> Outcome:
        net = self.module.model.to(self.hardware.device).requires_grad_(True)  # for the noise study
        likelihood, alphas = self.cfg.likelihood, self.cfg.noise_study.alphas
        log.info("Estimating the log-likelihood with %d samples an image.", likelihood.samples)
        metrics = self._test_scores(net) if likelihood.test else {}
        metrics |= self._validation_scores(net) | {"kept_epoch": self.module.kept_epoch}
        noise = self._noise_by_alpha(net)
        metrics |= {name: noise[net.alpha][name] for name in ("proposal_snr", "decoder_snr")}
        shown = [save_samples(net, folder), save_curves(self.module.history, folder)]
        tables = {}
        if alphas:
            tables["noise"] = [noise[alpha] for alpha in alphas]
            shown.append(save_noise_study(tables["noise"], folder))
        provenance = {"data": self.data.describe(), "likelihood_samples": likelihood.samples}
        return Outcome(metrics, shown, provenance, tables=tables)

    def _test_scores(self, net: SigmoidBeliefNet) -> dict[str, float]:
        test = self.data.splits["test"]
        estimates = log_likelihoods(net, test, self.cfg.likelihood.samples)
        return {
            "log_likelihood": estimates.mean().item(),
            "log_likelihood_error": estimates.std().item() / len(estimates) ** 0.5,
            "test_bound": mean_bound(net, test),
        }

    def _validation_scores(self, net: SigmoidBeliefNet) -> dict[str, float]:
        validation, likelihood = self.data.splits["validation"], self.cfg.likelihood
        subset = fixed_subset(validation, likelihood.validation_images)
        estimates = log_likelihoods(net, subset, likelihood.samples)
        return {
            "validation_log_likelihood": estimates.mean().item(),
            "validation_bound": mean_bound(net, validation),
        }

    def _noise_by_alpha(self, net: SigmoidBeliefNet) -> dict[float, dict[str, float]]:
        """Measure the noise of the run's estimator, at each α of the study and at the net's own."""
        study, estimator = self.cfg.noise_study, self.module.estimator.to(self.hardware.device)
        batch = fixed_subset(self.data.splits["validation"], self.cfg.schedule.batch_size)
        alphas = list(dict.fromkeys([*study.alphas, net.alpha]))
        rows = study_noise(net, batch, alphas, study.repeats, estimator)
        return dict(zip(alphas, rows, strict=True))
