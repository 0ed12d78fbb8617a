"""The commands as a user gives them."""

import json
import logging
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import yaml

from hydra_plugins.spreadlab_sweeps import SlurmLauncher
from spreadlab.commands import train
from spreadlab.runs.config import options_of

RUN_PY = [sys.executable, str(Path(__file__).parents[2] / "run.py")]


def run_py(*arguments, **environment):
    return subprocess.run(
        [*RUN_PY, *arguments], capture_output=True, text=True, env=os.environ | environment
    )


@pytest.fixture
def command(monkeypatch, capsys, request):
    """Give it run.py's arguments. It runs them in this process, and returns what was printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["run.py", *arguments])
        train.main()
        return capsys.readouterr().out

    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    monkeypatch.setattr("spreadlab.training.devices.tune_process", lambda: None)
    for logger in (logging.root, logging.getLogger("spreadlab")):  # Hydra configures them
        monkeypatch.setattr(logger, "handlers", [])
        request.addfinalizer(partial(logger.setLevel, logger.level))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return run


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
def test_a_mistake_gets_a_short_message_and_a_failing_exit(arguments, message, tmp_path, command):
    with pytest.raises(SystemExit) as exit:
        command(*arguments.split())
    (line,) = exit.value.code.splitlines()
    assert line.startswith("Error: ") and message in line
    assert not (tmp_path / "runs").exists()


@pytest.mark.processes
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


def test_divergence_fails_the_command(tiny_arguments, command):
    with pytest.raises(SystemExit) as exit:
        command(*tiny_arguments("mnist_gaussian", "schedule.learning_rate=1e6"))
    assert Path(exit.value.code.split("checkpoint is ")[1].partition(". Try")[0]).is_file()


@pytest.mark.processes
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


def test_a_sweep_gives_each_job_its_own_directory_and_lists_every_failure(
    tiny_arguments, tmp_path, command
):
    swept = "spread=gaussian,laplace", "spread.sigma=0,0.3"
    with pytest.raises(SystemExit) as exit:
        command("-m", *tiny_arguments("mnist_gaussian", *swept))
    assert exit.value.code.count("spread.sigma=0: spread.sigma is 0") == 2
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


def test_help_lists_each_experiment_and_scale_with_a_line(tmp_path, command):
    (tmp_path / "mine" / "experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/wide.yaml").write_text("# @package _global_\n# My wide net.\n")
    rows = [line.split(maxsplit=1) for line in command("--help", "-cd", "mine").splitlines()]
    summaries = dict(row for row in rows if len(row) == 2)
    assert summaries.keys() >= {*options_of("experiment"), *options_of("scale")}
    assert summaries["wide"] == "My wide net."


def test_cfg_job_prints_the_settings_that_a_run_would_have(command):
    shown = yaml.safe_load(command("experiment=sbn_linear", "scale=demo", "--cfg", "job"))
    assert (shown["model"]["hidden"], shown["schedule"]["epochs"]) == ([], 10)


@pytest.mark.processes
@pytest.mark.parametrize("launcher", ["basic", "local"])
def test_optuna_finds_the_trial_with_the_best_value(tiny_arguments, tmp_path, launcher):
    search = [
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=3",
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


def test_a_search_outlives_a_diverged_trial_and_can_be_stored_and_resumed(
    tiny_arguments, tmp_path, command
):
    search = "hydra/sweeper=optuna hydra/sweeper/sampler=grid optimized_metric=loss"
    search += " hydra.sweeper.storage=sqlite:///study.db hydra.sweeper.study_name=rates"
    arguments = tiny_arguments("mnist_vae", *search.split(), "schedule.learning_rate=1e6,0.01")
    printed = command("-m", *arguments)
    assert "1 of 2 jobs failed:\n  schedule.learning_rate=1000000.0: The loss" in printed
    assert "Best parameters" in printed
    (found,) = tmp_path.glob("runs/sweeps/*/optimization_results.yaml")
    assert yaml.safe_load(found.read_text())["best_params"] == {"schedule.learning_rate": 0.01}
    command("-m", *arguments)
    with closing(sqlite3.connect("study.db")) as study:
        assert study.execute("select count(*) from trials").fetchone() == (4,)


def test_a_long_sweep_is_submitted_as_several_arrays(monkeypatch):
    arrays = Mock(side_effect=lambda jobs, first: list(range(first, first + len(jobs))))
    # Hydra reloads its plugins, so importing the base class can give another copy of it.
    monkeypatch.setattr(SlurmLauncher.__base__, "launch", arrays)
    assert SlurmLauncher().launch(2500 * [["seed=0"]], 7) == list(range(7, 2507))
    assert [len(call.args[0]) for call in arrays.call_args_list] == [1000, 1000, 500]


@pytest.mark.processes
@pytest.mark.skipif(sys.platform != "linux", reason="the setting is GNU OpenMP's")
def test_idle_threads_spin_only_briefly(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    process = run_py("experiment=mnist_vae", "spread.sigma=-1", OMP_DISPLAY_ENV="verbose")
    assert "GOMP_SPINCOUNT = '10000'" in process.stderr
