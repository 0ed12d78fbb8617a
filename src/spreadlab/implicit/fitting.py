"""How every loss is used in the comparison: one way to fit, and one search of learning rates."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from spreadlab.implicit.peers import Loss
from spreadlab.implicit.problems import Problem

ADAM_BETAS = (0.9, 0.99)
MAX_SAMPLE = 1e15  # beyond it, a squared distance can overflow


class Fit(NamedTuple):
    error: float
    step_ms: float  # of CPU time, with the model and the optimiser


def fit(problem: Problem, loss: Loss, rate: float, steps: int, batch_size: int) -> Fit:
    """Fit with Adam, whose rate falls linearly to 0 over the second half of the steps.

    A fit that diverges is given the error of its start.
    """
    adam = torch.optim.Adam(problem.parameters, rate, ADAM_BETAS, fused=True)
    start = [parameter.detach().clone() for parameter in problem.parameters]
    started = time.process_time()
    for step, batch in enumerate(itertools.islice(_batches(problem.data, batch_size), steps)):
        adam.param_groups[0]["lr"] = rate * min(1, 2 * (1 - step / steps))
        adam.zero_grad()
        samples = problem.sample(batch_size)
        if not samples.detach().abs().max() < MAX_SAMPLE:
            for parameter, first in zip(problem.parameters, start, strict=True):
                parameter.data = first
            break
        loss(batch, samples).backward()
        adam.step()
    step_ms = 1e3 * (time.process_time() - started) / (step + 1)
    with torch.no_grad():
        return Fit(problem.error().item(), step_ms)


def search_rates(
    error_at: Callable[[float], float], rate: float, factor: float, max_rates: int
) -> dict[float, float]:
    """Try `rate` and its neighbours, and go on outwards while the best is at an end.

    Returns the error at each rate that was tried, at most `max_rates` of them.

    >>> list(search_rates(lambda rate: abs(rate - 4), rate=1, factor=2, max_rates=9))
    [0.5, 1, 2, 4, 8]
    """
    errors = {power: error_at(rate * factor**power) for power in (0, -1, 1)[:max_rates]}
    while len(errors) < max_rates:
        best = min(errors, key=errors.__getitem__)
        if min(errors) < best < max(errors):
            break
        power = best + (1 if best > 0 else -1)
        errors[power] = error_at(rate * factor**power)
    return {rate * factor**power: errors[power] for power in sorted(errors)}


def _batches(data: Tensor, size: int) -> Iterator[Tensor]:
    while True:
        yield from data[torch.randperm(len(data))].split(size)[: len(data) // size]
