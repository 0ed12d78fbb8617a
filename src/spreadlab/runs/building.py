"""Building the objects that a configuration names."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig

from spreadlab.errors import ArgumentError, InputError

if TYPE_CHECKING:
    from spreadlab.data import ImageSet


def make_importable(folders: Iterable[str]) -> None:
    """Let a user's classes be found in or beside the folder of their config files."""
    sys.path.extend(folder for folder in folders if folder not in sys.path)


def locate(target: str) -> Any:
    """Import the class or function with that full name."""
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{target} cannot be imported: {error}. Put its module in the working "
            "directory or the folder of --config-dir, or install it."
        ) from None


def build(section: DictConfig | dict[str, Any], **offered: object) -> Any:
    """Call a section's `_target_` with its keys, and with those of `offered` that it takes."""
    target = locate(section["_target_"])
    takes = inspect.signature(target).parameters
    arguments = {k: v for k, v in offered.items() if k in takes or k == "_partial_"}
    name = section._get_full_key(None) if isinstance(section, DictConfig) else ""
    given = [str(key) for key in section if not str(key).startswith("_")]
    if not any(argument.kind is argument.VAR_KEYWORD for argument in takes.values()):
        for key in set(given) - takes.keys():
            raise InputError(f"{target.__name__} has no argument {key}. Remove {name}.{key}.")
    if not {"_partial_", "_args_"} & {*section, *offered}:
        for key in _required(takes.values()) - {*given, *arguments}:
            raise InputError(f"{target.__name__} needs {key}. Add it to the file for {name}.")
    try:
        return hydra.utils.instantiate(section, _convert_="all", **arguments)
    except InstantiationException as error:
        cause = error.__cause__ or error
    with naming_keys(name, given):
        raise cause


def build_optimiser(section: DictConfig) -> Callable[..., Any]:
    """Return a function that builds the section's optimiser from parameters and `lr`.

    It is tried once here, so that wrong settings fail early.
    """
    import torch  # --help need not wait for this

    factory = build(section, _partial_=True)
    try:
        factory([torch.zeros(1, 1, requires_grad=True)], lr=1e-3)
    except (TypeError, ValueError) as error:
        raise InputError(f"The optimiser's settings are wrong: {error}.") from None
    return factory


def load_images(cfg: DictConfig) -> "ImageSet":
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


@contextmanager
def naming_keys(section: str, keys: Iterable[Any]) -> Iterator[None]:
    """Add the config section to an argument in an error: "sigma is 0" to "spread.sigma is 0"."""
    try:
        yield
    except ArgumentError as error:
        if not section or error.name not in keys:
            raise
        raise ArgumentError(f"{section}.{error.name}", error.problem) from None


def _required(arguments: Iterable[inspect.Parameter]) -> set[str]:
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return {a.name for a in arguments if a.default is a.empty and a.kind not in variadic}
