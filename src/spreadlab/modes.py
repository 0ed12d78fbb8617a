"""Using a network in the middle of its training without disturbing it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def frozen(*modules: nn.Module) -> Iterator[None]:
    """Let gradients pass through `modules`, but move neither their weights nor their statistics."""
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
