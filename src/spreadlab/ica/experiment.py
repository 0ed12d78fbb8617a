"""`ica_spread_em` and `ica_standard_em`: one point of Figure 1, with FastICA and Picard."""

from pathlib import Path

import numpy as np
import torch
from omegaconf import DictConfig

from spreadlab.data.modules import FullBatchDataModule
from spreadlab.errors import InputError, require_count
from spreadlab.ica.mixture import make_problem
from spreadlab.ica.module import EMModule
from spreadlab.ica.peers import PEERS
from spreadlab.ica.pictures import save_error_curve
from spreadlab.ica.scoring import amari_distance, relative_error
from spreadlab.runs.building import build, naming_keys
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.training.devices import Hardware
from spreadlab.training.fit import Training


class EMExperiment(Experiment):
    length_key = "iterations"

    def __init__(self, cfg: DictConfig, hardware: Hardware):
        super().__init__(cfg, hardware)
        require_count("iterations", cfg.iterations)
        em = build(cfg.em)
        if em.e_step == "fused" and hardware.device.type != "cpu":
            raise InputError("em.e_step=fused runs on the CPU. Set trainer.accelerator=cpu.")
        with naming_keys("data", cfg.data):
            self.problem = make_problem(**cfg.data, seed=cfg.seed)
        if (cfg.model.channels, cfg.model.components) != self.problem.mixing.shape:
            raise InputError(
                "The model's size follows the data. Set data.channels and data.sources."
            )
        torch.manual_seed(cfg.seed)
        observations, mixing = self.problem
        self.module = EMModule(build(cfg.model), em, cfg.data.gamma, mixing, hardware=hardware)
        points = FullBatchDataModule(torch.from_numpy(observations))
        self.training = Training(cfg.experiment, self.module, points, cfg.iterations)

    def fingerprints(self) -> dict[str, str]:
        return {}  # the data follow from the settings

    def evaluate(self, folder: Path) -> Outcome:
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
