"""`ica_spread_em` and `ica_standard_em`: one point of Figure 1, with the peers beside it."""

from pathlib import Path

import numpy as np
import torch
from omegaconf import DictConfig

from spreadlab.errors import InputError, require_count
from spreadlab.ica.mixture import make_problem
from spreadlab.ica.module import EMModule
from spreadlab.ica.peers import PEERS
from spreadlab.ica.pictures import save_error_curve
from spreadlab.ica.scoring import amari_distance, relative_error
from spreadlab.runs.config import build
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.runs.hardware import Hardware


class EMExperiment(Experiment):
    def __init__(self, cfg: DictConfig, hardware: Hardware):
        self.cfg = cfg
        require_count("iterations", cfg.iterations)
        em = build(cfg.em)
        if em.e_step == "fused" and hardware.device.type != "cpu":
            raise InputError("em.e_step=fused runs on the CPU. Set trainer.accelerator=cpu.")
        self.problem = make_problem(**cfg.data, seed=cfg.seed)
        if (cfg.model.channels, cfg.model.components) != self.problem.mixing.shape:
            raise InputError(
                "The model's size follows the data. Set data.channels and data.sources."
            )
        torch.manual_seed(cfg.seed)
        self._module = EMModule(
            build(cfg.model), em, self.problem, cfg.data.gamma, cfg.iterations, hardware
        )

    def fingerprints(self) -> dict[str, str]:
        return {}  # the data follow from the settings

    def module(self) -> EMModule:
        return self._module

    def evaluate(self, folder: Path) -> Outcome:
        metrics = self._module.scores()
        observations, mixing = self.problem
        for name, unmix in PEERS.items():
            unmixing = unmix(observations, mixing.shape[1], self.cfg.seed)
            metrics[f"{name}_relative_error"] = relative_error(np.linalg.pinv(unmixing), mixing)
            metrics[f"{name}_amari_distance"] = amari_distance(unmixing, mixing)
        errors = [float(row["relative_error"]) for row in self._module.history]
        peers = {name: metrics[f"{name}_relative_error"] for name in PEERS}
        data = {"name": "laplace_mixture", "counts": {"train": len(observations)}}
        return Outcome(metrics, [save_error_curve(errors, peers, folder)], {"data": data})
