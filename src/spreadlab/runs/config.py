"""Composing the Hydra configuration, and building objects from it."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
import platformdirs
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from spreadlab.errors import InputError
from spreadlab.runs.building import locate
from spreadlab.runs.record import flatten

CONFIG_MODULE = "spreadlab.conf"
CONFIG_NAME = "config"

PRESET_GROUPS = ("recipe", "scale", "experiment")

Read = TypeVar("Read")


@dataclass(frozen=True)
class ConfigFile:
    """A config file. Its `content` is nested from the config's root, whatever its package."""

    group: str
    name: str
    shipped: bool
    content: dict[str, Any]

    def settings_at(self, scale: str) -> dict[str, Any]:
        own = {key: value for key, value in self.content.items() if key not in ("scales", "hydra")}
        return flatten(own) | flatten(self.content.get("scales", {}).get(scale) or {})


OmegaConf.register_new_resolver(
    "user_cache", lambda: platformdirs.user_cache_dir("spreadlab"), replace=True
)


def compose(overrides: Sequence[str]) -> DictConfig:
    """Compose the configuration that `run.py` would use with these arguments.

    Arguments:
        overrides: The arguments, as on the command line. One must be `experiment=NAME`.

    Returns:
        The configuration, for `spreadlab.runs.train.train`.

    >>> compose(["experiment=mnist_laplace", "spread.sigma=0.2"]).spread.sigma
    0.2
    """
    overrides = quote_paths(overrides)
    with _config_loader() as loader:
        cfg = hydra.compose(CONFIG_NAME, overrides, return_hydra_config=True)
        with open_dict(cfg):
            own = cfg.pop("hydra")
        # Nested groups, such as Hydra's own, are left out. They follow from the top-level choices,
        # or do not affect a result.
        choices = {g: name for g, name in own.runtime.choices.items() if name and "/" not in g}
        if "experiment" not in choices:
            names = ", ".join(options_of("experiment"))
            raise InputError(f"Choose an experiment with experiment=NAME: {names}.")
        parsed = OverridesParser.create().parse_overrides(overrides)
        with searching(*own.searchpath):
            is_group = loader.repository.group_exists
            groups = [str(o.input_line) for o in parsed if is_group(o.key_or_group)]
            files = _files(*groups)
            if _would_upload_unasked(files, groups, overrides):
                return compose([*overrides, "logger=csv"])
    if callbacks := sorted(file.name for file in files if file.group == "callbacks"):
        choices["callbacks"] = callbacks
    folders = [source.path for source in own.runtime.config_sources if source.schema == "file"]
    with open_dict(cfg):
        cfg.experiment, cfg.scale, cfg.choices = choices["experiment"], choices["scale"], choices
        cfg.import_path = [str(Path(f).absolute()) for f in (*folders, ".")] if folders else []
        make_importable(cfg.import_path)
        apply_presets(cfg, files, flatten({o.key_or_group: o.value() for o in parsed}))
    return cfg


def compose_choices(choices: Mapping[str, object]) -> DictConfig:
    """Compose the configuration for a choice of file in each group, with no value overridden.

    The result may be cached, so do not change it.
    """
    return _compose_groups(*(f"{group}={name}" for group, name in choices.items()))


def make_importable(folders: Iterable[str]) -> None:
    """Let a user's classes be found in or beside the folder of their config files."""
    sys.path.extend(folder for folder in folders if folder not in sys.path)


def as_dict(cfg: DictConfig, resolve: bool = True) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=resolve))


def options_of(group: str) -> list[str]:
    with _config_loader() as loader:
        return loader.get_group_options(group)


@contextmanager
def searching(*sources: str) -> Iterator[None]:
    """Let `compose` find a user's files too. A source is a folder, or as in hydra.searchpath."""
    with _config_loader() as loader:
        search_path = loader.get_search_path()
        for source in sources:
            if "://" not in source and not Path(source).is_dir():
                raise InputError(f"There is no folder {source}.")
            if source not in [element.path for element in search_path.get_path()]:
                search_path.append("user", source, anchor=SearchPathQuery(provider="main"))
        if sources:
            loader.repository.initialize_sources(search_path)
        yield


def _would_upload_unasked(files: list[ConfigFile], groups: list[str], words: list[str]) -> bool:
    """Return whether a user's own data would go to W&B only because it is the default logger."""
    own_data = any(not f.shipped and "data._target_" in flatten(f.content) for f in files)
    if not own_data or any(word.lstrip("+").startswith("logger") for word in words):
        return False
    loader: Any = GlobalHydra.instance().config_loader()
    chosen = loader.compute_defaults_list(CONFIG_NAME, groups, RunMode.RUN).overrides
    adjusted = any(not file.shipped and "logger" in file.content for file in files)
    return "logger" not in chosen.override_choices and not adjusted


def _cached_if_shipped(read: Callable[..., Read]) -> Callable[..., Read]:
    """Cache `read`, unless the search path has a user's files, which may change.

    Hydra takes a tenth of a second to read its files.
    """
    cached = cache(read)

    def read_or_recall(*groups: str | None) -> Read:
        with _config_loader() as loader:
            providers = {source.provider for source in loader.get_sources()}
            return (cached if providers <= {"hydra", "main", "schema"} else read)(*groups)

    return read_or_recall


@_cached_if_shipped
def _compose_groups(*groups: str) -> DictConfig:
    return compose(groups)


@_cached_if_shipped
def _files(*groups: str) -> list[ConfigFile]:
    """List the config files that Hydra merges, in its order, without Hydra's own."""
    loader: Any = GlobalHydra.instance().config_loader()
    files = []
    for entry in loader.compute_defaults_list(CONFIG_NAME, list(groups), RunMode.RUN).defaults:
        group, _, name = entry.config_path.partition("/")
        if group != "hydra":
            found = loader.repository.load_config(entry.config_path)
            content = as_dict(found.config, resolve=False)
            for key in reversed(entry.package.split(".") if entry.package else []):
                content = {key: content}
            files.append(ConfigFile(group, name, found.provider == "main", content))
    return files


@contextmanager
def _config_loader() -> Iterator[Any]:
    """Yield Hydra's config loader. Inside `run.py`, reuse its own, which finds a user's files."""
    running = GlobalHydra.instance().is_initialized()
    with (
        nullcontext()
        if running
        else hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3")
    ):
        yield GlobalHydra.instance().config_loader()


def apply_presets(cfg: DictConfig, files: Sequence[ConfigFile], typed: Collection[str]) -> None:
    """Apply the two rules to Hydra's merge in `cfg`. Keys `typed` on the command line are kept."""
    parts = {file.group for file in files} - set(PRESET_GROUPS)
    settings: dict[str, Any] = {}
    users_keys: set[str] = set()
    for file in files:
        is_preset = file.shipped and file.group in PRESET_GROUPS
        for key, value in file.settings_at(cfg.scale).items():
            in_part = key.partition(".")[0] in parts
            if not (is_preset and in_part and (key not in settings or key in users_keys)):
                settings[key] = value
                users_keys |= set() if file.shipped else {key}

    cfg.pop("scales", None)
    for key in [key for key in settings if key not in typed]:
        OmegaConf.update(cfg, key, settings[key], merge=False)
    for part in parts & cfg.keys():
        is_users_class = f"{part}._target_" in users_keys
        takes = inspect.signature(locate(cfg[part]._target_)).parameters if is_users_class else None
        for name, value in cfg[part].items_ex(resolve=False):
            key = f"{part}.{name}"
            if key in typed or key in users_keys or isinstance(value, DictConfig):
                continue
            if key not in settings or (takes is not None and name not in takes):
                del cfg[part][name]


PATH_KEYS = r"[\w.]+\.(?:path|root)|[\w.]+_dir|[\w.]*fid\.\w*weights|model\.fitted"
PATH_OVERRIDE = re.compile(rf"(\+*(?:{PATH_KEYS})=)(.+)", re.DOTALL)


def quote_paths(words: Iterable[str], sweep: bool = False) -> list[str]:
    """Return the arguments, with quotes around each path that Hydra would refuse or misread.

    In a `sweep`, commas separate several paths, unless the whole value is the name of a file.

    >>> quote_paths(["data.path=2024_01", "run_dir=a,b", "data.root=data", "seed=1_0"])
    ["data.path='2024_01'", "run_dir='a,b'", 'data.root=data', 'seed=1_0']
    >>> quote_paths(["data.path=données.csv,b.csv"], sweep=True)
    ["data.path='données.csv',b.csv"]
    """
    return [
        match[1] + _quote_value(match[2], sweep) if (match := PATH_OVERRIDE.fullmatch(w)) else w
        for w in words
    ]


def quoted(text: str) -> str:
    """Quote and escape `text`, so that Hydra reads it literally."""
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)  # escape any interpolation
    return QuotedString(literal, Quote.single).with_quotes()


def _quote_value(text: str, sweep: bool) -> str:
    expanded = os.path.expanduser(text)  # noqa: PTH111 (Path's raises for a name such as "~draft")
    if expanded.startswith("~"):
        return _quote_value(f"./{text}", sweep)
    try:
        value: object = OverridesParser.create().parse_overrides([f"key={text}"])[0].value()
    except HydraException as error:
        value = error
    is_read_as_written = isinstance(value, str | int | float) and str(value) == text
    if text == "null" or (is_read_as_written and "${" not in text):
        return text
    if os.path.lexists(expanded):
        return quoted(text)
    if isinstance(value, str | list):  # in Hydra's quotes or escapes, an interpolation, or a list
        return text
    if sweep and "," in text:
        if not isinstance(value, HydraException) and re.search(r"""['"(\[\\]""", text):
            return text  # already in Hydra's sweep syntax
        return ",".join(_quote_value(name, sweep=False) for name in text.split(","))
    return quoted(text)
