import io
import statistics

import pandas as pd
import pytest

from spreadlab.report.papers import rows
from spreadlab.report.papers.missing_runs import Plan
from spreadlab.report.papers.pages import page_files
from spreadlab.report.records import read_results

SUBSET = {"name": "celeba", "counts": {"train": 5}, "fingerprint": "abc", "complete": False}


@pytest.fixture
def files(results):
    return lambda name: page_files(name, read_results(results))


@pytest.fixture
def cells(files):
    """The page's cells, by the label of their row."""

    def read(name):
        lines = [line.strip("| ").split(" | ") for line in files(name)[f"{name}.md"].splitlines()]
        return {line[0]: line[1:] for line in lines if len(line) > 1}

    return read


@pytest.fixture
def tidy(files):
    return lambda name: pd.read_csv(io.StringIO(files(name)[f"{name}.csv"]))


def test_scales_and_protocols_never_share_a_cell(add_row, files, tidy):
    add_row(rows.CELEBA_VAE, 0, fid=10)
    add_row(rows.CELEBA_VAE, 1, fid=20)
    add_row(rows.CELEBA_VAE, 2, fid=70, scale="paper", provenance={"data": SUBSET})
    add_row(rows.CELEBA_VAE, 3, fid=90, scoring={"samples": 77})
    text = files("celeba")["celeba.md"]
    paper, small = (line.split(" | ") for line in text.splitlines() if line.startswith("| VAE"))
    assert (paper[1], *small[1:3]) == ("70.0 (1)", "15.0 ± 5.0 (2)", "90.0 (1)")
    assert text.count("not a reproduction") == 2  # the full-scale run is on a subset
    assert "| δ-VAE, fixed spread | missing | missing | missing | missing | 52.7 |" in text
    table = tidy("celeba").query("row == 'VAE' and column == 'FID'")
    assert table["scale"].tolist() == ["paper", "small", "small"]
    assert table["protocol"].str.contains("77 samples").tolist() == [False, False, True]


def test_a_rival_that_is_never_run_at_a_scale_is_not_missing_there(add_row, cells, files):
    hardware = {"gpu": None, "cpu": "x86_64", "threads": 2}
    add_row(rows.CELEBA_BEST, scale="medium", fid=40, provenance={"hardware": hardware})
    text = files("best")["best.md"]
    assert cells("best")[rows.CELEBA_BEST.label][0] == "40.0 (1)"
    assert "missing" not in text
    assert "saved" not in text
    assert "sampler, on 2 threads of an x86" in text


def test_scores_in_bfloat16_have_a_column_of_their_own(add_row, cells):
    add_row(rows.CELEBA_FIXED, 0, fid=100)
    add_row(rows.CELEBA_FIXED, 1, fid=200, scoring={"pipeline": "features in bfloat16"})
    assert cells("celeba")[rows.CELEBA_FIXED.label][:2] == ["100.0 (1)", "200.0 (1)"]


def test_a_run_without_a_score_or_a_picture_is_not_a_missing_run(add_row, cells, files):
    add_row(rows.CELEBA_VAE)
    assert cells("celeba")["VAE"][0] == "not measured"
    assert len(files("faces")["faces-small.png"]().axes) == 3


@pytest.mark.parametrize("scale", ["demo", "medium", "paper"])
def test_the_rows_shown_as_missing_are_those_that_a_dry_run_lists(add_row, tidy, results, scale):
    add_row(rows.VIMCO_5X5, scale=scale)
    plan = Plan(rows.ITEMS["vimco"], scale, [0], results, [])
    wanted = {row.label for row in plan.rows} - {rows.VIMCO_5X5.label}
    assert set(tidy("vimco").query("text == 'missing'")["row"]) == wanted


def test_the_saving_pairs_seeds_and_ignores_one_without_a_partner(add_row, cells):
    rival, best = rows.RIVALS["CelebA"]
    for seed, fid in {0: 100, 1: 200}.items():
        add_row(rival, seed, fid=fid, dino=10 * fid)
    for seed, fid in {0: 60, 1: 100, 2: 1}.items():
        add_row(best, seed, fid=fid, dino=2 * fid)
    assert cells("best")[best.label][-2:] == ["45 ± 5 (2)", "89 ± 1 (2)"]


def test_minutes_on_a_gpu_are_not_averaged_with_those_on_a_cpu(add_row, cells):
    gpu = {"hardware": {"gpu": "H100", "threads": 1}}
    add_row(rows.CELEBA_BEST, 0)
    add_row(rows.CELEBA_BEST, 1, provenance=gpu)
    assert "1.0 (1)" in cells("best")[rows.CELEBA_BEST.label]


def test_an_ablation_has_a_column_for_each_sampler(add_row, cells):
    add_row(rows.NOISELESS_FACES, fid=80, fid_prior=90)
    table = cells("ablation")
    assert table["No noise added"][:2] == ["90.0 (1)", "80.0 (1)"]
    assert table["The whole recipe"][:2] == ["missing", "missing"]


def test_a_lead_pairs_seeds_and_a_step_is_timed_by_its_own_run(add_row, tidy):
    annealed = rows.PAPERS_NET["annealed"]
    for seed, (best, vimco) in enumerate([(-95, -96), (-97, -100)]):
        add_row(annealed, seed, log_likelihood=best)
        add_row(rows.PAPERS_NET["vimco"], seed, log_likelihood=vimco)
    add_row(annealed, 2, log_likelihood=-90)
    add_row(rows.TIMED[annealed], provenance={"steps": 1500})
    row = tidy("vimco").query("row == @annealed.label and seeds > 0").set_index("column")
    assert row.loc["Test log-likelihood", ["mean", "seeds"]].tolist() == [-94, 3]
    assert row.loc["Lead over VIMCO", ["mean", "standard_error", "seeds"]].tolist() == [2, 1, 2]
    assert row.loc["Step, ms", "mean"] == 40


def test_the_figure_of_ica_has_each_methods_mean_error(add_row, files):
    for seed, error in enumerate([0.1, 0.3]):
        row = rows.BY_GAMMA[rows.SPREAD_EM][0.5]
        add_row(row, seed, relative_error=error, picard_relative_error=error / 2)
    by_gamma, by_points = files("ica")["ica-small.png"]().axes
    drawn = {bars.get_label(): bars[0].get_xydata().tolist() for bars in by_gamma.containers}
    assert drawn == {"Spread EM": [[0.5, 0.2]], "Picard": [[0.5, 0.1]]}
    assert [text.get_text() for text in by_points.texts] == ["missing"]


def test_the_main_table_of_mnist_has_the_control_without_noise(add_row, cells):
    add_row(rows.MNIST_LAPLACE, fid=13)
    assert cells("mnist")[rows.MNIST_NOISELESS.label][0] == "missing"
    add_row(rows.MNIST_NOISELESS, fid=12)
    assert cells("mnist")[rows.MNIST_NOISELESS.label][0] == "12.0 (1)"
    assert cells("mnist")[rows.MNIST_LAPLACE.label][0] == "13.0 (1)"


def test_vimcos_figure_draws_the_runs_that_have_come_and_marks_the_others(add_row, files):
    history = "epoch,step,train_bound,test_bound\n10,1,-110,-111\n1000,2,-90,-95\n"
    add_row(rows.BY_ALPHA[0.9], scale="paper", history=history)
    add_row(rows.VIMCO_5X5)
    train, test, *_ = files("vimco")["vimco-paper.png"]().axes
    drawn = {line.get_label(): line.get_xydata().tolist() for line in test.lines}
    assert drawn.pop("α = 0.9 (1)") == [[10, -111], [1000, -95]]
    assert len(drawn) == 5
    assert all(label.endswith("(missing)") and not points for label, points in drawn.items())
    assert train.dataLim.intervaly.tolist() == [-110, -90]


@pytest.fixture
def add_loss(add_row):
    def add(row, **errors):
        tables = {
            name: [{"seed": 1, "error": error / 2}, {"seed": 2, "error": 1.5 * error}]
            for name, error in errors.items()
        }
        overall = statistics.geometric_mean(errors.values())
        fields = {"implied": {"problems": list(errors)}, "geometric_mean_error": overall}
        add_row(row, scale="paper", tables=tables, **fields)

    return add


def test_the_table_of_losses_names_the_problems_that_ours_loses(add_loss, cells, files):
    energy, mmd, *_ = rows.PEER_LOSSES
    add_loss(rows.SPREAD_LOSS, ring=0.3, g_and_k=0.1)
    assert cells("losses")["Ring"] == ["0.3000 ± 0.1500 (2)", *4 * ["missing"]]
    add_loss(energy, ring=0.6, g_and_k=0.2)
    add_loss(mmd, ring=0.2, g_and_k=0.4)
    table = cells("losses")
    assert table["Ring"][-1] == "loses to MMD: 1.50 times its error"
    assert table["g-and-k"][-1] == "beats Energy distance: 0.50 times its error"
    assert table["Energy distance"][:2] == ["0.3464 (1)", "0.50 (1)"]
    assert "than a peer on: Ring." in files("losses")["losses.md"]
    [axis] = files("losses")["losses-paper.png"]().axes
    assert list(axis.lines[0].get_xdata()) == pytest.approx([1.5, 1])
