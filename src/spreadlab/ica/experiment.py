"""`ica_spread_em` and `ica_standard_em`: one point of Figure 1, with FastICA and Picard."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from omegaconf import DictConfig

from spreadlab.errors import InputError, require_count
from spreadlab.files import new_figure, write_figure
from spreadlab.ica.mixture import make_problem
from spreadlab.ica.scoring import amari_distance, relative_error
from spreadlab.runs.building import build, naming_keys
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.training.devices import Hardware

if TYPE_CHECKING:
    from spreadlab.training.fit import Training


class EMExperiment(Experiment):
    length_key = "iterations"

    def __init__(self, cfg: DictConfig, hardware: Hardware):
        super().__init__(cfg, hardware)
        require_count("iterations", cfg.iterations)
        self.em = build(cfg.em)
        if self.em.e_step == "fused" and hardware.device.type != "cpu":
            raise InputError("em.e_step=fused runs on the CPU. Set trainer.accelerator=cpu.")
        with naming_keys("data", cfg.data):
            self.problem = make_problem(**cfg.data, seed=cfg.seed)
        if (cfg.model.channels, cfg.model.components) != self.problem.mixing.shape:
            raise InputError(
                "The model's size follows the data. Set data.channels and data.sources."
            )

    def training(self) -> Training:
        from spreadlab.data.modules import FullBatchDataModule
        from spreadlab.ica.module import EMModule
        from spreadlab.training.fit import Training

        cfg, em, hardware = self.cfg, self.em, self.hardware
        torch.manual_seed(cfg.seed)
        observations, mixing = self.problem
        self.module = EMModule(build(cfg.model), em, cfg.data.gamma, mixing, hardware=hardware)
        points = FullBatchDataModule(torch.from_numpy(observations))
        return Training(cfg.experiment, self.module, points, cfg.iterations)

    def fingerprints(self) -> dict[str, str]:
        return {}  # the data follow from the settings

    def evaluate(self, folder: Path) -> Outcome:
        from spreadlab.ica.peers import PEERS

        metrics = self.module.scores()
        observations, mixing = self.problem
        for name, unmix in PEERS.items():
            unmixing = unmix(observations, mixing.shape[1], self.cfg.seed)
            metrics[f"{name}_relative_error"] = relative_error(np.linalg.pinv(unmixing), mixing)
            metrics[f"{name}_amari_distance"] = amari_distance(unmixing, mixing)
        errors = [float(row["relative_error"]) for row in self.module.history]
        peers = {name: metrics[f"{name}_relative_error"] for name in PEERS}
        data = {"name": "laplace_mixture", "counts": {"train": len(observations)}}
        return Outcome(metrics, [save_error_curve(errors, peers, folder)], {"data": data})


def save_error_curve(errors: list[float], peers: dict[str, float], folder: Path) -> Path:
    figure = new_figure(figsize=(5, 3.2))
    axis = figure.subplots()
    axis.semilogy(range(1, len(errors) + 1), errors, label="EM")
    for number, (name, error) in enumerate(peers.items(), start=1):
        axis.axhline(error, color=f"C{number}", linestyle="--", label=name)
    axis.set(xlabel="Iteration", ylabel="Relative error of A")
    axis.legend()
    return write_figure(folder / "error.png", figure)
