"""The Lightning module that runs EM."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from spreadlab.batches import InputSpec
from spreadlab.errors import require_non_negative
from spreadlab.ica.em import SpreadEM
from spreadlab.ica.mixture import LaplaceMixture
from spreadlab.ica.scoring import amari_distance, relative_error
from spreadlab.training.devices import CPU, Hardware
from spreadlab.training.history import Row
from spreadlab.training.module import TrainingModule

PAPERS_EM = SpreadEM()
POINTS_FOR_LOSS = 1000  # using all 20,000 would make an iteration a tenth slower


class EMModule(TrainingModule):
    """A Lightning module that fits x = Az + γε by EM, with one iteration on each batch.

    A batch is observations (N, X), or (observations, labels). Each iteration estimates A from its
    own batch alone, so give the loader one batch with all the points. The module logs
    `LaplaceMixture.negative_log_likelihood` as `train_loss` and `validation_loss`. EM itself does
    not use them.

    Arguments:
        mixture: The model. Its estimate of A is updated in place.
        em: The settings of the spread and the E-step. The default is the paper's.
        gamma: The standard deviation γ of the observation noise.
        true_mixing: The true A, (X, Z), if it is known. It is used only to log the `relative_error`
            and the `amari_distance`.
        hardware: The device settings that `run.py` chooses. Leave it out in your own Trainer.

    >>> module = EMModule(LaplaceMixture(4, 2), gamma=0.01)  # then trainer.fit(module, loader)
    >>> module.model.mixing.shape
    torch.Size([4, 2])
    """

    advice_on_divergence = "The estimate lost rank: try more points or another seed."

    def __init__(
        self,
        mixture: LaplaceMixture,
        em: SpreadEM = PAPERS_EM,
        gamma: float = 0.0,
        true_mixing: ArrayLike | None = None,
        *,
        hardware: Hardware = CPU,
    ):
        super().__init__(hardware)
        require_non_negative("gamma", gamma)
        self.mixture, self.em, self.gamma = mixture, em, gamma
        self.true_mixing = None if true_mixing is None else np.asarray(true_mixing)
        if true_mixing is not None:
            self.headline = ("relative_error", "amari_distance")
            self.curves = ("train_loss", *self.headline)

    @property
    def model(self) -> LaplaceMixture:
        """The `LaplaceMixture` that is being fitted."""
        return self.mixture

    def input_spec(self) -> InputSpec:
        return InputSpec((len(self.mixture.mixing),), "real")

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return []

    def update(self, observations: Tensor) -> Tensor:
        previous = self.mixture.mixing
        self.mixture.mixing = self.em.update(previous, observations, self.gamma)
        change = (self.mixture.mixing - previous).norm() / previous.norm()
        return torch.stack([self._loss(observations[:POINTS_FOR_LOSS]).mean(), change])

    def validate(self, observations: Tensor) -> dict[str, Tensor]:
        return {"loss": self._loss(observations)}

    def summarise_epoch(self, means: list[float]) -> Row:
        return {
            **self.scores(),
            "train_loss": means[0],
            "relative_change": means[1],
            "sigma": self.em.sigma(self.mixture.mixing),
        }

    def scores(self) -> dict[str, float]:
        """Return the current `relative_error` and `amari_distance`, if `true_mixing` was given."""
        if self.true_mixing is None:
            return {}
        estimate = self.mixture.mixing.cpu().numpy()
        return {
            "relative_error": relative_error(estimate, self.true_mixing),
            "amari_distance": amari_distance(np.linalg.pinv(estimate), self.true_mixing),
        }

    def _loss(self, observations: Tensor) -> Tensor:
        least_variance = self.gamma**2 + self.em.least_sigma**2
        return self.mixture.negative_log_likelihood(observations, least_variance)
