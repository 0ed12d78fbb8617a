"""An injective map with a learned channel that shows how a model's images differ from the data."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, softplus

from spreadlab.errors import (
    ArgumentError,
    require_count,
    require_non_negative,
    require_positive,
)
from spreadlab.spread.detail import DetailMap
from spreadlab.spread.maps import InjectiveMap
from spreadlab.spread.noise import Noise

LEAK = 0.2
MAX_WIDENING = 8
FIRST_SCALE = 1e-3  # so that the channel fades in
BALANCING_IMAGES = 4
BALANCING_RATE = 0.1  # the share of log μ's error that one step removes
LARGEST_ERROR = 10.0  # as a factor, so that no one batch moves μ far


class WitnessMap(InjectiveMap):
    r"""A `DetailMap` with one more channel, which learns to tell real images from decoded ones.

    .. math::
        f(x) = (D(x), \mu \, h(x))

    D is the `DetailMap`. It is injective, so f is too, whatever h learns. The witness h is a
    discriminator with one output for each patch. It is trained to maximise `bound`, a lower bound
    on the Jensen–Shannon divergence between the data and their reconstructions. The encoder and
    decoder minimise their usual loss through f, so h affects them only through the difference
    between its outputs for an image and for its reconstruction. `balance` sets the scale μ.

    Arguments:
        shape: The shape of an image, (C, H, W).
        sharpening: As for `DetailMap`.
        contrast: As for `DetailMap`.
        strength: The weight of the witness in the loss. It is the target for a ratio of two
            gradient norms at the decoded image: through the witness's channel, over through D's
            channels.
        width: The channels of h's first layer. They double in each later layer, up to 8 × `width`.
        depth: The number of strided layers in h. With 3, each output sees 38 × 38 pixels.
        sigma: The standard deviation of the Gaussian noise on h's input while h learns. Without
            noise, h would recognise real images by their grain, which no decoder can match.
        learning_rate: The learning rate of h.

    >>> f = WitnessMap(shape=(3, 16, 16))
    >>> x = torch.rand(5, 3, 16, 16)
    >>> f(x).shape, torch.allclose(f.inverse(f(x)), x, atol=1e-5)
    (torch.Size([5, 4, 16, 16]), True)
    """

    own_objective = "witness_bound"

    def __init__(
        self,
        shape: Sequence[int],
        sharpening: float = 4.0,
        contrast: Sequence[float] = (),
        strength: float = 0.5,
        width: int = 16,
        depth: int = 3,
        sigma: float = 0.04,
        learning_rate: float = 3e-3,
    ):
        super().__init__()
        require_positive("strength", strength)
        require_count("width", width)
        require_count("depth", depth)
        require_non_negative("sigma", sigma)
        require_positive("learning_rate", learning_rate)
        channels, rows, columns = shape
        if min(rows, columns) >> depth == 0:
            raise ArgumentError(
                "depth", f"is {depth}, but {rows}x{columns} images cannot be halved that often."
            )
        self.strength, self.sigma, self.learning_rate = strength, sigma, learning_rate
        self.detail = DetailMap(shape, sharpening, contrast)
        widths = [width * min(2**level, MAX_WIDENING) for level in range(depth)]
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise([channels, *widths]):
            layer = nn.Conv2d(inputs, outputs, 4, 2, 1)
            nn.init.kaiming_normal_(layer.weight, LEAK)
            self.layers.extend([layer, nn.LeakyReLU(LEAK, inplace=True)])
        self.layers.append(nn.Conv2d(widths[-1], 1, 3, padding=1))
        self.layers.to(memory_format=torch.channels_last)
        self.scale = _RunningScale()

    def witness(self, images: Tensor) -> Tensor:
        """Apply the witness h.

        Arguments:
            images: Images in [0, 1], (N, C, H, W).

        Returns:
            The log-odds that each patch is real, (N, 1, H′, W′). Each strided layer halves H and W.
        """
        return self._run(self.layers, 2 * images - 1)

    def forward(self, points: Tensor) -> Tensor:
        """Apply the map.

        Arguments:
            points: Images in [0, 1], (N, C, H, W).

        Returns:
            D's channels and then the witness's, (N, C + len(contrast) + 1, H, W).
        """
        return torch.cat([self.detail(points), self._channel(points)], dim=1)

    def image_in(self, mapped: Tensor) -> Tensor:
        return self.detail.image_in(mapped)

    def inverse(self, mapped: Tensor) -> Tensor:
        return self.detail.inverse(mapped)

    def patterns(self, points: Tensor) -> dict[str, Tensor]:
        witness = {"The witness: brighter looks more real": self._channel(points)}
        return self.detail.patterns(points) | witness

    def own_bound(self, real: Tensor, generated: Tensor, noise: Noise) -> Tensor:
        self.balance(real, generated, noise)
        return self.bound(real, generated)

    def bound(self, real: Tensor, generated: Tensor) -> Tensor:
        """Estimate a lower bound on the Jensen–Shannon divergence between real and decoded patches.

        Gaussian noise of size `sigma` is added to both. The bound is tight when h is the logarithm
        of the ratio of their densities.

        Arguments:
            real: Images from the data, (N, C, H, W).
            generated: Their reconstructions, (N, C, H, W).

        Returns:
            The bound in nats, of shape (). It is below log 2.
        """
        noise = self.sigma * torch.randn(real.shape, device=real.device)  # shared, to cut variance
        odds = self.witness(torch.cat([real + noise, generated + noise])).chunk(2)
        errors = softplus(-odds[0]).mean() + softplus(odds[1]).mean()
        return real.new_full((), 2).log() - errors / 2

    def balance(self, real: Tensor, generated: Tensor, noise: Noise) -> None:
        """Move μ one step towards the value that gives the witness its `strength` in the loss.

        No fixed μ would do, because h's slope grows by orders of magnitude as it learns.

        Arguments:
            real: Images from the data, (N, C, H, W). Only the first four are used.
            generated: Their reconstructions, (N, C, H, W).
            noise: The spread's noise, whose energy is the loss.
        """
        real, generated = real[:BALANCING_IMAGES], generated[:BALANCING_IMAGES]
        generated = generated.detach().requires_grad_()
        pixels = self.detail(real) - self.detail(generated)
        channel = self._channel(real).detach() - self._channel(generated)
        pulls = [
            torch.autograd.grad(noise.energy(torch.cat(parts, dim=1)).sum(), generated)[0].norm()
            for parts in ([pixels, channel.detach()], [pixels.detach(), channel])
        ]
        error = (self.strength * pulls[0] / pulls[1]).nan_to_num(nan=1.0, posinf=1.0)
        self.scale.value.mul_(error.clamp(1 / LARGEST_ERROR, LARGEST_ERROR) ** BALANCING_RATE)

    def _channel(self, images: Tensor) -> Tensor:
        return interpolate(self.scale.value * self.witness(images), images.shape[2:])


class _RunningScale(nn.Module):
    value: Tensor
    track_running_stats = True  # so that ranks average it, as they do batch norm's statistics

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("value", torch.full((1,), FIRST_SCALE))
