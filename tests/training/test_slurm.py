"""Against a real SLURM: `make test-slurm`. They wait for its timers, so `make test` skips them."""

import json
import os
import re
import subprocess
import sys
import time

import pytest
import torch

from spreadlab.runs.train import train

pytestmark = pytest.mark.skipif(
    "SPREADLAB_PRIVATE_SLURM" not in os.environ, reason="needs scripts/with_slurm.sh"
)

SUBMIT = [sys.executable, "-m", "spreadlab", "-m", "hydra/launcher=slurm"]
NO_GPU = ["hydra.launcher.gpus_per_node=0", "hydra.launcher.cpus_per_task=1"]
TIMEOUT_SECONDS = 600


def wait_for(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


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


def test_a_job_that_is_pre_empted_and_then_times_out_ends_as_an_unbroken_one(
    tiny, tiny_arguments, tmp_path, last_checkpoint
):
    settings = "sbn_alpha_vimco", "schedule.steps_per_epoch=500"
    limit = ["hydra.launcher.timeout_min=30", "hydra.launcher.signal_delay_s=120"]

    def resumed_at():
        return [int(step) for step in re.findall(r"Found (\d+) steps", logs(tmp_path))]

    def job():
        return subprocess.check_output(["squeue", "-h", "-p", "low", "-o", "%A"], text=True).strip()

    with subprocess.Popen([*SUBMIT, *NO_GPU, *limit, *tiny_arguments(*settings)]) as sweep:
        wait_for(lambda: any(tmp_path.glob("runs/*/*.ckpt")))
        subprocess.run(["srun", "--partition=high", "--exclusive", "true"], check=True)
        wait_for(resumed_at)
        # Frozen, so that it cannot finish before SLURM next looks at the time limits.
        subprocess.run(["scancel", "--signal=STOP", job()], check=True)
        subprocess.run(["scontrol", "update", f"JobId={job()}", "TimeLimit=2"], check=True)
        time.sleep(35)
        subprocess.run(["scancel", "--signal=CONT", job()], check=True)
        assert sweep.wait(TIMEOUT_SECONDS) == 0

    assert "Stopped by SIGTERM and saved" in logs(tmp_path)
    assert "Caught signal SIGUSR2" in logs(tmp_path)
    # The shortened limit outlasts a requeue, so the job may time out several times.
    assert len(resumed_at()) >= 2 and 0 < resumed_at()[0] < resumed_at()[1]
    (record,) = tmp_path.glob("runs/*/result.json")
    unbroken = train(tiny(*settings, "run_dir=unbroken"))
    ends = [last_checkpoint(folder) for folder in (record.parent, unbroken.folder)]
    torch.testing.assert_close(*(end["state_dict"] for end in ends), atol=0, rtol=0)
    assert ends[0]["history"] == ends[1]["history"]
