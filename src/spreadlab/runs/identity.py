"""What makes two runs the same run: their settings, and the name that follows from them."""

from collections.abc import Collection
from typing import Any

from omegaconf import DictConfig

from spreadlab.files import digest
from spreadlab.runs.config import as_dict, compose, flatten

# Where files are, how a run is watched and what it runs on. Every other key is a setting.
CIRCUMSTANCES = (
    "cache_dir",
    "checkpoint",
    "choices",
    "data.cache_dir",
    "data.download",
    "data.root",
    "fid.weights",
    "logger",
    "run_dir",
    "stages_dir",
    "trainer.accelerator",
    "trainer.capture",
    "trainer.compile",
)
NOT_IN_NAME = ("logger", "trainer")  # groups; whatever settings they hold count by their values


def settings_of(cfg: DictConfig, resolve: bool = True) -> dict[str, Any]:
    """The part of `cfg` that can affect its result."""
    return without_circumstances(as_dict(cfg, resolve))


def without_circumstances(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    return {
        key: without_circumstances(value, f"{prefix}{key}.") if isinstance(value, dict) else value
        for key, value in tree.items()
        if f"{prefix}{key}" not in CIRCUMSTANCES
    }


def overrides_of(cfg: DictConfig, defaults: DictConfig) -> dict[str, Any]:
    """The groups and settings in which `cfg` departs from its experiment at its scale.

    A key at its default is never among them, so adding one to the project renames no run.
    """
    usual = compose([f"experiment={cfg.experiment}", f"scale={cfg.scale}"]).choices
    groups = {
        group: name
        for group, name in cfg.choices.items()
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


def differences(
    stored: dict[str, Any], wanted: dict[str, Any], overridden: Collection[str] = ()
) -> list[str]:
    """How two sets of settings disagree, in words.

    A key that `stored` lacks was added by a later release, and counts only if it or its group is
    `overridden`.
    """
    old, new = flatten(stored), flatten(wanted)
    added = [key for key in new if key not in old]
    keys = [*old, *(key for key in added if {key, key.partition(".")[0]} & {*overridden})]
    return [
        f"{key} was {old.get(key, 'absent')} and is now {new.get(key, 'absent')}"
        for key in keys
        if key not in old or key not in new or old[key] != new[key]
    ]


def _plain(value: Any) -> Any:
    """1 and 1.0 are the same setting, so they must give the same name."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
