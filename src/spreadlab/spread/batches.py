"""What `sampled_divergence` and `spread_loss` share: comparing two batches in bounded memory.

Both add up one term for each point, a chunk of points at a time. Each chunk's gradient is computed
at once and added to a running total, so that nothing of a chunk outlives it. Checkpointing would
keep a few small objects for each, and those fragment the heap until it is as large as all chunks.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from spreadlab.errors import InputError

MAX_CHUNK = 2**20  # numbers in a chunk's largest tensor
# A mixture's components are floored this far below its largest. The sum is unchanged even in
# float64, and a CPU is many times slower on exponentials that underflow.
MIN_LOG2_WEIGHT = -80.0
LOG2_E = math.log2(math.e)  # PyTorch's exp2 can be five times as fast as its exp


def require_batches(min_points: int, **batches: object) -> None:
    """Check that the named tensors are batches of real points, all of one shape."""
    shapes = []
    for name, batch in batches.items():
        if not isinstance(batch, Tensor) or batch.is_complex():
            kind = batch.dtype if isinstance(batch, Tensor) else type(batch).__name__
            raise InputError(f"{name} must be a torch.Tensor of real numbers, not {kind}.")
        if not (batch.ndim and batch.numel()) or len(batch) < min_points:
            raise InputError(
                f"{name} has shape {tuple(batch.shape)}. It needs {min_points} or more points "
                "along its first axis."
            )
        shapes.append(tuple(batch.shape))
    if len({shape[1:] for shape in shapes}) > 1:
        raise InputError(
            f"{' and '.join(batches)} must be batches of points of one shape, not "
            f"{' and '.join(map(str, shapes))}."
        )


def chunks(count: int, numbers_each: int) -> Iterator[slice]:
    """Cut `count` items into slices of at most `MAX_CHUNK` numbers, or else of one item."""
    size = max(1, MAX_CHUNK // numbers_each)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def exact_products(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """Return a type in which matrix products have at least float32's precision, and `dtype`'s.

    PyTorch can be set to multiply float32 matrices with ten bits or fewer, as it often is on a GPU.
    """
    on_cpu = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
    is_exact = device.type == "cpu" and on_cpu in ("none", "ieee")
    return torch.promote_types(dtype, torch.float32 if is_exact else widest_float(device))


def with_gradients(value: Tensor, inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    """Return the scalar `value`, which autograd will take to have these gradients."""
    return _GivenGradients.apply(value, gradients, *inputs)


class _GivenGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*gradients)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise InputError("This result has no second derivative. Leave out create_graph=True.")
        return None, None, *(outer[0] * gradient for gradient in ctx.saved_tensors)
