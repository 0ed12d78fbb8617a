"""Ways to scale a convolution so that its operator norm has a known bound.

A norm takes a kernel (out, in, k, k) and the (H, W) of the images. The zero-padded convolution's
operator norm is at most `slack(k)` times its value.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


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
        return torch.linalg.matrix_norm(kernel.flatten(1), ord=2)

    def slack(self, kernel_size: int) -> float:
        return kernel_size


class FourierNorm(KernelNorm):
    """The largest singular value of the kernel's transform, over all frequencies.

    That is the exact norm of the circular convolution on a grid k − 1 pixels larger than the
    image, of which the zero-padded convolution is a submatrix.
    """

    def __call__(self, kernel: Tensor, image_size: tuple[int, int]) -> Tensor:
        grid = [side + kernel.shape[-1] - 1 for side in image_size]
        responses = torch.fft.rfft2(kernel, s=grid).flatten(2).permute(2, 0, 1)
        # Only the strongest frequency has a gradient, so the others skip the singular vectors.
        strongest = torch.linalg.matrix_norm(responses.detach(), ord=2).argmax()
        return torch.linalg.matrix_norm(responses[strongest], ord=2)

    def slack(self, kernel_size: int) -> float:
        return 1


KERNEL_NORMS: dict[str, KernelNorm] = {"reshaped": ReshapedNorm(), "fourier": FourierNorm()}
