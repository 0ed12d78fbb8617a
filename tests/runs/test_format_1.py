"""`format_1/` was written by commit c97cb17, and lacks only its pictures. Never write it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import spreadlab
from spreadlab.errors import InputError
from spreadlab.runs.config import compose
from spreadlab.runs.train import train

FIXTURE = Path(__file__).with_name("format_1")
FINISHED = "mnist_learned_covariance-demo-seed0-0d956a29"
RECORD = json.loads((FIXTURE / FINISHED / "result.json").read_text())
COMMAND = [
    *["experiment=mnist_learned_covariance", "scale=demo", "trainer.accelerator=cpu"],
    *[f"{key}={value}" for key, value in RECORD["overrides"].items()],
]


@pytest.fixture(autouse=True)
def runs(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "runs")


def test_it_loads_and_draws_the_same_images(runs):
    samples = spreadlab.load(runs / FINISHED).sample(2, seed=0)
    np.testing.assert_allclose(samples, np.load(runs / "samples.npy"), atol=1e-6)


def test_its_command_finds_it_finished():
    run = train(compose(COMMAND))
    assert (run.folder.name, run.record) == (FINISHED, RECORD)


def test_a_later_releases_group_is_not_taken_for_what_it_had():
    with pytest.raises(InputError, match=r"sampler\._target_ was absent"):
        train(compose([*COMMAND, f"run_dir=runs/{FINISHED}", "sampler=mixture"]))


def test_an_interrupted_run_resumes_to_the_same_result():
    record = train(compose([*COMMAND, "run_dir=runs/interrupted"])).record
    assert not Path("runs/stages").exists()
    found = {name: record["metrics"][name] for name in RECORD["metrics"]}
    assert found == pytest.approx(RECORD["metrics"], rel=1e-4)


def test_its_first_stage_keeps_its_name():
    record = train(compose([*COMMAND, "run_dir=runs/new"])).record
    assert record["provenance"]["parent"] == RECORD["provenance"]["parent"]
