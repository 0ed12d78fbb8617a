"""Measuring a trained belief net: its likelihood, its codes, and the noise of its gradients."""

import copy
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from tqdm import tqdm

from spreadlab.batches import InputSpec
from spreadlab.data.images import Pixels, batches_of, to_unit_range
from spreadlab.modes import evaluating, measuring, with_same_draws
from spreadlab.vimco.belief_net import SigmoidBeliefNet
from spreadlab.vimco.estimators import AlphaVIMCO, Estimator
from spreadlab.vimco.layers import draw

# The most samples held at once, which bounds the memory. On a CPU, few enough to stay in cache.
CPU_SAMPLES, GPU_SAMPLES = 2_500, 100_000
DRAWS = 100  # for a code or a reconstruction


def mean_bound(net: SigmoidBeliefNet, pixels: Pixels) -> float:
    """Average the net's own bound over the images. It favours a small α, so cannot rank runs."""
    with measuring(net) as device:
        size = images_at_once(net, device)
        bounds = [net.bound(images) for images in batches_of(pixels, size, device)]
    return torch.cat(bounds).mean().item()


def log_likelihoods(net: SigmoidBeliefNet, pixels: Pixels, samples: int) -> Tensor:
    """Estimate each image's log p(x) as log (1/S) Σ p(x, h) / q(h|x), from S `samples`: (N,).

    The estimate does not use the α, J and K that trained the net.
    """
    estimates = []
    with (
        measuring(net) as device,
        tqdm(total=len(pixels), desc="Log-likelihood", unit="image", disable=None) as progress,
    ):
        for images in batches_of(pixels, max(1, _samples_at_once(device) // samples), device):
            estimates.append(batch_log_likelihoods(net, images, samples))
            progress.update(len(images))
    return torch.cat(estimates).cpu()


def batch_log_likelihoods(net: SigmoidBeliefNet, images: Tensor, samples: int) -> Tensor:
    """Do the same for one batch of floats, drawing the samples in parts to bound the memory."""
    limit = _samples_at_once(images.device)
    shares = (min(limit, samples - start) for start in range(0, samples, limit))
    log_sums = [torch.sub(*net(images, share)).logsumexp(dim=1) for share in shares]
    return torch.stack(log_sums).logsumexp(dim=0) - math.log(samples)


def images_at_once(net: SigmoidBeliefNet, device: torch.device) -> int:
    """Return the batch size at which to evaluate the net's own bound."""
    return max(1, _samples_at_once(device) // (net.groups * net.group_size))


def _samples_at_once(device: torch.device) -> int:
    return CPU_SAMPLES if device.type == "cpu" else GPU_SAMPLES


class BeliefNetInference(nn.Module):
    """Codes, reconstructions and log-likelihoods of binary images."""

    def __init__(self, net: SigmoidBeliefNet):
        super().__init__()
        self.net, self.input_spec = net, InputSpec(net.image_shape, "binary")

    def encode(self, images: Tensor) -> Tensor:
        """Return q(h = 1 | x) for the top layer, averaged over draws of any layers below it."""

        def top(logits: Tensor) -> Tensor:
            for layer in self.net.proposal[1:]:
                logits = layer(draw(logits, DRAWS))
            return logits.sigmoid().mean(dim=(0, 1))

        logits = self._first_logits(images)
        return with_same_draws(top, logits) if self.net.proposal[1:] else logits[:, 0].sigmoid()

    def reconstruct(self, images: Tensor) -> Tensor:
        """Return p(x = 1 | h), averaged over draws of the lowest layer from q."""
        latents = with_same_draws(lambda logits: draw(logits, DRAWS)[0], self._first_logits(images))
        return self.net.decoder[0](latents).sigmoid().mean(dim=1).view(images.shape)

    def likelihood_estimator(self, like: Tensor, samples: int) -> Callable[[Tensor], Tensor]:
        """Return a function that estimates an image's log-likelihood."""
        return lambda image: batch_log_likelihoods(self.net, image, samples)[0]

    def _first_logits(self, images: Tensor) -> Tensor:
        return self.net.proposal[0](images.flatten(1)[:, None] - self.net.pixel_means)


class Generator(nn.Module):
    """A belief net's decoder, from N(0, I) noise (N, `noise_size`) to pixel probabilities."""

    def __init__(self, net: SigmoidBeliefNet):
        super().__init__()
        self.net = copy.deepcopy(net)
        self.sizes = [len(q.get_parameter("output.weight")) for q in net.proposal[::-1]]
        self.noise_size = sum(self.sizes)
        del self.net.proposal

    def forward(self, noise: Tensor) -> Tensor:
        logits, uniforms = self.net.prior_logits, torch.special.ndtr(noise[:, None])
        for layer, uniform in zip(
            self.net.decoder[::-1], uniforms.split(self.sizes, 2), strict=True
        ):
            logits = layer((uniform < logits.sigmoid()).to(noise))
        return logits.sigmoid().view(-1, *self.net.image_shape)


class Moments:
    """The running mean of a vector and the variance of each element, by Welford's method."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = self._squares = torch.zeros(())

    def add(self, values: Tensor) -> None:
        self.count += 1
        change = values - self.mean
        self.mean = self.mean + change / self.count
        self._squares = self._squares + change * (values - self.mean)

    @property
    def variance(self) -> Tensor:
        return self._squares / (self.count - 1)

    def signal_to_noise(self) -> float:
        """Estimate the signal-to-noise ratio ‖E g‖ / √tr Cov g.

        On average, a sample mean's squared length exceeds ‖E g‖² by tr Cov g / count, so that is
        subtracted.
        """
        noise = self.variance.sum().item()
        signal = self.mean.square().sum().item() - noise / self.count
        return (max(signal, 0) / noise) ** 0.5 if noise else 0.0


def study_noise(
    net: SigmoidBeliefNet,
    pixels: Pixels,
    alphas: Sequence[float],
    repeats: int,
    estimator: Estimator | None = None,
) -> list[dict[str, float]]:
    """Measure the noise of the bound and of the gradients, and return a row for each α.

    Every α uses the same `repeats` draws of the net's J × K samples. The bound's mean and variance
    are computed for each image, and then averaged. The gradients are those of all of `pixels` as
    one batch, from `estimator` or by default α-VIMCO.
    """
    estimator = AlphaVIMCO() if estimator is None else estimator
    networks = {"proposal": [*net.proposal.parameters()], "decoder": [*net.decoder.parameters()]}
    parameters = [parameter for network in networks.values() for parameter in network]
    sizes = [sum(map(Tensor.numel, network)) for network in networks.values()]
    found = [(Moments(), Moments(), Moments()) for _ in alphas]
    with measuring(net) as device, evaluating(estimator), torch.enable_grad():
        images = to_unit_range(pixels, device)
        for _ in range(repeats):
            log_p, log_q = net.grouped(images)
            for alpha, all_moments in zip(alphas, found, strict=True):
                losses = estimator(log_p, log_q, alpha)
                gradients = torch.autograd.grad(losses.mean(), parameters, retain_graph=True)
                by_network = torch.cat([gradient.flatten() for gradient in gradients]).split(sizes)
                for moments, values in zip(
                    all_moments, (-losses.detach(), *by_network), strict=True
                ):
                    moments.add(values)
    return [
        {
            "alpha": alpha,
            "bound": bound.mean.mean().item(),
            "bound_variance": bound.variance.mean().item(),
            "proposal_snr": proposal.signal_to_noise(),
            "decoder_snr": decoder.signal_to_noise(),
        }
        for alpha, (bound, proposal, decoder) in zip(alphas, found, strict=True)
    ]
