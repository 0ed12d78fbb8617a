import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from spreadlab.commands.tables import main
from spreadlab.errors import InputError, SpreadlabError
from spreadlab.report.papers import rows
from spreadlab.report.papers.missing_runs import Plan, Wanted
from spreadlab.report.papers.rows import Row
from spreadlab.report.records import read_results
from spreadlab.runs.config import compose
from spreadlab.runs.identity import settings_of
from spreadlab.runs.train import train

RESULTS = Path("kept")


def missing(wanted, seeds, scale="small", overrides=()):
    plan = Plan(wanted, scale, seeds, RESULTS, overrides)
    return [f"{run.description} seed={run.seed}" for run in plan.missing()]


@pytest.fixture
def keep(add_row):
    """Keep a run of a row with today's settings, or with some of a section changed."""

    def add(row, scale="small", changed=None, **fields):
        record = json.loads((add_row(row, scale=scale, **fields) / "result.json").read_text())
        record["settings"] = settings_of(compose(Wanted(row, scale, 0, row.overrides).arguments))
        for section, values in (changed or {}).items():
            record["settings"][section] |= values
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / f"{row.experiment}-{scale}.result.json").write_text(json.dumps(record))

    return add


def test_a_kept_run_is_not_made_again(keep):
    keep(rows.BY_ALPHA[0.75])
    assert missing([rows.BY_ALPHA[0.75], rows.BY_ALPHA[0.9]], [0, 1]) == [
        "experiment=sbn_alpha_vimco scale=small model.alpha=0.75 seed=1",
        "experiment=sbn_alpha_vimco scale=small model.alpha=0.9 seed=0",
        "experiment=sbn_alpha_vimco scale=small model.alpha=0.9 seed=1",
    ]


def test_a_run_whose_defaults_have_changed_since_is_missing(keep):
    keep(rows.VIMCO_5X5)
    assert missing([rows.VIMCO_5X5], [0]) == []
    keep(rows.VIMCO_5X5, changed={"schedule": {"epochs": 3}})
    assert len(missing([rows.VIMCO_5X5], [0])) == 1


def test_a_control_waits_for_the_run_that_sets_it(keep):
    assert len(missing([rows.CELEBA_SCALED], [0])) == 2
    for resize, runs in {"bilinear": 2, "lanczos": 1}.items():  # the first is outdated
        keep(rows.CELEBA_LEARNED, changed={"data": {"resize": resize}}, map_gain=1.25)
        found = missing([rows.CELEBA_SCALED], [0])
        assert (len(found), "spread.sigma" in found[0]) == (runs, runs == 1)
    assert missing([rows.CELEBA_SCALED], [0]) == [
        "experiment=celeba_fixed_spread scale=small spread.sigma=0.4 seed=0"
    ]


def test_a_demo_leaves_out_celeba_only_without_images(celeba_root, caplog):
    assert missing([rows.CELEBA_VAE], None, "demo") == []
    assert "Leaving out CelebA" in caplog.text
    assert len(missing([rows.CELEBA_VAE], None, "demo", [f"data.root={celeba_root}"])) == 1


@pytest.mark.parametrize("word", ["schedule.epochs=1", "run_dir=x", "seed=3"])
def test_an_override_that_would_change_the_runs_is_refused(word):
    with pytest.raises(InputError, match="would change the runs"):
        missing([rows.MNIST_VAE], [0], overrides=[word])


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
        "With no kept run to go by, there is no estimate for celeba_vae (2), "
        "celeba_fixed_spread (2), celeba_learned_spread (2).",
    ]
    assert not Path("runs").exists()


def test_the_gpu_check_has_one_seed_of_each_best_recipe(capsys):
    main(["gpu-check", "--scale", "medium", "--dry-run"])
    experiments = re.findall(r"experiment=(\w+) scale=medium.* seed=0\n", capsys.readouterr().out)
    assert experiments == ["sbn_best", "mnist_best", "celeba_best"]


def test_the_time_follows_from_a_kept_runs_steps(keep):
    data = {"name": "digits", "counts": {"train": 50_000}, "fingerprint": "0"}
    seconds = {"first_stage": 0, "training": 1500, "evaluation": 400}  # 0.1 s a step
    keep(rows.VIMCO_5X5, provenance={"data": data, "steps": 15_000, "wall_seconds": seconds})
    short = Plan([rows.VIMCO_5X5], "small", [0, 1, 2], RESULTS, []).describe()
    assert "2 of them should take about 63 minutes" in short
    assert "one thread of an x86_64 CPU" in short
    assert "over a day" not in short
    assert "a smaller scale" not in short
    # Each is 1,000 epochs of 500 steps, and its scoring: 14 hours.
    long = Plan([rows.VIMCO_5X5, rows.BY_ALPHA[0.9]], "paper", [0, 1, 2], RESULTS, []).describe()
    assert "3 of them should take at least 42 hours" in long
    assert re.search("only at a smaller scale.*: sbn_vimco", long)
    assert "no estimate for sbn_alpha_vimco (3)" in long
    assert "over a day. SCALE=small" in long


@pytest.mark.parametrize(("item", "count"), [("vimco", 10), ("losses", 5)])
def test_the_long_belief_nets_and_the_losses_want_one_seed(item, count):
    wanted = Plan(rows.ITEMS[item], "paper", None, RESULTS, []).missing()
    assert [run.seed for run in wanted] == count * [0]


def test_a_step_is_timed_once_however_many_seeds_are_trained():
    timed = rows.TIMED[trained := rows.PAPERS_NET["annealed"]]
    wanted = Plan([trained, timed], "small", [4, 5], RESULTS, []).missing()
    assert [(run.row, run.seed) for run in wanted] == [(trained, 4), (trained, 5), (timed, 4)]


def test_a_record_is_kept_while_the_sweep_still_runs(monkeypatch):
    row = Row("short", "ica_spread_em", {"iterations": 3, "data.points": 50})
    plan, kept_at_each_wait = Plan([row], "demo", [0], RESULTS, []), []

    class Sweep:
        returncode = 0

        def poll(self):
            return 0 if len(kept_at_each_wait) == 2 else None

        def wait(self, seconds):
            kept_at_each_wait.append(len(read_results(RESULTS)))
            train(compose(Wanted(row, "demo", 0, row.overrides).arguments))

    stand_in = SimpleNamespace(Popen=lambda _: Sweep(), TimeoutExpired=TimeoutError)
    monkeypatch.setattr("spreadlab.report.papers.missing_runs.subprocess", stand_in)
    plan.complete()
    assert kept_at_each_wait == [0, 1]


@pytest.mark.processes
def test_finished_runs_are_kept_when_another_fails():
    short = {"iterations": 3, "data.points": 50}
    good = Row("good", "ica_spread_em", short)
    bad = Row("bad", "ica_spread_em", short | {"em.z_samples": 0})
    with pytest.raises(SpreadlabError, match="Not every run finished"):
        Plan([bad, good], "demo", [0], RESULTS, []).complete()
    assert missing([good], [0], "demo") == []
    assert len(missing([bad], [0], "demo")) == 1
