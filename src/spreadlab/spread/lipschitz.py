"""Ways to scale a convolution so that its operator norm has a known bound.

A norm takes a kernel (out, in, k, k) and the (H, W) of the images. The zero-padded convolution's
operator norm is at most `slack(k)` times its value.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

SQUARINGS = 16


def spectral_norm(matrices: Tensor) -> Tensor:
    """Compute the largest singular value of each real or complex matrix: (..., M, N) to (...).

    An SVD would make the host wait for the GPU. Instead, the Gram matrix G is squared until only
    its leading eigenvector is left. That equals 65,536 steps of power iteration, and needs no
    stored starting vector. With that power P held constant, tr(GP) / tr(P) has the right gradient.
    The result is too low by at most 3 parts in 10⁵, even where singular values nearly tie.

    >>> spectral_norm(torch.tensor([[3.0, 4.0], [0.0, 0.0]]))
    tensor(5.)
    """
    wide = matrices if matrices.shape[-2] <= matrices.shape[-1] else matrices.mH
    gram = wide @ wide.mH
    power = gram.detach()
    # One row needs no squaring. Inductor would inline its products, and never finish compiling.
    for _ in range(SQUARINGS if gram.shape[-1] > 1 else 0):
        power = _with_unit_trace(power)
        power = power @ power.mH
    return (gram * _with_unit_trace(power).mT).sum(dim=(-2, -1)).real.sqrt()


def _with_unit_trace(matrices: Tensor) -> Tensor:
    trace = matrices.diagonal(dim1=-2, dim2=-1).sum(dim=-1).real
    return matrices / trace.clamp(min=torch.finfo(trace.dtype).tiny)[..., None, None]


class KernelNorm(ABC):
    @abstractmethod
    def __call__(self, kernel: Tensor, image_size: tuple[int, int]) -> Tensor: ...

    @abstractmethod
    def slack(self, kernel_size: int) -> float: ...


class ReshapedNorm(KernelNorm):
    """The spectral norm of the kernel as an (out, in·k²) matrix, as in appendix I.

    Each pixel lies in k² patches, so the convolution can stretch its input k times as much.
    """

    def __call__(self, kernel: Tensor, image_size: tuple[int, int]) -> Tensor:
        return spectral_norm(kernel.flatten(1))

    def slack(self, kernel_size: int) -> float:
        return kernel_size


class FourierNorm(KernelNorm):
    """The largest singular value of the kernel's Fourier transform, over all frequencies.

    That is the exact norm of the circular convolution on a grid k − 1 pixels larger than the image.
    The zero-padded convolution is a submatrix of that one, so its norm is no larger.
    """

    def __call__(self, kernel: Tensor, image_size: tuple[int, int]) -> Tensor:
        grid = [side + kernel.shape[-1] - 1 for side in image_size]
        responses = torch.fft.rfft2(kernel, s=grid).flatten(2).permute(2, 0, 1)
        # Only the strongest frequency has a gradient, so the others keep no graph.
        strongest = spectral_norm(responses.detach()).argmax(dim=0, keepdim=True)
        return spectral_norm(responses.index_select(0, strongest))[0]

    def slack(self, kernel_size: int) -> float:
        return 1


KERNEL_NORMS: dict[str, KernelNorm] = {"reshaped": ReshapedNorm(), "fourier": FourierNorm()}
