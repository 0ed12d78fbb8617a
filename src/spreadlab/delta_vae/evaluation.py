"""Measuring a δ-VAE on held-out images."""

import numpy as np
import torch
from torch import Tensor
from torch.autograd.functional import jvp

from spreadlab.data.images import Pixels, batches_of, fixed_subset, to_pixels, to_unit_range
from spreadlab.delta_vae.model import DeltaVAE, draw_codes
from spreadlab.delta_vae.networks import Autoencoder
from spreadlab.delta_vae.samplers import PriorSampler, Sampler
from spreadlab.modes import measuring

BATCH_SIZE = 250
TANGENT_POINTS = 100
# Keep the directions that hold this share of the Jacobian's squared norm. An unused latent has a
# small derivative too, but is not a direction of the manifold.
KEPT_ENERGY = 0.99


def held_out_metrics(vae: DeltaVAE, pixels: Pixels) -> dict[str, float]:
    """Average the loss and the spread bound over the images, with one draw for each.

    `loss` is the model's own objective, and `spread_bound` the true bound of eq. 27.
    """
    loss = bound = 0.0
    with measuring(vae) as device:
        for images in batches_of(pixels, BATCH_SIZE, device):
            loss += vae(images).loss.sum().item()
            bound += vae.spread_bound(images).sum().item()
    return {"loss": loss / len(pixels), "spread_bound": bound / len(pixels)}


def residual_metrics(vae: DeltaVAE, pixels: Pixels) -> dict[str, float]:
    """Measure the squared error per pixel of reconstructions g, and the map's gain on that error.

    The gain k is the root mean square of f(x) − f(g) over that of x − g. A map that only scaled by
    k would be the same as a fixed spread of σ/k.
    """
    plain = mapped = 0.0
    with measuring(vae) as device:
        for images in batches_of(pixels, BATCH_SIZE, device):
            decoded = vae.reconstruct(images)
            plain += (images - decoded).square().sum().item()
            mapped += (vae.map(images) - vae.map(decoded)).square().sum().item()
    return {"reconstruction_mse": plain / pixels.size, "map_gain": (mapped / plain) ** 0.5}


def spread_statistics(vae: DeltaVAE) -> dict[str, float]:
    return {name: value.item() for name, value in vae.noise.statistics().items()}


def tangent_metrics(vae: DeltaVAE, pixels: Pixels) -> dict[str, float]:
    """Measure the share of a learned covariance that lies in the decoder's tangent space.

    The same share for a random covariance is the baseline.
    """
    with measuring(vae) as device:
        factor = vae.noise.learned_factor()
        if factor is None or len(factor) != pixels[0].size:
            return {}
        codes, _ = vae.posterior(to_unit_range(fixed_subset(pixels, TANGENT_POINTS), device))
        shares = tangent_share(vae.model, codes, torch.stack([factor, torch.randn_like(factor)]))
    return dict(zip(("tangent_share", "tangent_share_random"), shares.tolist(), strict=True))


def codes_of(vae: DeltaVAE, pixels: Pixels, seed: int, mirror: bool = False) -> Tensor:
    """Draw a code from q for each image, and with `mirror` for its reflection: (N or 2N, Z).

    For training images, these are distributed like the codes that the decoder was trained on.
    """
    with measuring(vae, seed) as device:
        codes = [torch.empty(0, vae.model.latent_dim, device=device)]
        for images in batches_of(pixels, BATCH_SIZE, device):
            for view in (images, images.flip(3)) if mirror else (images,):
                codes.append(draw_codes(*vae.posterior(view)))
    return torch.cat(codes)


def sample_pixels(model: Autoencoder, n: int, seed: int, sampler: Sampler | None = None) -> Pixels:
    codes = (sampler or PriorSampler(model.latent_dim)).codes(n, seed)
    return np.concatenate([to_pixels(images) for images in model.decode_batches(codes)])


def tangent_share(model: Autoencoder, codes: Tensor, factors: Tensor) -> Tensor:
    """Compute ‖PL‖² / ‖L‖² for each L in `factors` (K, D, R), averaged over `codes` (N, Z): (K,).

    P projects on the leading singular vectors of the decoder's Jacobian at a code. The share is 0
    for a covariance that is orthogonal to the manifold, and about rank(P) / D for a random one.
    """
    shares = []
    basis = torch.eye(codes.shape[1]).to(codes)
    for code in codes:
        _, jacobian = jvp(model.decode, code.repeat(len(basis), 1), basis)
        _, lengths, directions = torch.linalg.svd(jacobian.flatten(1), full_matrices=False)
        energies = lengths.square()
        tangents = directions[energies.cumsum(dim=0) - energies < KEPT_ENERGY * energies.sum()]
        shares.append((tangents @ factors).square().sum(dim=(1, 2)))
    return torch.stack(shares).mean(dim=0) / factors.square().sum(dim=(1, 2))


def held_out_scores(vae: DeltaVAE, pixels: Pixels) -> dict[str, float]:
    measures = (held_out_metrics, residual_metrics, tangent_metrics) if len(pixels) else ()
    return {name: value for measure in measures for name, value in measure(vae, pixels).items()}
