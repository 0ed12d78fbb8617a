"""Muon: an optimiser that moves a weight matrix about equally far in every direction.

PyTorch's own Muon is not used, because it takes no convolution kernels, and always works in
bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

__all__ = ["Muon"]

# Jordan's coefficients. The polynomial is steep at 0, and keeps values that are near 1 near 1.
QUINTIC = (3.4445, -4.7750, 2.0315)
ITERATIONS = 3
# A layer with fewer inputs or outputs than this reads or writes pixels, so it gets Adam.
MIN_SIDE = 16


class Muon(torch.optim.Adam):
    """An optimiser that uses Muon for weight matrices and kernels, and Adam for the rest.

    Muon takes the Nesterov momentum of a matrix's gradient and orthogonalises it, so that the step
    is about equally long in every direction. Biases, and layers with fewer than 16 inputs or
    outputs, get Adam's step.

    Arguments:
        params: All of a model's parameters.
        lr: Adam's learning rate.
        betas: Adam's decay rates. The first is also the momentum of the matrices.
        matrix_rate: The root mean square of a matrix's step, as a multiple of `lr`.
        eps: As in `torch.optim.Adam`.
        capturable: As in `torch.optim.Adam`.
        fused: As in `torch.optim.Adam`.
        product_dtype: A lower precision in which to orthogonalise. A run gives it its own.

    Reference:
        Jordan et al. (2024), Muon: an optimizer for hidden layers in neural networks.

    >>> layer = torch.nn.Linear(32, 32)
    >>> before = layer.weight.detach().clone()
    >>> layer(torch.randn(64, 32)).square().mean().backward()
    >>> Muon(layer.parameters(), lr=0.1, matrix_rate=0.3).step()
    >>> round((layer.weight - before).square().mean().sqrt().item(), 3)
    0.03
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        matrix_rate: float = 0.3,
        eps: float = 1e-8,
        capturable: bool = False,
        fused: bool | None = None,
        product_dtype: torch.dtype | None = None,
    ):
        if not matrix_rate > 0:
            raise ValueError(f"matrix_rate is {matrix_rate}, and must be above 0")
        super().__init__(params, lr, betas, eps, capturable=capturable, fused=fused)
        self.matrix_rate, self.product_dtype = matrix_rate, product_dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient.

        Arguments:
            closure: An optional function that computes the loss and its gradients.

        Returns:
            What `closure` returned, or None without one.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        hidden_from_adam = {}
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None and min((*weights.shape, 0, 0)[:2]) >= MIN_SIDE:
                    self._move(weights, group["lr"], group["betas"][0])
                    hidden_from_adam[weights], weights.grad = weights.grad, None
        super().step()
        for weights, gradient in hidden_from_adam.items():
            weights.grad = gradient
        return loss

    def _move(self, weights: Any, rate: float | Tensor, beta: float) -> None:
        if not (state := self.state[weights]):  # Adam's `load_state_dict` expects a step
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weights))
        ahead = weights.grad.lerp(state["momentum"].lerp_(weights.grad, 1 - beta), beta)
        # The order of the columns does not matter, and this one copies no channels-last kernel.
        direction = orthogonalised(ahead.movedim(1, -1).flatten(1).to(self.product_dtype)).to(ahead)
        size = self.matrix_rate * direction.numel() ** 0.5 / direction.norm().clamp(min=1e-30)
        in_that_order = weights.movedim(1, -1)
        in_that_order.addcmul_(direction.view(in_that_order.shape), -rate * size)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Move all but the smallest singular values of `matrix` near 1. Its singular vectors stay.

    This is the Newton–Schulz iteration X ← p(XXᵀ)X. It runs on the small square XXᵀ, and so
    multiplies by the long matrix only twice.
    """
    is_wide = matrix.shape[0] <= matrix.shape[1]
    gram = matrix @ matrix.T if is_wide else matrix.T @ matrix
    scale = gram.norm().clamp(min=1e-30)
    gram = gram / scale
    factor = _quintic_factor(gram)
    product = factor / scale.sqrt()
    for _ in range(ITERATIONS - 1):
        gram = factor @ gram @ factor
        factor = _quintic_factor(gram)
        product = product @ factor
    return product @ matrix if is_wide else matrix @ product


def _quintic_factor(gram: Tensor) -> Tensor:
    factor = torch.addmm(gram, gram, gram, beta=QUINTIC[1], alpha=QUINTIC[2])
    factor.diagonal().add_(QUINTIC[0])
    return factor
