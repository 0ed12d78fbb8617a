"""Composing the Hydra configuration, and building objects from it."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, cast

import hydra
import platformdirs
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf, open_dict

from spreadlab.errors import InputError, SpreadlabError

CONFIG_MODULE = "spreadlab.conf"
CONFIG_NAME = "config"

OmegaConf.register_new_resolver(
    "user_cache", lambda: platformdirs.user_cache_dir("spreadlab"), replace=True
)


def compose(overrides: Sequence[str]) -> DictConfig:
    """The configuration that `run.py` would use with these arguments.

    >>> compose(["experiment=mnist_laplace", "spread.sigma=0.2"]).spread.sigma
    0.2
    """
    with _hydra_initialised():
        cfg = hydra.compose(CONFIG_NAME, list(overrides), return_hydra_config=True)
    with open_dict(cfg):
        choices = cfg.pop("hydra").runtime.choices
    return with_choices(cfg, choices)


def with_choices(cfg: DictConfig, choices: Mapping[str, str | None]) -> DictConfig:
    """Note in `cfg` which file each group took, so that its defaults can be composed again."""
    if not choices.get("experiment"):
        raise InputError(
            f"Choose an experiment with experiment=NAME: {', '.join(options_of('experiment'))}."
        )
    with open_dict(cfg):
        cfg.experiment, cfg.scale = choices["experiment"], choices["scale"]
        # Nested groups, Hydra's own among them, follow from these or do not affect a result.
        cfg.choices = {group: name for group, name in choices.items() if name and "/" not in group}
    return cfg


def defaults_of(cfg: DictConfig) -> DictConfig:
    """The same choice of files as `cfg`, with no value overridden."""
    return compose([f"{group}={name}" for group, name in cfg.choices.items()])


def build(node: DictConfig | dict[str, Any], **arguments: object) -> Any:
    """Call a section's `_target_`, letting its own complaints through as they are."""
    try:
        return hydra.utils.instantiate(node, _convert_="all", **arguments)
    except InstantiationException as error:
        if isinstance(error.__cause__, SpreadlabError | OSError):
            raise error.__cause__ from error.__cause__.__cause__
        if isinstance(error.__cause__, TypeError):
            _refuse_foreign_keys(node)
        raise


def _refuse_foreign_keys(node: DictConfig | dict[str, Any]) -> None:
    """A recipe's sizes stay in their section when another file is chosen for it."""
    target = hydra.utils.get_object(node["_target_"])
    known = {"_target_", *inspect.signature(target).parameters}
    if foreign := [str(key) for key in node if key not in known]:
        raise InputError(
            f"{target.__name__} has no setting {' or '.join(foreign)}, which this experiment sets. "
            "Start from an experiment that does not."
        )


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """
    >>> flatten({"spread": {"sigma": 0.3}, "seed": 0})
    {'spread.sigma': 0.3, 'seed': 0}
    """
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def as_dict(cfg: DictConfig, resolve: bool = True) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=resolve))


def options_of(group: str) -> list[str]:
    with _hydra_initialised():
        return GlobalHydra.instance().config_loader().get_group_options(group)


@contextmanager
def searching(*sources: str) -> Iterator[None]:
    """Let `compose` find a user's files too. A source is a folder, or as in hydra.searchpath."""
    with _hydra_initialised():
        loader: Any = GlobalHydra.instance().config_loader()
        search_path = loader.get_search_path()
        for source in sources:
            if "://" not in source and not Path(source).is_dir():
                raise InputError(f"There is no folder {source}.")
            if source not in [element.path for element in search_path.get_path()]:
                search_path.append("user", source, anchor=SearchPathQuery(provider="main"))
        loader.repository.initialize_sources(search_path)
        yield


@contextmanager
def _hydra_initialised() -> Iterator[None]:
    """Inside `run.py`, keep its search path, which may hold a user's own files."""
    running = GlobalHydra.instance().is_initialized()
    with (
        nullcontext()
        if running
        else hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3")
    ):
        yield
