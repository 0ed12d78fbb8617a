"""Lightning data modules, whose training batches depend only on the step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor

from spreadlab.data.images import CHUNK, ImageSet, Pixels, to_unit_range
from spreadlab.errors import InputError


@dataclass(frozen=True)
class Batches:
    """A loader that makes each batch on demand, and draws no random numbers itself."""

    count: int
    batch: Callable[[int], Tensor]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.batch, range(self.count))


class ImageDataModule(LightningDataModule):
    """Shuffled passes over the training images, as floats (N, C, H, W) on the Trainer's device.

    Arguments:
        batch_size: The size of a whole batch. Under DDP, each rank gets a part of it.
        steps_per_epoch: By default, one pass. Otherwise a pass continues into the next epoch.
        held_out: The images of each validation loader. Every rank reads all of them.
        mirror: Whether to flip half the training images, at random, from left to right.
    """

    trainer: Trainer

    def __init__(
        self,
        data: ImageSet,
        batch_size: int,
        steps_per_epoch: int | None = None,
        seed: int = 0,
        held_out: Sequence[Pixels] = (),
        held_out_batch_size: int = 250,
        mirror: bool = False,
    ):
        super().__init__()
        self.data, self.mirror = data, mirror
        self.batch_size, self.steps_per_epoch, self.seed = batch_size, steps_per_epoch, seed
        self.held_out, self.held_out_batch_size = held_out, held_out_batch_size

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        place = trainer.strategy.root_device, trainer.global_rank, trainer.world_size
        self.stream = BatchStream(self.data.splits["train"], self.batch_size, self.seed, *place)
        # DDP weights the ranks' gradients equally, so correct for parts of unequal size.
        self.loss_weight = self.stream.share * trainer.world_size

    def teardown(self, stage: str) -> None:
        del self.stream  # on a GPU it holds all the training images

    def train_dataloader(self) -> Batches:
        return Batches(self.steps_per_epoch or self.stream.steps_per_pass, self._next_batch)

    def val_dataloader(self) -> list[Batches]:
        return [self._in_order(pixels) for pixels in self.held_out if len(pixels)]

    def _next_batch(self, _: int) -> Tensor:
        images = self.stream[self.trainer.global_step]
        if self.mirror:
            images = images.where(torch.rand_like(images[:, :1, :1, :1]) < 0.5, images.flip(3))
        return torch.rand_like(images).lt_(images) if self.data.binarise_afresh else images

    def _in_order(self, pixels: Pixels) -> Batches:
        size = self.held_out_batch_size
        return Batches(-(-len(pixels) // size), lambda i: to_unit_range(pixels[i * size :][:size]))


class FullBatchDataModule(LightningDataModule):
    """All of `points` as the one batch of every epoch."""

    trainer: Trainer

    def __init__(self, points: Tensor):
        super().__init__()
        self.points = points

    def train_dataloader(self) -> Batches:
        points = self.points.to(self.trainer.strategy.root_device)
        return Batches(1, lambda _: points)

    def val_dataloader(self) -> list[Batches]:
        return []


class RandomRowsDataModule(LightningDataModule):
    """Batches of `points` (N, D), drawn with replacement, and `held_out` as one batch."""

    trainer: Trainer

    def __init__(self, points: Tensor, held_out: Tensor, batch_size: int, steps_per_epoch: int):
        super().__init__()
        self.points, self.held_out = points, held_out
        self.batch_size, self.steps_per_epoch = batch_size, steps_per_epoch

    def train_dataloader(self) -> Batches:
        points = self.points.to(self.trainer.strategy.root_device)
        size = (-(-self.batch_size // self.trainer.world_size),)
        return Batches(
            self.steps_per_epoch,
            lambda _: points[torch.randint(len(points), size, device=points.device)],
        )

    def val_dataloader(self) -> list[Batches]:
        return [Batches(1, lambda _: self.held_out)] if len(self.held_out) else []


class BatchStream:
    """Endless shuffled passes over `pixels`. `stream[step]` is that step's batch, in [0, 1].

    Each pass drops its incomplete last batch: batch norm cannot take a single image, and
    compiled code wants one shape. A GPU holds all the images, as bytes. On the CPU they stay
    where they are, which may be a memory map.

    Under DDP, each `rank` gets only its part of each batch. `share` is that part's fraction.
    """

    def __init__(
        self,
        pixels: Pixels,
        batch_size: int,
        seed: int,
        device: torch.device,
        rank: int = 0,
        processes: int = 1,
    ):
        if len(pixels) < 2 * processes:
            raise InputError(
                f"Training needs at least {2 * processes} images, but there are {len(pixels)}."
            )
        self.batch_size = min(batch_size, len(pixels))
        self.steps_per_pass = len(pixels) // self.batch_size
        self._own = slice(rank, None, processes)
        self.share = len(range(self.batch_size)[self._own]) / self.batch_size
        self._seed = seed
        self._pixels = pixels if device.type == "cpu" else _upload(pixels, device)
        self._shuffled_pass = -1

    def __getitem__(self, step: int) -> Tensor:
        pass_number, position = divmod(step, self.steps_per_pass)
        if pass_number != self._shuffled_pass:
            self._shuffle(pass_number)
        rows = self._order[position * self.batch_size : (position + 1) * self.batch_size][self._own]
        if isinstance(self._pixels, Tensor):
            return to_unit_range(self._pixels[rows])
        return to_unit_range(self._pixels[rows.numpy()])

    def _shuffle(self, pass_number: int) -> None:
        order = np.random.RandomState([self._seed, pass_number]).permutation(len(self._pixels))
        self._order = torch.as_tensor(order, device=self._pixels.device)
        self._shuffled_pass = pass_number


def _upload(pixels: Pixels, device: torch.device) -> Tensor:
    uploaded = torch.empty(pixels.shape, dtype=torch.uint8, device=device)
    for start in range(0, len(pixels), CHUNK):
        uploaded[start : start + CHUNK] = torch.tensor(pixels[start : start + CHUNK])
    return uploaded
