"""The scores in a δ-VAE's record: FID, and those of its samples and of held-out images."""

import logging
from functools import partial

import torch
from omegaconf import DictConfig

from spreadlab.data import ImageSet
from spreadlab.data.images import Pixels
from spreadlab.delta_vae import evaluation
from spreadlab.delta_vae.model import DeltaVAE
from spreadlab.delta_vae.networks import Autoencoder
from spreadlab.delta_vae.samplers import Sampler
from spreadlab.metrics.fid import FID
from spreadlab.metrics.inception import InceptionFeatures
from spreadlab.training.devices import has_native_bfloat16

log = logging.getLogger(__name__)

LEAST_FOR_AUTOMATIC_FID = 100
FID_SCORES = ("fid", "kid", "precision", "recall")
HELD_OUT_SCORES = ("loss", "spread_bound", "reconstruction_mse")


def load_inception(settings: DictConfig, device: torch.device) -> InceptionFeatures:
    quick = not settings.exact and has_native_bfloat16(device)
    return InceptionFeatures(settings.weights, device, torch.bfloat16 if quick else torch.float32)


def has_enough_for_fid(data: ImageSet, split: str) -> bool:
    if (count := len(data.splits[split])) < LEAST_FOR_AUTOMATIC_FID:
        log.info("There will be no FID: %d held-out images are too few for one.", count)
    return count >= LEAST_FOR_AUTOMATIC_FID


def fid_scores(
    fid: FID, model: Autoencoder, sampler: Sampler, seed: int, prior: bool
) -> dict[str, float]:
    """Of the run's own sampler; and with `prior`, if that was fitted, of the prior as well."""
    log.info("Computing FID on %d samples.", fid.samples)
    draw = partial(evaluation.sample_pixels, model, fid.samples, seed)
    scores = fid.scores(draw(sampler)) | {"fid_floor": fid.floor()}
    if prior and sampler.state_dict():
        scores |= {f"{name}_prior": value for name, value in fid.scores(draw()).items()}
    return scores


def held_out_scores(vae: DeltaVAE, pixels: Pixels) -> dict[str, float]:
    if not len(pixels):
        return {}
    measures = evaluation.held_out_metrics, evaluation.residual_metrics, evaluation.tangent_metrics
    return {name: value for measure in measures for name, value in measure(vae, pixels).items()}
