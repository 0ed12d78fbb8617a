import pytest

from spreadlab.report.papers import rows
from spreadlab.report.papers.claims import CLAIMS
from spreadlab.report.papers.verdicts import Verdict, judge
from spreadlab.report.records import read_results

FIXED_BEATS_VAE, LEARNED_BEATS_FIXED = CLAIMS[7], CLAIMS[8]


@pytest.fixture
def add_seeds(add_row):
    def add(fixed, vae, matched, **fields):
        for seed, fids in enumerate(zip(fixed, vae, matched, strict=True)):
            add_row(rows.CELEBA_FIXED, seed, fid=fids[0], **fields)
            add_row(rows.CELEBA_VAE, seed, fid=fids[1], **fields)
            add_row(rows.CELEBA_MATCHED, seed, fid=fids[2], **fields)

    return add


@pytest.mark.parametrize(
    ("fixed", "vae", "matched", "verdict"),
    [
        ([50, 70, 90], [55, 75.5, 94.5], [53, 73.2, 92.9], Verdict.HOLDS),  # only when paired
        ([50, 51, 52], [60, 61, 63], [40, 42, 42], Verdict.FAILS),  # the control decides
        ([50, 51, 52], [60, 61, 63], [55, 48, 53], Verdict.UNDECIDED),
        ([50, 51], [60, 61], [60, 61], Verdict.UNDECIDED),
    ],
)
def test_a_verdict_follows_the_paired_intervals(add_seeds, results, fixed, vae, matched, verdict):
    add_seeds(fixed, vae, matched)
    assert judge(FIXED_BEATS_VAE, read_results(results)).verdict is verdict


def test_a_demo_decides_nothing(add_seeds, results):
    add_seeds([1, 2, 3], [61, 62, 63.5], [61, 62, 63.5], scale="demo")
    assert judge(FIXED_BEATS_VAE, read_results(results)).verdict is Verdict.UNDECIDED


@pytest.mark.parametrize(
    ("seeds", "expected"), [(2, ("holds", "small")), (3, ("does not hold", "paper"))]
)
def test_the_largest_scale_with_enough_seeds_decides(add_seeds, results, seeds, expected):
    add_seeds([1, 2, 3], [61, 62, 63.5], [61, 62, 63.5])
    add_seeds([61, 62, 63.5][:seeds], [1, 2, 3][:seeds], [1, 2, 3][:seeds], scale="paper")
    found = judge(FIXED_BEATS_VAE, read_results(results))
    assert (found.verdict, found.scale) == expected


def test_the_scaled_control_takes_each_seeds_own_gain(add_run, results):
    for seed, (gain, sigma) in enumerate([(1.25, 0.4), (1.0, 0.5), (2.0, 0.25)]):
        add_run("celeba_learned_spread", seed=seed, fid=50, map_gain=gain)
        add_run("celeba_fixed_spread", {"spread.sigma": 0.3}, seed, fid=60)
        if sigma != 0.5:
            add_run("celeba_fixed_spread", {"spread.sigma": sigma}, seed, fid=43)
        add_run("celeba_fixed_spread", seed=seed, fid=43 if sigma == 0.5 else 99)
    found = judge(LEARNED_BEATS_FIXED, read_results(results))
    assert found.verdict is Verdict.FAILS
    assert (found.deciding.check.label, found.deciding.mean) == ("FID saved on the scaled one", -7)


def test_each_part_has_its_own_verdict(add_seeds, results):
    add_seeds([50, 51, 52], [60, 61, 63], [55, 48, 53])
    found = judge(FIXED_BEATS_VAE, read_results(results))
    assert [part.verdict for part in found.parts] == [Verdict.HOLDS, Verdict.UNDECIDED]
    assert found.deciding is found.parts[1]


def test_no_verdict_pairs_two_protocols(add_row, results):
    for seed in range(3):
        add_row(rows.CELEBA_FIXED, seed, fid=1, scoring={"pipeline": "features in bfloat16"})
        add_row(rows.CELEBA_VAE, seed, fid=61)
        add_row(rows.CELEBA_MATCHED, seed, fid=61)
    assert [part.seeds for part in judge(FIXED_BEATS_VAE, read_results(results)).parts] == [0, 0]
