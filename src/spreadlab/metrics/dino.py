"""DINOv2's features, in which a Fréchet distance agrees with people better than FID does.

Stein et al. (2023), *Exposing flaws of generative model evaluation metrics and their unfair
treatment of diffusion models*.
"""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from spreadlab.errors import ArgumentError, InputError, SpreadlabError, require_count
from spreadlab.files import user_path
from spreadlab.metrics.features import FeatureNetwork

MODEL, SIZE = "facebook/dinov2-small", 112
FILES = ("config.json", "model.safetensors")
PATCH = 14
HUB_TIMEOUT = 5  # seconds
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class DinoUnavailable(SpreadlabError):
    """The model is not on this machine, and could not be downloaded."""


class DinoFeatures(FeatureNetwork):
    """Maps images to DINOv2's class token, after its last layer norm.

    Arguments:
        model: A name on Hugging Face, or a folder with `config.json` and `model.safetensors`.
        size: The side to which images are resized, a multiple of 14. Stein et al. use 224, with
            `facebook/dinov2-large`.
    """

    name = "dino"
    cpu_batch_size = 16

    def __init__(self, model: str | Path = MODEL, size: int = SIZE, device: Any = "cpu"):
        require_size(size)
        self.model, self.size, self.device = str(model), size, torch.device(device)
        self.network = _pretrained(self.model).to(self.device)
        self.pipeline = f"8-bit images, bicubic resize to {size}x{size}, class token in float32"
        sha = hashlib.sha256()
        for weights in self.network.parameters():
            sha.update(weights.detach().cpu().contiguous().numpy().data)
        self.sha256 = sha.hexdigest()

    def describe(self) -> dict[str, Any]:
        folder = user_path(self.model)
        model = folder.resolve().name if folder.is_dir() else self.model
        return {"model": model, "size": self.size} | super().describe()

    def features(self, images: Tensor) -> Tensor:
        resized = interpolate(images, (self.size, self.size), mode="bicubic", antialias=True)
        mean, std = images.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        return self.network((resized.clamp(0, 1) - mean) / std).pooler_output


def require_size(size: int) -> None:
    require_count("dino.size", size)
    if size % PATCH:
        raise ArgumentError("dino.size", f"is {size}. Set it to a multiple of {PATCH}.")


def _pretrained(model: str) -> Any:
    folder = user_path(model)
    unavailable = DinoUnavailable(
        f"{model} could not be loaded. Run spreadlab-prepare where there is a network, or name a "
        "folder that holds it."
    )
    # These imports take seconds, which a run without the DINO distance should not pay.
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    try:
        cached = (try_to_load_from_cache(model, name) for name in FILES)
        present = folder.is_dir() or all(isinstance(path, str) for path in cached)
        if not present:  # with no network, `from_pretrained` would try again for minutes
            get_hf_file_metadata(hf_hub_url(model, FILES[0]), timeout=HUB_TIMEOUT)
    except Exception as error:  # the hub's releases use different HTTP libraries
        raise unavailable from error

    from safetensors import SafetensorError
    from transformers import Dinov2Model, logging

    logging.disable_progress_bar()
    try:
        loaded: Any = Dinov2Model.from_pretrained(
            folder if folder.is_dir() else model,
            local_files_only=present,
            use_safetensors=True,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise unavailable from error
    network, report = loaded
    # Missing weights would keep their random initial values.
    if report["missing_keys"] or report["unexpected_keys"]:
        raise InputError(f"{model} is not a plain DINOv2 model. Set dino.model to one.")
    return network.float().eval()
