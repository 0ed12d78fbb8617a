"""Reading the images that a configuration names."""

from omegaconf import DictConfig

from spreadlab.data import ImageSet
from spreadlab.errors import InputError
from spreadlab.runs.config import build


def load_images(cfg: DictConfig) -> ImageSet:
    """Build `cfg.data`, and fill in `cfg.image_shape` if the data's file leaves it open."""
    data: ImageSet = build(cfg.data)
    if cfg.image_shape is None:
        cfg.image_shape = list(data.image_shape)
    if cfg.image_shape != list(data.image_shape):
        raise InputError(
            f"image_shape is {cfg.image_shape}, but the images are {data.image_shape}. "
            "Leave it as the data set has it."
        )
    return data
