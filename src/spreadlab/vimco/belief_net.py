"""A sigmoid belief net and its proposal."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from spreadlab.errors import ArgumentError, require_count, require_fraction
from spreadlab.modes import evaluating
from spreadlab.parts import Part
from spreadlab.vimco.bound import Scalar, alpha_bound
from spreadlab.vimco.layers import BernoulliLayer, draw, log_prob
from spreadlab.vimco.losses import surrogate_loss
from spreadlab.vimco.signals import require_control_variate

SAMPLING_BATCH_SIZE = 100
MIN_PIXEL_MEAN = 1e-3  # a pixel that is never on in training may be on in a held-out image


class SigmoidBeliefNet(Part, nn.Module):
    """A sigmoid belief net p(x, h) over binary images, with its proposal q(h|x).

    The latents h are layers of binary units. The net also holds the settings of the bound that
    trains it, `alpha_bound` on J groups of K samples.

    Arguments:
        image_shape: The shape of an image, (C, H, W).
        latents: The sizes of the stochastic layers, from the image upward.
        hidden: The sizes of the deterministic ReLU layers between each two stochastic layers,
            counting the image as one. With none, the logits are linear.
        learn_prior: Whether to learn the top layer's prior. If not, each of its units is on with
            probability ½.
        alpha: The bound's α, from 0 to 1.
        groups: The number J of groups.
        group_size: The number K of samples in a group. JK must be at least 2.

    Reference:
        Webb and Teh, A Tighter Monte Carlo Objective with Rényi α-divergence Measures.

    >>> net = SigmoidBeliefNet(image_shape=(1, 4, 4), latents=[8, 4], hidden=[])
    >>> net.loss(torch.ones(10, 1, 4, 4)).shape
    torch.Size([10])
    """

    pixel_means: Tensor

    def __init__(
        self,
        image_shape: Sequence[int],
        latents: Sequence[int] = (200,),
        hidden: Sequence[int] = (200, 200, 200),
        learn_prior: bool = False,
        alpha: float = 0.75,
        groups: int = 5,
        group_size: int = 5,
    ):
        super().__init__()
        if not latents:
            raise ArgumentError("latents", "is empty. Give a size for each layer, as in [200].")
        for name, sizes in {"latents": latents, "hidden": hidden}.items():
            for size in sizes:
                require_count(f"A size in {name}", size)
        require_fraction("alpha", alpha)
        require_count("groups", groups)
        require_count("group_size", group_size)
        require_control_variate(groups, group_size)
        self.image_shape = tuple(image_shape)
        self.alpha, self.groups, self.group_size = alpha, groups, group_size

        sizes = [math.prod(image_shape), *latents]
        self.proposal = nn.ModuleList(
            BernoulliLayer(below, hidden, above) for below, above in pairwise(sizes)
        )
        self.decoder = nn.ModuleList(
            BernoulliLayer(above, hidden[::-1], below) for below, above in pairwise(sizes)
        )
        self.prior_logits = nn.Parameter(torch.zeros(sizes[-1]), requires_grad=learn_prior)
        self.register_buffer("pixel_means", torch.zeros(sizes[0]))

    @torch.no_grad()
    def start_at(self, pixel_means: Tensor) -> None:
        """Initialise the net from the mean of the training images. Call it before training.

        The proposal subtracts that mean from its input, and the decoder's output bias is set to the
        mean's logits.

        Arguments:
            pixel_means: The mean image in [0, 1], (C, H, W) or flattened.
        """
        self.pixel_means.copy_(pixel_means.flatten())
        self.get_parameter("decoder.0.output.bias").copy_(self.pixel_means.logit(MIN_PIXEL_MEAN))

    def forward(
        self, images: Tensor, samples: int, dtype: torch.dtype | None = None
    ) -> tuple[Tensor, Tensor]:
        """Draw latents h from the proposal, and compute their log-probabilities.

        Arguments:
            images: Binary images as floats, (N, C, H, W).
            samples: The number S of draws for each image.
            dtype: A lower precision for the matrix products. Probabilities and their sums keep the
                precision of `images`.

        Returns:
            log p(x, h) and log q(h|x), each (N, S).
        """
        below = images.flatten(1)[:, None]  # one row an image: its proposal runs only once
        given = below - self.pixel_means
        log_p = log_q = images.new_zeros(())
        for proposal, decoder in zip(self.proposal, self.decoder, strict=True):
            logits = proposal(given, dtype)
            above = draw(logits, samples)
            log_q = log_q + log_prob(above, logits)
            log_p = log_p + decoder.log_prob(below, above, dtype)  # type: ignore[operator]
            below = given = above
        return log_p + log_prob(below, self.prior_logits.expand(len(images), 1, -1)), log_q

    def loss(
        self,
        images: Tensor,
        dtype: torch.dtype | None = None,
        estimator: Callable[[Tensor, Tensor, Scalar], Tensor] = surrogate_loss,
        alpha: Scalar | None = None,
    ) -> Tensor:
        """Compute the training loss, from J groups of K fresh samples for each image.

        Arguments:
            images: Binary images as floats, (N, C, H, W).
            dtype: As for `forward`.
            estimator: An `Estimator`, or any function of log p, log q and α like `surrogate_loss`,
                which is α-VIMCO.
            alpha: The α to use. None is the net's own.

        Returns:
            The loss of each image, (N,).
        """
        return estimator(*self.grouped(images, dtype), self.alpha if alpha is None else alpha)

    def bound(self, images: Tensor) -> Tensor:
        """Estimate the lower bound on log p(x), with the net's own α, J and K.

        Arguments:
            images: Binary images as floats, (N, C, H, W).

        Returns:
            The bound for each image in nats, (N,).
        """
        log_p, log_q = self.grouped(images)
        return alpha_bound(log_p - log_q, self.alpha)

    def grouped(self, images: Tensor, dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
        """Draw J groups of K latents for each image, and compute their log-probabilities.

        Arguments:
            images: Binary images as floats, (N, C, H, W).
            dtype: As for `forward`.

        Returns:
            log p(x, h) and log q(h|x), each (N, J, K).
        """
        shape = (self.groups, self.group_size)
        log_p, log_q = self(images, math.prod(shape), dtype)
        return log_p.unflatten(1, shape), log_q.unflatten(1, shape)

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """Generate images as pixel probabilities. `torch.bernoulli` makes them binary.

        Arguments:
            n: The number of images. With the same seed, a larger `n` begins with the same images.
            seed: The seed of the latents h.

        Returns:
            The probabilities p(x = 1 | h) on the CPU, (n, C, H, W).
        """
        require_count("n", n)
        require_count("seed", seed, at_least=0)
        top_down = list(self.decoder)[::-1]
        streams = [np.random.RandomState([seed, depth]) for depth in range(len(top_down))]
        batches = []
        with evaluating(self):
            for start in range(0, n, SAMPLING_BATCH_SIZE):
                logits = self.prior_logits.expand(min(SAMPLING_BATCH_SIZE, n - start), 1, -1)
                for layer, stream in zip(top_down, streams, strict=True):
                    uniform = torch.from_numpy(stream.rand(*logits.shape)).to(logits)
                    logits = layer(uniform.lt_(logits.sigmoid()))
                batches.append(logits.sigmoid().cpu())
        return torch.cat(batches).view(n, *self.image_shape)
