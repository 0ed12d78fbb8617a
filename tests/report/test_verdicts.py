import numpy as np
import pytest
import scipy.stats

from spreadlab.report.papers import rows
from spreadlab.report.papers.claims import CLAIMS
from spreadlab.report.papers.verdicts import Verdict, claim_files, judge, opening
from spreadlab.report.records import read_results

SUBSET = {"name": "celeba", "counts": {"train": 5}, "fingerprint": "abc", "complete": False}
FACES, CAUSE = "On faces, a δ-VAE beats a VAE", "The cause is the Laplace noise"
BY_BOUND, BY_LIKELIHOOD = (
    "beats both forms of VIMCO, by its own",
    "beats both forms of VIMCO, by test",
)


@pytest.fixture
def found(results):
    """The findings on the one claim that has these words."""

    def find(words):
        [claim] = [claim for claim in CLAIMS if words in claim.text]
        return judge(claim, read_results(results))

    return find


@pytest.fixture
def texts(results):
    """The report's opening and its page of claims."""

    def write():
        records = read_results(results)
        findings = {number: judge(claim, records) for number, claim in enumerate(CLAIMS, start=1)}
        return opening(findings), claim_files(findings)["claims.md"]

    return write


@pytest.fixture
def add_pairs(add_row):
    def add(own, other, pair=(rows.CELEBA_FIXED, rows.CELEBA_VAE), metric="fid", **fields):
        for row, values in zip(pair, (own, other), strict=True):
            for seed, value in enumerate(values):
                add_row(row, seed, **{metric: value}, **fields)

    return add


@pytest.fixture
def add_net(add_row):
    """A belief net at the paper's scale, whose kept epoch's bound says nothing of its last."""

    def add(row, bound, likelihood):
        history = f"epoch,step,train_bound,test_bound\n1,1,-120,-120\n1000,2,-90,{bound}\n"
        add_row(row, scale="paper", history=history, log_likelihood=likelihood)

    return add


def line_with(words, text):
    [line] = [line for line in text.splitlines() if words in line]
    return line


@pytest.mark.parametrize(
    ("fixed", "vae", "verdict"),
    [
        ([50, 70, 90], [55, 75.5, 94.5], Verdict.HOLDS),  # only when paired
        ([50, 51, 52], [40, 42, 42], Verdict.FAILS),
        ([50, 51, 52], [55, 48, 53], Verdict.UNDECIDED),
        ([50, 51], [60, 61], Verdict.UNDECIDED),
        ([50], [60], Verdict.UNDECIDED),
        ([50, 51, 52], [], Verdict.INCOMPLETE),
    ],
)
def test_a_verdict_follows_the_paired_interval(add_pairs, found, fixed, vae, verdict):
    add_pairs(fixed, vae, scale="paper")
    assert [finding.verdict for finding in found(FACES)] == [verdict]


def test_the_evidence_has_the_means_of_the_shared_seeds_and_scipys_interval(add_pairs, found):
    add_pairs([50, 60, 70, 1], [45, 58, 66.5])
    low, high = scipy.stats.ttest_rel([45, 58, 66.5], [50, 60, 70]).confidence_interval()
    assert found(FACES)[0].deciding.evidence == (
        "On faces, a δ-VAE with a fixed spread has an FID of 60.0, against 56.5 for a VAE, a "
        f"saving of −3.5 (3 seeds, 95% interval −{-low:.1f} to {high:.1f})."
    )


def test_errors_are_averaged_geometrically(add_row, found):
    errors = [0.01, 0.02, 0.08]
    for seed, error in enumerate(errors):
        add_row(rows.BY_GAMMA[rows.SPREAD_EM][0], seed, fastica_relative_error=error)
    part = found("FastICA")[0].deciding
    assert part.mean == pytest.approx(scipy.stats.gmean(errors))
    expected = scipy.stats.ttest_1samp(np.log(errors), 0).confidence_interval()
    assert part.interval == pytest.approx(np.exp(expected))


def test_a_demo_decides_nothing(add_pairs, found):
    add_pairs([1, 2, 3], [61, 62, 63.5], scale="demo")
    assert found(FACES)[0].verdict is Verdict.UNDECIDED


@pytest.mark.parametrize(
    ("seeds", "fields", "expected"),
    [
        (3, {}, ["does not hold"]),
        (2, {}, ["undecided in 2 seeds, with no interval", "holds in short runs"]),
        (3, {"provenance": {"data": SUBSET}}, ["does not hold in short runs"]),
    ],
)
def test_short_runs_never_speak_for_the_papers_scale(add_pairs, found, seeds, fields, expected):
    add_pairs([1, 2, 3], [61, 62, 63.5])
    add_pairs([61, 62, 63.5][:seeds], [1, 2, 3][:seeds], scale="paper", **fields)
    assert [finding.wording for finding in found(FACES)] == expected


def test_the_scaled_control_takes_each_seeds_own_gain(add_run, found):
    for seed, (gain, sigma) in enumerate([(1.25, 0.4), (1.0, 0.5), (2.0, 0.25)]):
        add_run("celeba_learned_spread", seed=seed, fid=50, map_gain=gain)
        add_run("celeba_fixed_spread", {"spread.sigma": 0.3}, seed, fid=60)
        if sigma != 0.5:
            add_run("celeba_fixed_spread", {"spread.sigma": sigma}, seed, fid=43)
        add_run("celeba_fixed_spread", seed=seed, fid=43 if sigma == 0.5 else 99)
    [finding] = found("shrink the noise")
    assert (finding.verdict, finding.deciding.mean) == (Verdict.FAILS, -7)


def test_no_verdict_pairs_two_protocols(add_pairs, found):
    add_pairs([1, 2, 3], [], scoring={"pipeline": "features in bfloat16"})
    add_pairs([], [61, 62, 63.5])
    assert [finding.wording for finding in found(FACES)] == ["not run yet"]


def test_without_records_nothing_is_claimed(texts):
    answer, page = texts()
    assert answer.startswith("**Not known yet.**")
    assert "nothing measurable" not in answer
    assert page.count("| not run yet |") == len(CLAIMS)


@pytest.mark.parametrize(
    ("control", "wording"),
    [
        ([], "not run yet"),
        ([0.05], "undecided in one seed, with no interval"),
        ([0.05, 0.051, 0.052], "holds"),
        ([0.1, 0.101, 0.102], "does not hold"),
    ],
)
def test_the_control_decides_whether_the_laplace_noise_is_the_cause(
    add_pairs, found, control, wording
):
    pair = rows.MNIST_LAPLACE, rows.MNIST_NOISELESS
    add_pairs([0.08, 0.08, 0.081], control, pair, "sharpness", scale="paper")
    assert found(CAUSE)[0].wording == wording


def test_the_finding_on_noise_follows_the_records(add_pairs, texts):
    add_pairs([21, 22, 23], [17, 18, 19.5], (rows.MNIST_GAUSSIAN, rows.MNIST_VAE), scale="paper")
    line = line_with("The spread's noise", texts()[0])
    assert "nothing measurable" in line
    assert "22.0 with the noise and 18.2 without" in line
    add_pairs([10, 11, 12], [14, 15, 16.5], (rows.MNIST_LAPLACE, rows.MNIST_NOISELESS))
    line = line_with("The spread's noise", texts()[0])
    assert "nothing measurable" not in line
    assert "lowers the FID in 1 and raises it in 1" in line
    assert "11.0 with the noise and 15.2 without (scale: small" in line


def test_the_long_belief_nets_are_judged_as_they_come(add_net, add_row, found, texts):
    def wordings(alpha, measure):
        return [finding.wording for finding in found(f"α = {alpha} {measure}")]

    for seed in range(3):
        for row, lead in {rows.BY_ALPHA[0.9]: 2, rows.VIMCO_5X5: 1, rows.VIMCO_1X25: 0}.items():
            add_row(row, seed, log_likelihood=-99 + lead + lead * seed / 100)
    add_net(rows.BY_ALPHA[0.9], -96, -91)
    assert wordings(0.9, BY_LIKELIHOOD) == ["holds in short runs"]

    add_net(rows.VIMCO_1X25, -95, -92)
    assert wordings(0.9, BY_LIKELIHOOD) == ["incomplete", "holds in short runs"]
    assert "holds in short runs" in line_with(f"0.9 {BY_LIKELIHOOD}", texts()[0])

    add_net(rows.VIMCO_5X5, -97, -91.5)
    once = "in one seed, with no interval"
    assert wordings(0.9, BY_BOUND)[0] == f"does not hold {once}"
    assert wordings(0.9, BY_LIKELIHOOD)[0] == f"holds {once}"
    assert wordings(0.75, BY_BOUND) == ["not run yet"]

    add_net(rows.BY_ALPHA[0.75], -94, -91.8)
    answer, page = texts()
    assert line_with(f"0.75 {BY_BOUND}", answer).endswith(
        f"| −94.00 nats, against −97.00 and −95.00 | paper, one seed | holds {once} |"
    )
    assert f"does not hold {once}" in line_with(f"0.75 {BY_LIKELIHOOD}", answer)
    assert "confirm 1, contradict 1" in answer
    assert "For 2 of these we have one seed" in answer
    at_scale, short = page.split("\n## ")[1:3]
    assert (once in at_scale, "in short runs" in at_scale, once in short) == (True, False, False)
    assert "log-likelihood" not in line_with(f"0.9 {BY_BOUND}", at_scale)
    assert BY_LIKELIHOOD not in at_scale + short  # that question is ours
