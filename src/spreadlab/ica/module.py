"""The Lightning shell around EM. An epoch is one iteration."""

import numpy as np
import torch
from torch import Tensor

from spreadlab.ica.em import SpreadEM
from spreadlab.ica.mixture import LaplaceMixture, Problem
from spreadlab.ica.scoring import amari_distance, relative_error
from spreadlab.runs.hardware import Hardware
from spreadlab.runs.history import Row
from spreadlab.runs.module import ResumableModule


class EMModule(ResumableModule):
    """The problem's true mixing is used for scoring alone."""

    headline = ("relative_error", "amari_distance")
    advice_on_divergence = "The estimate lost rank: try more points or another seed."

    def __init__(
        self,
        mixture: LaplaceMixture,
        em: SpreadEM,
        problem: Problem,
        gamma: float,
        iterations: int,
        hardware: Hardware,
    ):
        super().__init__(hardware, epochs=iterations, steps_per_epoch=1)
        self.mixture = mixture
        self.em = em
        self.problem = problem
        self.gamma = gamma
        self.observations = torch.from_numpy(problem.observations).to(hardware.device)

    @property
    def model(self) -> LaplaceMixture:
        return self.mixture

    def advance(self) -> Tensor:
        previous = self.mixture.mixing
        self.mixture.mixing = self.em.update(previous, self.observations, self.gamma)
        return ((self.mixture.mixing - previous).norm() / previous.norm())[None]

    def describe_epoch(self, means: list[float]) -> Row:
        return {
            **self.scores(),
            "relative_change": means[0],
            "sigma": self.em.sigma(self.mixture.mixing),
        }

    def scores(self) -> dict[str, float]:
        estimate = self.mixture.mixing.cpu().numpy()
        return {
            "relative_error": relative_error(estimate, self.problem.mixing),
            "amari_distance": amari_distance(np.linalg.pinv(estimate), self.problem.mixing),
        }
