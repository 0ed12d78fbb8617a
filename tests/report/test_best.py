import json

import pytest
import torch

from spreadlab.delta_vae import DeltaVAE
from spreadlab.report.best import CELEBA, CONTESTS
from spreadlab.report.missing_runs import Wanted
from spreadlab.report.writing import write_report
from spreadlab.runs.building import build
from spreadlab.runs.config import compose, compose_choices
from spreadlab.runs.identity import overrides_of, settings_of


def rows(path):
    lines = [line.strip("| ").split(" | ") for line in path.read_text().splitlines()]
    return {cells[0]: cells[1:] for cells in lines if len(cells) > 1}


def as_best(folder):
    path = folder / "result.json"
    path.write_text(path.read_text().replace('"celeba_fixed_spread"', '"celeba_best"'))


def test_the_saving_pairs_seeds_and_ignores_one_without_a_partner(add_run, results):
    for seed, fid in {0: 100, 1: 200}.items():
        scores = {"fid": fid, "dino": 10 * fid}
        as_best(add_run("celeba_fixed_spread", seed, scores, CELEBA.baseline.overrides))
    for seed, fid in {0: 60, 1: 100, 2: 1}.items():
        scores = {"fid": fid, "dino": 2 * fid}
        as_best(add_run("celeba_fixed_spread", seed, scores, CELEBA.best.overrides))
    savings = rows(write_report(results) / "best.md")[CELEBA.best.label][-2:]
    assert savings == ["45 ± 5 (2)", "89 ± 1 (2)"]


def test_scores_in_bfloat16_have_a_column_of_their_own(add_run, results):
    add_run("celeba_fixed_spread", 0, {"fid": 100})
    path = add_run("celeba_fixed_spread", 1, {"fid": 200}) / "result.json"
    path.write_text(path.read_text().replace("features in float32", "features in bfloat16"))
    page = (write_report(results) / "celeba.md").read_text()
    assert page.count("in bfloat16") == 1
    assert page.count("## CelebA") == 1
    assert "| δ-VAE, fixed spread | 100.0 (1) | 200.0 (1) |" in page


def test_an_ablation_has_a_column_for_each_sampler(add_run, results):
    overrides = CELEBA.shortening | {"map": "detail"}
    as_best(add_run("celeba_fixed_spread", 0, {"fid": 80, "fid_prior": 90}, overrides))
    table = rows(write_report(results) / "ablation.md")
    assert table["No witness"][:2] == ["90.0 (1)", "80.0 (1)"]
    assert table["The whole recipe"][:2] == ["missing", "missing"]


@pytest.mark.parametrize("contest", CONTESTS.values(), ids=CONTESTS)
def test_every_ablation_builds_a_model_of_its_own(contest):
    seen = set()
    for arm in contest.ablations:
        cfg = compose(Wanted(arm, "small", 0, arm.overrides).arguments)
        vae = DeltaVAE(*(build(cfg[part]) for part in ("model", "spread", "map", "objective")))
        assert vae(torch.rand(2, *cfg.image_shape)).loss.isfinite().all()
        assert overrides_of(cfg, compose_choices(cfg.choices)).keys() <= arm.overrides.keys()
        seen.add(repr(settings_of(cfg)))
    assert len(seen) == len(contest.ablations) == 6


def test_minutes_on_a_gpu_are_not_averaged_with_those_on_a_cpu(add_run, results):
    for seed, (gpu, seconds) in enumerate([(None, 600), ("H100", 6)]):
        folder = add_run("celeba_fixed_spread", seed, {}, CELEBA.best.overrides)
        record = json.loads((folder / "result.json").read_text()) | {"experiment": "celeba_best"}
        record["provenance"]["hardware"]["gpu"] = gpu
        record["provenance"]["wall_seconds"] = {"first_stage": 0, "training": seconds}
        (folder / "result.json").write_text(json.dumps(record))
    assert "10.0 (1)" in rows(write_report(results) / "best.md")[CELEBA.best.label]
