"""The Lightning module that trains a belief net."""

import copy
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from spreadlab.cooldown import Cooldown
from spreadlab.errors import InputError, require_choice, require_positive
from spreadlab.grids import save_samples
from spreadlab.training.devices import CPU, Hardware
from spreadlab.training.history import Row
from spreadlab.training.module import Batch, TrainingModule, inputs_of
from spreadlab.training.optimisers import OptimiserFactory
from spreadlab.vimco.belief_net import SigmoidBeliefNet
from spreadlab.vimco.estimators import AlphaVIMCO, Estimator
from spreadlab.vimco.schedule import Annealing


class BeliefNetModule(TrainingModule):
    """Trains a sigmoid belief net and its proposal, by α-VIMCO or another estimator.

    A batch is binary images (N, C, H, W), or (images, labels). It logs `train_bound` and
    `validation_bound`, and their negatives as `train_loss` and `validation_loss`. A second
    validation loader is logged as `test_bound`, and chooses nothing. The training bound is the
    estimator's, at each step's α. The held-out bounds are always the net's own, at `net.alpha`.

    Arguments:
        net: The model, which is trained in place.
        learning_rate: It is multiplied by `decay` in each epoch after number `decay_after`.
        estimator: The gradient estimator. None is `AlphaVIMCO()`.
        annealing: How α moves to `net.alpha`. With None, it is there from the start.
        cooldown: How the rate falls to zero, as a factor on top of `decay`.
        max_gradient_norm: The limit on the gradient's L2 norm, which is how the paper's "sum" is
            read here. None is no limit.
        max_gradient_value: The limit on each element, applied after that.
        keep: The epoch of which `model` is a copy: the "best" by the validation bound, or the
            "last".
        optimiser: A class, or any function of the parameters and `lr`.
        hardware: The precision, compilation and graph replay that `run.py` has chosen.
    """

    curves = ("train_loss", "train_bound", "validation_loss", "validation_bound")
    headline = ("train_bound", "validation_bound")

    def __init__(
        self,
        net: SigmoidBeliefNet,
        learning_rate: float = 1e-3,
        *,
        estimator: Estimator | None = None,
        annealing: Annealing | None = None,
        cooldown: Cooldown | None = None,
        decay: float = 1.0,
        decay_after: int = 0,
        max_gradient_norm: float | None = 5.0,
        max_gradient_value: float | None = 1.0,
        keep: str = "best",
        optimiser: OptimiserFactory = torch.optim.Adam,
        hardware: Hardware = CPU,
    ):
        super().__init__(hardware, optimiser)
        require_positive("learning_rate", learning_rate)
        require_positive("decay", decay)
        require_choice("keep", keep, ("best", "last"))
        self.net = net
        self.kept = copy.deepcopy(net).requires_grad_(False).eval()
        self.estimator = AlphaVIMCO() if estimator is None else estimator
        check_estimator(self.estimator, net, annealing)
        self.annealing, self.cooldown = annealing, cooldown
        self.learning_rate, self.decay, self.decay_after = learning_rate, decay, decay_after
        self.max_gradient_norm, self.max_gradient_value = max_gradient_norm, max_gradient_value
        self.keep = keep

    @property
    def model(self) -> SigmoidBeliefNet:
        return self.kept

    @property
    def kept_epoch(self) -> int:
        return int(self.history[-1]["kept_epoch"])

    def rate_in(self, epoch: int, step: int) -> float:
        """Epochs count from 1, and steps from 0."""
        rate = self.learning_rate * self.decay ** max(0, epoch - self.decay_after)
        return rate * self.cooldown.at(step) if self.cooldown else rate

    def alpha_in(self, step: int) -> float:
        return self.annealing.at(step, self.net.alpha) if self.annealing else self.net.alpha

    def configure_optimizers(self) -> Optimizer:
        parameters = [*self.net.parameters(), *self.estimator.parameters()]
        return self.new_optimiser(parameters, self.learning_rate)

    def on_train_start(self) -> None:
        # A graph would keep a number as it first saw it, so a changing α is a tensor.
        self._alpha = torch.zeros((), device=self.device) if self.annealing else None
        self._loss = self.hardware.compiled(self._loss_eagerly)
        self._update = self.hardware.captured(self._update_eagerly)

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        images = inputs_of(batch)
        if len(images) > 1 or not (batch_idx and self.trainer.is_last_batch):
            super().training_step(images, batch_idx)  # batch norm cannot take a last batch of one

    def update(self, images: Tensor) -> Tensor:
        self.set_rate(self.rate_in(self.epoch + 1, self.step))
        if self._alpha is not None:
            self._alpha.fill_(self.alpha_in(self.step))
        return self._update(images)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        super().on_before_optimizer_step(optimizer)
        parameters = optimizer.param_groups[0]["params"]
        if self.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(parameters, self.max_gradient_norm, foreach=True)
        if self.max_gradient_value is not None:
            nn.utils.clip_grad_value_(parameters, self.max_gradient_value, foreach=True)

    def validate(self, images: Tensor, loader: int) -> dict[str, Tensor]:
        bound = self.net.bound(images)
        if loader:
            return {"test_bound": bound}
        return {"validation_bound": bound, "validation_loss": -bound}

    def summarise_epoch(self, means: list[float]) -> Row:
        bound = self.trainer.callback_metrics.get("validation_bound")
        earlier = [
            float(row["validation_bound"]) for row in self.history if "validation_bound" in row
        ]
        keep = self.keep == "last" or bound is None or all(bound > other for other in earlier)
        if keep:
            self.kept.load_state_dict(self.net.state_dict())
        return {
            "learning_rate": self.rate_in(self.epoch + 1, self.step - 1),
            **({"alpha": self.alpha_in(self.step - 1)} if self.annealing else {}),
            "train_loss": means[0],
            "train_bound": -means[0],
            "kept_epoch": self.epoch + 1 if keep else self.kept_epoch,
        }

    def preview(self, folder: Path) -> list[Path]:
        return [save_samples(self.net, folder)]

    def _update_eagerly(self, images: Tensor) -> Tensor:
        loss = self._loss(images)
        self.descend(loss, self.optimisers[0])
        return loss.detach()[None]

    def _loss_eagerly(self, images: Tensor) -> Tensor:
        return self.net.loss(images, self.layer_dtype, self.estimator, self._alpha).mean()


def check_estimator(
    estimator: Estimator, net: SigmoidBeliefNet, annealing: Annealing | None
) -> None:
    """Refuse what would fail in the first step, or would train otherwise than it was told to."""
    name = type(estimator).__name__
    if not isinstance(estimator, Estimator):
        raise InputError(f"The estimator is a {name}. Make it a spreadlab.vimco.Estimator.")
    estimator.check_alpha(net.alpha)
    if annealing:
        if not estimator.uses_alpha(net.groups):
            raise InputError(
                f"α has no effect on {name} with groups={net.groups}, so it cannot be annealed. "
                "Anneal α-VIMCO with several groups, or OVIS."
            )
        annealing.at(0, net.alpha)
