"""The one way from a configuration to a finished run."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig

from spreadlab.files import digest, write_json
from spreadlab.runs.checkpoints import (
    SAMPLER,
    checkpoints_in,
    latest_checkpoint,
    load_checkpoint,
    save_tensors,
)
from spreadlab.runs.config import as_dict, build
from spreadlab.runs.directory import claim
from spreadlab.runs.experiment import Experiment, Stage
from spreadlab.runs.fitting import fit
from spreadlab.runs.hardware import Hardware
from spreadlab.runs.history import write_history
from spreadlab.runs.identity import settings_of
from spreadlab.runs.job import Job, plan_job
from spreadlab.runs.module import ResumableModule
from spreadlab.runs.ranks import assembled
from spreadlab.runs.record import FORMAT, RECORD, code_provenance, read_record
from spreadlab.runs.team import Team
from spreadlab.runs.tracking import Tracker

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    record: dict[str, Any]


def train(cfg: DictConfig) -> FinishedRun:
    """Train and evaluate; or resume, if the run was interrupted; or return it, if it is finished.

    `cfg` comes from `spreadlab.runs.config.compose`.
    """
    job = plan_job(cfg)
    hardware = job.hardware(job.team)
    experiment = job.experiment(hardware)
    with assembled(job.team, partial(_follow, job)):
        take_part = _lead if job.team.leads else _assist
        return FinishedRun(job.folder, take_part(job, experiment, hardware))


def _lead(job: Job, experiment: Experiment, hardware: Hardware) -> dict[str, Any]:
    cfg, folder, team = job.cfg, job.folder, hardware.team
    tracker: Tracker = build(cfg.logger)
    with claim(folder, as_dict(cfg), experiment.fingerprints(), job.overrides):
        if team.from_leader((folder / RECORD).exists()):
            log.info("%s is already finished.", folder)
        else:
            log.info("Running %s.", folder)
            with _tracking(tracker, folder, cfg):
                record = _complete(cfg, experiment, hardware, folder, tracker)
                write_json(folder / RECORD, record | {"overrides": job.overrides})
        return team.from_leader(read_record(folder))


def _assist(job: Job, experiment: Experiment, hardware: Hardware) -> dict[str, Any]:
    """What `_lead` does, less all that touches a file. The leader sends what it reads."""
    finished = hardware.team.from_leader(False)
    if not finished and (module := experiment.module()):
        _train_module(module, experiment, job.cfg, job.folder, Tracker())
    return hardware.team.from_leader({})


def _follow(job: Job, team: Team) -> None:
    hardware = job.hardware(team)
    _assist(job, job.experiment(hardware), hardware)


@contextmanager
def _tracking(tracker: Tracker, folder: Path, cfg: DictConfig) -> Iterator[None]:
    succeeded = False
    tracker.start(folder, settings_of(cfg))
    try:
        yield
        succeeded = True
    finally:
        tracker.finish(succeeded)


def _complete(
    cfg: DictConfig, experiment: Experiment, hardware: Hardware, folder: Path, tracker: Tracker
) -> dict[str, Any]:
    code = code_provenance()  # now, because the checkout may move on while this trains
    training: dict[str, Any] = {"precision": hardware.precision, "parent": None, "steps": 0}
    seconds = {"first_stage": 0.0, "training": 0.0}
    if module := experiment.module():
        _train_module(module, experiment, cfg, folder, tracker)
        training |= {"precision": "+".join(module.precisions), "steps": module.step}
        seconds["training"] = module.seconds
        if module.parent:
            training["parent"] = module.parent["name"]
            seconds["first_stage"] = float(module.parent["seconds"])

    started = time.monotonic()
    outcome = experiment.evaluate(folder)
    if outcome.sampler:
        save_tensors(folder / SAMPLER, {"model": outcome.sampler.state_dict()})
    if outcome.history:
        write_history(folder, outcome.history)
        tracker.log_history(outcome.history)
    tracker.log_pictures(outcome.pictures)
    tracker.log_result(outcome.metrics)
    seconds["evaluation"] = time.monotonic() - started
    seconds["total"] = sum(seconds.values())
    return {
        "format": FORMAT,
        "experiment": cfg.experiment,
        "scale": cfg.scale,
        "seed": cfg.seed,
        "metrics": outcome.metrics,
        "tables": outcome.tables,
        "notices": outcome.notices,
        "provenance": {
            **code,
            "hardware": hardware.describe(),
            **training,
            **outcome.provenance,
            "wall_seconds": {part: round(value, 1) for part, value in seconds.items()},
        },
        "checkpoint": checkpoints_in(folder)[-1].name if module else None,
        "sampler": SAMPLER if outcome.sampler else None,
        "pictures": [path.name for path in outcome.pictures],
        "settings": settings_of(cfg),
    }


def _train_module(
    module: ResumableModule, experiment: Experiment, cfg: DictConfig, folder: Path, tracker: Tracker
) -> None:
    hardware, team = module.hardware, module.hardware.team
    in_team = f", in {team.size} processes" if team.size > 1 else ""
    device = "GPU" if hardware.device.type == "cuda" else "CPU"
    log.info("Training on the %s in %s%s.", device, hardware.precision, in_team)
    if not _resume(module, folder, cfg.seed) and (stage := experiment.first_stage()):
        stage_folder = _train_stage(stage, cfg, folder, tracker, team)
        snapshot = load_checkpoint(checkpoints_in(stage_folder)[-1]) if team.leads else {}
        module.start_from(team.from_leader(snapshot), stage_folder.name)
    fit(module, folder, cfg.checkpoint, tracker, label=cfg.experiment)


def _train_stage(
    stage: Stage, cfg: DictConfig, run_folder: Path, tracker: Tracker, team: Team
) -> Path:
    stages = Path(str(cfg.stages_dir or run_folder.absolute().parent / "stages")).expanduser()
    identity = digest([stage.settings, stage.fingerprints])[:8]
    folder = stages / f"{stage.name}-{cfg.scale}-seed{cfg.seed}-{identity}"
    claimed = claim(folder, stage.settings, stage.fingerprints, wait=True)
    with claimed if team.leads else nullcontext():
        module = stage.module()
        _resume(module, folder, cfg.seed)
        fit(module, folder, cfg.checkpoint, tracker, label="first stage")
    return folder


def _resume(module: ResumableModule, folder: Path, seed: int) -> bool:
    team = module.hardware.team
    # Seeded afresh, so that training's noise does not depend on what was built before it; and
    # differently from the weights and in each process, so that it repeats neither's draws.
    stream = ["training", seed] if team.leads else ["training", seed, team.rank]
    torch.manual_seed(int(digest(stream), 16))
    snapshot = team.from_leader(latest_checkpoint(folder) if team.leads else None)
    if snapshot:
        module.resume(snapshot)
        log.info("Found %d of %d steps done in %s.", module.step, module.total_steps, folder)
    return snapshot is not None
