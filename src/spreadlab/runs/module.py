"""The base of every Lightning module here: one that can stop after any step and carry on."""

import time
from abc import ABC, abstractmethod
from pathlib import Path

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from spreadlab.errors import SpreadlabError
from spreadlab.runs.checkpoints import Snapshot
from spreadlab.runs.hardware import Hardware
from spreadlab.runs.history import Row

MODEL = "model"  # the optimiser that a later stage inherits, along with the model
SLICE_SECONDS = 0.2
TEAM_SLICE_STEPS = 10  # processes must pause at the same step, which their clocks cannot give


class NonFiniteLoss(SpreadlabError):
    pass


class ResumableModule(LightningModule, ABC):
    """Keeps its own count of steps, and the state that `snapshot` needs to continue exactly.

    Lightning's `global_step` counts each optimiser's steps, and its checkpoints hold neither the
    random state nor the data position. So a subclass derives its data, phase and learning rate from
    `step` alone.

    One Lightning "batch" is as many steps as fit in `SLICE_SECONDS`, and at least one. Its hooks,
    and a look at the loss that waits for the GPU, would otherwise be a large part of a small
    network's step. How the steps fall into slices has no effect on the result.
    """

    headline: tuple[str, ...] = ("train_loss", "validation_loss")  # shown with the progress
    advice_on_divergence = "Try a lower learning rate."

    def __init__(self, hardware: Hardware, epochs: int, steps_per_epoch: int):
        super().__init__()
        self.automatic_optimization = False
        self.hardware = hardware
        self.epochs = epochs
        self.steps_per_epoch = steps_per_epoch
        self.step = 0
        self.history: list[Row] = []
        self.seconds = 0.0
        self.precisions: list[str] = []
        self.parent: dict[str, str | float] | None = None
        self.optimisers: dict[str, torch.optim.Optimizer] = {}
        self._totals = torch.zeros(())
        self._optimiser_states: dict[str, dict] = {}
        self._random_state: dict[str, Tensor] = {}

    @property
    @abstractmethod
    def model(self) -> nn.Module:
        """What the config's `model` section builds, and `spreadlab.load` brings back."""

    def build_optimisers(self) -> dict[str, torch.optim.Optimizer]:
        return {}

    @abstractmethod
    def advance(self) -> Tensor:
        """Take step number `self.step`, and return a vector of measurements to average."""

    @abstractmethod
    def describe_epoch(self, means: list[float]) -> Row:
        """The history's columns for the epoch that has just ended."""

    def preview(self, folder: Path) -> list[Path]:
        """Draw pictures of the model as it is now."""
        return []

    @property
    def epoch(self) -> int:
        """The number of whole epochs so far, the first stage's included."""
        return self.step // self.steps_per_epoch

    @property
    def total_steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def train_dataloader(self) -> list[int]:
        """The step at which this epoch ends, once for each slice that it could take."""
        end = (self.epoch + 1) * self.steps_per_epoch
        return (end - self.step) * [end]

    def configure_optimizers(self) -> list[torch.optim.Optimizer] | None:
        self.optimisers = self.build_optimisers()
        for name, state in self._optimiser_states.items():
            # Only the moments: the rates are the config's, not the checkpoint's.
            optimiser = self.optimisers[name]
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return list(self.optimisers.values()) or None

    def on_fit_start(self) -> None:
        self.precisions = sorted({*self.precisions, self.hardware.precision})
        self._totals = self._totals.to(self.device)
        if "cpu" in self._random_state:
            torch.set_rng_state(self._random_state["cpu"])
        if "cuda" in self._random_state and self.device.type == "cuda":
            torch.cuda.set_rng_state(self._random_state["cuda"], self.device)

    def on_train_batch_start(self, end: int, batch_idx: int) -> int | None:
        return -1 if self.step == end else None  # -1 tells Lightning that the epoch is over

    def training_step(self, end: int) -> None:
        deadline = time.monotonic() + SLICE_SECONDS
        alone = self.hardware.team.size == 1
        while True:
            self._totals = self._totals + self.advance()
            self.step += 1
            due = time.monotonic() >= deadline if alone else self.step % TEAM_SLICE_STEPS == 0
            if self.step == end or due:
                break
        self._require_finite(self._totals)
        if self.step == end:
            self._close_epoch()

    def snapshot(self) -> Snapshot:
        """Everything needed to continue. A state with a NaN in it is never handed out.

        In a team, every process must call it.
        """
        weights = self.state_dict()
        self._require_finite(*weights.values())
        random_state = {"cpu": torch.get_rng_state()}
        if self.hardware.device.type == "cuda":
            random_state["cuda"] = torch.cuda.get_rng_state(self.hardware.device)
        leaders, *followers = self.hardware.team.gather(random_state)
        return {
            "step": self.step,
            "weights": weights,
            "model": self.model.state_dict(),  # shares its storage with "weights"
            "optimisers": {name: o.state_dict()["state"] for name, o in self.optimisers.items()},
            "random_state": leaders,
            "followers_random_states": followers,
            "epoch_totals": self._totals,
            "history": self.history,
            "seconds": self.seconds,
            "precisions": self.precisions,
            "parent": self.parent,
        }

    def resume(self, snapshot: Snapshot) -> None:
        """Continue this same run."""
        self.load_state_dict(snapshot["weights"])
        self._continue_from(snapshot)
        self._optimiser_states = snapshot["optimisers"]
        self._totals = snapshot["epoch_totals"]
        self.seconds = snapshot["seconds"]
        self.parent = snapshot["parent"]

    def start_from(self, snapshot: Snapshot, name: str) -> None:
        """Begin where a finished stage ended, with its model and the rest as newly built."""
        self.model.load_state_dict(snapshot["model"])
        self._continue_from(snapshot)
        self._optimiser_states = {MODEL: snapshot["optimisers"][MODEL]}
        self.parent = {"name": name, "steps": snapshot["step"], "seconds": snapshot["seconds"]}

    def _continue_from(self, snapshot: Snapshot) -> None:
        self.step = snapshot["step"]
        self.history = list(snapshot["history"])
        self.precisions = snapshot["precisions"]
        states = [snapshot["random_state"], *snapshot.get("followers_random_states", [])]
        self._random_state = states[self.hardware.team.rank]

    def _close_epoch(self) -> None:
        row = self.describe_epoch((self._totals / self.steps_per_epoch).tolist())
        self._require_finite(torch.tensor([v for v in row.values() if not isinstance(v, str)]))
        self.history.append({"epoch": self.epoch, "step": self.step, **row})
        self._totals = torch.zeros_like(self._totals)

    def _require_finite(self, *tensors: Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise NonFiniteLoss(
                f"The loss or the weights stopped being finite by step {self.step}."
            )
