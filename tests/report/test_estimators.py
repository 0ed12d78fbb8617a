import json

import pandas as pd
import pytest

from spreadlab.report.estimators import ANNEALED, COMPARISONS, LINEAR, PAPERS_NET, VIMCO
from spreadlab.report.missing_runs import Plan, Wanted
from spreadlab.report.writing import write_report
from spreadlab.runs.building import build
from spreadlab.runs.config import compose, compose_choices
from spreadlab.runs.identity import overrides_of, settings_of
from spreadlab.vimco.module import check_estimator


@pytest.fixture
def add(add_run):
    def add(arm, seed, log_likelihood=-100, **provenance):
        metrics = {"log_likelihood": log_likelihood}
        path = add_run("sbn_vimco", seed, metrics, arm.overrides) / "result.json"
        record = json.loads(path.read_text()) | {"experiment": arm.experiment}
        record["provenance"] |= provenance
        path.write_text(json.dumps(record))

    return add


def test_a_lead_pairs_seeds_and_a_step_is_timed_by_its_own_run(add, results):
    for seed, (best, vimco) in enumerate([(-95, -96), (-97, -100)]):
        add(PAPERS_NET.trained[ANNEALED], seed, best)
        add(PAPERS_NET.trained[VIMCO], seed, vimco)
    add(PAPERS_NET.trained[ANNEALED], 2, -90)
    add(PAPERS_NET.timed[ANNEALED], 0, steps=500, wall_seconds={"first_stage": 0, "training": 20})
    table = pd.read_csv(write_report(results) / "vimco.csv")
    row = table[(table["table"] == PAPERS_NET.title) & (table["row"] == ANNEALED)].set_index(
        "column"
    )
    assert row.loc["Test log-likelihood", ["mean", "seeds"]].tolist() == [-94, 3]
    assert row.loc["Lead over VIMCO", ["mean", "standard_error", "seeds"]].tolist() == [2, 1, 2]
    assert row.loc["Step, ms", "mean"] == 40


@pytest.mark.parametrize("comparison", COMPARISONS, ids=lambda c: c.experiment)
def test_the_rivals_have_equal_samples_steps_and_networks(comparison):
    budgets, settings = set(), set()
    for arm in comparison.trained.values():
        cfg = compose(Wanted(arm, "small", 0, arm.overrides).arguments)
        net, schedule = build(cfg.model), build(cfg.schedule)
        check_estimator(build(cfg.estimator), net, schedule.annealing(schedule.steps_per_epoch))
        assert overrides_of(cfg, compose_choices(cfg.choices)).keys() <= arm.overrides.keys()
        images = schedule.epochs * schedule.steps_per_epoch * schedule.batch_size
        budgets.add((net.groups * net.group_size, images, repr(net)))
        settings.add(repr(settings_of(cfg)))
    assert (len(budgets), len(settings)) == (1, len(comparison.changes))


def test_a_step_is_timed_once_however_many_seeds_are_trained(results):
    arms = [PAPERS_NET.trained[ANNEALED], PAPERS_NET.timed[ANNEALED]]
    missing = Plan(arms, "small", [4, 5], results, []).missing()
    assert [(run.arm, run.seed) for run in missing] == [(arms[0], 4), (arms[0], 5), (arms[1], 4)]


@pytest.mark.parametrize(
    ("experiment", "comparison"), [("sbn_best_linear", LINEAR), ("sbn_best", PAPERS_NET)]
)
def test_the_best_recipe_is_the_compared_one_at_every_length(experiment, comparison):
    def in_shares_of_the_run(cfg):
        lengths = (cfg.schedule.alpha_epochs, cfg.schedule.cooldown_epochs)
        shares = [length / cfg.schedule.epochs for length in lengths]
        rates = cfg.schedule.learning_rate, cfg.schedule.decay
        return cfg.model, cfg.estimator, cfg.schedule.alpha_start, rates, shares

    arm = comparison.trained[ANNEALED]
    compared = in_shares_of_the_run(compose(Wanted(arm, "small", 0, arm.overrides).arguments))
    for scale in ("small", "medium", "paper"):
        cfg = compose([f"experiment={experiment}", f"scale={scale}"])
        assert in_shares_of_the_run(cfg) == compared
