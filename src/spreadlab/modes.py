"""Context managers for using a network during its training without disturbing that training."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def frozen(*modules: nn.Module) -> Iterator[None]:
    """Let gradients pass through `modules`, but freeze their weights and running statistics."""
    learning = [part for module in modules for part in module.parameters() if part.requires_grad]
    training = [part for module in modules for part in module.modules() if part.training]

    def switch(on: bool) -> None:
        for parameter in learning:
            parameter.requires_grad_(on)
        for part in training:
            part.training = on

    try:
        switch(False)
        yield
    finally:
        switch(True)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put `module` in evaluation mode without gradients, and restore its mode afterwards."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes.items():
            part.training = training


@contextmanager
def measuring(module: nn.Module, seed: int = 0) -> Iterator[torch.device]:
    """Evaluate with a fixed seed, and restore the random state afterwards. Yields the device."""
    device = next(module.parameters()).device
    with torch.random.fork_rng([device] if device.type == "cuda" else []), evaluating(module):
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would reseed every GPU
        default_generator(device).manual_seed(seed)
        yield device


def with_same_draws(function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """Apply a random function to each example as a batch of one, from the same seed, and stack.

    It reseeds the device's default generator, so call it inside `measuring`.
    """
    results = []
    for example in batch.split(1):
        default_generator(batch.device).manual_seed(0)
        results.append(function(example))
    return torch.stack(results)


def default_generator(device: torch.device) -> torch.Generator:
    on_gpu = device.type == "cuda"
    return torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator


class MixedPrecision(nn.Module):
    """A module that passes its layers to `_run`, so that they can compute in a lower precision."""

    _compute_dtype = torch.float32

    @contextmanager
    def computing_in(self, dtype: torch.dtype) -> Iterator[None]:
        """Return a context in which the layers, and nothing else, run in a lower precision.

        The sigmoid and the loss stay in float32: in bfloat16, sigmoid(7) is 1 and sums are coarse.

        Arguments:
            dtype: The precision of the layers, such as `torch.bfloat16`.
        """
        previous, self._compute_dtype = self._compute_dtype, dtype
        try:
            yield
        finally:
            self._compute_dtype = previous

    def _run(self, network: nn.Module, inputs: Tensor) -> Tensor:
        if self._compute_dtype == torch.float32:
            return network(inputs)
        with torch.autocast(inputs.device.type, self._compute_dtype):
            return network(inputs).float()
