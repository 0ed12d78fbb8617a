"""Composing a run's configuration from its files and its command line.

Hydra chooses the files. `merge` combines them, because Hydra cannot express its rules.
"""

import copy
import inspect
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import hydra
import platformdirs
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from spreadlab.errors import InputError
from spreadlab.files import user_path
from spreadlab.runs.building import locate, make_importable
from spreadlab.runs.checks import unknown_key
from spreadlab.runs.record import flatten

CONFIG_MODULE = "spreadlab.conf"
CONFIG_NAME = "config"
PRESET_GROUPS = ("recipe", "scale", "experiment")  # every other group holds parts
PATH_KEYS = r"[\w.]+\.(?:path|root)|[\w.]+_dir|[\w.]*fid\.\w*weights|model\.fitted"
PATH_OVERRIDE = re.compile(rf"(\+*(?:{PATH_KEYS})=)(.+)", re.DOTALL)

Tree = dict[Any, Any]
Key = tuple[Any, ...]  # the names from the root to a setting


def _direction(metric: str | None, lower: str, higher: str) -> str:
    return higher if str(metric).endswith(("bound", "likelihood", "precision", "recall")) else lower


OmegaConf.register_new_resolver(
    "user_cache", lambda: platformdirs.user_cache_dir("spreadlab"), replace=True
)
# ${direction:METRIC,min,max} gives the first word if a lower value is better, or else the second.
OmegaConf.register_new_resolver("direction", _direction, replace=True)


@dataclass(frozen=True)
class ConfigFile:
    """A config file. Its `content` is nested from the config's root, whatever its package."""

    group: str
    name: str
    shipped: bool
    content: Tree

    def settings_at(self, scale: str) -> dict[Key, Any]:
        """Return the file's settings, and over them those of its `scales` entry for `scale`."""
        own = {key: value for key, value in self.content.items() if key not in ("scales", "hydra")}
        return _leaves(own) | _leaves(self.content.get("scales", {}).get(scale) or {})


@dataclass(frozen=True)
class Selection:
    """The files that a command selects, in Hydra's order, and the choice in each group.

    Attributes:
        named: The groups whose choice was made by the command line or by a file's `override`.
    """

    files: list[ConfigFile]
    choices: dict[str, Any]
    named: set[str]


def compose(overrides: Sequence[str]) -> DictConfig:
    """Compose the configuration that `run.py` would use with these arguments.

    Arguments:
        overrides: The arguments, as on the command line. One must be `experiment=NAME`.

    Returns:
        The configuration, for `spreadlab.runs.train.train`.

    >>> compose(["experiment=mnist_laplace", "spread.sigma=0.2"]).spread.sigma
    0.2
    """
    parsed = OverridesParser.create().parse_overrides(quote_paths(overrides))
    sources = [cast(list, o.value()) for o in parsed if o.key_or_group == "hydra.searchpath"]
    with _config_loader() as loader, searching(*(sources[-1] if sources else [])):
        typed = [o for o in parsed if not re.match(r"hydra[./]", o.key_or_group)]
        values = [o for o in typed if not _is_group(o, loader)]
        groups = [str(o.input_line) for o in typed if _is_group(o, loader)]
        selection = select(*groups)
        if _would_upload_unasked(selection, typed):
            selection = select(*groups, "logger=csv")
        folders = [source.path for source in loader.get_sources() if source.scheme() == "file"]
    import_path = [str(Path(folder).absolute()) for folder in (*folders, ".")] if folders else []
    make_importable(import_path)
    choices = selection.choices
    names = {"experiment": choices["experiment"], "scale": choices["scale"], "choices": choices}
    settings = merge(selection.files, choices["scale"])
    cfg = OmegaConf.create(settings | names | {"import_path": import_path})
    for override in values:
        _apply(override, cfg)
    OmegaConf.set_struct(cfg, True)
    return cfg


def compose_choices(choices: Mapping[str, object]) -> DictConfig:
    """Compose the configuration for a choice of file in each group, with no value overridden."""
    return compose([f"{group}={name}" for group, name in choices.items()])


def merge(files: Sequence[ConfigFile], scale: str) -> Tree:
    """Merge config files, so that a later file's setting replaces an earlier one's.

    The recipes and experiments that ship with spreadlab may only adjust a part such as `model`,
    because any part can be chosen with any recipe. They add no key that the part's file lacks, and
    change none that a user has written. A class of the user's inherits only the keys that it takes.
    """
    parts = {file.group for file in files} - set(PRESET_GROUPS)
    settings: dict[Key, Any] = {}
    users_keys: set[Key] = set()
    for file in files:
        for key, value in file.settings_at(scale).items():
            only_adjusts = file.shipped and file.group in PRESET_GROUPS and key[0] in parts
            if not only_adjusts or (key in settings and key not in users_keys):
                settings[key] = value
                users_keys |= set() if file.shipped else {key}
    for part in (part for part in parts if (part, "_target_") in users_keys):
        takes = inspect.signature(locate(settings[part, "_target_"])).parameters
        for key in [key for key in settings if key[:-1] == (part,) and key not in users_keys]:
            if key[-1] not in takes:
                del settings[key]
    tree: Tree = {}
    for key, value in settings.items():
        section = _section(tree, key[:-1])
        if value != {} or key[-1] not in section:
            section[key[-1]] = copy.deepcopy(value)
    return tree


def select(*groups: str) -> Selection:
    """Ask Hydra which files these `group=name` arguments select, and read them."""
    with _config_loader() as loader:
        providers = {source.provider for source in loader.get_sources()}
        # A user's files may change between two calls, and so are never cached.
        return (_select if providers <= {"hydra", "main", "schema"} else _select.__wrapped__)(
            *groups
        )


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
    try:
        value: object = OverridesParser.create().parse_overrides([f"key={text}"])[0].value()
    except HydraException as error:
        value = error
    is_read_as_written = isinstance(value, str | int | float) and str(value) == text
    if text == "null" or (is_read_as_written and "${" not in text):
        return text
    if os.path.lexists(user_path(text)):
        return quoted(text)
    if isinstance(value, str | list):  # in Hydra's quotes or escapes, an interpolation, or a list
        return text
    if sweep and "," in text:
        if not isinstance(value, HydraException) and re.search(r"""['"(\[\\]""", text):
            return text  # already in Hydra's sweep syntax
        return ",".join(_quote_value(name, sweep=False) for name in text.split(","))
    return quoted(text)


@cache
def _select(*groups: str) -> Selection:
    loader: Any = GlobalHydra.instance().config_loader()
    found = loader.compute_defaults_list(CONFIG_NAME, list(groups), RunMode.RUN)
    # Nested groups, such as Hydra's own, follow from these choices or do not affect a result.
    choices = {
        g: name for g, name in found.overrides.known_choices.items() if name and "/" not in g
    }
    if "experiment" not in choices:
        names = ", ".join(options_of("experiment"))
        raise InputError(f"Choose an experiment with experiment=NAME: {names}.")
    files = []
    for entry in found.defaults:
        group, _, name = entry.config_path.partition("/")
        if group != "hydra":
            file = loader.repository.load_config(entry.config_path)
            content = as_dict(file.config, resolve=False)
            for key in reversed(entry.package.split(".") if entry.package else []):
                content = {key: content}
            files.append(ConfigFile(group, name, file.provider == "main", content))
    if callbacks := sorted(file.name for file in files if file.group == "callbacks"):
        choices["callbacks"] = callbacks
    return Selection(files, choices, set(found.overrides.override_choices))


def _is_group(override: Override, loader: Any) -> bool:
    is_value = isinstance(override.value(), dict)  # as in model={depth:2}
    return loader.repository.group_exists(override.key_or_group) and not is_value


def _would_upload_unasked(selection: Selection, typed: Sequence[Override]) -> bool:
    """Return whether a user's own data would go to W&B only because it is the default logger."""
    own = [file.content for file in selection.files if not file.shipped]
    return (
        any("data._target_" in flatten(content) for content in own)
        and "logger" not in selection.named
        and not any("logger" in content for content in own)
        and not any(override.key_or_group.startswith("logger") for override in typed)
    )


def _apply(override: Override, cfg: DictConfig) -> None:
    """Set, add or delete a value, as an argument on the command line says."""
    if override.is_sweep_override():
        raise InputError(f"{override.input_line} gives several values. Add -m, or quote them.")
    for key, value in flatten({override.key_or_group: override.value()}).items():
        may_be_new = override.is_add() or override.is_force_add()
        absent = OmegaConf.select(cfg, key, default=..., throw_on_resolution_failure=False) is ...
        if absent and not may_be_new:
            raise unknown_key(key, flatten(as_dict(cfg, resolve=False)))
        parent, _, name = key.rpartition(".")
        if parent and isinstance(section := OmegaConf.select(cfg, parent), DictConfig):
            # If it only refers to another section, as `first_stage.spread` may, that one stays.
            OmegaConf.update(cfg, parent, as_dict(section, resolve=False), merge=False)
        if override.is_delete():
            del OmegaConf.select(cfg, parent)[name]
        else:
            OmegaConf.update(cfg, key, value, merge=False)


def _leaves(tree: Tree, above: Key = ()) -> dict[Key, Any]:
    leaves: dict[Key, Any] = {}
    for name, value in tree.items():
        key = (*above, name)
        leaves |= _leaves(value, key) if value and isinstance(value, dict) else {key: value}
    return leaves


def _section(tree: Tree, key: Key) -> Tree:
    """Return the section at `key`. One that was absent or null is made, and a reference copied."""
    section = tree
    for name in key:
        if not isinstance(value := section.get(name), dict):
            referred = tree.get(str(value).removeprefix("${").removesuffix("}"))
            section[name] = copy.deepcopy(referred) if isinstance(referred, dict) else {}
        section = section[name]
    return section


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
