import signal
import subprocess
import sys
import time

import pytest
import torch

from spreadlab.errors import InputError
from spreadlab.training.local_jobs import share_out

SPREADLAB = [sys.executable, "-m", "spreadlab", "-m"]


@pytest.fixture
def machine(monkeypatch):
    def has(cores, gpus):
        monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(gpus))

    return has


def test_cores_are_shared_out(machine):
    machine(8, "")
    assert share_out(20, "auto", 1) == 8 * [{"OMP_NUM_THREADS": "1"}]
    assert share_out(2, "auto", 1) == share_out(20, 2, 1) == 2 * [{"OMP_NUM_THREADS": "4"}]


def test_gpus_are_shared_out_by_the_names_that_this_process_was_given(machine):
    machine(8, "34567")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in share_out(9, "auto", 2)] == ["3,4", "5,6"]
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in share_out(9, 7, 1)] == list("3456734")
    with pytest.raises(InputError, match="is 6, of 5 GPUs"):
        share_out(9, "auto", 6)


@pytest.mark.processes
def test_a_failed_job_is_listed_and_stops_no_other(tiny_arguments, tmp_path):
    arguments = tiny_arguments("sbn_vimco", "model.alpha=7,0.5", "hydra/launcher=local")
    process = subprocess.run([*SPREADLAB, *arguments], capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith(
        "Error: 1 of 2 jobs failed:\n  model.alpha=7: model.alpha is 7"
    )
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 1


@pytest.mark.processes
def test_sigterm_saves_the_running_job_and_starts_no_other(tiny_arguments, tmp_path):
    arguments = tiny_arguments("sbn_vimco", "schedule.epochs=9999", "seed=0,1")
    launcher = ["hydra/launcher=local", "hydra.launcher.jobs=1"]
    with subprocess.Popen([*SPREADLAB, *arguments, *launcher]) as process:
        while process.poll() is None and not any(tmp_path.glob("runs/*/*.ckpt")):
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 1
    (output,) = tmp_path.glob("runs/sweeps/*/*.log")
    assert "Stopped by SIGTERM and saved" in output.read_text()
