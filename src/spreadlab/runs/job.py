"""A configuration that has been checked and named, and needs Hydra no longer."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
from omegaconf import DictConfig

from spreadlab.errors import InputError
from spreadlab.runs.config import defaults_of
from spreadlab.runs.experiment import Experiment
from spreadlab.runs.hardware import Hardware, choose_hardware
from spreadlab.runs.identity import overrides_of, run_name
from spreadlab.runs.ranks import plan_team
from spreadlab.runs.record import RUNS
from spreadlab.runs.revisions import restore_former_choices
from spreadlab.runs.team import Team
from spreadlab.runs.validation import validate


@dataclass(frozen=True)
class Job:
    cfg: DictConfig
    overrides: dict[str, Any]
    folder: Path
    team: Team

    def hardware(self, team: Team) -> Hardware:
        chosen = {k: v for k, v in self.cfg.trainer.items() if k not in ("devices", "num_nodes")}
        return choose_hardware(**chosen, team=team)

    def experiment(self, hardware: Hardware) -> Experiment:
        family: type[Experiment] = hydra.utils.get_class(self.cfg.family)
        if hardware.team.size > 1 and not family.trains_in_a_team:
            raise InputError(f"{self.cfg.experiment} runs in one process. Leave out trainer=ddp.")
        return family(self.cfg, hardware)

    def experiment_alone(self) -> Experiment:
        return self.experiment(self.hardware(Team()))


def plan_job(cfg: DictConfig) -> Job:
    defaults = defaults_of(cfg)
    validate(cfg, defaults)
    cfg = copy.deepcopy(cfg)
    team = plan_team(cfg.trainer)
    overrides = overrides_of(cfg, defaults)
    name = run_name(cfg.experiment, cfg.scale, cfg.seed, overrides)
    folder = Path(str(cfg.run_dir or RUNS / name)).expanduser()
    restore_former_choices(cfg, overrides, folder)
    return Job(cfg, overrides, folder, team)
