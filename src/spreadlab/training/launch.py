"""Starting a run's ranks with `elastic_launch`, or joining those of srun or torchrun."""

import itertools
import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher import LaunchConfig, elastic_launch

from spreadlab.errors import InputError, SpreadlabError, require_count
from spreadlab.training.devices import Hardware
from spreadlab.training.distributed import RankFailed, naming_lost_ranks
from spreadlab.training.signals import STOP_SIGNALS, Interrupted, listening

if TYPE_CHECKING:
    from pytorch_lightning.plugins.environments import ClusterEnvironment

log = logging.getLogger(__name__)

CPU_RANKS = 2
# The other ranks wait while rank 0 evaluates, or while it waits for a first stage. gloo notices at
# once when a process dies, so a long timeout hides no failure.
TIMEOUT = timedelta(days=7)

Result = TypeVar("Result")
_groups = itertools.count()


def cluster_environment() -> "ClusterEnvironment | None":
    """Return the environment of torchrun or srun, if one started this process as a rank."""
    from pytorch_lightning.plugins.environments import TorchElasticEnvironment

    from spreadlab.training.lightning_internals import SrunEnvironment

    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    # Count the step's tasks. A batch script sees the allocation's count, but is only one process.
    return SrunEnvironment() if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 else None


def count_ranks(trainer: Any) -> int:
    """Return the world size, and replace `auto` in `trainer` by the actual numbers.

    Results depend on those numbers, so they must be among the run's settings.
    """
    if "devices" not in trainer:
        return 1
    if environment := cluster_environment():
        started = environment.world_size()
        nodes = int(os.environ.get("GROUP_WORLD_SIZE") or os.environ["SLURM_STEP_NUM_NODES"])
        _fill_in(trainer, num_nodes=nodes, devices=started // nodes)
        if trainer.devices * trainer.num_nodes != started:
            raise InputError(
                f"trainer.devices={trainer.devices} and trainer.num_nodes={trainer.num_nodes} do "
                f"not make the {started} processes that were started. Set both to auto."
            )
        return started
    gpus = 0 if trainer.accelerator == "cpu" else torch.cuda.device_count()
    _fill_in(trainer, num_nodes=1, devices=gpus or CPU_RANKS)
    if trainer.num_nodes > 1 or int(os.environ.get("SLURM_STEP_NUM_NODES", 1)) > 1:
        raise InputError(
            "Several nodes need a process started for each device: by srun, by torchrun, or with "
            "hydra/launcher=slurm hydra.launcher.nodes=N hydra.launcher.tasks_per_node=GPUS."
        )
    if 0 < gpus < trainer.devices:
        raise InputError(f"trainer.devices is {trainer.devices}, but PyTorch finds {gpus} GPUs.")
    return trainer.devices


def launch(work: Callable[[], Result], ranks: int) -> Result:
    """Run `work` in each of `ranks` new processes. Return rank 0's result, or raise a rank's error.

    The processes are sent `work` itself. Lightning's launcher would give them the command line, and
    each would then repeat a whole sweep.
    """
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    # `listening` is here only to restore the signal handlers, which `elastic_launch` does not.
    with tempfile.TemporaryDirectory() as scratch, listening(lambda *_: None):
        folder, threads = Path(scratch), max(1, torch.get_num_threads() // ranks)
        (folder / "work").write_bytes(pickle.dumps((sys.path, threads, pickle.dumps(work))))
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=ranks,
            run_id=folder.name,
            rdzv_backend="c10d",
            rdzv_endpoint="127.0.0.1:0",
            local_addr="127.0.0.1",
            max_restarts=0,
            logs_specs=DefaultLogsSpecs(scratch),
            signals_to_handle=",".join(number.name for number in STOP_SIGNALS),
        )
        failure: Exception = RankFailed("A rank has ended. Give the same command again to resume.")
        received = []
        try:
            worker = ["-u", "-m", "spreadlab.training.worker", scratch, str(os.getpid())]
            elastic_launch(config, sys.executable)(*worker)
        except SignalException as stop:
            received = [stop.sigval]
            failure = Interrupted("Stopped. Give the same command again to resume.", received)
        except ChildFailedError:
            pass
        outcomes = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("outcome-*"))]
    # Prefer the error that a rank raised itself to the others' reports that they lost that rank.
    for outcome in outcomes:
        if isinstance(outcome, Exception) and not isinstance(outcome, RankFailed):
            raise outcome
    if received or len(outcomes) < ranks or isinstance(outcomes[0], RankFailed):
        raise failure
    return outcomes[0]


@contextmanager
def process_group(hardware: Hardware) -> Iterator[None]:
    """Connect the ranks for one job. `DDPStrategy` then finds the group in place."""
    if hardware.world_size == 1 or not (environment := cluster_environment()):
        yield
        return
    rank, size = environment.global_rank(), environment.world_size()
    store = _store(environment.main_address, environment.main_port, rank, size)
    dist.init_process_group(
        # Use NCCL only for gradients, because it cannot wait long or detect a dead process.
        "cpu:gloo,cuda:nccl" if hardware.device.type == "cuda" else "gloo",
        store=dist.PrefixStore(f"job{next(_groups)}", store),  # a sweep's jobs share the store
        rank=rank,
        world_size=size,
        timeout=TIMEOUT,
    )
    try:
        with naming_lost_ranks():
            yield
    except Exception as error:
        is_on_every_rank = isinstance(error, SpreadlabError) and not isinstance(error, RankFailed)
        if hardware.device.type == "cuda" and not is_on_every_rank:
            # The others may be waiting for gradients, and NCCL would block until they arrive.
            log.exception("Error: Rank %d failed. Give the same command again to resume.", rank)
            logging.shutdown()
            os._exit(1)
        raise
    finally:
        dist.destroy_process_group()


def _fill_in(trainer: Any, **found: int) -> None:
    for key, value in found.items():
        if trainer[key] == "auto":
            trainer[key] = value
        require_count(f"trainer.{key}", trainer[key])


@cache
def _store(address: str, port: int, rank: int, size: int) -> dist.Store:
    store, *_ = next(dist.rendezvous(f"tcp://{address}:{port}", rank, size))
    store.set_timeout(TIMEOUT)
    return dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
