"""Using a network in the middle of its training without disturbing it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Running statistics and no gradients, then back to the mode that `module` was in."""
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
    """Evaluation mode with the same noise every time, leaving training's random state alone."""
    device = next(module.parameters()).device
    with torch.random.fork_rng([device] if device.type == "cuda" else []), evaluating(module):
        torch.manual_seed(seed)
        yield device
