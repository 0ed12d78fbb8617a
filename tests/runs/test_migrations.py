"""Runs that earlier code wrote: `format_1/` by commit c97cb17, and the others by those releases.

They lack only their pictures. Never write them again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import spreadlab
from spreadlab.errors import InputError
from spreadlab.report.records import read_results
from spreadlab.runs.config import compose
from spreadlab.runs.identity import differences, settings_of
from spreadlab.runs.images import data_of
from spreadlab.runs.train import FinishedRun, train

FIXTURE = Path(__file__).with_name("format_1")
FINISHED = "mnist_learned_covariance-demo-seed0-0d956a29"
COMMANDS = {
    f"{path.parent.name}/{family}": command
    for path in sorted(FIXTURE.parent.glob("*/commands.json"))
    for family, command in json.loads(path.read_text()).items()
}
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
    with pytest.raises(InputError, match=r"sampler\._target_ was \S+PriorSampler"):
        train(compose([*COMMAND, f"run_dir=runs/{FINISHED}", "sampler=mixture"]))


def test_an_interrupted_run_resumes_to_the_same_result():
    record = train(compose([*COMMAND, "run_dir=runs/interrupted"])).record
    assert not Path("runs/stages").exists()
    found = {name: record["metrics"][name] for name in RECORD["metrics"]}
    assert found == pytest.approx(RECORD["metrics"], rel=1e-4)


def test_its_first_stage_keeps_its_name():
    record = train(compose([*COMMAND, "run_dir=runs/new"])).record
    assert record["provenance"]["parent"] == RECORD["provenance"]["parent"]


@pytest.mark.parametrize("family", COMMANDS)
def test_a_released_run_of_each_family_opens_resumes_and_extends(family, history_of):
    folder = Path(shutil.copytree(FIXTURE.parent / family, family))
    expected, command = np.load(folder / "samples.npy"), COMMANDS[family].split()
    record = json.loads((folder / "finished" / "result.json").read_text())
    np.testing.assert_allclose(spreadlab.load(folder / "finished").sample(2), expected, atol=1e-6)
    assert train(compose([*command, f"run_dir={folder}/finished"])).record == record

    for path in [folder / "interrupted", *folder.glob("first_stage/run")]:
        assert spreadlab.load(path).sample(2).shape == expected.shape
        resumed = train(compose([*command, f"run_dir={path}"]))
        models = [spreadlab.load(end).model.sample(2) for end in (path, folder / "finished")]
        np.testing.assert_allclose(*models, atol=1e-3)
        assert resumed.record["provenance"]["parent"] == record["provenance"]["parent"]
        ends = history_of(resumed), history_of(FinishedRun(folder / "finished", record))
        for row, released in zip(*ends, strict=True):
            numbers = {
                name: float(value) for name, value in released.items() if name != "phase" and value
            }
            assert {name: float(row[name]) for name in numbers} == pytest.approx(numbers, rel=1e-3)

    longer = "iterations=9" if family.endswith("ica") else "schedule.epochs=4"
    extended = train(compose([*command, longer, f"run_dir={folder}/finished"]))
    assert len(history_of(extended)) == len(ends[1]) + (2 if family.endswith("flow") else 1)


def test_every_kept_record_still_has_its_experiments_settings():
    """This fails when a setting is added without its line in migrations.py."""
    records = read_results(Path(__file__).parents[2] / "results")
    for record in {r.experiment: r for r in records if not r.overrides}.values():
        cfg = compose([f"{key}={getattr(record, key)}" for key in ("experiment", "scale", "seed")])
        assert differences(record.settings, settings_of(cfg)) == {}


def test_a_first_stage_of_no_epochs_may_have_had_any_settings():
    def settings(epochs, sigma):
        return {"first_stage": {"epochs": epochs, "spread": {"sigma": sigma}}}

    assert differences(settings(0, 1.0), settings(0, 0.3)) == {}
    assert differences(settings(1, 1.0), settings(1, 0.3)) == {"first_stage.spread.sigma": (1, 0.3)}


def test_a_celeba_run_from_before_lanczos_keeps_its_own_images(tiny):
    run = train(tiny("celeba_vae", "data.resize=bilinear", "run_dir=old"))
    config = run.folder / "config.yaml"
    config.write_text(config.read_text().replace("  resize: bilinear\n", ""))
    assert data_of(run.folder).fingerprint == run.record["provenance"]["data"]["fingerprint"]
    assert train(tiny("celeba_vae", "data.resize=bilinear", "run_dir=old")).record == run.record
    with pytest.raises(InputError, match=r"data\.resize was bilinear and is now lanczos"):
        train(tiny("celeba_vae", "run_dir=old"))
