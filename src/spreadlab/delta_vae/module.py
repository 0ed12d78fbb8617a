"""The Lightning shell that trains a δ-VAE."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from spreadlab.data import ImageSet
from spreadlab.data.images import fixed_subset
from spreadlab.delta_vae.averaging import WeightAverage
from spreadlab.delta_vae.evaluation import held_out_metrics, spread_statistics
from spreadlab.delta_vae.model import DeltaVAE
from spreadlab.delta_vae.networks import Autoencoder
from spreadlab.delta_vae.pictures import save_samples
from spreadlab.delta_vae.schedule import Alternation, EpochPlan, Phase, Schedule
from spreadlab.runs.checkpoints import Snapshot
from spreadlab.runs.hardware import Hardware
from spreadlab.runs.module import ResumableModule
from spreadlab.runs.optimisers import adam, set_rate


class DeltaVAEModule(ResumableModule):
    """Trains the networks and, given an `alternation`, whatever the spread can learn.

    The first `inherited_epochs` are a first stage's: `start_from` must supply them. With an
    `average`, `model` is the mean of the networks over the steps after those.
    """

    def __init__(
        self,
        vae: DeltaVAE,
        data: ImageSet,
        schedule: Schedule,
        alternation: Alternation | None,
        hardware: Hardware,
        seed: int,
        inherited_epochs: int = 0,
        average: WeightAverage | None = None,
    ):
        batches = hardware.batches(data.splits["train"], schedule.batch_size, seed)
        alternation = alternation if vae.spread_parameters() else None
        fixed: list[EpochPlan] = [(Phase.MODEL,)]
        own = alternation.plan(schedule.epochs) if alternation else schedule.epochs * fixed
        plan = inherited_epochs * fixed + own
        super().__init__(hardware, len(plan), schedule.steps_per_epoch or batches.steps_per_pass)
        self.vae = vae
        self.average = average
        self.inherited_steps = inherited_epochs * self.steps_per_epoch
        self.batches = batches
        self.plan = plan
        self.schedule = schedule
        self.alternation = alternation
        self.validation = fixed_subset(data.splits["validation"], schedule.validation_images)
        self._measure = hardware.compiled(self._measure_eagerly)
        self._updates = {phase: hardware.captured(partial(self._update, phase)) for phase in Phase}
        self._phase: Phase | None = None

    @property
    def model(self) -> Autoencoder:
        return self.average.model if self.average else self.vae.model

    def start_from(self, snapshot: Snapshot, name: str) -> None:
        super().start_from(snapshot, name)
        self.vae.model.load_state_dict(snapshot["model"])

    def build_optimisers(self) -> dict[str, torch.optim.Optimizer]:
        optimisers: dict[str, torch.optim.Optimizer] = {
            Phase.MODEL.value: adam(self.vae.model.parameters(), self.schedule.learning_rate)
        }
        if self.alternation:
            optimisers[Phase.SPREAD.value] = adam(
                self.vae.spread_parameters(), self.alternation.learning_rate, maximize=True
            )
        return optimisers

    def advance(self) -> Tensor:
        images = self.batches[self.step]
        set_rate(self.optimisers[Phase.MODEL], self.schedule.rate_at(self.step))
        for phase in self.plan[self.epoch]:
            measurements = self._updates[phase](images)
        if self.average:
            self.average.update(self.vae.model, self.step + 1 - self.inherited_steps)
        return measurements

    def describe_epoch(self, means: list[float]) -> dict[str, float | str]:
        distortion, kl = means
        held_out = held_out_metrics(self.vae, self.validation)
        return {
            "phase": "+".join(self.plan[self.epoch - 1]),
            "learning_rate": self.schedule.rate_at(self.step - 1),
            "train_loss": distortion + kl,
            "train_distortion": distortion,
            "train_kl": kl,
            **{f"validation_{name}": value for name, value in held_out.items()},
            **spread_statistics(self.vae),
        }

    def preview(self, folder: Path) -> list[Path]:
        return [save_samples(self.model, folder)]

    def _update(self, phase: Phase, images: Tensor) -> Tensor:
        self._enter(phase)
        with self.vae.model.computing_in(self.hardware.dtype):
            loss, measurements = self._measure(images)
        loss.backward()
        self.hardware.team.pool(self.vae, measurements, self.batches.share)
        self.optimisers[phase].step()
        self.optimisers[phase].zero_grad()
        return measurements

    def _measure_eagerly(self, images: Tensor) -> tuple[Tensor, Tensor]:
        means = torch.stack(self.vae(images)).mean(dim=1)
        return means.sum(), means.detach()

    def _enter(self, phase: Phase) -> None:
        """Freeze the other side. That includes batch norm's statistics, hence the mode."""
        if phase is not self._phase:
            self._phase = phase
            self.vae.requires_grad_(phase is Phase.SPREAD)
            self.vae.model.requires_grad_(phase is Phase.MODEL).train(phase is Phase.MODEL)
