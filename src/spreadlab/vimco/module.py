"""The Lightning shell that trains a belief net."""

import copy
from pathlib import Path

import torch
from torch import Tensor

from spreadlab.data import ImageSet
from spreadlab.data.images import fixed_subset
from spreadlab.grids import save_samples
from spreadlab.runs.hardware import Hardware
from spreadlab.runs.history import Row
from spreadlab.runs.module import MODEL, ResumableModule
from spreadlab.runs.optimisers import adam, set_rate
from spreadlab.vimco.belief_net import SigmoidBeliefNet
from spreadlab.vimco.evaluation import mean_bound
from spreadlab.vimco.schedule import Schedule


class BeliefNetModule(ResumableModule):
    """Trains `net`, and holds a copy of it from the epoch that `schedule.keep` chooses."""

    headline = ("train_bound", "validation_bound")

    def __init__(
        self,
        net: SigmoidBeliefNet,
        data: ImageSet,
        schedule: Schedule,
        hardware: Hardware,
        seed: int,
    ):
        batches = hardware.batches(data.splits["train"], schedule.batch_size, seed)
        steps_per_epoch = schedule.steps_per_epoch or batches.steps_per_pass
        super().__init__(hardware, schedule.epochs, steps_per_epoch)
        self.net = net
        self.kept = copy.deepcopy(net)
        self.batches = batches
        self.binarise = data.binarise_afresh
        self.schedule = schedule
        self.held_out = {
            split: fixed_subset(data.splits[split], schedule.curve_images)
            for split in ("validation", "test")
        }
        self._loss = hardware.compiled(self._loss_eagerly)
        self._update = hardware.captured(self._update_eagerly)

    @property
    def model(self) -> SigmoidBeliefNet:
        return self.kept

    @property
    def kept_epoch(self) -> int:
        return int(self.history[-1]["kept_epoch"])

    def build_optimisers(self) -> dict[str, torch.optim.Optimizer]:
        learned = [parameter for parameter in self.net.parameters() if parameter.requires_grad]
        return {MODEL: adam(learned, self.schedule.learning_rate)}

    def advance(self) -> Tensor:
        set_rate(self.optimisers[MODEL], self.schedule.rate_in(self.epoch + 1))
        return self._update(self.batches[self.step])

    def describe_epoch(self, means: list[float]) -> Row:
        bounds = {name: mean_bound(self.net, pixels) for name, pixels in self.held_out.items()}
        keep = self.schedule.keep == "last" or all(
            bounds["validation"] > float(row["validation_bound"]) for row in self.history
        )
        if keep:
            self.kept.load_state_dict(self.net.state_dict())
        return {
            "learning_rate": self.schedule.rate_in(self.epoch),
            "train_bound": means[0],
            **{f"{split}_bound": bound for split, bound in bounds.items()},
            "kept_epoch": self.epoch if keep else self.kept_epoch,
        }

    def preview(self, folder: Path) -> list[Path]:
        return [save_samples(self.net, folder)]

    def _update_eagerly(self, images: Tensor) -> Tensor:
        optimiser = self.optimisers[MODEL]
        loss = self._loss(torch.rand_like(images).lt_(images) if self.binarise else images)
        loss.backward()
        bound = -loss.detach()[None]
        self.hardware.team.pool(self.net, bound, self.batches.share)
        self.schedule.clip(optimiser.param_groups[0]["params"])
        optimiser.step()
        optimiser.zero_grad()
        return bound

    def _loss_eagerly(self, images: Tensor) -> Tensor:
        return self.net.loss(images, self.hardware.dtype).mean()
