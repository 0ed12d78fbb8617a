"""The command line behind `python run.py` and `spreadlab`."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import (
    HydraException,
    InstantiationException,
    MissingConfigException,
    OverrideParseException,
)
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from spreadlab.errors import SpreadlabError
from spreadlab.runs.config import (
    CONFIG_MODULE,
    CONFIG_NAME,
    as_dict,
    compose,
    flatten,
    searching,
    with_choices,
)
from spreadlab.runs.record import RECORD
from spreadlab.runs.signals import Interrupted, pass_on_to_submitit
from spreadlab.runs.validation import unknown_key

log = logging.getLogger(__name__)


def run_job(cfg: DictConfig) -> None:
    """One run: the whole command, or one job of a sweep, wherever its launcher has sent it."""
    hydra_cfg = HydraConfig.get()
    cfg = with_choices(cfg, hydra_cfg.runtime.choices)
    # These take seconds, for which --help and a mistyped name need not wait.
    import torch

    from spreadlab.runs.train import train

    # Adam's moments for a dead ReLU decay into denormals, which are slow on many CPUs. The switch
    # is for the whole process, so it is made here and not in the library.
    torch.set_flush_denormal(True)
    try:
        with searching(*hydra_cfg.searchpath):
            run = train(cfg)
    except Interrupted as interruption:
        pass_on_to_submitit(interruption)
        # Hydra would take any other exception for this job's failure: it would start the sweep's
        # next job, or report a pre-empted one that SLURM is about to run again.
        sys.exit(f"Error: {interruption}")
    except Exception as error:
        if hydra_cfg.mode == RunMode.MULTIRUN:  # the list at the sweep's end has only messages
            log.error("Error: %s", error, exc_info=not isinstance(error, SpreadlabError | OSError))
        raise
    for name, value in run.record["metrics"].items():
        log.info("%-20s %.6g", name, value)
    for notice in run.record.get("notices", []):
        log.warning("%s", notice)
    log.info("Record: %s", run.folder / RECORD)
    for picture in reversed(run.record["pictures"]):
        log.info("Picture: %s", run.folder / picture)


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, and they are worded here
    with reporting_errors():
        hydra.main(f"pkg://{CONFIG_MODULE}", CONFIG_NAME, version_base="1.3")(run_job)()


@contextmanager
def reporting_errors(
    interrupted: str = "Interrupted. Give the same command again to resume.",
    progress: TextIO | None = None,
) -> Iterator[None]:
    """For every command: progress as plain lines, and a mendable failure as a line and exit 1."""
    logging.basicConfig(format="%(message)s", stream=progress or sys.stdout)
    logging.getLogger("spreadlab").setLevel(logging.INFO)
    try:
        yield
    except InstantiationException:  # a fault in the code that it called: show where
        raise
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(f"Error: {_explain(error)}")
    except (SpreadlabError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(interrupted)


def _explain(error: Exception) -> str:
    message = str(error).strip()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return f"There is no {group} called {name}. Choose one of: {', '.join(error.options)}."
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read the argument {error.override}. Write KEY=VALUE, and quote a value that "
            """has special characters twice: 'data.root="my data (1)"'."""
        )
    # Hydra's advice here is to add the key with a plus sign, after which nothing would read it.
    if key := re.match(r"Could not override '(.+?)'", message):
        return str(unknown_key(key[1], _known_keys()))
    return message.partition("\n")[0]


def _known_keys() -> list[str]:
    """The settings of the experiment that the command names, if it names one."""
    chosen = [word for word in sys.argv if re.fullmatch(r"experiment=\w+", word)]
    try:
        return list(flatten(as_dict(compose(chosen))))
    except (SpreadlabError, HydraException):
        return []
