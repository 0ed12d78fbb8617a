"""Starting a run's processes, or joining those that srun or torchrun has started."""

import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path

import torch
import torch.distributed as dist
from omegaconf import DictConfig
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from spreadlab.errors import InputError, require_count
from spreadlab.runs.team import LostContact, Team

CPU_PROCESSES = 2
# The others wait while the leader evaluates, or waits for a first stage. gloo notices at once when
# a process dies, so a long limit hides nothing.
PATIENCE = timedelta(days=7)
LINES_OF_OUTPUT_SHOWN = 12

_runs_joined = itertools.count()


def plan_team(trainer: DictConfig) -> Team:
    """This process's place. Results depend on the numbers, so they replace `auto` in `trainer`."""
    if "devices" not in trainer:
        return Team()
    if launcher := _launcher():
        team = Team(launcher.global_rank(), launcher.world_size(), launcher.local_rank())
        nodes = int(os.environ.get("GROUP_WORLD_SIZE") or os.environ["SLURM_STEP_NUM_NODES"])
        _fill_in(trainer, num_nodes=nodes, devices=team.size // nodes)
        if trainer.devices * trainer.num_nodes != team.size:
            raise InputError(
                f"trainer.devices={trainer.devices} and trainer.num_nodes={trainer.num_nodes} do "
                f"not make the {team.size} processes that were started. Set both to auto."
            )
        return team
    gpus = 0 if trainer.accelerator == "cpu" else torch.cuda.device_count()
    _fill_in(trainer, num_nodes=1, devices=gpus or CPU_PROCESSES)
    if trainer.num_nodes > 1 or int(os.environ.get("SLURM_STEP_NUM_NODES", 1)) > 1:
        raise InputError(
            "Several nodes need a process started for each device: by srun, by torchrun, or with "
            "hydra/launcher=slurm hydra.launcher.nodes=N hydra.launcher.tasks_per_node=GPUS."
        )
    if 0 < gpus < trainer.devices:
        raise InputError(f"trainer.devices is {trainer.devices}, but PyTorch finds {gpus} GPUs.")
    return Team(size=trainer.devices)


@contextmanager
def assembled(team: Team, work: Callable[[Team], object]) -> Iterator[None]:
    """Connect `team`. If this process is alone so far, start the others, each to do `work`."""
    if team.size == 1:
        yield
    elif launcher := _launcher():
        store = _launchers_store(launcher.main_address, launcher.main_port, team.rank, team.size)
        # The jobs of a sweep share these processes, and each needs a group of its own.
        with connected(team, dist.PrefixStore(f"run{next(_runs_joined)}", store)):
            yield
    else:
        with _followers(team, work):
            yield


@contextmanager
def connected(team: Team, store: dist.Store) -> Iterator[None]:
    dist.init_process_group(
        "gloo", store=store, rank=team.rank, world_size=team.size, timeout=PATIENCE
    )
    try:
        yield
    finally:
        dist.destroy_process_group()


def _launcher() -> ClusterEnvironment | None:
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    # Of the step: a batch script sees the allocation's number of tasks, and is only one process.
    return SLURMEnvironment() if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 else None


def _fill_in(trainer: DictConfig, **found: int) -> None:
    for key, value in found.items():
        if trainer[key] == "auto":
            trainer[key] = value
        require_count(f"trainer.{key}", trainer[key])


@cache
def _launchers_store(address: str, port: int, rank: int, size: int) -> dist.Store:
    store, *_ = next(dist.rendezvous(f"tcp://{address}:{port}", rank, size))
    store.set_timeout(PATIENCE)
    return dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)


@contextmanager
def _followers(team: Team, work: Callable[[Team], object]) -> Iterator[None]:
    """They are sent `work` itself. Given the command line, each would repeat a whole sweep."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spreadlab-")))
        output = stack.enter_context((scratch / "output").open("ab"))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(max(1, torch.get_num_threads() // team.size))
        environment = os.environ | {
            "OMP_NUM_THREADS": str(torch.get_num_threads()),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        processes = []
        for rank in range(1, team.size):
            orders = scratch / f"orders-{rank}"
            orders.write_bytes(pickle.dumps((Team(rank, team.size, rank), scratch / "store", work)))
            process = subprocess.Popen(
                [sys.executable, "-m", "spreadlab.runs.follower", orders],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environment,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        try:
            store = dist.FileStore(str(scratch / "store"), team.size)
            while store.add("arrived", 0) < len(processes):
                if any(process.poll() is not None for process in processes):
                    raise LostContact("One of this run's processes could not start.")
                time.sleep(0.05)
            with connected(team, store):
                yield
        except LostContact as error:
            lines = (scratch / "output").read_text(errors="replace").splitlines()
            raise LostContact("\n".join([str(error), *lines[-LINES_OF_OUTPUT_SHOWN:]])) from error
