"""What ranks tell each other besides gradients. In a single process, each call is local."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from spreadlab.errors import SpreadlabError

Value = TypeVar("Value")


class RankFailed(SpreadlabError):
    pass


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def all_gather(value: Value) -> list[Value]:
    """Every rank's `value`, in order."""
    if not dist.is_initialized():
        return [value]
    values = dist.get_world_size() * [value]
    dist.all_gather_object(values, value)
    return values


def on_any_rank(*flags: bool) -> list[bool]:
    if not dist.is_initialized():
        return list(flags)
    counts = torch.tensor(flags, dtype=torch.int32)
    dist.all_reduce(counts)
    return counts.bool().tolist()


def on_rank_zero(work: Callable[[], Value]) -> Value:
    """Do `work` on rank 0 alone. Every rank gets its result, or its refusal."""
    if not dist.is_initialized():
        return work()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = work()
        except (SpreadlabError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1]:
        raise outcome[1]
    return outcome[0]


def average_running_statistics(module: nn.Module) -> None:
    """Give every rank the mean of batch norm's buffers, so that one checkpoint resumes them all."""
    buffers = [
        buffer
        for layer in module.modules()
        if layer.training and getattr(layer, "track_running_stats", False)
        for buffer in layer.buffers()
        if buffer.is_floating_point()
    ]
    if buffers:
        means = torch.cat(buffers).div_(dist.get_world_size())
        dist.all_reduce(means)
        torch._foreach_copy_(buffers, means.split([len(buffer) for buffer in buffers]))


@contextmanager
def naming_lost_ranks() -> Iterator[None]:
    """A rank that has died shows up in the others as an error from deep inside gloo."""
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise RankFailed(
            "Another rank of this run has stopped. Give the same command again to resume."
        ) from error
