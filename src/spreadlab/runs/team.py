"""The processes that train one run together, and what they tell each other."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from spreadlab.errors import InputError, SpreadlabError

Message = TypeVar("Message")


class LostContact(SpreadlabError):
    pass


@dataclass
class Team:
    """This process's place among `size`. The first leads: it alone writes files and evaluates.

    Every process must make the same calls in the same order. Alone, each call does nothing.
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def require_share_of(self, batch_size: int) -> None:
        if batch_size < 2 * self.size:
            raise InputError(
                f"A batch of {batch_size} gives some of the {self.size} processes fewer than two "
                "images. Raise schedule.batch_size, or use fewer devices."
            )

    def pool(self, network: nn.Module, measurements: Tensor, share: float) -> None:
        """After a backward pass on `share` of a batch, make it as if all of it had been here.

        This is done by hand because `DistributedDataParallel` expects the same parameters to learn
        in every step, which an alternating schedule breaks.
        """
        if self.size == 1:
            return
        gradients = [part.grad for part in network.parameters() if part.grad is not None]
        tensors = [measurements, *gradients, *_running_statistics(network)]
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors]).mul_(share)
        with _contact():
            dist.all_reduce(flat, group=self._gpu_group if flat.is_cuda else None)
        for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))

    def gather(self, message: Message) -> list[Message]:
        """Each process's message, by rank."""
        messages = self.size * [message]
        if self.size > 1:
            with _contact():
                dist.all_gather_object(messages, message)
        return messages

    def from_leader(self, message: Message) -> Message:
        messages = [message]
        if self.size > 1:
            with _contact():
                dist.broadcast_object_list(messages)
        return messages[0]

    @cached_property
    def _gpu_group(self) -> Any:
        """Only gradients go through NCCL, which cannot wait long or tell that a process is gone."""
        return dist.new_group(backend="nccl")


def _running_statistics(network: nn.Module) -> list[Tensor]:
    return [
        buffer
        for part in network.modules()
        if part.training and getattr(part, "track_running_stats", False)
        for buffer in part.buffers()
        if buffer.is_floating_point()
    ]


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LostContact(
            "Another of this run's processes has stopped. Give the same command again to resume."
        ) from error
