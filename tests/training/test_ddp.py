"""`trainer=ddp` with real processes, on gloo."""

import json
import os
import subprocess
import sys
from subprocess import PIPE, STDOUT

import psutil
import pytest
import torch

import spreadlab
from spreadlab.data.modules import BatchStream
from spreadlab.errors import InputError
from spreadlab.runs.config import compose
from spreadlab.runs.train import plan_job, train
from spreadlab.training.launch import cluster_environment

# What torchrun starts: a sweep, in which each rank notes what it ended with and what it scored.
WATCHED_SWEEP = """
import os, torch
from spreadlab.commands.train import main
from spreadlab.delta_vae import DeltaVAEModule
from spreadlab.metrics.inception import InceptionFeatures

seen = {"scored": 0, "ends": [], "steps": []}
descend = DeltaVAEModule.descend

def watched_descend(module, loss, optimiser):
    parameter = optimiser.param_groups[0]["params"][-1]
    (own,) = torch.autograd.grad(loss, parameter, retain_graph=True)
    seen["steps"].append([own])
    descend(module, loss, optimiser)

def note_gradient(module, optimiser):
    seen["steps"][-1].append(optimiser.param_groups[0]["params"][-1].grad.clone())

def note_end(module):
    weights = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    strategy, stream = type(module.trainer.strategy).__name__, module.trainer.datamodule.stream
    seen["ends"].append((weights, torch.rand(3), len(stream[0]), strategy))

def row_sums(self, pixels, label):
    seen["scored"] += len(pixels)
    return pixels.sum(axis=(2, 3), dtype="float32")

DeltaVAEModule.descend, DeltaVAEModule.on_before_optimizer_step = watched_descend, note_gradient
DeltaVAEModule.on_train_end, InceptionFeatures.__call__ = note_end, row_sums
main()
torch.save(seen, f"seen{os.environ['RANK']}.pt")
"""


@pytest.mark.processes
def test_a_sweep_under_torchrun(tiny_arguments, inception_weights, tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED_SWEEP)
    fid = ["fid.enabled=true", f"fid.weights={inception_weights}", "fid.samples=7"]
    arguments = tiny_arguments("celeba_learned_spread", "trainer=ddp", "seed=0,1", *fid)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, *rendezvous, "watched.py", "--multirun", *arguments], check=True)

    first, second = (torch.load(tmp_path / f"seen{rank}.pt") for rank in (0, 1))
    assert len(first["ends"]) == 4  # two stages of two jobs
    for ours, theirs in zip(first["ends"], second["ends"], strict=True):
        torch.testing.assert_close(ours[0], theirs[0], atol=0, rtol=0)
        assert not torch.equal(ours[1], theirs[1])
        assert (ours[2:], theirs[2:]) == ((3, "DDPStrategy"), (2, "DDPStrategy"))
    # In both phases, the step takes the gradient of the whole batch of five.
    assert len(first["steps"]) == 2 * (6 + 2 * 6)
    for (ours, taken), (theirs, _) in zip(first["steps"], second["steps"], strict=True):
        torch.testing.assert_close(taken, 0.6 * ours + 0.4 * theirs, rtol=1e-4, atol=1e-3)
    # Each job's 7 samples; and once, the 3 references and the floor's 7.
    assert (first["scored"], second["scored"]) == (2 * 7 + 3 + 7, 0)
    records = [json.loads(path.read_text()) for path in tmp_path.rglob("result.json")]
    assert sorted(record["seed"] for record in records) == [0, 1]
    assert {record["provenance"]["hardware"]["processes"] for record in records} == {2}


@pytest.mark.processes
def test_a_launched_run_that_is_stopped_and_killed_ends_as_an_unbroken_one(
    tiny, tiny_arguments, tmp_path, assert_same_run
):
    settings = "sbn_vimco", "trainer=ddp", "schedule.steps_per_epoch=30", "schedule.epochs=10"
    unbroken = train(tiny(*settings, "run_dir=unbroken"))
    command = [sys.executable, "-u", "-m", "spreadlab", *tiny_arguments(*settings, "run_dir=run")]

    def output_after(stop):
        with subprocess.Popen(command, stdout=PIPE, stderr=STDOUT, text=True) as process:
            next(line for line in process.stdout if ": epoch " in line)
            stop(psutil.Process(process.pid))
            output = process.stdout.read()  # which ends only when every rank has
        assert process.returncode and "Traceback" not in output
        return output

    assert "Stopped by SIGTERM and saved" in output_after(lambda launcher: launcher.terminate())
    assert "A rank has ended" in output_after(lambda launcher: launcher.children()[-1].kill())
    output_after(lambda launcher: launcher.kill())
    assert not spreadlab.load(tmp_path / "run").finished
    assert_same_run(train(tiny(*settings, "run_dir=run")), unbroken)


@pytest.mark.processes
def test_each_job_of_a_sweep_launches_its_own_ranks_and_a_refusal_is_one_line(
    tiny_arguments, tmp_path
):
    arguments = tiny_arguments("sbn_vimco", "trainer=ddp", "schedule.batch_size=3,4")
    command = [sys.executable, "-m", "spreadlab", "-m", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert "1 of 2 jobs failed:\n  schedule.batch_size=3: A batch of 3" in process.stderr
    assert "Traceback" not in process.stdout + process.stderr
    assert len(list(tmp_path.glob("runs/sbn*"))) == 1
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 1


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
    allocation = {"SLURM_NTASKS": 8, "SLURM_PROCID": 5}
    monkeypatch.setattr(os, "environ", os.environ | {k: str(v) for k, v in allocation.items()})
    assert plan_job(tiny("sbn_vimco", "trainer=ddp")).world_size == 2
    os.environ.update(SLURM_STEP_NUM_TASKS="8", SLURM_STEP_NUM_NODES="2", SLURM_LOCALID="1")
    job = plan_job(tiny("sbn_vimco", "trainer=ddp"))
    environment = cluster_environment()
    assert (environment.global_rank(), job.world_size, environment.local_rank()) == (5, 8, 1)
    assert (job.cfg.trainer.devices, job.cfg.trainer.num_nodes) == (4, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("experiment=ica_spread_em", "runs in one process"),
        ("experiment=sbn_vimco trainer.num_nodes=2", "srun"),
        ("experiment=sbn_vimco trainer.devices=0", "trainer.devices is 0"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        train(compose([*arguments.split(), "scale=demo", "trainer=ddp", "trainer.accelerator=cpu"]))


BOTH_RANKS = """
import copy, os, torch
from spreadlab.commands.train import main
from spreadlab.training.module import TrainingModule

ends = []
TrainingModule.on_train_end = lambda module: ends.append(copy.deepcopy(module.state_dict()))
main()
torch.save(ends, f"ends{os.environ['RANK']}.pt")
"""


@pytest.mark.processes
def test_ranks_agree_on_a_witness_and_a_flow(tiny_arguments, tmp_path):
    (tmp_path / "both.py").write_text(BOTH_RANKS)
    flow = ["sampler=flow", "sampler.width=32", "sampler.epochs=1", "sampler.steps_per_epoch=3"]
    arguments = tiny_arguments("celeba_best", "trainer=ddp", "model.width=8", *flow)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, *rendezvous, "both.py", *arguments], check=True)
    first, second = (torch.load(tmp_path / f"ends{rank}.pt") for rank in (0, 1))
    assert len(first) == 3  # the first stage, the witness's and the flow's
    assert first[1]["vae.map.scale.value"] > 1e-3
    torch.testing.assert_close(first, second, atol=0, rtol=0)
