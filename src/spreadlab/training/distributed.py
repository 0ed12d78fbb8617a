"""Communication between ranks, apart from gradients. It also works in a single process."""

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
    """Return every rank's `value`, in order of rank."""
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
    """Run `work` on rank 0 only, and broadcast its result, or an error that a user can fix."""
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
    """Average batch norm's buffers across the ranks, so that one checkpoint resumes them all."""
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
    """Turn the obscure gloo error that follows another rank's death into a `RankFailed`.

    NCCL's errors, which are `DistBackendError`s, have many other causes and are left as they are.
    """
    try:
        yield
    except RuntimeError as error:
        # gloo raises a plain `RuntimeError`, so only its text tells it from others.
        is_lost = isinstance(error, dist.DistNetworkError | dist.DistStoreError)
        if not is_lost and "gloo" not in str(error).lower():
            raise
        raise RankFailed(
            "Another rank of this run has stopped. Give the same command again to resume."
        ) from error
