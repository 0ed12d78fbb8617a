"""A layer of independent binary units whose logits are a function of the layer beside it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, softplus

MIN_LOGIT = -60.0
HALF_PRECISIONS = (torch.bfloat16, torch.float16)


class BernoulliLayer(nn.Module):
    """Computes binary units' logits, through `hidden` ReLU layers with batch norm if any.

    Tensors are (N, S, units), for S samples of each image. S is 1 for an input that all share.
    """

    def __init__(self, inputs: int, hidden: Sequence[int], units: int):
        super().__init__()
        widths = [inputs, *hidden]
        self.hidden = nn.Sequential()
        for fan_in, fan_out in pairwise(widths):
            self.hidden.append(nn.Linear(fan_in, fan_out, bias=False))
            self.hidden.extend([nn.BatchNorm1d(fan_out), nn.ReLU(inplace=True)])
        self.output = nn.Linear(widths[-1], units)

    def forward(self, given: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Compute the logits. A `dtype` applies to the matrix products, and not to the result."""
        with _computing_in(given, dtype):
            return self.output(self._features(given)).to(given.dtype)

    def log_prob(self, values: Tensor, given: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Compute log p(values | given), (N, S)."""
        with _computing_in(given, dtype):
            features = self._features(given)
        features = features.to(dtype if dtype in HALF_PRECISIONS else given.dtype)
        return _LinearLogProb.apply(features, self.output.weight, self.output.bias, values)

    def _features(self, given: Tensor) -> Tensor:
        return self.hidden(given.flatten(0, 1)).unflatten(0, given.shape[:2])


def draw(logits: Tensor, samples: int) -> Tensor:
    """Draw binary values (N, samples, units). On a CPU, `torch.bernoulli` takes 4 times as long."""
    uniform = logits.new_empty(len(logits), samples, logits.shape[-1]).uniform_()
    return uniform.lt_(logits.detach().sigmoid())


def log_prob(values: Tensor, logits: Tensor) -> Tensor:
    """Compute Σ v·l − softplus(l), without copying shared logits l for each sample v."""
    shared = logits.shape[1] == 1
    products = (logits @ values.mT).squeeze(1) if shared else (values * logits).sum(dim=-1)
    return products - softplus(logits).sum(dim=-1)


def _computing_in(like: Tensor, dtype: torch.dtype | None) -> torch.autocast:
    reduced = dtype in HALF_PRECISIONS and dtype != like.dtype
    return torch.autocast(like.device.type, dtype if reduced else None, enabled=reduced)


class _LinearLogProb(torch.autograd.Function):
    """A linear layer fused with `log_prob`, because the logits are a step's largest tensor.

    Autograd would make six tensors of that size, and this makes one. In place, the logits become
    the log-probabilities and then the residuals v − σ(l). The backward pass applies each sample's
    incoming gradient to the narrower side of its matrix products. On a CPU, σ and log together take
    a sixth of the time of softplus.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, values: Tensor) -> Tensor:
        weight = weight.to(features.dtype)
        products = linear(features, weight).to(values.dtype)
        signs = 2 * values - 1
        signed = products.add_(bias).mul_(signs)  # σ of this is the probability of the unit's value
        # The clamp stops σ(s) from underflowing. That far out, log σ(s) equals s, so adding back
        # what the clamp removed is exact.
        clamped_away = signed.sum(dim=-1) - signed.clamp_(min=MIN_LOGIT).sum(dim=-1)
        log_probs = signed.sigmoid_().log_().sum(dim=-1) + clamped_away
        if any(ctx.needs_input_grad):
            residuals = torch.addcmul(signs, signs, signed.exp_(), value=-1, out=signed)
            ctx.save_for_backward(features, weight, residuals.to(features.dtype))
        return log_probs

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        features, weight, residuals = ctx.saved_tensors
        scale = incoming.to(features.dtype)[..., None]
        by_unit = residuals.flatten(0, 1).T
        return (
            (residuals @ weight).mul_(scale) if ctx.needs_input_grad[0] else None,
            (by_unit @ (features * scale).flatten(0, 1)).to(incoming.dtype),
            (by_unit @ scale.flatten()).to(incoming.dtype),
            None,
        )
