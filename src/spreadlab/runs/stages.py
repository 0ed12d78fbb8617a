"""First stages: training that several runs start from, done once in a directory of its own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spreadlab.files import digest
from spreadlab.runs.identity import settings_in
from spreadlab.runs.migrations import without_added_defaults

# Everything that a first stage's weights depend on. Runs that agree on it share them.
SECTIONS = ("seed", "data", "model", "schedule", "first_stage", "optimiser", "trainer")


def stage_settings(config: dict[str, Any]) -> dict[str, Any]:
    settings = settings_in({key: config[key] for key in SECTIONS if key in config})
    settings["schedule"]["epochs"] = settings["first_stage"]["epochs"]
    return without_added_defaults(settings)


def stage_folder(
    run_folder: Path, config: dict[str, Any], fingerprints: Mapping[str, str], data_name: str
) -> Path:
    stages = Path(str(config["stages_dir"] or run_folder.absolute().parent / "stages"))
    identity = digest([stage_settings(config), {"data": fingerprints["data"]}])[:8]
    return stages.expanduser() / f"{data_name}-{config['scale']}-seed{config['seed']}-{identity}"
