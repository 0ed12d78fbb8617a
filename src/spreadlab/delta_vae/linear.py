"""A linear layer that trains faster on AMD processors with AVX-512."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

MIN_MULTIPLICATIONS = 2**23  # below this, a call to oneDNN costs more than it saves


class Linear(nn.Linear):
    """An `nn.Linear` that multiplies with oneDNN while it trains, where that is faster than MKL.

    Evaluation always takes PyTorch's own path, so samples and exported models are not affected.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and _runs_eagerly(inputs) and _suits_onednn(inputs, self.weight):
            return _Product.apply(inputs, self.weight) + self.bias
        return super().forward(inputs)


@cache
def onednn_is_faster() -> bool:
    """Tell whether this is an AMD processor with AVX-512, where MKL has half of oneDNN's speed."""
    processors = Path("/proc/cpuinfo")
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and processors.exists()
        and "AuthenticAMD" in processors.read_text()
    )


def _runs_eagerly(inputs: Tensor) -> bool:
    """Tell whether nothing is tracing or transforming the layer. Those know only PyTorch's own."""
    return type(inputs) is Tensor and not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch.is_autocast_enabled("cpu")
        or torch._C._are_functorch_transforms_active()
    )


def _suits_onednn(inputs: Tensor, weight: Tensor) -> bool:
    return (
        all(each.is_cpu and each.dtype == torch.float32 for each in (inputs, weight))
        and inputs.shape[1:] == weight.shape[1:]
        and len(inputs) * weight.numel() >= MIN_MULTIPLICATIONS
        and onednn_is_faster()
    )


class _Product(torch.autograd.Function):
    """Computes ABᵀ. Its derivatives are products too, so it has them to any order."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.save_for_forward(left, right)
        return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, Tensor | None]:
        left, right = ctx.saved_tensors
        return (
            _Product.apply(incoming, right.T) if ctx.needs_input_grad[0] else None,
            _Product.apply(incoming.T, left.T) if ctx.needs_input_grad[1] else None,
        )

    @staticmethod
    def jvp(ctx: Any, left_change: Tensor, right_change: Tensor) -> Tensor:
        left, right = ctx.saved_tensors
        return left_change @ right.T + left @ right_change.T
