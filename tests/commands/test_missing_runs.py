import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from spreadlab.commands.tables import main
from spreadlab.errors import InputError, SpreadlabError
from spreadlab.report import arms
from spreadlab.report.missing_runs import Plan, Wanted
from spreadlab.report.records import SCALES, read_results
from spreadlab.report.views import Arm
from spreadlab.report.writing import ITEMS
from spreadlab.runs.config import compose
from spreadlab.runs.train import train

KEPT = Path(__file__).parents[2] / "results"
RESULTS = Path("kept")


def missing(wanted, seeds, scale="small", overrides=()):
    plan = Plan(wanted, scale, seeds, RESULTS, overrides)
    return [f"{run.description} seed={run.seed}" for run in plan.missing()]


def copy(name):
    experiment = name.partition("-")[0]
    (RESULTS / experiment).mkdir(parents=True)
    return Path(shutil.copy(KEPT / experiment / f"{name}.result.json", RESULTS / experiment))


def test_a_kept_run_is_not_made_again():
    copy("sbn_alpha_vimco-small-seed0")
    assert missing([arms.BY_ALPHA[0.75], arms.BY_ALPHA[0.9]], [0, 1]) == [
        "experiment=sbn_alpha_vimco scale=small model.alpha=0.75 seed=1",
        "experiment=sbn_alpha_vimco scale=small model.alpha=0.9 seed=0",
        "experiment=sbn_alpha_vimco scale=small model.alpha=0.9 seed=1",
    ]


def test_a_run_whose_defaults_have_changed_since_is_missing():
    path = copy("sbn_vimco-small-seed0")
    assert missing([arms.VIMCO_5X5], [0]) == []
    path.write_text(path.read_text().replace('"epochs": 30', '"epochs": 3'))
    assert len(missing([arms.VIMCO_5X5], [0])) == 1


def test_a_control_waits_for_the_run_that_sets_it():
    assert len(missing([arms.CELEBA_SCALED], [0])) == 2
    path = copy("celeba_learned_spread-small-seed0")
    record = json.loads(path.read_text())
    for resize, runs in {"bilinear": 2, "lanczos": 1}.items():  # the first is outdated
        record["settings"]["data"]["resize"] = resize
        path.write_text(json.dumps(record))
        found = missing([arms.CELEBA_SCALED], [0])
        assert (len(found), "spread.sigma" in found[0]) == (runs, runs == 1)
    sigma = round(0.5 / read_results(RESULTS)[0].metrics["map_gain"], 3)
    assert missing([arms.CELEBA_SCALED], [0]) == [
        f"experiment=celeba_fixed_spread scale=small spread.sigma={sigma} seed=0"
    ]


def test_a_demo_leaves_out_celeba_only_without_images(celeba_root, caplog):
    assert missing([arms.CELEBA_VAE], None, "demo") == []
    assert "Leaving out CelebA" in caplog.text
    assert len(missing([arms.CELEBA_VAE], None, "demo", [f"data.root={celeba_root}"])) == 1


@pytest.mark.parametrize("word", ["schedule.epochs=1", "run_dir=x", "seed=3"])
def test_an_override_that_would_change_the_runs_is_refused(word):
    with pytest.raises(InputError, match="would change the runs"):
        missing([arms.MNIST_VAE], [0], overrides=[word])


def test_a_demo_is_kept_out_of_the_committed_results(capsys):
    with pytest.raises(SystemExit, match="A demo never goes into results"):
        main(["--scale", "demo", "--results", "./results/"])


def test_a_dry_run_lists_the_missing_runs_and_makes_none(capsys):
    main(["faces", "--scale", "small", "--seeds", "0,1", "--dry-run"])
    assert capsys.readouterr().out.splitlines() == [
        "Runs that are missing: 6.",
        "  experiment=celeba_vae scale=small seed=0,1",
        "  experiment=celeba_fixed_spread scale=small seed=0,1",
        "  experiment=celeba_learned_spread scale=small seed=0,1",
    ]
    assert not Path("runs").exists()


def test_the_gpu_check_has_table_1_and_the_best_recipe_before_the_belief_nets(capsys):
    main(["gpu-check", "--scale", "medium", "--dry-run"])
    experiments = re.findall(r"experiment=(\w+) scale=medium.* seed=0\n", capsys.readouterr().out)
    assert experiments[:3] == ["celeba_learned_spread", "celeba_fixed_spread", "celeba_best"]
    assert experiments[3:] == 4 * ["sbn_alpha_vimco"] + 2 * ["sbn_vimco"]


def test_every_arm_is_a_valid_command():
    for arm in {arm for item in ITEMS.values() for arm in item.arms}:
        scale = next(scale for scale in SCALES if scale in arm.scales)
        assert compose(Wanted(arm, scale, 0, arm.overrides).arguments).experiment == arm.experiment


def test_a_record_is_kept_while_the_sweep_still_runs(monkeypatch):
    arm = Arm("short", "ica_spread_em", {"iterations": 3, "data.points": 50})
    plan, kept_at_each_wait = Plan([arm], "demo", [0], RESULTS, []), []

    class Sweep:
        returncode = 0

        def poll(self):
            return 0 if len(kept_at_each_wait) == 2 else None

        def wait(self, seconds):
            kept_at_each_wait.append(len(read_results(RESULTS)))
            train(compose(Wanted(arm, "demo", 0, arm.overrides).arguments))

    stand_in = SimpleNamespace(Popen=lambda _: Sweep(), TimeoutExpired=TimeoutError)
    monkeypatch.setattr("spreadlab.report.missing_runs.subprocess", stand_in)
    plan.complete()
    assert kept_at_each_wait == [0, 1]


@pytest.mark.processes
def test_finished_runs_are_kept_when_another_fails():
    short = {"iterations": 3, "data.points": 50}
    good = Arm("good", "ica_spread_em", short)
    bad = Arm("bad", "ica_spread_em", short | {"em.z_samples": 0})
    with pytest.raises(SpreadlabError, match="Not every run finished"):
        Plan([bad, good], "demo", [0], RESULTS, []).complete()
    assert missing([good], [0], "demo") == []
    assert len(missing([bad], [0], "demo")) == 1
