"""`trainer=ddp` with real processes, on gloo."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch

from spreadlab.data.batches import BatchStream
from spreadlab.delta_vae.module import DeltaVAEModule
from spreadlab.errors import InputError
from spreadlab.runs.callbacks import Interrupted
from spreadlab.runs.checkpoints import latest_checkpoint
from spreadlab.runs.config import compose
from spreadlab.runs.job import plan_job
from spreadlab.runs.team import LostContact
from spreadlab.runs.train import train

# What torchrun starts: a sweep, in which each process notes what it ended with and what it scored.
WATCHED_SWEEP = """
import os, torch
from spreadlab import cli
from spreadlab.metrics.inception import InceptionFeatures
from spreadlab.runs import train
from spreadlab.runs.team import Team

rank, seen = os.environ["RANK"], {"scored": 0, "ends": []}
fit = train.fit

def watched_fit(module, *arguments, **named):
    fit(module, *arguments, **named)
    seen["ends"].append((module.state_dict(), torch.rand(3), len(module.batches[0])))

def row_sums(self, pixels, label):
    seen["scored"] += len(pixels)
    return pixels.sum(axis=(2, 3), dtype="float32")

train.fit, InceptionFeatures.__call__ = watched_fit, row_sums
cli.main()

import torch.distributed as dist
dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=int(rank), world_size=2)
torch.manual_seed(0)
network, batch = torch.nn.Linear(3, 1), torch.randn(5, 3)
own = batch[int(rank)::2]
loss = network(own).square().mean()
loss.backward()
measured = loss.detach()
Team(int(rank), 2).pool(network, measured, len(own) / 5)
whole = network(batch).square().mean()
seen["pooled"] = (measured, network.weight.grad)
seen["whole"] = (whole.detach(), torch.autograd.grad(whole, network.weight)[0])
torch.save(seen, f"seen{rank}.pt")
"""


@pytest.mark.processes
def test_a_sweep_under_torchrun(tiny_arguments, inception_weights, tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED_SWEEP)
    fid = ["fid.enabled=true", f"fid.weights={inception_weights}", "fid.samples=7"]
    arguments = tiny_arguments("celeba_learned_spread", "trainer=ddp", "seed=0,1", *fid)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, *rendezvous, "watched.py", "--multirun", *arguments], check=True)

    leader, follower = (torch.load(tmp_path / f"seen{rank}.pt") for rank in (0, 1))
    assert len(leader["ends"]) == 4  # two stages of two jobs
    for ours, theirs in zip(leader["ends"], follower["ends"], strict=True):
        torch.testing.assert_close(ours[0], theirs[0], atol=0, rtol=0)
        assert not torch.equal(ours[1], theirs[1])
        assert (ours[2], theirs[2]) == (3, 2)
    # Each job's 7 samples; and once, the 3 references and the floor's 7.
    assert (leader["scored"], follower["scored"]) == (2 * 7 + 3 + 7, 0)
    for seen in (leader, follower):
        torch.testing.assert_close(seen["pooled"], seen["whole"])
    records = [json.loads(path.read_text()) for path in tmp_path.rglob("result.json")]
    assert sorted(record["seed"] for record in records) == [0, 1]
    assert {record["provenance"]["hardware"]["processes"] for record in records} == {2}


@pytest.mark.processes
def test_a_team_that_loses_a_process_and_is_stopped_ends_as_an_unbroken_one(tiny, monkeypatch):
    arguments = "mnist_learned_covariance", "trainer=ddp", "checkpoint.every_epochs=1"
    unbroken = train(tiny(*arguments, "run_dir=unbroken/run"))
    followers, start, advance = [], subprocess.Popen, DeltaVAEModule.advance

    def watched_start(command, **named):
        process = start(command, **named)
        followers.extend([process] if "spreadlab.runs.follower" in command else [])
        return process

    actions = {
        7: lambda: followers[-1].kill(),
        13: lambda: followers[-1].send_signal(signal.SIGTERM),
    }
    monkeypatch.setattr(subprocess, "Popen", watched_start)
    monkeypatch.setattr(
        DeltaVAEModule, "advance", lambda m: actions.pop(m.step, lambda: None)() or advance(m)
    )
    with pytest.raises(LostContact):
        train(tiny(*arguments))
    with pytest.raises(Interrupted, match="SIGTERM"):
        train(tiny(*arguments))
    resumed = train(tiny(*arguments))
    assert all(process.poll() is not None for process in followers)
    ends = [latest_checkpoint(run.folder) for run in (unbroken, resumed)]
    torch.testing.assert_close(*(end["weights"] for end in ends), atol=0, rtol=0)
    assert ends[0]["history"] == ends[1]["history"]


def test_the_parts_of_a_batch_make_up_the_whole():
    pixels = torch.arange(30, dtype=torch.uint8).view(30, 1, 1, 1).numpy()
    whole = BatchStream(pixels, 10, 0, torch.device("cpu"))
    parts = [BatchStream(pixels, 10, 0, torch.device("cpu"), rank, 4) for rank in range(4)]
    assert [part.share for part in parts] == [0.3, 0.3, 0.2, 0.2]
    for step in range(7):
        together = torch.cat([part[step] for part in parts])
        assert sorted(together.flatten()) == sorted(whole[step].flatten())


def test_the_number_of_processes_is_part_of_a_runs_name(tiny):
    choices = [[], ["trainer=ddp"], ["trainer=ddp", "trainer.devices=2"]]
    choices.append(["trainer=ddp", "trainer.devices=3"])
    alone, auto, two, three = (plan_job(tiny("sbn_vimco", *extra)).folder for extra in choices)
    assert auto == two and len({alone, two, three}) == 3


def test_a_batch_script_is_one_process_and_a_step_is_its_tasks(tiny, monkeypatch):
    allocation = {"SLURM_NTASKS": 8, "SLURM_NTASKS_PER_NODE": 4, "SLURM_PROCID": 5}
    monkeypatch.setattr(os, "environ", os.environ | {k: str(v) for k, v in allocation.items()})
    assert plan_job(tiny("sbn_vimco", "trainer=ddp")).team.size == 2
    os.environ.update(SLURM_STEP_NUM_TASKS="8", SLURM_STEP_NUM_NODES="2", SLURM_LOCALID="1")
    job = plan_job(tiny("sbn_vimco", "trainer=ddp"))
    assert (job.team.rank, job.team.size, job.team.local_rank) == (5, 8, 1)
    assert (job.cfg.trainer.devices, job.cfg.trainer.num_nodes) == (4, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("experiment=ica_spread_em", "runs in one process"),
        ("experiment=sbn_vimco schedule.batch_size=3", "fewer than two"),
        ("experiment=sbn_vimco trainer.num_nodes=2", "srun"),
        ("experiment=sbn_vimco trainer.devices=0", "trainer.devices is 0"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        train(compose([*arguments.split(), "scale=demo", "trainer=ddp", "trainer.accelerator=cpu"]))
