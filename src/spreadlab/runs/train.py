"""The one way from a configuration to a finished run."""

import copy
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import torch
from omegaconf import DictConfig

from spreadlab.files import digest, write_json
from spreadlab.runs.checkpoints import checkpoints_in, latest_checkpoint, load_checkpoint
from spreadlab.runs.config import as_dict, build, defaults_of
from spreadlab.runs.directory import claim
from spreadlab.runs.experiment import Experiment, Stage
from spreadlab.runs.fitting import fit
from spreadlab.runs.hardware import Hardware, choose_hardware
from spreadlab.runs.history import write_history
from spreadlab.runs.identity import overrides_of, run_name, settings_of
from spreadlab.runs.module import ResumableModule
from spreadlab.runs.record import FORMAT, RECORD, code_provenance, read_record
from spreadlab.runs.tracking import Tracker
from spreadlab.runs.validation import validate

log = logging.getLogger(__name__)

RUNS = Path("runs")


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    record: dict[str, Any]


def train(cfg: DictConfig) -> FinishedRun:
    """Train and evaluate; or resume, if the run was interrupted; or return it, if it is finished.

    `cfg` comes from `spreadlab.runs.config.compose`.
    """
    defaults = defaults_of(cfg)
    validate(cfg, defaults)
    overrides = overrides_of(cfg, defaults)
    folder = Path(str(cfg.run_dir or RUNS / run_name(cfg, overrides))).expanduser()
    tracker: Tracker = build(cfg.logger)
    hardware = choose_hardware(**cfg.trainer)
    cfg = copy.deepcopy(cfg)
    experiment: Experiment = hydra.utils.get_class(cfg.family)(cfg, hardware)

    with claim(folder, as_dict(cfg), experiment.fingerprints(), overrides):
        if (folder / RECORD).exists():
            log.info("%s is already finished.", folder)
            return FinishedRun(folder, read_record(folder))
        log.info("Running %s.", folder)
        succeeded = False
        tracker.start(folder, settings_of(cfg))
        try:
            record = _complete(cfg, experiment, hardware, folder, tracker) | {
                "overrides": overrides
            }
            write_json(folder / RECORD, record)
            succeeded = True
        finally:
            tracker.finish(succeeded)
    return FinishedRun(folder, record)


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
        "provenance": {
            **code,
            "hardware": hardware.describe(),
            **training,
            **outcome.provenance,
            "wall_seconds": {part: round(value, 1) for part, value in seconds.items()},
        },
        "checkpoint": checkpoints_in(folder)[-1].name if module else None,
        "pictures": [path.name for path in outcome.pictures],
        "settings": settings_of(cfg),
    }


def _train_module(
    module: ResumableModule, experiment: Experiment, cfg: DictConfig, folder: Path, tracker: Tracker
) -> None:
    log.info("Training on the %s in %s.", module.hardware.device.type, module.hardware.precision)
    if not _resume(module, folder, cfg.seed) and (stage := experiment.first_stage()):
        stage_folder = _train_stage(stage, cfg, folder, tracker)
        module.start_from(load_checkpoint(checkpoints_in(stage_folder)[-1]), stage_folder.name)
    fit(module, folder, cfg.checkpoint, tracker, label=cfg.experiment)


def _train_stage(stage: Stage, cfg: DictConfig, run_folder: Path, tracker: Tracker) -> Path:
    stages = Path(str(cfg.stages_dir or run_folder.absolute().parent / "stages")).expanduser()
    identity = digest([stage.settings, stage.fingerprints])[:8]
    folder = stages / f"{stage.name}-{cfg.scale}-seed{cfg.seed}-{identity}"
    with claim(folder, stage.settings, stage.fingerprints, wait=True):
        module = stage.module()
        _resume(module, folder, cfg.seed)
        fit(module, folder, cfg.checkpoint, tracker, label="first stage")
    return folder


def _resume(module: ResumableModule, folder: Path, seed: int) -> bool:
    # Seeded afresh, so that training's noise does not depend on what was built before it; and
    # differently from the weights, so that it does not repeat their draws.
    torch.manual_seed(int(digest(["training", seed]), 16))
    snapshot = latest_checkpoint(folder)
    if snapshot:
        module.resume(snapshot)
        log.info("Found %d of %d steps done in %s.", module.step, module.total_steps, folder)
    return snapshot is not None
