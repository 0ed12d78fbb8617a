"""Running a configuration: training, evaluating and writing the record."""

from __future__ import annotations

import copy
import csv
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from spreadlab.errors import InputError
from spreadlab.files import read_mapping, user_path, write_json
from spreadlab.runs.building import build, locate
from spreadlab.runs.checks import build_callbacks, check_optimized_metric, validate
from spreadlab.runs.config import as_dict, compose_choices
from spreadlab.runs.directory import claim
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.runs.identity import (
    overrides_of,
    run_name,
    settings_of,
    shareable_settings,
    stage_fingerprints,
    stage_folder,
    stage_settings,
)
from spreadlab.runs.own_code import source_fingerprints
from spreadlab.runs.record import (
    FINGERPRINTS,
    RECORD,
    RECORD_FORMAT,
    RUNS,
    SAMPLER,
    code_provenance,
    read_record,
)
from spreadlab.training.checkpoints import (
    checkpoint_path,
    checkpoints_in,
    load_checkpoint,
    save_checkpoint,
)
from spreadlab.training.devices import Hardware, choose_hardware
from spreadlab.training.distributed import on_rank_zero, rank
from spreadlab.training.history import (
    HISTORY,
    RunLogger,
    log_history,
    log_pictures,
    log_result,
    write_history,
)
from spreadlab.training.launch import cluster_environment, count_ranks, launch, process_group

if TYPE_CHECKING:  # Lightning is imported only once the settings and inputs have been checked
    from pytorch_lightning.loggers import Logger

    from spreadlab.training.fit import Training

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A configuration that has been checked and named, and no longer needs Hydra."""

    cfg: DictConfig
    overrides: dict[str, Any]
    folder: Path
    world_size: int

    def hardware(self) -> Hardware:
        trainer, environment = self.cfg.trainer, self.world_size > 1 and cluster_environment()
        return choose_hardware(
            **{key: trainer[key] for key in ("accelerator", "precision", "compile", "capture")},
            world_size=self.world_size,
            local_rank=environment.local_rank() if environment else 0,
        )

    def experiment(self) -> Experiment:
        """Check the inputs, and build the family's parts on this process's device."""
        return locate(self.cfg.family)(self.cfg, self.hardware())


@dataclass(frozen=True)
class FinishedRun:
    """The result of `train`.

    Attributes:
        folder: The run directory. A `fast_dev_run` does not write it.
        record: The content of its `result.json`. After a `fast_dev_run`, it has only `metrics`.
    """

    folder: Path
    record: dict[str, Any]

    def metric(self, name: str) -> float:
        """Find a number that a search can optimise.

        Arguments:
            name: The name of a metric of the record, or of a column of `history.csv`.

        Returns:
            The metric, or else the column's last value.
        """
        if name in (metrics := self.record["metrics"]):
            return metrics[name]
        with (self.folder / HISTORY).open() as file:
            values = [row[name] for row in csv.DictReader(file) if row.get(name)]
        if not values:
            raise InputError(f"{self.folder} has no {name}. Its metrics are: {', '.join(metrics)}.")
        return float(values[-1])


def train(cfg: DictConfig) -> FinishedRun:
    """Train and evaluate a run, as `run.py` does.

    An interrupted run is resumed. A finished one is returned without training.

    Arguments:
        cfg: A configuration from `spreadlab.runs.config.compose`.

    Returns:
        The run's `folder` and `record`.
    """
    job = plan_job(cfg)
    if job.world_size > 1 and not cluster_environment():
        return FinishedRun(job.folder, launch(partial(_run, job), job.world_size))
    return FinishedRun(job.folder, _run(job))


def plan_job(cfg: DictConfig) -> Job:
    if "fid" in cfg.get("callbacks", {}) and "fid" not in cfg:
        raise InputError(f"callbacks=fid is for a δ-VAE, which {cfg.experiment} does not train.")
    defaults = compose_choices(cfg.choices)
    validate(as_dict(cfg), as_dict(defaults))
    cfg = copy.deepcopy(cfg)
    world_size = count_ranks(cfg.trainer)
    if not locate(cfg.family).uses_gradients:
        if world_size > 1:
            raise InputError(f"{cfg.experiment} runs in one process. Leave out trainer=ddp.")
        if "optimiser" in cfg or cfg.trainer.gradient_clip_val:
            raise InputError(f"{cfg.experiment} takes no optimiser and no gradient clipping.")
    overrides = overrides_of(cfg, defaults)
    name = run_name(cfg.experiment, cfg.scale, cfg.seed, overrides)
    folder = user_path(cfg.run_dir or RUNS / name)
    cfg.run_dir = str(folder).replace("${", r"\${")  # for the loggers
    return Job(cfg, overrides, folder, world_size)


def _run(job: Job) -> dict[str, Any]:
    """Run the job on this rank. Only rank 0 writes files, logs and evaluates."""
    # Read the commit now, because the checkout may change during training.
    cfg, folder, code = job.cfg, job.folder, code_provenance()
    experiment = job.experiment()
    if training := experiment.training():
        training = replace(training, callbacks=build_callbacks(cfg, training))
    elif cfg.get("callbacks") or cfg.trainer.fast_dev_run or cfg.trainer.profiler:
        raise InputError(f"{cfg.experiment} has no steps for callbacks, a profiler or a fast run.")
    check_optimized_metric(cfg, experiment, training)
    fingerprints = experiment.fingerprints() | source_fingerprints(settings_of(cfg))
    with process_group(experiment.hardware), ExitStack() as stack:
        if training and cfg.trainer.fast_dev_run:
            from spreadlab.training.fit import fit_in_memory

            return {"metrics": fit_in_memory(training, cfg.trainer)}
        claimed = claim(folder, as_dict(cfg), fingerprints, experiment.length_key)
        finished = on_rank_zero(lambda: stack.enter_context(claimed))
        if rank() == 0:
            log.info("%s is already finished." if finished else "Running %s.", folder)
        # A W&B sweep waits for the metrics of each job that it starts, even of a finished one.
        if not finished or "WANDB_SWEEP_ID" in os.environ:
            has_logger = rank() == 0 and cfg.logger._target_
            logger = stack.enter_context(_logging(cfg)) if has_logger else None
            if training:
                _train(training, experiment, job, logger)
            if not finished:
                on_rank_zero(lambda: _evaluate(experiment, training, job, logger, code))
            if logger:
                record = read_record(folder / RECORD)
                steps = record["provenance"]["steps"]
                log_pictures(logger, [folder / name for name in record["pictures"]], steps)
                log_result(logger, record["metrics"], steps)
        return on_rank_zero(lambda: read_record(folder / RECORD))


def _train(training: Training, experiment: Experiment, job: Job, logger: Logger | None) -> None:
    from spreadlab.training.fit import fit

    cfg, folder, hardware = job.cfg, job.folder, experiment.hardware
    if rank() == 0:
        device = "GPU" if hardware.device.type == "cuda" else "CPU"
        ranks = f", on {job.world_size} ranks" if job.world_size > 1 else ""
        compiling = " Compiling can take a few minutes first." if hardware.compile else ""
        log.info("Training on the %s in %s%s.%s", device, hardware.precision, ranks, compiling)
    if (stage := experiment.first_stage()) and not on_rank_zero(lambda: checkpoints_in(folder)):
        config, stored = as_dict(cfg), on_rank_zero(lambda: read_mapping(folder / FINGERPRINTS))
        shared = stage_folder(folder, config, stored, stage.label)
        epochs_after = (training.epochs - stage.epochs) * training.step_cost

        def hand_over() -> None:
            last = load_checkpoint(checkpoints_in(shared)[-1])
            first = training.module.continue_from(last, shared.name)
            save_checkpoint(checkpoint_path(folder, first["step"]), first)

        with ExitStack() as stack:
            identity = stage_settings(config), stage_fingerprints(config, stored)
            on_rank_zero(lambda: stack.enter_context(claim(shared, *identity, wait=True)))
            stage = replace(stage, label="first stage", epochs_after=epochs_after)
            fit(stage, cfg, shared, folder, logger)
            on_rank_zero(hand_over)
    fit(training, cfg, folder, folder, logger)
    if stage := experiment.last_stage():
        # Named by the step, so that an extended run trains it again. Its epochs are not the
        # run's, so they stay out of the logger.
        own = folder / f"{stage.label}-after-{training.module.step}"
        own.mkdir(exist_ok=True)
        fit(stage, cfg, own, own, logger=None)


def _evaluate(
    experiment: Experiment,
    training: Training | None,
    job: Job,
    logger: Logger | None,
    code: dict[str, Any],
) -> None:
    started = time.monotonic()
    outcome = experiment.evaluate(job.folder)
    if outcome.sampler:
        save_checkpoint(job.folder / SAMPLER, {"model": outcome.sampler.state_dict()})
    if outcome.history:
        write_history(job.folder, outcome.history)
        log_history(logger, outcome.history)
    module, seconds = training and training.module, time.monotonic() - started
    write_json(
        job.folder / RECORD, _record(job, module, experiment.hardware, outcome, code, seconds)
    )


def _record(
    job: Job,
    module: Any,
    hardware: Hardware,
    outcome: Outcome,
    code: dict[str, Any],
    evaluation: float,
) -> dict[str, Any]:
    parent = module and module.parent
    fast_steps = module.fast_steps if module else {"compiled": 0, "captured": 0}
    seconds = {
        "first_stage": parent["seconds"] if parent else 0.0,
        "training": module.seconds if module else 0.0,
        "evaluation": evaluation,
    }
    seconds["total"] = sum(seconds.values())
    return {
        "format": RECORD_FORMAT,
        **{key: job.cfg[key] for key in ("experiment", "scale", "seed")},
        "metrics": outcome.metrics,
        "tables": outcome.tables,
        "notices": outcome.notices,
        "provenance": {
            **code,
            "hardware": hardware.describe() | {name: n > 0 for name, n in fast_steps.items()},
            "fast_steps": fast_steps,
            "precision": "+".join(module.precisions) if module else hardware.precision,
            "parent": parent["name"] if parent else None,
            "steps": module.step if module else 0,
            **outcome.provenance,
            "wall_seconds": {part: round(value, 1) for part, value in seconds.items()},
        },
        "checkpoint": checkpoint_path(job.folder, module.step).name if module else None,
        "sampler": SAMPLER if outcome.sampler else None,
        "pictures": [path.name for path in outcome.pictures],
        "settings": settings_of(job.cfg),
        "overrides": job.overrides,
    }


@contextmanager
def _logging(cfg: DictConfig) -> Iterator[Logger]:
    logger, succeeded = build(cfg.logger), False
    try:
        logger.log_hyperparams(shareable_settings(as_dict(cfg)))
        yield logger
        succeeded = True
    finally:
        if isinstance(logger, RunLogger):
            logger.close(succeeded)
