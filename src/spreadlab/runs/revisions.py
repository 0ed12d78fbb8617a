"""Recipes that a release has revised. A run that began before then ends as it began."""

import logging
from collections.abc import Collection
from pathlib import Path

from omegaconf import DictConfig

from spreadlab.files import read_mapping
from spreadlab.runs.config import as_dict, defaults_of
from spreadlab.runs.directory import CONFIG

log = logging.getLogger(__name__)

# By recipe and group, the file that was once its default. Both files must have the same keys.
FORMER_CHOICES = {"celeba_best": {"map": "detail", "sampler": "mixture"}}


def restore_former_choices(cfg: DictConfig, overridden: Collection[str], folder: Path) -> None:
    """Give `cfg` each former default that the run in `folder` has, unless it is `overridden`."""
    former = FORMER_CHOICES.get(cfg.choices.get("recipe"), {})
    if not former or not (folder / CONFIG).exists():
        return
    stored = read_mapping(folder / CONFIG).get("choices", {})
    for group, name in former.items():
        if group in overridden or stored.get(group) != name:
            continue
        log.info("%s began with %s=%s, and keeps it.", folder, group, name)
        cfg.choices[group] = name
        defaults = as_dict(defaults_of(cfg), resolve=False)
        for key, value in defaults[group].items():
            if f"{group}.{key}" not in overridden:
                cfg[group][key] = value
