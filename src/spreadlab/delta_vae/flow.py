"""A sampler that transports the prior to the distribution of the data's codes, by a flow."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, scaled_dot_product_attention

from spreadlab.cooldown import Cooldown
from spreadlab.delta_vae.samplers import Sampler
from spreadlab.errors import ArgumentError, require_count, require_positive

LOG_TAN_MEAN, LOG_TAN_DEVIATION = 0.4, 1.1  # of log tan t, for the times t used in training
WARM_UP_SHARE = 0.02  # the share of the steps over which the learning rate rises
FREQUENCIES = 32
HEAD_WIDTH = 32
CODES_AT_ONCE = 250


class FlowSampler(Sampler):
    """A sampler that draws ε from N(0, I), and follows a learned velocity from ε to a code.

    For a training image's code z, let zₜ = z·cos t + ε·sin t. A network v(zₜ, t) is fitted to the
    derivative ε·cos t − z·sin t, and sampling integrates v from t = π/2 to 0. For codes that are
    N(0, I) the best v is zero. The network starts at zero, so the sampler starts as the prior.

    Arguments:
        latent_dim: The size Z of a code.
        channels: For a `SpatialAutoencoder`, its `code_channels`. The network is then a transformer
            over the code's positions. With None, it is an MLP on the whole code.
        width: The width of the network, a multiple of 32.
        depth: The number of its blocks.
        epochs: The number of epochs for which Adam trains it.
        steps_per_epoch: The steps in an epoch.
        batch_size: The codes in a step.
        learning_rate: The peak rate. It rises over the first 2% of the steps, and falls to zero
            over the second half.
        integration_steps: The steps of the midpoint rule in sampling. Each runs the network twice.
        images: The most training images whose codes are used. None is all of them.

    >>> flow = FlowSampler(latent_dim=2, width=32, depth=1, epochs=1, steps_per_epoch=200)
    >>> flow.fit(lambda limit: 2 + torch.randn(1000, 2), seed=0)
    >>> flow.codes(100).mean().round()
    tensor(2., dtype=torch.float64)
    """

    learns_by_gradient = True

    def __init__(
        self,
        latent_dim: int,
        channels: int | None = None,
        width: int = 256,
        depth: int = 4,
        epochs: int = 50,
        steps_per_epoch: int = 100,
        batch_size: int = 256,
        learning_rate: float = 2e-3,
        integration_steps: int = 10,
        images: int | None = None,
    ):
        super().__init__(latent_dim)
        channels = latent_dim if channels is None else channels
        counts = {"channels": channels, "width": width, "depth": depth, "epochs": epochs}
        counts |= {"steps_per_epoch": steps_per_epoch, "batch_size": batch_size}
        for name, count in (counts | {"integration_steps": integration_steps}).items():
            require_count(name, count)
        require_positive("learning_rate", learning_rate)
        if images is not None:
            require_count("images", images, at_least=2)
        if latent_dim % channels:
            raise ArgumentError(
                "channels", f"is {channels}, which does not divide {latent_dim} latents."
            )
        if width % HEAD_WIDTH:
            raise ArgumentError("width", f"is {width}. Set it to a multiple of {HEAD_WIDTH}.")
        self.epochs, self.steps_per_epoch, self.batch_size = epochs, steps_per_epoch, batch_size
        self.learning_rate, self.integration_steps = learning_rate, integration_steps
        self.images = images
        self._times = torch.linspace(math.pi / 2, 0, integration_steps + 1, device="cpu").tolist()
        self.velocity = _Velocity(latent_dim // channels, channels, width, depth)

    def loss(self, codes: Tensor) -> Tensor:
        """Compute the velocity's mean squared error, at one random t and ε for each code.

        Arguments:
            codes: Codes of training images, (N, Z).

        Returns:
            The loss of each code, (N,).
        """
        log_tan = LOG_TAN_MEAN + LOG_TAN_DEVIATION * torch.randn_like(codes[:, :1])
        times, noise = log_tan.exp().atan(), torch.randn_like(codes)
        cos, sin = times.cos(), times.sin()
        velocity = self.velocity(codes * cos + noise * sin, times)
        return (velocity - (noise * cos - codes * sin)).square().mean(dim=1)

    def rate_at(self, step: int) -> float:
        """Return the learning rate for a step of the flow's training.

        Arguments:
            step: The step, counted from 0.
        """
        steps = self.epochs * self.steps_per_epoch
        rising = min(1, (step + 1) / (WARM_UP_SHARE * steps))
        return self.learning_rate * rising * Cooldown(steps // 2, steps).at(step)

    @property
    def device(self) -> torch.device:
        """The device that holds the flow's weights."""
        return next(self.parameters()).device

    @torch.no_grad()
    def transform(self, normal: Tensor, uniform: Tensor) -> Tensor:
        batches = normal.to(self.device, torch.float32).split(CODES_AT_ONCE)
        return torch.cat([self._integrate(batch) for batch in batches]).to(normal)

    def forward(self, noise: Tensor) -> Tensor:
        return self._integrate(noise[:, :-1])

    def _integrate(self, points: Tensor) -> Tensor:
        def velocity(points: Tensor, time: float) -> Tensor:
            return self.velocity(points, points.new_full((points.shape[0], 1), time))

        for start, end in pairwise(self._times):
            midpoint = points + (end - start) / 2 * velocity(points, start)
            points = points + (end - start) * velocity(midpoint, (start + end) / 2)
        return points


class _Velocity(nn.Module):
    """Maps codes (N, Z) and times (N, 1) to velocities (N, Z). With one position, it is an MLP."""

    frequencies: Tensor

    def __init__(self, positions: int, channels: int, width: int, depth: int):
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(0, 1.5, FREQUENCIES), persistent=False)
        self.time = nn.Sequential(nn.Linear(2 * FREQUENCIES, width), nn.SiLU())
        self.first = nn.Linear(channels, width)
        self.positions = nn.Parameter(torch.randn(positions, width) / 2)
        attention = [_attention] if positions > 1 else []
        self.blocks = nn.ModuleList(
            _Residual(width, branch(width)) for _ in range(depth) for branch in [*attention, _mlp]
        )
        self.last = _starting_at_zero(nn.Linear(width, channels))

    def forward(self, codes: Tensor, times: Tensor) -> Tensor:
        phases = times * self.frequencies
        time = self.time(torch.cat([phases.cos(), phases.sin()], dim=1))[:, None]
        tokens = self.first(codes.unflatten(1, (len(self.positions), -1))) + self.positions
        for block in self.blocks:
            tokens = block(tokens, time)
        return self.last(tokens).flatten(1).float()


class _Residual(nn.Module):
    """x + branch(x), where the time scales and shifts the branch's normalised input."""

    def __init__(self, width: int, branch: nn.Module):
        super().__init__()
        self.modulation = _starting_at_zero(nn.Linear(width, 2 * width))
        self.branch = branch

    def forward(self, tokens: Tensor, time: Tensor) -> Tensor:
        scale, shift = self.modulation(time).chunk(2, dim=-1)
        return tokens + self.branch(layer_norm(tokens, tokens.shape[-1:]) * (1 + scale) + shift)


class _SelfAttention(nn.Module):
    """Multi-head attention, from concatenated queries, keys and values (N, P, 3W) to (N, P, W)."""

    def forward(self, stacked: Tensor) -> Tensor:
        heads = stacked.unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        return scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


def _attention(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 3 * width), _SelfAttention(), nn.Linear(width, width))


def _mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width))


def _starting_at_zero(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
