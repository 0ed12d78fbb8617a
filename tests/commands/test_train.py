"""The commands as a user gives them, each in a process of its own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from spreadlab.runs.config import options_of

RUN_PY = [sys.executable, str(Path(__file__).parents[2] / "run.py")]


def run_py(*arguments, **environment):
    return subprocess.run(
        [*RUN_PY, *arguments], capture_output=True, text=True, env=os.environ | environment
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Choose an experiment with experiment=NAME: celeba_best, "),
        ("experiment=mnist", "There is no experiment called mnist. Choose one of: celeba_"),
        ("experiment=mnist_vae scale=huge", "Choose one of: demo, medium, paper, small."),
        ("experiment=mnist_vae sigma=1", "There is no setting sigma. Did you mean spread.sigma?"),
        ("experiment=mnist_vae trainer.max_epochs=3", "Did you mean schedule.epochs?"),
        ("experiment=mnist_vae logger.project=a(1", "Cannot read the argument logger.project=a(1."),
        ("-m experiment=mnist_vae seed=range(1000000000)", "at most 100,000 jobs"),
    ],
)
def test_a_mistake_gets_a_short_message_and_a_failing_exit(arguments, message, tmp_path):
    process = run_py(*arguments.split())
    assert process.returncode == 1
    *job_named_by_hydra, line = process.stderr.splitlines()
    assert message in line
    assert len(job_named_by_hydra) <= 1
    assert not (tmp_path / "runs").exists()


def test_a_run_without_a_compiler_shows_progress_and_ends_with_its_picture(
    tiny_arguments, tmp_path
):
    process = run_py(
        *tiny_arguments("mnist_gaussian", "trainer.compile=true"),
        CXX="no-such-compiler",
        TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "inductor"),
    )
    assert process.returncode == 0, process.stderr
    assert "training goes on without it" in process.stdout
    assert "epoch 3/5" in process.stdout
    picture = Path(process.stdout.split()[-1])
    assert picture.name == "samples.png"
    record = json.loads(picture.with_name("result.json").read_text())
    assert record["provenance"]["hardware"]["compiled"] is False


def test_divergence_fails_the_command(tiny_arguments):
    process = run_py(*tiny_arguments("mnist_gaussian", "schedule.learning_rate=1e6"))
    assert process.returncode == 1
    assert Path(process.stderr.split("checkpoint is ")[1].partition(". Try")[0]).is_file()


def test_sigterm_saves_and_fails_the_command_before_a_sweeps_next_job(tiny_arguments, tmp_path):
    arguments = tiny_arguments("mnist_gaussian", "schedule.steps_per_epoch=300", "seed=0,1")
    with subprocess.Popen(
        [*RUN_PY, "-m", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        next(line for line in process.stdout if "epoch 2/5" in line)
        process.send_signal(signal.SIGTERM)
        assert "Stopped by SIGTERM and saved" in process.stdout.read()
    assert process.returncode == 1
    assert not list(tmp_path.glob("runs/*-seed1-*"))


def test_a_sweep_gives_each_job_its_own_directory_and_lists_every_failure(tiny_arguments, tmp_path):
    swept = "spread=gaussian,laplace", "spread.sigma=0,0.3"
    process = run_py("-m", *tiny_arguments("mnist_gaussian", *swept))
    assert process.returncode == 1
    assert process.stderr.count("spread.sigma=0: spread.sigma is 0") == 2
    records = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/result.json")]
    assert {record["overrides"].get("spread") for record in records} == {None, "laplace"}


@pytest.mark.processes
def test_a_sweep_takes_a_name_as_the_shell_hands_it_over(tiny_arguments, celeba_root):
    name = "données,v2 (1)"
    celeba_root.rename(name)
    arguments = [word for word in tiny_arguments("image_folder") if "data.path" not in word]
    process = run_py("-m", *arguments, "data.size=32", f"data.path={name}", "run_dir=2024_01")
    assert process.returncode == 0, process.stderr
    assert json.loads(Path("2024_01/result.json").read_text())["settings"]["data"]["path"] == name


def test_help_lists_each_experiment_and_scale_with_a_line(tmp_path):
    (tmp_path / "mine" / "experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/wide.yaml").write_text("# @package _global_\n# My wide net.\n")
    rows = [line.split(maxsplit=1) for line in run_py("--help", "-cd", "mine").stdout.splitlines()]
    summaries = dict(row for row in rows if len(row) == 2)
    assert summaries.keys() >= {*options_of("experiment"), *options_of("scale")}
    assert summaries["wide"] == "My wide net."


def test_cfg_job_prints_the_settings_that_a_run_would_have():
    shown = yaml.safe_load(run_py("experiment=sbn_linear", "scale=demo", "--cfg", "job").stdout)
    assert (shown["model"]["hidden"], shown["schedule"]["epochs"]) == ([], 10)


@pytest.mark.processes
@pytest.mark.parametrize("launcher", ["basic", "local"])
def test_optuna_finds_the_trial_with_the_best_value(tiny_arguments, tmp_path, launcher):
    search = [
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=3",
        "hydra.sweeper.direction=maximize",
    ]
    search += ["schedule.learning_rate=tag(log,interval(1e-4,1e-1))", f"hydra/launcher={launcher}"]
    process = run_py(
        "-m", *tiny_arguments("sbn_vimco", "optimized_metric=validation_bound", *search)
    )
    assert process.returncode == 0, process.stderr
    records = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/result.json")]
    best = max(records, key=lambda record: record["metrics"]["validation_bound"])
    (found,) = tmp_path.glob("runs/sweeps/*/optimization_results.yaml")
    assert len(records) == 3
    assert yaml.safe_load(found.read_text()) == {
        "name": "optuna",
        "best_params": {"schedule.learning_rate": best["overrides"]["schedule.learning_rate"]},
        "best_value": best["metrics"]["validation_bound"],
    }


@pytest.mark.processes
@pytest.mark.skipif(sys.platform != "linux", reason="the setting is GNU OpenMP's")
def test_idle_threads_spin_only_briefly(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    process = run_py("experiment=mnist_vae", "seed=-1", OMP_DISPLAY_ENV="verbose")
    assert "GOMP_SPINCOUNT = '10000'" in process.stderr
