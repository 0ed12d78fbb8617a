"""The Lightning module that trains a belief net."""

import copy
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from spreadlab.batches import InputSpec, inputs_of
from spreadlab.cooldown import Cooldown
from spreadlab.errors import require_choice, require_positive
from spreadlab.grids import save_samples
from spreadlab.training.checkpoints import Checkpoint
from spreadlab.training.devices import CPU, Hardware
from spreadlab.training.graphs import OptimiserFactory
from spreadlab.training.history import Row
from spreadlab.training.module import TrainingModule
from spreadlab.vimco.belief_net import SigmoidBeliefNet
from spreadlab.vimco.estimators import AlphaVIMCO, Estimator
from spreadlab.vimco.schedule import Annealing, check_estimator


class BeliefNetModule(TrainingModule):
    """A Lightning module that trains a sigmoid belief net and its proposal.

    A batch is binary images (N, C, H, W), or (images, labels). The module logs `train_bound` and
    `validation_bound`, and their negatives as `train_loss` and `validation_loss`. A second
    validation loader is logged as `test_bound`, which never affects training or the epoch that is
    kept. The training bound is the estimator's, at each step's α. The held-out bounds are always
    the net's own, at `net.alpha`.

    Arguments:
        net: The model, which is trained in place.
        learning_rate: The initial learning rate.
        estimator: The gradient estimator. None is `AlphaVIMCO()`.
        annealing: How α moves to `net.alpha`. With None, α is `net.alpha` throughout.
        cooldown: How the rate falls to zero. Its factor applies on top of `decay`.
        decay: The factor by which the rate is multiplied in each epoch after `decay_after`.
        decay_after: The number of epochs before the decay begins.
        max_gradient_norm: The limit on the gradient's L2 norm, or None for no limit. The paper
            limits the gradient's "sum", which is taken to mean this norm.
        max_gradient_value: The limit on each element of the gradient, or None. It is applied after
            the limit on the norm.
        keep: Which weights `model` holds: the "best" by the validation bound, or the "last".
        optimiser: An optimiser class, or any function that takes the parameters and `lr`.
        hardware: The precision, compilation and CUDA graph settings that `run.py` chooses. Leave it
            out in your own Trainer.

    >>> net = SigmoidBeliefNet(image_shape=(1, 4, 4), latents=[8], hidden=[])
    >>> module = BeliefNetModule(net, learning_rate=1e-3)  # then trainer.fit(module, loader)
    >>> module.model.sample(3).shape
    torch.Size([3, 1, 4, 4])
    """

    curves = ("train_loss", "train_bound", "validation_loss", "validation_bound")
    headline = ("train_bound", "validation_bound")
    keeps_a_copy = True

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
        self._best: tuple[float, int] | None = (
            None  # the fit's best validation bound, and its epoch
        )

    @property
    def model(self) -> SigmoidBeliefNet:
        """A copy of the net at the fit's best validation, or as it is now if there was none."""
        if not self._best:
            self.kept.load_state_dict(self.net.state_dict())
        for name in ("alpha", "groups", "group_size"):
            setattr(self.kept, name, getattr(self.net, name))
        return self.kept

    @property
    def kept_epoch(self) -> int:
        """The epoch whose weights `model` holds, counted from 1."""
        return self._best[1] if self._best else self.epoch

    def input_spec(self) -> InputSpec:
        return InputSpec(self.net.image_shape, "binary")

    def rate_in(self, epoch: int, step: int) -> float:
        """Return the learning rate for a step, after decay and cooldown.

        Arguments:
            epoch: The step's epoch, counted from 1.
            step: The step, counted from 0 at the start of the fit.
        """
        rate = self.learning_rate * self.decay ** max(0, epoch - self.decay_after)
        return rate * self.cooldown.at(step) if self.cooldown else rate

    def alpha_in(self, step: int) -> float:
        """Return the α for a step, after any annealing.

        Arguments:
            step: The step, counted from 0.
        """
        return self.annealing.at(step, self.net.alpha) if self.annealing else self.net.alpha

    def configure_optimizers(self) -> Optimizer:
        parameters = [*self.net.parameters(), *self.estimator.parameters()]
        return self.new_optimiser(parameters, self.learning_rate)

    def on_train_start(self) -> None:
        # A CUDA graph would freeze a Python number at capture, so a changing α is a tensor.
        self._alpha = torch.zeros((), device=self.device) if self.annealing else None
        self._loss = self.compiled(self._loss_eagerly)
        self._update = self.captured(self._update_eagerly, lambda: (self.net, self.estimator))
        self._best = self._best if self.trainer.ckpt_path else None

    def training_step(self, batch: Any, batch_idx: int) -> None:
        images = inputs_of(batch)
        if len(images) > 1 or not (batch_idx and self.trainer.is_last_batch):
            super().training_step(images, batch_idx)  # batch norm cannot take a last batch of one

    def update(self, images: Tensor) -> Tensor:
        self.set_rate(self.rate_in(self.current_epoch + 1, self.global_step))
        if self._alpha is not None:
            self._alpha.fill_(self.alpha_in(self.global_step))
        return self._update(images)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        super().on_before_optimizer_step(optimizer)
        parameters = [weights for group in optimizer.param_groups for weights in group["params"]]
        if self.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(parameters, self.max_gradient_norm, foreach=True)
        if self.max_gradient_value is not None:
            nn.utils.clip_grad_value_(parameters, self.max_gradient_value, foreach=True)

    def validate(self, images: Tensor) -> dict[str, Tensor]:
        bound = (self.net if self.trainer.state.fn == "fit" else self.model).bound(images)
        return {"bound": bound, "loss": -bound}

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if dataloader_idx == 1:
            self._score(batch, batch_idx, "test", only="bound")
        else:
            super().validation_step(batch, batch_idx, dataloader_idx)

    def configure_callbacks(self) -> list[Callback]:
        return [*super().configure_callbacks(), _KeepBest()]

    def _keep_if_best(self, bound: float) -> None:
        if self.keep == "best" and (not self._best or bound > self._best[0]):
            self._best = bound, self.epoch + 1
            self.kept.load_state_dict(self.net.state_dict())

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["best"] = self._best

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_load_checkpoint(checkpoint)
        self._best = checkpoint["best"] if "best" in checkpoint else self._best_in_history()

    def summarise_epoch(self, means: list[float]) -> Row:
        step = self.global_step - 1
        return {
            "learning_rate": self.rate_in(self.current_epoch + 1, step),
            **({"alpha": self.alpha_in(step)} if self.annealing else {}),
            "train_loss": means[0],
            "train_bound": -means[0],
            "kept_epoch": self._best[1] if self._best else self.epoch + 1,
        }

    def preview(self, folder: Path) -> list[Path]:
        return [save_samples(self.net.sample, folder)]

    def _best_in_history(self) -> tuple[float, int] | None:
        """Find the best validation in a checkpoint of version 0.1, which does not name it."""
        if self.keep == "last" or "validation_bound" not in (self.history or [{}])[-1]:
            return None
        epoch = int(self.history[-1]["kept_epoch"])
        return float(self.history[epoch - 1]["validation_bound"]), epoch

    def _update_eagerly(self, images: Tensor) -> Tensor:
        loss = self._loss(images)
        self.descend(loss, self.optimisers[0])
        return loss.detach()[None]

    def _loss_eagerly(self, images: Tensor) -> Tensor:
        return self.net.loss(images, self.layer_dtype, self.estimator, self._alpha).mean()


class _KeepBest(Callback):
    """Keeps a better net after a validation. The module's own hook would follow the checkpoint."""

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            module._keep_if_best(trainer.callback_metrics["validation_bound"].item())
