"""Measuring a δ-VAE on held-out images."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from spreadlab.data.images import Pixels, to_pixels, to_unit_range
from spreadlab.delta_vae.model import DeltaVAE
from spreadlab.delta_vae.networks import Autoencoder, evaluating

BATCH_SIZE = 250


@contextmanager
def measuring(vae: DeltaVAE) -> Iterator[torch.device]:
    """Evaluation mode with the same noise every time, leaving training's random state alone."""
    device = next(vae.parameters()).device
    with torch.random.fork_rng([device] if device.type == "cuda" else []), evaluating(vae):
        torch.manual_seed(0)
        yield device


def held_out_metrics(vae: DeltaVAE, pixels: Pixels) -> dict[str, float]:
    """Means over the images, from one draw each; nothing if there are no images.

    `loss` is the model's own objective, and `spread_bound` the true bound of eq. 27.
    """
    totals: Counter[str] = Counter()
    with measuring(vae) as device:
        for start in range(0, len(pixels), BATCH_SIZE):
            images = to_unit_range(pixels[start : start + BATCH_SIZE], device)
            totals.update(
                loss=vae(images).loss.sum().item(),
                spread_bound=vae.spread_bound(images).sum().item(),
            )
    return {name: total / len(pixels) for name, total in totals.items()}


def residual_metrics(vae: DeltaVAE, pixels: Pixels) -> dict[str, float]:
    """The squared error per pixel of reconstructions g, and the map's gain on that error.

    The gain k is the root mean square of f(x) − f(g) over that of x − g. A map that only scaled by
    k would be the same as a fixed spread of σ/k.
    """
    plain = mapped = 0.0
    with measuring(vae) as device:
        for start in range(0, len(pixels), BATCH_SIZE):
            images = to_unit_range(pixels[start : start + BATCH_SIZE], device)
            decoded = vae.reconstruct(images)
            plain += (images - decoded).square().sum().item()
            mapped += (vae.map(images) - vae.map(decoded)).square().sum().item()
    return {"reconstruction_mse": plain / pixels.size, "map_gain": (mapped / plain) ** 0.5}


def spread_statistics(vae: DeltaVAE) -> dict[str, float]:
    return {name: value.item() for name, value in vae.noise.statistics().items()}


def sample_pixels(model: Autoencoder, n: int, seed: int) -> Pixels:
    return np.concatenate([to_pixels(images) for images in model.sample_batches(n, seed)])
