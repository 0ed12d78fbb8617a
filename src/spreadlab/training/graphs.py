"""Replaying a training step as one CUDA graph. A small network is otherwise bound by launches."""

import gc
import inspect
import logging
import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from spreadlab.errors import SpreadlabError, first_line

log = logging.getLogger(__name__)

WARM_UP_CALLS = 3  # compilation, cuDNN's search and Adam's state all happen in the first calls

OptimiserFactory = Callable[..., Optimizer]  # called with the parameters and `lr`


class CapturedStep:
    """Records a training step as a CUDA graph once, and replays it from then on.

    Every call takes exactly one step. Only the GPU's work is replayed, so `step` must do the same
    work each time. One that waits for the GPU, as `item` does, is not recorded but run as it is.

    A graph freezes Python's numbers. So it is recorded again if a callback replaces one of the
    objects that `watched` returns, or changes a number in one, such as a noise's σ.
    """

    def __init__(self, step: Callable[[Tensor], Tensor], watched: Callable[[], Sequence[object]]):
        self._step, self._watched = step, watched
        self.replays = 0
        self._settings: list[object] = []
        self.release()

    def release(self) -> None:
        """Drop the graph and its memory. Further calls warm up and record it again."""
        self._calls, self._waits = 0, False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Tensor) -> Tensor:
        if (settings := _settings_of(self._watched())) != self._settings:
            self._settings = settings
            self.release()
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return self._warm_up(batch)
        if self._waits:
            return self._step(batch)
        self._graph = self._graph or self._record(batch)
        self._batch.copy_(batch)
        self._graph.replay()
        self.replays += 1
        return self._measurements

    def _record(self, batch: Tensor) -> torch.cuda.CUDAGraph:
        gc.collect()  # an earlier graph that was collected during the recording would crash it
        graph, self._batch = torch.cuda.CUDAGraph(), batch.clone()
        try:
            # Not "global": W&B's threads and a second job's must not invalidate the recording.
            with torch.cuda.graph(graph, stream=self._side, capture_error_mode="thread_local"):
                self._measurements = self._step(self._batch)
        except RuntimeError as error:
            raise SpreadlabError(
                f"The step could not be recorded as a CUDA graph ({first_line(error)}). "
                "Set trainer.capture=false."
            ) from error
        return graph

    def _warm_up(self, batch: Tensor) -> Tensor:
        """Take a step on the stream that will be recorded. The default stream cannot be."""
        if self._calls == 1:
            self._side = torch.cuda.Stream(batch.device)
        step = self._step if self._calls < WARM_UP_CALLS else self._step_watching_for_waits
        torch.cuda.synchronize(batch.device)
        with torch.cuda.stream(self._side):
            measurements = step(batch)
        torch.cuda.synchronize(batch.device)
        return measurements

    def _step_watching_for_waits(self, batch: Tensor) -> Tensor:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                measurements = self._step(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self._waits = any("called a synchronizing" in str(warning.message) for warning in caught)
        if self._waits:
            log.info("This step waits for the GPU, so it is not replayed as a graph.")
        return measurements


def make_optimiser(
    factory: OptimiserFactory,
    parameters: list[nn.Parameter],
    rate: float,
    fused: bool,
    dtype: torch.dtype,
) -> Optimizer:
    """Build an optimiser, fused and capturable where possible.

    On a GPU the rate is a tensor, because a CUDA graph would freeze a Python number at capture.
    """
    takes = inspect.signature(factory).parameters
    options: dict[str, Any] = {"lr": rate}
    if fused and "fused" in takes and takes["fused"].default is None:
        options["fused"] = True
    if "product_dtype" in takes and dtype != torch.float32:
        options["product_dtype"] = dtype
    if parameters[0].is_cuda and can_be_captured(factory):
        options |= {"lr": torch.tensor(rate, device=parameters[0].device), "capturable": True}
    optimiser = factory(parameters, **options)
    for group in optimiser.param_groups:  # the factory may have given some a rate of their own
        group["rate_factor"] = float(group["lr"]) / float(options["lr"])
        if isinstance(options["lr"], Tensor):
            group["lr"] = options["lr"] * group["rate_factor"]
    return optimiser


def can_be_captured(factory: OptimiserFactory) -> bool:
    return "capturable" in inspect.signature(factory).parameters


def set_rate(optimiser: Optimizer, rate: float) -> None:
    for group in optimiser.param_groups:
        own_rate = rate * group.get("rate_factor", 1)
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(own_rate)
        else:
            group["lr"] = own_rate


def _settings_of(parts: Sequence[object]) -> list[object]:
    numbers = (v for part in parts for v in vars(part).values() if isinstance(v, Real))
    return [*parts, *numbers]
