"""Against a real SLURM: `make test-slurm`. They wait for its timers, so `make test` skips them."""

import json
import os
import re
import shlex
import subprocess
import sys
import time

import pytest
import torch

from spreadlab.runs.train import train

pytestmark = pytest.mark.skipif(
    "SPREADLAB_PRIVATE_SLURM" not in os.environ, reason="needs scripts/with_slurm.sh"
)

SPREADLAB = [sys.executable, "-m", "spreadlab"]
SUBMIT = [*SPREADLAB, "-m", "hydra/launcher=slurm"]
NO_GPU = ["hydra.launcher.gpus_per_node=0", "hydra.launcher.cpus_per_task=1"]
TIMEOUT_SECONDS = 600


def wait_for(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def slurm(*command):
    return subprocess.check_output(command, text=True).strip()


def logs(folder):
    return "".join(path.read_text() for path in folder.glob("runs/sweeps/*/.submitit/*/*.out"))


def test_an_array_of_two_task_jobs_lists_the_one_that_fails(tiny_arguments, tmp_path):
    arguments = tiny_arguments("sbn_alpha_vimco", "trainer=ddp", "model.alpha=0.5,7")
    tasks = ["hydra.launcher.tasks_per_node=2", "hydra.launcher.partition=high"]
    process = subprocess.run(
        [*SUBMIT, *NO_GPU, *tasks, *arguments],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert "1 of 2 jobs failed:\n  model.alpha=7: model.alpha is 7" in process.stderr
    (record,) = tmp_path.glob("runs/*/result.json")
    assert json.loads(record.read_text())["provenance"]["hardware"]["processes"] == 2
    (script,) = tmp_path.glob("runs/sweeps/*/.submitit/*/*.sh")
    assert "--array=0-1" in script.read_text() and "--partition=high" in script.read_text()
    assert "gpus-per-task" not in script.read_text()  # NCCL needs to see the node's other GPUs


def test_a_job_that_is_pre_empted_and_then_times_out_ends_as_an_unbroken_one(
    tiny, tiny_arguments, tmp_path, last_checkpoint
):
    settings = "sbn_alpha_vimco", "schedule.steps_per_epoch=500"
    limit = ["hydra.launcher.timeout_min=30", "hydra.launcher.signal_delay_s=120"]

    def resumed_at():
        return [int(step) for step in re.findall(r"Found (\d+) steps", logs(tmp_path))]

    def job():
        return slurm("squeue", "-h", "-p", "low", "-o", "%A")

    with subprocess.Popen([*SUBMIT, *NO_GPU, *limit, *tiny_arguments(*settings)]) as sweep:
        wait_for(lambda: any(tmp_path.glob("runs/*/*.ckpt")))
        subprocess.run(["srun", "--partition=high", "--exclusive", "true"], check=True)
        wait_for(resumed_at)
        # Frozen, so that it cannot finish before SLURM next looks at the time limits.
        subprocess.run(["scancel", "--signal=STOP", job()], check=True)
        subprocess.run(["scontrol", "update", f"JobId={job()}", "TimeLimit=2"], check=True)
        time.sleep(35)
        subprocess.run(["scancel", "--signal=CONT", job()], check=True)
        # The shortened limit outlasts a requeue, and a busy machine could not start within it.
        wait_for(lambda: "DUE TO JOB REQUEUE" in logs(tmp_path).partition("Caught signal")[2])
        slurm("scontrol", "update", f"JobId={job()}", "TimeLimit=30")
        assert sweep.wait(TIMEOUT_SECONDS) == 0

    assert "Stopped by SIGTERM and saved" in logs(tmp_path)
    assert "Caught signal SIGUSR2" in logs(tmp_path)
    assert len(resumed_at()) >= 2 and 0 < resumed_at()[0] < resumed_at()[1]
    (record,) = tmp_path.glob("runs/*/result.json")
    unbroken = train(tiny(*settings, "run_dir=unbroken"))
    ends = [last_checkpoint(folder) for folder in (record.parent, unbroken.folder)]
    torch.testing.assert_close(*(end["state_dict"] for end in ends), atol=0, rtol=0)
    assert ends[0]["history"] == ends[1]["history"]


def test_two_steps_of_srun_n_2_share_a_node(tiny_arguments, tmp_path):
    def step(seed):
        arguments = tiny_arguments("sbn_vimco", "trainer=ddp", f"seed={seed}")
        return shlex.join(["srun", "-n", "2", "--exact", "--mem=8G", *SPREADLAB, *arguments])

    script = f"{step(0)} & {step(1)} && wait $!"
    allocation = ["salloc", "--partition=high", "-n", "4", "--mem=16G"]
    subprocess.run([*allocation, "bash", "-c", script], check=True, timeout=TIMEOUT_SECONDS)
    records = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/result.json")]
    assert [record["provenance"]["hardware"]["processes"] for record in records] == [2, 2]


def test_two_ranks_requeue_although_a_bad_exit_would_end_the_job(tiny_arguments, tmp_path):
    assert re.search(r"KillOnBadExit += 1", slurm("scontrol", "show", "config"))
    arguments = tiny_arguments("sbn_vimco", "trainer=ddp", "schedule.steps_per_epoch=100")
    with subprocess.Popen(
        [*SUBMIT, *NO_GPU, "hydra.launcher.tasks_per_node=2", *arguments]
    ) as sweep:
        wait_for(lambda: any(tmp_path.glob("runs/*/*.ckpt")))
        slurm("scancel", "--signal=USR2", slurm("squeue", "-h", "-o", "%A"))
        assert sweep.wait(TIMEOUT_SECONDS) == 0
    assert logs(tmp_path).count("Caught signal SIGUSR2") == 2
    assert "task 1: Exited with exit code" not in logs(tmp_path)
    assert 0 < int(re.search(r"Found (\d+) steps", logs(tmp_path))[1]) < 400
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 1


def test_a_sweep_outlasts_a_cancelled_job_and_gives_each_task_its_cores(
    tiny_arguments, tmp_path, monkeypatch
):
    # submitit asks sacct whether a job has ended, and this cluster has no accounting.
    sacct = tmp_path / "bin" / "sacct"
    sacct.parent.mkdir()
    sacct.write_text("#!/bin/sh\necho 'JobID|State'; squeue -h --array --states=all -o '%i|%T'\n")
    sacct.chmod(0o755)
    monkeypatch.setenv("PATH", str(sacct.parent), prepend=os.pathsep)
    arguments = tiny_arguments("sbn_alpha_vimco", "model.alpha=0.1,7,0.5")
    options = ["hydra.launcher.gpus_per_node=0", "hydra.launcher.cpus_per_task=2"]
    with subprocess.Popen(
        [*SUBMIT, *options, *arguments], stderr=subprocess.PIPE, text=True
    ) as sweep:
        wait_for(lambda: "_0.0" in slurm("squeue", "-h", "--steps", "-o", "%i"))
        first = slurm("squeue", "-h", "-o", "%F").split()[0] + "_0"
        step = slurm("scontrol", "show", "step", slurm("squeue", "-h", "-j", first, "-o", "%A"))
        slurm("scancel", "--signal=KILL", first)
        _, listing = sweep.communicate(timeout=TIMEOUT_SECONDS)
    assert "CPUs=2 Tasks=1 " in step
    assert "2 of 3 jobs failed:" in listing
    assert re.search(r"model.alpha=0.1: SLURM's job \S+ ended without a result.*\.out", listing)
    assert "model.alpha=7: model.alpha is 7" in listing
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 1
