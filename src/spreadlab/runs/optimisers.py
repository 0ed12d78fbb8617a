"""Adam in a form that a CUDA graph can replay."""

from collections.abc import Iterable

import torch
from torch import nn


def adam(
    parameters: Iterable[nn.Parameter], rate: float, maximize: bool = False
) -> torch.optim.Adam:
    """On a GPU the rate is a tensor, because a graph would keep a number as it first saw it."""
    parameters = list(parameters)
    on_gpu = parameters[0].is_cuda
    lr = torch.tensor(rate, device=parameters[0].device) if on_gpu else rate
    return torch.optim.Adam(parameters, lr, maximize=maximize, fused=True, capturable=on_gpu)


def set_rate(optimiser: torch.optim.Optimizer, rate: float) -> None:
    (group,) = optimiser.param_groups
    if isinstance(group["lr"], torch.Tensor):
        group["lr"].fill_(rate)
    else:
        group["lr"] = rate
