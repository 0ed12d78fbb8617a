"""The command line behind `python run.py` and `spreadlab`."""

import argparse
import logging
import os
import sys

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from spreadlab.commands.errors import reporting_errors
from spreadlab.commands.help import help_text
from spreadlab.errors import SpreadlabError
from spreadlab.runs.config import CONFIG_MODULE, CONFIG_NAME, compose, quote_paths, searching
from spreadlab.runs.record import RECORD
from spreadlab.training.signals import Interrupted, pass_on_to_submitit

log = logging.getLogger(__name__)


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # make Hydra raise its errors, for `reporting_errors`
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flags in (["--help", "-h"], ["--resolve"], ["--multirun", "-m"]):
        parser.add_argument(*flags, action="store_true")
    for flags in (["--cfg", "-c"], ["--package", "-p"], ["--config-dir", "-cd"]):
        parser.add_argument(*flags)
    options, overrides = parser.parse_known_args()
    sweep = options.multirun or "hydra.mode=MULTIRUN" in overrides
    sys.argv[1:] = quote_paths(sys.argv[1:], sweep)
    with reporting_errors():
        if not options.help and options.cfg != "job":
            if sweep:
                from hydra_plugins.spreadlab_sweeps import adapt_optuna

                adapt_optuna()
            hydra.main(f"pkg://{CONFIG_MODULE}", CONFIG_NAME, version_base="1.3")(run_job)()
            return
        # Hydra's own --help and --cfg would show the config before the scale is applied.
        with searching(*filter(None, [options.config_dir])):
            if options.help:
                print(help_text())
            else:
                cfg = compose([word for word in overrides if not word.startswith("-")])
                shown = OmegaConf.select(cfg, options.package or "")
                print(OmegaConf.to_yaml(shown, resolve=options.resolve), end="")


def run_job(_: DictConfig) -> float | None:
    """Run one job, alone or in a sweep, and return its `optimized_metric` if it has one."""
    hydra_cfg = HydraConfig.get()
    with searching(*hydra_cfg.searchpath):
        cfg = compose(hydra_cfg.overrides.task)
        # Imported late, so that --help and a mistyped name do not wait seconds for them.
        from spreadlab.runs.train import train
        from spreadlab.training.devices import tune_process

        tune_process()
        try:
            run = train(cfg)
        except Interrupted as interruption:
            pass_on_to_submitit(interruption)
            # Hydra would take any other exception for this job's failure: it would start the
            # sweep's next job, or report a pre-empted one that SLURM is about to run again.
            sys.exit(f"Error: {interruption}")
        except Exception as error:
            # The sweep's final list of failures has no tracebacks, so log this one now.
            if hydra_cfg.mode == RunMode.MULTIRUN:
                is_mendable = isinstance(error, SpreadlabError | OSError)
                log.error("Error: %s", error, exc_info=not is_mendable)
            raise
    for name, value in run.record["metrics"].items():
        log.info("%-20s %.6g", name, value)
    if not cfg.trainer.fast_dev_run:
        log.info("Record: %s", run.folder / RECORD)
        for picture in reversed(run.record["pictures"]):
            log.info("Picture: %s", run.folder / picture)
    for notice in run.record.get("notices", []):
        log.warning("%s", notice)
    name = cfg.optimized_metric
    return run.metric(name) if name else None
