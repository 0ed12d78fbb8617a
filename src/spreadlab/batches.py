"""The one check of a batch that a user gives a model, in training or afterwards."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from spreadlab.errors import InputError

SLACK = 1e-3  # arithmetic can leave a float just outside [0, 1]


@dataclass(frozen=True)
class InputSpec:
    """The shape of the examples that a model takes, and whether they are pixels or any reals.

    >>> InputSpec((1, 1, 2), "unit").convert(torch.tensor([[0, 255]], dtype=torch.uint8))
    tensor([[[[0., 1.]]]])
    """

    shape: tuple[int, ...]
    values: Literal["unit", "binary", "real"]

    def convert(self, batch: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Lay a batch out as floats (N, *shape), with bytes in [0, 1]. It waits for no GPU."""
        if batch.shape[1:] != self.shape or not batch.numel():
            batch = self._rearranged(batch)
        if batch.dtype == torch.uint8 and self.values != "real":
            return batch.to(dtype) / torch.where(batch.max() > 1, 255, 1)  # 0 and 1 are binary
        return batch.to(dtype)

    def check(self, batch: Tensor) -> None:
        """Refuse a converted batch with values that the model cannot generate."""
        low, high = (value.item() for value in batch.aminmax())
        if self.values == "real":
            if not math.isfinite(low - high):
                raise InputError("The batch has NaN or infinite values. Leave those examples out.")
        elif not (low >= -SLACK and high <= 1 + SLACK):
            linear = ' For other data, give the networks output="linear".'
            raise InputError(
                f"The images' values run from {low:g} to {high:g}. Give floats in [0, 1]."
                + (linear if self.values == "unit" else "")
            )
        elif self.values == "binary" and ((batch != 0) & (batch != 1)).any():
            raise InputError("A belief net takes binary images. Give x > 0.5, for instance.")

    def _rearranged(self, batch: Tensor) -> Tensor:
        given, wanted = ([n for n in shape if n != 1] for shape in (batch.shape[1:], self.shape))
        # Flattening a colour image could put its channels first or last, so that is refused.
        is_flat = min(len(given), len(wanted)) == 1 and len(wanted) <= 2
        if batch.numel() and batch.ndim:
            if len(self.shape) == 3 and batch.shape[1:] == (*self.shape[1:], self.shape[0]):
                return batch.permute(0, 3, 1, 2)
            if given == wanted or (is_flat and math.prod(given) == math.prod(wanted)):
                return batch.reshape(len(batch), *self.shape)
        raise InputError(
            f"The batch has shape {tuple(batch.shape)}, but the model takes "
            f"(N, {', '.join(map(str, self.shape))}), with N at least 1."
        )


def inputs_of(batch: Any) -> Tensor:
    """Return the inputs in a loader's batch, without any labels."""
    inputs = batch[0] if isinstance(batch, list | tuple) and batch else batch
    if isinstance(inputs, Tensor):
        return inputs
    found = f"a dict of {list(inputs)}" if isinstance(inputs, Mapping) else type(inputs).__name__
    raise InputError(
        f"A batch must be a tensor, or a pair of it and labels, but this one is {found}. "
        "Pick the tensor out in the data set, or in the loader's collate_fn."
    )
