"""The rows to run, against the configs that they name."""

import pytest
import torch

from spreadlab.delta_vae import DeltaVAE
from spreadlab.report.papers.missing_runs import Wanted
from spreadlab.report.papers.rows import (
    ABLATIONS,
    ITEMS,
    LINEAR_NET,
    PAPERS_NET,
    TIMED,
    VIMCO_TABLE,
)
from spreadlab.runs.building import build
from spreadlab.runs.config import compose, compose_choices
from spreadlab.runs.identity import overrides_of, settings_of
from spreadlab.vimco.module import check_estimator


def config_of(row, scale="small"):
    return compose(Wanted(row, scale, 0, row.overrides).arguments)


def assert_no_further_overrides(cfg, row):
    """Otherwise the run's record would never be found as the row's."""
    assert overrides_of(cfg, compose_choices(cfg.choices)).keys() <= row.overrides.keys()


def test_every_other_row_is_a_valid_command():
    # Composing is slow. So rows that differ only in a value, as along ICA's grids, count once.
    others = [row for name in ITEMS.keys() - {"ablation", "vimco"} for row in ITEMS[name]]
    others += [*VIMCO_TABLE, TIMED[LINEAR_NET["vimco"]]]
    for row in {(row.experiment, *row.overrides): row for row in others}.values():
        assert config_of(row, "paper").experiment == row.experiment


@pytest.mark.parametrize("data", ABLATIONS)
def test_every_ablation_builds_a_model_of_its_own(data):
    seen = set()
    for row in ABLATIONS[data]:
        cfg = config_of(row)
        vae = DeltaVAE(*(build(cfg[part]) for part in ("model", "spread", "map", "objective")))
        assert vae(torch.rand(2, *cfg.image_shape)).loss.isfinite().all()
        assert_no_further_overrides(cfg, row)
        seen.add(repr(settings_of(cfg)))
    assert len(seen) == len(ABLATIONS[data]) == 6


@pytest.mark.parametrize("estimators", [LINEAR_NET, PAPERS_NET])
def test_the_rivals_have_equal_samples_steps_and_networks(estimators):
    budgets, settings = set(), set()
    for row in estimators.values():
        cfg = config_of(row)
        net, schedule = build(cfg.model), build(cfg.schedule)
        check_estimator(build(cfg.estimator), net, schedule.annealing(schedule.steps_per_epoch))
        assert_no_further_overrides(cfg, row)
        images = schedule.epochs * schedule.steps_per_epoch * schedule.batch_size
        budgets.add((net.groups * net.group_size, images, repr(net)))
        settings.add(repr(settings_of(cfg)))
    assert (len(budgets), len(settings)) == (1, len(estimators))


@pytest.mark.parametrize(
    ("experiment", "estimators"), [("sbn_best_linear", LINEAR_NET), ("sbn_best", PAPERS_NET)]
)
def test_the_best_recipe_is_the_compared_one_at_every_length(experiment, estimators):
    def in_shares_of_the_run(cfg):
        lengths = (cfg.schedule.alpha_epochs, cfg.schedule.cooldown_epochs)
        shares = [length / cfg.schedule.epochs for length in lengths]
        rates = cfg.schedule.learning_rate, cfg.schedule.decay
        return cfg.model, cfg.estimator, cfg.schedule.alpha_start, rates, shares

    compared = in_shares_of_the_run(config_of(estimators["annealed"]))
    for scale in ("small", "medium", "paper"):
        cfg = compose([f"experiment={experiment}", f"scale={scale}"])
        assert in_shares_of_the_run(cfg) == compared
