"""A belief net's run: its module, its final scores and its pictures."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from omegaconf import DictConfig

from spreadlab.data.binary import require_binary
from spreadlab.data.images import fixed_subset
from spreadlab.errors import InputError, require_count, require_fraction
from spreadlab.files import new_figure, write_figure
from spreadlab.grids import save_samples
from spreadlab.runs.building import build, build_optimiser, load_images, naming_keys
from spreadlab.runs.checks import require_two_a_rank
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.training.devices import Hardware
from spreadlab.vimco.belief_net import SigmoidBeliefNet
from spreadlab.vimco.evaluation import (
    BeliefNetInference,
    Generator,
    images_at_once,
    log_likelihoods,
    mean_bound,
    study_noise,
)
from spreadlab.vimco.schedule import check_estimator

if TYPE_CHECKING:
    from spreadlab.runs.loading import Run
    from spreadlab.training.fit import Training

log = logging.getLogger(__name__)

NOISE_PANELS = {
    "bound_variance": "Variance of the bound (nats²)",
    "proposal_snr": "Gradient SNR, proposal",
    "decoder_snr": "Gradient SNR, decoder",
}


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
        self.schedule = schedule = build(cfg.schedule)
        require_two_a_rank(schedule.batch_size, hardware.world_size)
        unsized = build(cfg.model, image_shape=cfg.image_shape or [1])
        with naming_keys("model", ["alpha"]):
            check_estimator(build(cfg.estimator), unsized, schedule.annealing(steps_per_epoch=1))
        # A cooldown is counted back from the end, so a longer run's earlier epochs would differ.
        self.length_key = None if schedule.cooldown_epochs else "schedule.epochs"

        self.data = load_images(cfg)
        require_binary(self.data)
        self.held_out = ("validation", "test") if cfg.likelihood.test else ("validation",)
        for split in self.held_out:
            if (count := len(self.data.splits[split])) < 2:
                remedy = ", or set likelihood.test=false" if split == "test" else ""
                raise InputError(
                    f"A belief net is scored on at least 2 {split} images, but there are {count}. "
                    f"Add some{remedy}."
                )
        self.optimiser = build_optimiser(cfg.optimiser)

    def training(self) -> Training:
        from spreadlab.data.modules import ImageDataModule
        from spreadlab.training.fit import Training
        from spreadlab.vimco.module import BeliefNetModule

        cfg, schedule, hardware = self.cfg, self.schedule, self.hardware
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
            optimiser=self.optimiser,
            hardware=hardware,
        )
        batches = ImageDataModule(
            self.data,
            schedule.batch_size,
            steps_per_epoch,
            cfg.seed,
            [fixed_subset(self.data.splits[s], schedule.curve_images) for s in self.held_out],
            images_at_once(net, hardware.device),
        )
        return Training(cfg.experiment, self.module, batches, schedule.epochs)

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
        shown = [save_samples(net.sample, folder), save_curves(self.module.history, folder)]
        tables = {}
        if alphas:
            tables["noise"] = [noise[alpha] for alpha in alphas]
            shown.append(save_noise_study(tables["noise"], folder))
        provenance = {"data": self.data.describe(), "likelihood_samples": likelihood.samples}
        return Outcome(metrics, shown, provenance, tables=tables)

    @staticmethod
    def reopen(run: Run) -> BeliefNetInference:
        return BeliefNetInference(run.model)

    @staticmethod
    def generator(run: Run) -> Generator:
        return Generator(run.model)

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


def save_curves(history: Sequence[Mapping[str, float | str]], folder: Path) -> Path:
    """Plot this run's bounds against the epoch, as in the paper's Figure 1."""
    figure = new_figure(figsize=(5, 3.5))
    axis = figure.subplots(subplot_kw={"xlabel": "Epoch", "ylabel": "Own bound (nats an image)"})
    shown = history[len(history) // 50 :]  # the first epochs would flatten the rest
    for split in ("train", "validation", "test"):
        if f"{split}_bound" in shown[0]:
            bounds = [row[f"{split}_bound"] for row in shown]
            axis.plot([row["epoch"] for row in shown], bounds, label=split)
    axis.legend()
    return write_figure(folder / "bounds.png", figure)


def save_noise_study(rows: Sequence[Mapping[str, float]], folder: Path) -> Path:
    figure = new_figure(figsize=(9, 2.8))
    for axis, (column, title) in zip(figure.subplots(1, 3), NOISE_PANELS.items(), strict=True):
        axis.plot([row["alpha"] for row in rows], [row[column] for row in rows], marker="o")
        axis.set(xlabel="α", title=title, ylim=(0, None))
    return write_figure(folder / "noise.png", figure)
