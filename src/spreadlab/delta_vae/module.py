"""The Lightning modules that train a δ-VAE, and a sampler of its codes."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.optim import Optimizer

from spreadlab.batches import InputSpec
from spreadlab.cooldown import Cooldown
from spreadlab.data.images import Pixels
from spreadlab.data.modules import RandomRowsDataModule
from spreadlab.delta_vae.evaluation import codes_of, spread_statistics
from spreadlab.delta_vae.model import DeltaVAE
from spreadlab.delta_vae.networks import Autoencoder
from spreadlab.delta_vae.samplers import CodeSource, MixtureSampler, PriorSampler, Sampler
from spreadlab.delta_vae.schedule import AlternateSteps, Alternation, Phase
from spreadlab.errors import InputError, require_count, require_non_negative, require_positive
from spreadlab.grids import save_samples
from spreadlab.modes import frozen
from spreadlab.parts import describe, restore
from spreadlab.training.checkpoints import Checkpoint
from spreadlab.training.devices import CPU, Hardware
from spreadlab.training.fit import Training, fit_in_memory
from spreadlab.training.graphs import OptimiserFactory
from spreadlab.training.history import Row
from spreadlab.training.module import TrainingModule

EVERY_STEP = AlternateSteps(learning_rate=1e-5)
MEASUREMENTS = ("train_loss", "train_distortion", "train_kl")
SPREAD_PARTS = ("noise", "map", "objective")


class DeltaVAEModule(TrainingModule):
    """A Lightning module that trains a δ-VAE.

    The networks minimise the loss, and a learned spread maximises it. A batch is images
    (N, C, H, W), as bytes or in [0, 1], or (images, labels). The module logs `train_loss`,
    `train_distortion`, `train_kl`, `validation_loss` and `validation_spread_bound`. A `WitnessMap`
    takes one step after each step of the networks, and its bound is logged as `witness_bound`.

    Arguments:
        vae: The model, which is trained in place.
        learning_rate: The networks' initial learning rate.
        decay: The factor by which that rate is multiplied every `decay_steps` steps.
        decay_steps: The number of steps between two decays.
        cooldown_epochs: The number of final epochs over which the rate falls linearly to zero. The
            Trainer then needs `max_epochs`, and the loader a length.
        alternation: When a learned spread is updated, and at what rate. By default, it is on every
            batch, at 1e-5. None holds the spread fixed.
        averaging_power: With a number p, `model` is the mean of the networks' weights over
            training, with step t weighted as t^p. None turns averaging off.
        optimiser: An optimiser class, or any function that takes the parameters and `lr`.
        hardware: The precision, compilation and CUDA graph settings that `run.py` chooses. Leave it
            out in your own Trainer.

    >>> from spreadlab.delta_vae import ElboObjective, MLPAutoencoder
    >>> from spreadlab.spread import IdentityMap, LaplaceNoise
    >>> vae = DeltaVAE(MLPAutoencoder((1, 8, 8)), LaplaceNoise(0.1), IdentityMap(), ElboObjective())
    >>> module = DeltaVAEModule(vae, learning_rate=1e-3)  # then trainer.fit(module, loader)
    >>> module.model.sample(3).shape
    torch.Size([3, 1, 8, 8])
    """

    curves = ("train_loss", "validation_loss", "validation_spread_bound")

    def __init__(
        self,
        vae: DeltaVAE,
        learning_rate: float = 1e-3,
        *,
        decay: float = 1.0,
        decay_steps: int = 100_000,
        cooldown_epochs: float = 0,
        alternation: Alternation | None = EVERY_STEP,
        averaging_power: float | None = None,
        optimiser: OptimiserFactory = torch.optim.Adam,
        hardware: Hardware = CPU,
    ):
        super().__init__(hardware, optimiser)
        require_positive("learning_rate", learning_rate)
        require_positive("decay", decay)
        require_count("decay_steps", decay_steps)
        require_non_negative("cooldown_epochs", cooldown_epochs)
        self.vae, self.cooldown_epochs = vae, cooldown_epochs
        self.learning_rate, self.decay, self.decay_steps = learning_rate, decay, decay_steps
        self.alternation, self.keeps_a_copy = alternation, averaging_power is not None
        self.preview_images: Pixels | None = None  # if set, previews use a Gaussian of their codes
        self._parts_as_built = self._describe_parts()
        self.average = (
            None if averaging_power is None else WeightAverage(vae.model, averaging_power)
        )

    @property
    def model(self) -> Autoencoder:
        """The networks to sample from, with the averaged weights if `averaging_power` is set."""
        return self.average.model if self.average else self.vae.model

    def rate_at(self, step: int) -> float:
        """Return the networks' learning rate for a step, after decay and cooldown.

        Arguments:
            step: The step, counted from 0.
        """
        rate = self.learning_rate * self.decay ** (step // self.decay_steps)
        return rate * self.cooldown.at(step) if self.cooldown else rate

    @property
    def turns(self) -> Alternation | None:
        """The `alternation`, if the spread has anything to learn."""
        return self.alternation if self.vae.spread_parameters() else None

    def input_spec(self) -> InputSpec:
        return self.vae.model.input_spec()

    def configure_optimizers(self) -> list[Optimizer]:
        new, map, self._turns = self.new_optimiser, self.vae.map, self.turns
        optimisers = [new(self.vae.model.parameters(), self.learning_rate)]
        if self._turns:
            optimisers.append(new(self.vae.spread_parameters(), self._turns.learning_rate))
        if map.own_objective:
            optimisers.append(new(map.parameters(), map.learning_rate))
        return optimisers

    def on_train_start(self) -> None:
        if self.cooldown_epochs:
            batches = self.trainer.num_training_batches
            if math.isinf(batches) or (end := int(self.trainer.estimated_stepping_batches)) < 0:
                raise InputError(
                    "cooldown_epochs needs a loader with a length, and a Trainer with max_epochs. "
                    "For a stream, give the Trainer limit_train_batches as well."
                )
            steps = self.cooldown_epochs * batches
            self.cooldown = Cooldown.over(steps, end, earliest=self._inherited("steps"))
        spread = self.vae.noise, self.vae.map
        self._learned_spread = [part for part in spread if list(part.parameters())]
        measure = self._measure_eagerly
        self._measure = self.compiled(measure) if self.vae.objective.can_be_compiled else measure
        self._updates = {
            phase: self.captured(partial(self._update, phase), self._parts) for phase in Phase
        }

    def update(self, images: Tensor) -> Tensor:
        step = self.global_step
        self.set_rate(self.rate_at(step))
        for phase in self._phases():
            measurements = self._updates[phase](images)
        if self.average:
            self.average.update(self.vae.model, step + 1 - self._inherited("steps"))
        return measurements

    def validate(self, images: Tensor) -> dict[str, Tensor]:
        with nullcontext(self.vae) if self.trainer.state.fn == "fit" else self.trained() as vae:
            return {"loss": vae(images).loss, "spread_bound": vae.spread_bound(images)}

    def summarise_epoch(self, means: list[float]) -> Row:
        return {
            "phase": "+".join(self._phases()),
            "learning_rate": self.rate_at(self.global_step - 1),
            **dict(zip((*MEASUREMENTS, str(self.vae.map.own_objective)), means, strict=False)),
            **spread_statistics(self.vae),
        }

    @contextmanager
    def trained(self) -> Iterator[DeltaVAE]:
        """Return a context that yields `vae`, with `model` as its networks for that time."""
        in_training, self.vae.model = self.vae.model, self.model
        try:
            yield self.vae
        finally:
            self.vae.model = in_training

    def preview(self, folder: Path) -> list[Path]:
        sampler = self._preview_sampler()
        return [save_samples(partial(sampler.sample, self.model), folder)]

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_save_checkpoint(checkpoint)
        parts, built = self._describe_parts(), self._parts_as_built
        checkpoint["changed_parts"] = {n: part for n, part in parts.items() if part != built[n]}
        if weights := (sampler := self._preview_sampler()).state_dict():
            checkpoint["preview_sampler"] = {"part": describe(sampler), "model": weights}

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_load_checkpoint(checkpoint)
        for name, description in checkpoint.get("changed_parts", {}).items():
            setattr(self.vae, name, restore(getattr(self.vae, name), description))

    def continue_from(self, stage: Checkpoint, name: str) -> Checkpoint:
        self.vae.model.load_state_dict(stage["model"])
        return super().continue_from(stage, name) | {"changed_parts": {}}

    def _inherited(self, unit: str) -> int:
        return self.parent[unit] if self.parent else 0

    def _parts(self) -> list[Any]:
        return [getattr(self.vae, name) for name in SPREAD_PARTS]

    def _describe_parts(self) -> dict[str, Any]:
        return dict(zip(SPREAD_PARTS, describe(self._parts()), strict=True))

    def _preview_sampler(self) -> Sampler:
        """Stand in for the sampler that will be fitted. The prior's images would look broken."""
        if self.preview_images is None:
            return PriorSampler(self.model.latent_dim)
        sampler = MixtureSampler(self.model.latent_dim, components=1, iterations=1)
        with self.trained() as vae:
            codes = codes_of(vae, self.preview_images, seed=0)
        if codes.isfinite().all():  # otherwise the run is about to stop, and to say why
            sampler.fit(lambda _: codes, seed=0)
        return sampler

    def _phases(self) -> tuple[Phase, ...]:
        if not self._turns:
            return (Phase.MODEL,)
        return self._turns.phases_in(self.current_epoch - self._inherited("epochs"))

    def _update(self, phase: Phase, images: Tensor) -> Tensor:
        vae, dtype, spreads_turn = self.vae, self.layer_dtype, phase is Phase.SPREAD
        with frozen(*([vae.model] if spreads_turn else self._learned_spread)):
            with vae.model.computing_in(dtype), vae.map.computing_in(dtype):
                loss, measurements, decoded = self._measure(images)
            self.descend(-loss if spreads_turn else loss, self.optimisers[spreads_turn])
        if not vae.map.own_objective:
            return measurements
        if spreads_turn:  # the map learns from its own objective alone
            vae.map.zero_grad()
            return pad(measurements, (0, 1))
        with vae.map.computing_in(dtype):
            bound = vae.map.own_bound(images, decoded, vae.noise)
        self.descend(-bound, self.optimisers[-1])
        return torch.cat([measurements, bound.detach()[None]])

    def _measure_eagerly(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        terms = self.vae(images)
        means = torch.stack([terms.distortion, terms.kl]).mean(dim=1)
        loss = means.sum()
        return loss, torch.cat([loss[None], means]).detach(), terms.decoded.detach()


class WeightAverage(nn.Module):
    """Keeps in `model` the mean of a network's weights over training, with step t weighted as t^p.

    Unlike an EMA, this looks back over the same share of training however long that is, so one
    `power` p suits every scale. Batch norm's statistics are averaged in the same way.
    """

    def __init__(self, original: Autoencoder, power: float):
        super().__init__()
        require_non_negative("power", power)
        self.power = power
        self.model = copy.deepcopy(original).requires_grad_(False).eval()
        self._pairs: tuple[list[torch.Tensor], list[torch.Tensor]] | None = None

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        self._pairs = None  # moving to another device replaces the tensors that were listed
        return super()._apply(*arguments, **options)

    @torch.no_grad()
    def update(self, original: Autoencoder, steps: int) -> None:
        """Add the current weights to the mean. `steps` is the number of steps so far, from 1."""
        self._pairs = self._pairs or (_floats_of(self.model), _floats_of(original))
        torch._foreach_lerp_(*self._pairs, 1 - (1 - 1 / steps) ** (self.power + 1))


def _floats_of(module: nn.Module) -> list[torch.Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]


class SamplerModule(TrainingModule):
    """Trains a sampler that `learns_by_gradient` on batches of codes (N, Z)."""

    advice_on_divergence = "Try a lower sampler.learning_rate."

    def __init__(self, flow: Any, hardware: Hardware = CPU):
        super().__init__(hardware)
        self.flow = flow  # checkpoints have its weights under this name

    @property
    def model(self) -> Sampler:
        return self.flow

    def batches(self, codes: Tensor, held_out: Tensor) -> RandomRowsDataModule:
        return RandomRowsDataModule(
            codes, held_out, self.flow.batch_size, self.flow.steps_per_epoch
        )

    def input_spec(self) -> InputSpec:
        return InputSpec((self.flow.latent_dim,), "real")

    def configure_optimizers(self) -> Optimizer:
        return self.new_optimiser(self.flow.parameters(), self.flow.learning_rate)

    def on_train_start(self) -> None:
        self._loss = self.compiled(self.flow.loss)
        self._update = self.captured(self._update_eagerly)

    def update(self, codes: Tensor) -> Tensor:
        self.set_rate(self.flow.rate_at(self.global_step))
        return self._update(codes)

    def validate(self, codes: Tensor) -> dict[str, Tensor]:
        return {"loss": self.flow.loss(codes)}

    def summarise_epoch(self, means: list[float]) -> Row:
        return {"learning_rate": self.flow.rate_at(self.global_step - 1), "train_loss": means[0]}

    def _update_eagerly(self, codes: Tensor) -> Tensor:
        dtype = self.layer_dtype
        with torch.autocast(codes.device.type, dtype, enabled=dtype != torch.float32):
            loss = self._loss(codes).mean()
        self.descend(loss, self.optimisers[0])
        return loss.detach()[None]


def fit_sampler(sampler: Any, source: CodeSource, seed: int) -> None:
    """Train a sampler on its own device, as a run's last stage would but without checkpoints."""
    codes, device = source(sampler.images), next(sampler.parameters()).device
    module = SamplerModule(sampler, replace(CPU, device=device))
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        fit_in_memory(Training("sampler", module, module.batches(codes, codes[:0]), sampler.epochs))
    sampler.to(device)
