"""A run's identity: the settings that affect its result, and the name derived from them."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from spreadlab.files import digest, user_path
from spreadlab.runs.config import as_dict, select
from spreadlab.runs.migrations import migrate_settings, without_added_defaults
from spreadlab.runs.record import flatten

# These keys give file locations, logging and hardware. Every other key is a setting of the run.
KEYS_OUTSIDE_IDENTITY = (
    "cache_dir",
    "callbacks.fid.cache_dir",
    "callbacks.fid.weights",
    "checkpoint",
    "choices",
    "data.cache_dir",
    "data.download",
    "data.root",
    "fid.weights",
    "import_path",
    "logger",
    "optimized_metric",
    "run_dir",
    "stages_dir",
    "trainer.accelerator",
    "trainer.capture",
    "trainer.compile",
    "trainer.detect_anomaly",
    "trainer.fast_dev_run",
    "trainer.profiler",
)
USERS_PATHS = ("data.path", "model.fitted")  # settings, but never sent to a logger
# For these config groups, the choice of file is not in a run's name. Any settings in them still
# are.
NOT_IN_NAME = ("logger", "trainer")
# Everything that a first stage's weights depend on. Runs that agree on it share them.
STAGE_SECTIONS = ("seed", "data", "model", "schedule", "first_stage", "optimiser", "trainer")


def settings_of(cfg: DictConfig, resolve: bool = True) -> dict[str, Any]:
    """Return the part of `cfg` that can affect the run's result."""
    return settings_in(as_dict(cfg, resolve))


def settings_in(
    tree: dict[str, Any], prefix: str = "", without: Collection[str] = ()
) -> dict[str, Any]:
    return {
        key: settings_in(value, f"{prefix}{key}.", without) if isinstance(value, dict) else value
        for key, value in tree.items()
        if f"{prefix}{key}" not in (*KEYS_OUTSIDE_IDENTITY, *without)
    }


def shareable_settings(tree: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that may leave the machine: none that is, or looks like, a path."""
    paths = [key for key, value in flatten(tree).items() if re.search(r"[/\\]", str(value))]
    return settings_in(tree, without=(*USERS_PATHS, *paths))


def overrides_of(cfg: DictConfig, defaults: DictConfig) -> dict[str, Any]:
    """Return the groups and settings in which `cfg` differs from its experiment at its scale.

    A key at its default is never among them, so adding one to the project renames no run.
    """
    usual = select(f"experiment={cfg.experiment}", f"scale={cfg.scale}").choices
    groups = {
        group: name
        for group, name in as_dict(cfg.choices).items()
        if group not in NOT_IN_NAME and name != usual.get(group)
    }
    given, expected = (flatten(settings_of(c, resolve=False)) for c in (cfg, defaults))
    resolved, expected_resolved = (flatten(settings_of(c)) for c in (cfg, defaults))
    values = {
        key: _plain(resolved.get(key, value))
        for key, value in given.items()
        if key != "seed"
        and value != expected.get(key)
        and resolved.get(key, value) != expected_resolved.get(key)
    }
    return groups | values


def run_name(experiment: str, scale: str, seed: int, overrides: dict[str, Any]) -> str:
    suffix = f"-{digest(overrides)[:8]}" if overrides else ""
    return f"{experiment}-{scale}-seed{seed}{suffix}"


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the keys on which two sets of settings disagree, each with its old and new value."""
    new = flatten(wanted)
    old = migrate_settings(flatten(stored), new)
    pairs = {key: (old.get(key, "absent"), new.get(key, "absent")) for key in old | new}
    if pairs.get("first_stage.epochs") == (0, 0):  # then its other settings have no effect
        pairs = {key: pair for key, pair in pairs.items() if not key.startswith("first_stage.")}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _plain(value: Any) -> Any:
    """Turn a whole float into an int, so that 1 and 1.0 give a run the same name."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def stage_settings(config: dict[str, Any]) -> dict[str, Any]:
    settings = settings_in({key: config[key] for key in STAGE_SECTIONS if key in config})
    settings["schedule"]["epochs"] = settings["first_stage"]["epochs"]
    return without_added_defaults(settings)


def stage_fingerprints(config: dict[str, Any], fingerprints: Mapping[str, str]) -> dict[str, str]:
    """Select the fingerprints that a run's first stage depends on: its data and its classes."""
    names = {"data", *(f"source of {value}" for value in flatten(stage_settings(config)).values())}
    return {name: value for name, value in fingerprints.items() if name in names}


def stage_folder(
    run_folder: Path, config: dict[str, Any], fingerprints: Mapping[str, str], data_name: str
) -> Path:
    stages = user_path(config["stages_dir"] or run_folder.absolute().parent / "stages")
    identity = digest([stage_settings(config), stage_fingerprints(config, fingerprints)])[:8]
    return stages / f"{data_name}-{config['scale']}-seed{config['seed']}-{identity}"
