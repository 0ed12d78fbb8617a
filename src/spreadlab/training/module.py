"""The base of every Lightning module here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import (
    LearningRateFinder,
    StochasticWeightAveraging,
    WeightAveraging,
)
from torch import Tensor, nn
from torch.optim import Optimizer

from spreadlab.batches import InputSpec, inputs_of
from spreadlab.cooldown import Cooldown
from spreadlab.errors import InputError, SpreadlabError
from spreadlab.parts import ForeignPart, Part, arguments_of, describe, rebuild
from spreadlab.training.checkpoints import Checkpoint, read_verified, without_numpy
from spreadlab.training.devices import (
    CPU,
    CompiledFunction,
    Hardware,
    compiler_works,
    random_state,
    set_random_state,
)
from spreadlab.training.distributed import all_gather, average_running_statistics
from spreadlab.training.graphs import (
    CapturedStep,
    OptimiserFactory,
    can_be_captured,
    make_optimiser,
    set_rate,
)
from spreadlab.training.history import Row
from spreadlab.training.lightning_internals import QuickModule, counting_one_step, loops_at

PROGRESS = ("step", "history", "seconds", "precisions", "parent")  # saved under these names
NO_FAST_STEPS = {"compiled": 0, "captured": 0}


class NonFiniteLoss(SpreadlabError):
    pass


class TrainingModule(Part, QuickModule, ABC):
    """The base Lightning module: it takes one step on each batch, and resumes exactly after any.

    A subclass derives its phase and learning rate from the Trainer's `global_step` and
    `current_epoch` alone. So a resumed fit continues its schedule, and a new fit has its own. It
    steps its own optimisers, so that a GPU can replay the whole step as one CUDA graph.

    Arguments:
        hardware: The precision, compilation and CUDA graph settings.
        optimiser: An optimiser class, or any function that takes the parameters and `lr`.

    Attributes:
        step: The number of steps so far, including those of a first stage and of earlier fits.
        fast_steps: How many of its own steps were `compiled`, and how many `captured` as a graph.
        history: One row for each whole epoch so far.
        parent: The `name`, `steps`, `epochs` and `seconds` of the first stage, if there was one.
    """

    curves: tuple[str, ...] = ("train_loss", "validation_loss")  # logged in every epoch
    headline: tuple[str, ...] = curves  # shown with the progress
    advice_on_divergence = "Try a lower learning rate."
    cooldown: Cooldown | None = None
    keeps_a_copy = False  # whether `model` is a copy of the networks that are trained

    def __init__(self, hardware: Hardware = CPU, optimiser: OptimiserFactory = torch.optim.Adam):
        super().__init__()
        self.automatic_optimization = False
        self.hardware = hardware if can_be_captured(optimiser) else replace(hardware, capture=False)
        self.optimiser_factory = optimiser
        self.step = 0
        self.history: list[Row] = []
        self.seconds = 0.0
        self.precisions: list[str] = []
        self.parent: dict[str, Any] | None = None
        self.fast_steps = dict(NO_FAST_STEPS)
        self.layer_dtype = hardware.dtype
        self._input_dtype = torch.float32
        self._compiled: list[CompiledFunction] = []
        self._captured: list[CapturedStep] = []
        self._totals = torch.zeros(())
        self._resumed: Checkpoint = {}
        self._clip_value: float | None = None
        self._scored_in: dict[str, int] = {}  # the last epoch that scored each held-out curve

    @property
    @abstractmethod
    def model(self) -> nn.Module:
        """The trained model, which the config's `model` builds and `spreadlab.load` restores."""

    @abstractmethod
    def input_spec(self) -> InputSpec:
        """Return the shape and the kind of values of the examples in a batch."""

    @abstractmethod
    def update(self, inputs: Tensor) -> Tensor:
        """Take training step number `self.global_step`.

        Arguments:
            inputs: A batch without its labels, (N, ...).

        Returns:
            A vector of measurements, whose first entry is the loss.
        """

    @abstractmethod
    def validate(self, inputs: Tensor) -> dict[str, Tensor]:
        """Score a batch of held-out examples.

        Arguments:
            inputs: A batch without its labels, (N, ...).

        Returns:
            Values for each example, (N,), by name. Their means are logged after the split's name.
        """

    @abstractmethod
    def summarise_epoch(self, means: list[float]) -> Row:
        """Return the values to log at the end of an epoch, by name.

        Arguments:
            means: The epoch's mean of each measurement that `update` returned.
        """

    def preview(self, folder: Path) -> list[Path]:
        """Save pictures of the model as it is now.

        Arguments:
            folder: Where to save them.

        Returns:
            The files written. By default there are none.
        """
        return []

    @property
    def epoch(self) -> int:
        """The number of whole epochs so far."""
        return len(self.history)

    def configure_callbacks(self) -> list[Callback]:
        # Lightning refuses `gradient_clip_val` under manual optimisation. This module clips the
        # gradients itself, so it hides the value from that check until `setup`.
        self._clip_value, self.trainer.gradient_clip_val = self.trainer.gradient_clip_val, None
        return []

    def setup(self, stage: str) -> None:
        self.trainer.gradient_clip_val = self._clip_value
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, LearningRateFinder | StochasticWeightAveraging):
                reason = "sets its own learning rate in every step"
            elif isinstance(callback, WeightAveraging) and self.keeps_a_copy:
                reason = "keeps its own copy of the weights as `model`"
            else:
                continue
            names = type(callback).__name__, type(self).__name__
            raise InputError(f"{names[0]} cannot work with {names[1]}, which {reason}.")
        self._spec = self.input_spec()

    def teardown(self, stage: str) -> None:
        for step in self._captured:
            step.release()
        self._compiled, self._captured = [], []

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile a function, if that was chosen and works on this machine.

        Arguments:
            function: The computation of a step's loss.

        Returns:
            The function to call in its place.
        """
        if not (self.hardware.compile and compiler_works(self.hardware.device)):
            return function
        self._compiled.append(CompiledFunction(function))
        return self._compiled[-1]

    def captured(
        self, step: Callable[[Tensor], Tensor], watched: Callable[[], Sequence[object]] = tuple
    ) -> Callable[[Tensor], Tensor]:
        """Replay a step as a CUDA graph, if that was chosen.

        Arguments:
            step: A function that takes one step on a batch.
            watched: Returns the parts whose plain numbers the step reads.

        Returns:
            The function to call in its place.
        """
        if not self.hardware.capture:
            return step
        self._captured.append(CapturedStep(step, watched))
        return self._captured[-1]

    def new_optimiser(self, parameters: Iterable[nn.Parameter], rate: float) -> Optimizer:
        """Build an optimiser of the module's kind, for use in `configure_optimizers`.

        Arguments:
            parameters: What to optimise. Those that need no gradient are left out.
            rate: The initial learning rate.

        Returns:
            The optimiser.
        """
        learning = [parameter for parameter in parameters if parameter.requires_grad]
        if not learning:
            raise InputError(
                "Every weight to be trained is frozen. To go on from another module's `model`, "
                "load its state_dict into new networks."
            )
        # A fused optimiser undoes float16's loss scaling too late for the clipping.
        fused = getattr(self.trainer.precision_plugin, "scaler", None) is None
        return make_optimiser(self.optimiser_factory, learning, rate, fused, self.hardware.dtype)

    def on_fit_start(self) -> None:
        rank, resumed, self._resumed = self.global_rank, self._resumed, {}
        if not self.trainer.ckpt_path:  # a new fit, though perhaps after `load_from_checkpoint`
            resumed, self._totals = {}, torch.zeros(())
            self.parent = self.parent if self.global_step else None
        self._first_step = self.step
        self._epoch_start = self.step - (self._steps_in_epoch() if resumed else 0)
        # Restore only the optimisers' moments. This module sets the rates, and the other options
        # depend on the device.
        for optimiser, state in zip(
            self.trainer.optimizers, resumed.get("moments", []), strict=False
        ):
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        if rank < len(resumed.get("ranks", [])):
            self._totals = resumed["ranks"][rank]["epoch_totals"]
            set_random_state(resumed["ranks"][rank]["random_state"], self.device)
        self._totals = self._totals.to(self.device)
        self._rate: float | None = None
        self._written_rates = self._group_rates()
        self._loss_weight = getattr(self.trainer.datamodule, "loss_weight", 1)  # type: ignore[attr-defined]
        self.precisions = sorted({*self.precisions, self.hardware.precision})

    def training_step(self, batch: Any, batch_idx: int) -> None:
        inputs, device = self._inputs(batch, check=self.step == self._first_step), self.device.type
        replays = sum(step.replays for step in self._captured)
        with counting_one_step(self.trainer):
            if torch.is_autocast_enabled(device):  # keep the Trainer's precision to the layers
                self.layer_dtype = torch.get_autocast_dtype(device)
                with torch.autocast(device, enabled=False):
                    measurements = self.update(inputs)
            else:
                measurements = self.update(inputs)
        self._totals = self._totals + measurements
        self.step += 1
        self.fast_steps["compiled"] += any(function.was_compiled for function in self._compiled)
        self.fast_steps["captured"] += sum(step.replays for step in self._captured) > replays
        if (interval := self.trainer.log_every_n_steps) and self.global_step % interval == 0:  # type: ignore[attr-defined]
            self.log("train_loss_step", measurements[0])

    @property
    def optimisers(self) -> list[Any]:
        """The optimisers from `configure_optimizers`, in Lightning's wrappers and always a list."""
        found = self.optimizers()
        return found if isinstance(found, list) else [found]

    def set_rate(self, rate: float) -> None:
        """Set the first optimiser's learning rate, which the history then shows.

        Arguments:
            rate: The new rate. If it has not changed since the last step, nothing is done.
        """
        if self._group_rates()[: len(self._written_rates)] != self._written_rates:
            raise InputError(
                f"The optimiser's rate was changed, but {type(self).__name__} would overwrite it. "
                "Set the module's learning_rate instead."
            )
        if rate != self._rate:
            set_rate(self.trainer.optimizers[0], rate)
            self._rate, self._written_rates = rate, self._group_rates()

    def descend(self, loss: Tensor, optimiser: Any) -> None:
        """Backpropagate a loss, take one step of an optimiser, and clear its gradients.

        Arguments:
            loss: The value to minimise, of shape ().
            optimiser: One of `optimisers`.
        """
        self.manual_backward(loss if self._loss_weight == 1 else loss * self._loss_weight)
        optimiser.step()
        optimiser.zero_grad()
        if self.trainer.world_size > 1:
            average_running_statistics(self)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if all(p.grad is None for group in optimizer.param_groups for p in group["params"]):
            raise SpreadlabError(
                f"In step {self.step + 1}, none of an optimiser's weights got a gradient. Check "
                "that the loss uses them, and that no part with weights was replaced in training."
                + (" Or set trainer.compile=false." if self._compiled else "")
            )
        if self._clip_value:
            algorithm = self.trainer.gradient_clip_algorithm
            self.clip_gradients(optimizer, self._clip_value, algorithm and algorithm.value)

    def on_validation_start(self) -> None:
        self._training_random_state = random_state(self.device)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, batch_idx, "validation", dataloader_idx)

    def on_validation_end(self) -> None:
        set_random_state(self._training_random_state, self.device)

    on_test_start, on_test_end = on_validation_start, on_validation_end

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, batch_idx, "test", dataloader_idx)

    def on_train_epoch_end(self) -> None:
        if not (steps := self.step - self._epoch_start):
            return
        self._epoch_start = self.step
        means = self.trainer.strategy.reduce(self._totals * self._loss_weight) / steps
        logged = {
            name: value.item()
            for name, value in self.trainer.callback_metrics.items()
            if self._scored_in.get(name, self.epoch) == self.epoch  # Lightning keeps old values
        }
        logged.pop("train_loss_step", None)
        self._require_finite(means, torch.tensor([logged.get(name, 0) for name in self.curves]))
        row = self.summarise_epoch(means.tolist())
        for name, value in row.items():
            if not isinstance(value, str):
                self._log(name, float(value))
        others = {name: value for name, value in sorted(logged.items()) if name not in row}
        self.history.append({"epoch": self.epoch + 1, "step": self.step, **row, **others})
        self._totals = torch.zeros_like(self._totals)

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        own: Checkpoint = {
            "random_state": random_state(self.device),
            "epoch_totals": self._totals.cpu(),
        }
        ranks = all_gather(own)
        totals = [rank["epoch_totals"] for rank in ranks]
        checkpoint |= {
            "fast_steps": dict(self.fast_steps),
            "arguments": self._describe_arguments(),
            "model": self.model.state_dict(),  # shares its storage with "state_dict"
            "ranks": ranks,
            **{key: getattr(self, key) for key in PROGRESS},
        }
        for key in checkpoint.keys() & {"history", "optimizer_states", "callbacks"}:
            checkpoint[key] = without_numpy(checkpoint[key])
        self._require_finite(*checkpoint["state_dict"].values(), *totals)

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        for key in PROGRESS:
            setattr(self, key, checkpoint[key])
        self.fast_steps = NO_FAST_STEPS | checkpoint.get("fast_steps", {})
        moments = [optimiser["state"] for optimiser in checkpoint.get("optimizer_states", [])]
        self._resumed = {"moments": moments, "ranks": checkpoint["ranks"]}
        if moments:
            checkpoint["optimizer_states"] = []  # `on_fit_start` restores them
        checkpoint.setdefault("loops", loops_at(self.step, self.epoch, self._steps_in_epoch()))

    def continue_from(self, stage: Checkpoint, name: str) -> Checkpoint:
        """Make a checkpoint from which this module continues a finished first stage.

        The model's weights and its optimiser's state come from that stage. Everything else, such as
        a learned spread, starts as it was built.

        Arguments:
            stage: The first stage's last checkpoint.
            name: The name under which to record that stage.

        Returns:
            This module's first checkpoint.
        """
        self.model.load_state_dict(stage["model"])
        parent = {"steps": stage["step"], "epochs": len(stage["history"])}
        return stage | {
            "state_dict": self.state_dict(),
            "optimizer_states": stage["optimizer_states"][:1],
            "arguments": self._describe_arguments(),
            "callbacks": {},
            # This stage's steps may measure more things than that one's.
            "ranks": [rank | {"epoch_totals": torch.zeros(())} for rank in stage["ranks"]],
            "seconds": 0.0,
            "fast_steps": NO_FAST_STEPS,
            "parent": {"name": name, **parent, "seconds": stage["seconds"]},
        }

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **given: Any) -> Self:
        """Rebuild a module from a checkpoint, without importing any code that the file names.

        Arguments:
            checkpoint_path: The checkpoint file.
            *args: Passed on to Lightning's method of this name.
            **given: Constructor arguments to use in place of the stored ones. Any that holds a
                class of your own must be given.

        Returns:
            The module, with its weights and progress restored.
        """
        stored = read_verified(checkpoint_path).get("arguments", {})
        for name in stored.keys() - given.keys():
            try:
                with torch.random.fork_rng(devices=[]):  # or initial weights use the caller's draws
                    given[name] = rebuild(stored[name])
            except ForeignPart as part:
                raise InputError(
                    f"{checkpoint_path} needs {part.target}, which is not one of spreadlab's "
                    f"parts. Build it yourself, and give load_from_checkpoint {name}=..."
                ) from None
        return super().load_from_checkpoint(checkpoint_path, *args, **given)

    def _inputs(self, batch: Any, check: bool) -> Tensor:
        """Convert a batch. Only some are checked, because that waits for a GPU."""
        if check:
            self._input_dtype = next(chain(self.parameters(), self.buffers())).dtype
        inputs = self._spec.convert(inputs_of(batch), self._input_dtype)
        if check:
            self._spec.check(inputs)
        return inputs

    def _score(
        self, batch: Any, index: int, split: str, loader: int = 0, only: str | None = None
    ) -> None:
        """Log a held-out batch's scores: `validation_loss`, or `validation_loss_1` for loader 1."""
        if index == 0:
            torch.manual_seed(0)  # the same noise in every epoch, so that the curves are smooth
        # Not in inference mode, because the perturbation objective takes derivatives.
        with torch.inference_mode(False), torch.no_grad():
            inputs = self._inputs(batch, check=index == 0).clone()
            with torch.autocast(self.device.type, enabled=False):
                values = self.validate(inputs)
        for name in [only] if only else values:
            curve = f"{split}_{name}_{loader}" if loader else f"{split}_{name}"
            self._log(curve, values[name].mean(), batch_size=len(inputs), add_dataloader_idx=False)
            self._scored_in[curve] = self.epoch

    def _group_rates(self) -> list[Any]:
        return [group["lr"] for each in self.trainer.optimizers[:1] for group in each.param_groups]

    def _describe_arguments(self) -> dict[str, Any]:
        return {k: describe(v) for k, v in arguments_of(self).items() if k != "hardware"}

    def _steps_in_epoch(self) -> int:
        return self.step - (int(self.history[-1]["step"]) if self.history else 0)

    def _log(self, name: str, value: Tensor | float, **options: Any) -> None:
        self.log(name, value, prog_bar=name in self.headline, sync_dist=True, **options)

    def _require_finite(self, *tensors: Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise NonFiniteLoss(
                f"The loss or the weights stopped being finite by step {self.step}."
            )
