"""Running a configuration: training, evaluating and writing the record."""

import copy
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from pytorch_lightning.loggers import Logger

from spreadlab.errors import InputError
from spreadlab.files import write_json
from spreadlab.runs.building import build, locate
from spreadlab.runs.checks import validate
from spreadlab.runs.config import as_dict, compose_choices
from spreadlab.runs.directory import claim
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.runs.identity import (
    overrides_of,
    run_name,
    settings_of,
    shareable_settings,
    stage_folder,
    stage_settings,
)
from spreadlab.runs.migrations import RECORD_FORMAT
from spreadlab.runs.monitoring import build_callbacks, check_optimized_metric
from spreadlab.runs.record import RECORD, RUNS, SAMPLER, code_provenance, read_record
from spreadlab.training.checkpoints import (
    checkpoint_path,
    checkpoints_in,
    load_checkpoint,
    save_checkpoint,
)
from spreadlab.training.devices import Hardware, choose_hardware
from spreadlab.training.distributed import on_rank_zero, rank
from spreadlab.training.fit import Training, fit, try_out
from spreadlab.training.history import write_history
from spreadlab.training.launch import cluster_environment, count_ranks, launch, process_group
from spreadlab.training.loggers import RunLogger, log_history, log_pictures

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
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


def _run(job: Job) -> dict[str, Any]:
    """Run the job on this rank. Only rank 0 writes files, logs and evaluates."""
    # Read the commit now, because the checkout may change during training.
    cfg, folder, code = job.cfg, job.folder, code_provenance()
    experiment = job.experiment()
    training = experiment.training and replace(
        experiment.training, callbacks=build_callbacks(cfg, experiment.training)
    )
    if not training and (cfg.get("callbacks") or cfg.trainer.fast_dev_run or cfg.trainer.profiler):
        raise InputError(f"{cfg.experiment} has no steps for callbacks, a profiler or a fast run.")
    check_optimized_metric(cfg, experiment, training)
    with process_group(experiment.hardware), ExitStack() as stack:
        if training and cfg.trainer.fast_dev_run:
            return {"metrics": try_out(training, cfg)}
        claimed = claim(folder, as_dict(cfg), experiment.fingerprints(), experiment.length_key)
        finished = on_rank_zero(lambda: stack.enter_context(claimed))
        if rank() == 0:
            log.info("%s is already finished." if finished else "Running %s.", folder)
        # A W&B sweep waits for the metrics of each job that it starts, even of a finished one.
        if not finished or "WANDB_SWEEP_ID" in os.environ:
            logger = stack.enter_context(_logging(cfg)) if rank() == 0 else None
            if training:
                _train(training, experiment, job, logger)
            if finished:
                _log_result(logger, read_record(folder / RECORD), folder)
            else:
                on_rank_zero(lambda: _evaluate(experiment, job, logger, code))
        return on_rank_zero(lambda: read_record(folder / RECORD))


def _train(training: Training, experiment: Experiment, job: Job, logger: Logger | None) -> None:
    cfg, folder, hardware = job.cfg, job.folder, experiment.hardware
    if rank() == 0:
        device = "GPU" if hardware.device.type == "cuda" else "CPU"
        ranks = f", on {job.world_size} ranks" if job.world_size > 1 else ""
        log.info("Training on the %s in %s%s.", device, hardware.precision, ranks)
    if (stage := experiment.first_stage) and not on_rank_zero(lambda: checkpoints_in(folder)):
        config, data = as_dict(cfg), {"data": experiment.fingerprints()["data"]}
        shared = stage_folder(folder, config, data, stage.label)

        def hand_over() -> None:
            last = load_checkpoint(checkpoints_in(shared)[-1])
            first = training.module.continue_from(last, shared.name)
            save_checkpoint(checkpoint_path(folder, first["step"]), first)

        with ExitStack() as stack:
            claimed = claim(shared, stage_settings(config), data, wait=True)
            on_rank_zero(lambda: stack.enter_context(claimed))
            fit(replace(stage, label="first stage"), cfg, shared, folder, logger)
            on_rank_zero(hand_over)
    fit(training, cfg, folder, folder, logger)
    if stage := experiment.last_stage():
        # Named by the step, so that an extended run trains it again. Its epochs are not the
        # run's, so they stay out of the logger.
        own = folder / f"{stage.label}-after-{training.module.step}"
        own.mkdir(exist_ok=True)
        fit(stage, cfg, own, own, logger=None)


def _evaluate(
    experiment: Experiment, job: Job, logger: Logger | None, code: dict[str, Any]
) -> None:
    started = time.monotonic()
    outcome = experiment.evaluate(job.folder)
    if outcome.sampler:
        save_checkpoint(job.folder / SAMPLER, {"model": outcome.sampler.state_dict()})
    if outcome.history:
        write_history(job.folder, outcome.history)
        log_history(logger, outcome.history)
    record = _record(job, experiment, outcome, code, time.monotonic() - started)
    write_json(job.folder / RECORD, record)
    _log_result(logger, record, job.folder)


def _record(
    job: Job, experiment: Experiment, outcome: Outcome, code: dict[str, Any], evaluation: float
) -> dict[str, Any]:
    module = experiment.training.module if experiment.training else None
    hardware, parent = module.hardware if module else experiment.hardware, module and module.parent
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
            "hardware": hardware.describe(),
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


def _log_result(logger: Logger | None, record: dict[str, Any], folder: Path) -> None:
    step = record["provenance"]["steps"]
    log_pictures(logger, [folder / name for name in record["pictures"]], step)
    if isinstance(logger, RunLogger):
        logger.log_result(record["metrics"], step)
    elif logger:
        logger.log_metrics(record["metrics"], step)
        logger.finalize("success")


def plan_job(cfg: DictConfig) -> Job:
    defaults = compose_choices(cfg.choices)
    validate(cfg, defaults)
    cfg = copy.deepcopy(cfg)
    world_size = count_ranks(cfg.trainer)
    if not locate(cfg.family).uses_gradients:
        if world_size > 1:
            raise InputError(f"{cfg.experiment} runs in one process. Leave out trainer=ddp.")
        if "optimiser" in cfg or cfg.trainer.gradient_clip_val:
            raise InputError(f"{cfg.experiment} takes no optimiser and no gradient clipping.")
    overrides = overrides_of(cfg, defaults)
    name = run_name(cfg.experiment, cfg.scale, cfg.seed, overrides)
    folder = Path(str(cfg.run_dir or RUNS / name)).expanduser()
    cfg.run_dir = str(folder).replace("${", r"\${")  # for the loggers
    return Job(cfg, overrides, folder, world_size)
