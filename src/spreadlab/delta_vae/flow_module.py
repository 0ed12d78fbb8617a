"""The Lightning module that trains a flow over a δ-VAE's codes."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from spreadlab.delta_vae.flow import FlowSampler
from spreadlab.training.devices import CPU, Hardware
from spreadlab.training.history import Row
from spreadlab.training.module import TrainingModule


class FlowModule(TrainingModule):
    """Fits `flow` to batches of codes (N, Z). It logs `train_loss` and `validation_loss`."""

    advice_on_divergence = "Try a lower sampler.learning_rate."

    def __init__(self, flow: FlowSampler, hardware: Hardware = CPU):
        super().__init__(hardware)
        self.flow = flow

    @property
    def model(self) -> FlowSampler:
        return self.flow

    def configure_optimizers(self) -> Optimizer:
        return self.new_optimiser(self.flow.parameters(), self.flow.learning_rate)

    def on_train_start(self) -> None:
        self._loss = self.hardware.compiled(self.flow.loss)
        self._update = self.hardware.captured(self._update_eagerly)

    def update(self, codes: Tensor) -> Tensor:
        self.set_rate(self.flow.rate_at(self.step))
        return self._update(codes)

    def validate(self, codes: Tensor, loader: int) -> dict[str, Tensor]:
        return {"validation_loss": self.flow.loss(codes)}

    def summarise_epoch(self, means: list[float]) -> Row:
        return {"learning_rate": self.flow.rate_at(self.step - 1), "train_loss": means[0]}

    def _update_eagerly(self, codes: Tensor) -> Tensor:
        dtype = self.layer_dtype
        with torch.autocast(codes.device.type, dtype, enabled=dtype != torch.float32):
            loss = self._loss(codes).mean()
        self.descend(loss, self.optimisers[0])
        return loss.detach()[None]
