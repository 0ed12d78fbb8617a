"""A person's own folder, made of the factory's run directories."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import yaml
from matplotlib.figure import Figure
from PIL import Image

import spreadlab
from spreadlab.commands.report import main
from spreadlab.report.drawing import draw_band
from spreadlab.report.records import read_results
from spreadlab.report.sweeps.figures import figures_of
from spreadlab.report.sweeps.grouping import sweeps_of
from spreadlab.report.sweeps.ranking import rank

RUNS = Path("runs")
EXPERIMENTS = {"delta_vae": "mnist_best", "belief_net": "sbn_vimco", "ica": "ica_spread_em"}


@pytest.fixture
def add(add_run):
    def add(typed=None, seed=0, family="delta_vae", **fields):
        return add_run(EXPERIMENTS[family], typed, seed, **fields)

    return add


@pytest.fixture
def report(undrawn):
    """Runs the command without drawing, and gives its page and its CSV."""

    def write(*options):
        main([str(RUNS), *options])
        page = (RUNS / "report" / "README.md").read_text().replace("\\_", "_")
        return page, pd.read_csv(RUNS / "report" / "comparison.csv")

    return write


def ranking():
    (sweep,) = sweeps_of(read_results(RUNS))
    return rank(sweep)


def test_means_and_errors_of_unequal_seeds_are_those_of_pandas(add, report):
    random = np.random.RandomState(0)
    for sigma, seeds in {0.1: 3, 0.2: 1, 1: 4}.items():
        for latents in (4, 8):
            for seed in range(seeds):
                add({"spread.sigma": sigma, "model.latent_dim": latents}, seed, fid=random.rand())
    keys = ["spread.sigma", "model.latent_dim"]
    expected = spreadlab.read_records("runs").groupby(keys)["fid"].agg(["mean", "sem", "count"])
    table = report()[1].query("column == 'fid'")
    found = table.set_index(keys).sort_index()[["mean", "standard_error", "seeds"]]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(("other", "chance"), [([12, 23.1, 32.5], False), ([12, 19, 35], True)])
def test_the_page_opens_with_the_winner_and_its_paired_lead(add, report, other, chance):
    own = [10, 20, 30]
    for seed, fids in enumerate(zip(own, other, strict=True)):
        for sigma, fid in zip((0.5, 0.1), fids, strict=True):
            add({"spread.sigma": sigma}, seed, fid=fid)
    low, high = scipy.stats.ttest_rel(other, own).confidence_interval()
    opening = report()[0].split("\n\n")[2]
    assert opening.startswith("The lowest fid is at spread.sigma=0.5.")
    assert f"{low:.3g} to {high:.3g}" in opening
    assert ("may be chance" in opening) is chance
    assert not (RUNS / "report" / "mnist.md").exists()


@pytest.mark.parametrize(
    ("family", "key", "value", "refused"),
    [
        ("delta_vae", "spread.sigma", 7, {"spread_bound", "loss"}),
        ("delta_vae", "map.window", 7, {"spread_bound", "loss"}),
        ("delta_vae", "objective._target_", "other", {"spread_bound", "loss"}),
        ("delta_vae", "schedule.learning_rate", 7, set()),
        ("belief_net", "model.alpha", 0.2, {"validation_bound", "test_bound"}),
        ("belief_net", "model.groups", 7, {"validation_bound", "test_bound"}),
        ("belief_net", "model.group_size", 7, {"validation_bound", "test_bound"}),
        ("belief_net", "schedule.learning_rate", 7, set()),
    ],
)
def test_a_bound_ranks_only_runs_for_which_it_is_the_same_bound(add, family, key, value, refused):
    add(family=family)
    add({key: value}, family=family)
    found = ranking()
    assert found.refused.keys() == refused
    assert not refused & {score.name for score in found.scores}


def test_a_learned_spreads_bound_ranks_nothing(add):
    for rate in (1, 2):
        history = add({"schedule.learning_rate": rate}) / "history.csv"
        history.write_text(history.read_text().replace(",model,", ",model+spread,"))
    assert "spread_bound" in ranking().refused


def test_a_witness_makes_each_runs_bound_its_own(add):
    for rate, bound, error in [(1, -5, 0.2), (2, -9, 0.1)]:
        witness = {"map._target_": "WitnessMap", "map.learning_rate": 0.003}
        typed = {"schedule.learning_rate": rate}
        add(typed, implied=witness, spread_bound=bound, reconstruction_mse=error)
    found = ranking()
    assert found.refused.keys() == {"spread_bound", "loss"}
    assert found.rows[0].label == "schedule.learning_rate=2"


@pytest.mark.parametrize("metric", ["validation_log_likelihood", "validation_bound"])
def test_validation_data_choose_the_winner_where_there_are_any(add, report, metric):
    for rate, validation, test in [(1, -99, -97), (2, -98, -99)]:
        typed = {"schedule.learning_rate": rate}
        add(typed, family="belief_net", log_likelihood=test, **{metric: validation})
    page, _ = report()
    assert f"The highest {metric} is at schedule.learning_rate=2." in page
    assert "optimistic" not in page


@pytest.mark.parametrize("split", ["test", "validation"])
def test_a_winner_on_the_test_split_comes_with_a_caution(add, report, split):
    for sigma in (1, 2):
        add({"spread.sigma": sigma, "fid.split": split}, fid=sigma)
    assert ("optimistic" in report()[0]) == (split == "test")


def test_a_lucky_seed_that_only_one_row_has_does_not_make_it_the_winner(add, report):
    for sigma, fids in {1: [12, 22, 32, -30], 2: [10, 20.1, 29.9], 3: [11.5]}.items():
        for seed, fid in enumerate(fids):
            add({"spread.sigma": sigma}, seed, fid=fid)
    page, table = report()
    assert table.query("column == 'fid'")["spread.sigma"].tolist() == [2, 3, 1]
    assert "The lowest fid is at spread.sigma=2." in page
    assert "The rows have different seeds" in page


def test_rows_that_beat_each_other_in_a_circle_have_no_winner(add, report):
    for sigma in range(3):
        add({"spread.sigma": sigma}, sigma, fid=1)
        add({"spread.sigma": sigma}, (sigma + 1) % 3, fid=2)
    assert "There is no winner" in report()[0]


@pytest.mark.parametrize("place", ["", "tuning"])
@pytest.mark.parametrize("text", ['{"accuracy": 0.9}', '{"a": 1}\n{"a": 2}\n', "[]", ""])
def test_another_programs_result_is_skipped_and_listed(add, report, caplog, place, text):
    add(fid=10)
    (RUNS / place).mkdir(exist_ok=True)
    (RUNS / place / "result.json").write_text(text)
    assert f"| {Path(place, 'result.json')} | It is damaged" in report()[0]
    assert list(spreadlab.read_records(RUNS)["fid"]) == [10]
    assert "Skipping" in caplog.text


def test_dino_ranks_a_sweep_under_its_own_protocol(add):
    for sigma, dino, size in [(0.1, 300, 224), (0.2, 200, 224), (0.3, 100, 112)]:
        add({"spread.sigma": sigma}, scoring={"size": size}, dino=dino)
    found = ranking()
    assert found.by.name == "dino"
    assert [row.label[-3:] for row in found.rows] == ["0.2", "0.1", "0.3"]


def test_a_group_is_named_without_the_settings_that_follow_from_it(add):
    add()
    add({"spread": "student"}, implied={"spread._target_": "Student", "spread.degrees": 3})
    assert {row.label for row in ranking().rows} == {"spread=laplace", "spread=student"}


def test_runs_of_a_changed_default_are_not_seeds_of_one_setting(add):
    add(seed=0, implied={"model.width": 1})
    add(seed=1, implied={"model.width": 2})
    assert {row.label for row in ranking().rows} == {"model.width=1", "model.width=2"}


def test_a_newer_release_a_moved_folder_and_a_float_are_still_one_setting(add):
    add({"spread.sigma": 1, "data.path": "a"}, seed=0)
    add({"spread.sigma": 1.0, "data.path": "b"}, seed=1, implied={"optimiser.eps": 1e-8})
    assert len(ranking().rows) == 1


def test_other_data_scales_and_protocols_never_share_a_column(add, report):
    add(seed=0, fid=10)
    add(seed=1, fid=20)
    add(seed=2, fid=1, scoring={"pipeline": "in bfloat16"})
    add({"fid.samples": 9}, seed=3, fid=2, scoring={"samples": 9})
    other = {"name": "mnist", "counts": {"train": 5}, "fingerprint": "other"}
    add(seed=4, fid=3, provenance={"data": other})
    add(seed=5, fid=4, scale="mine")
    fids = report()[1].query("column == 'fid'")
    assert sorted(fids["mean"]) == [1, 2, 3, 4, 15]
    assert fids["table"].nunique() == 4  # Inception's precision makes a column, not a table


def test_generated_problems_are_not_ranked_against_each_other(add, report):
    for gamma in (0.1, 0.2):
        add({"data.gamma": gamma}, family="ica", relative_error=gamma)
    page, _ = report()
    assert "generate different data" in page
    assert "**" not in page


def test_unfinished_runs_and_repeats_are_listed_and_stages_are_not(add, report):
    add(fid=10, at="a/seed0")
    add(fid=30, at="b/again")
    (add(seed=1, at="stopped") / "result.json").unlink()
    config = yaml.safe_load((RUNS / "stopped" / "config.yaml").read_text())
    config["spread"]["sigma"], config["seed"] = 9, 1
    (RUNS / "stopped" / "config.yaml").write_text(yaml.safe_dump(config))
    (stage := add(at="stages/first")).joinpath("result.json").unlink()
    (stage / "config.yaml").write_text("seed: 0")
    (RUNS / "sweeps" / "today").mkdir(parents=True)
    (RUNS / "sweeps" / "today" / "multirun.yaml").write_text("hydra: {}")
    page, table = report()
    assert table.query("column == 'fid'")["seeds"].tolist() == [1]
    assert page.partition("| Run | Reason |")[2].split("\n\n")[0].splitlines()[2:] == [
        "| stopped | Unfinished: experiment=mnist_best, scale=small, spread.sigma=9, seed=1 |",
        "| a/seed0 | It has the settings and seed of b/again |",
    ]


def test_a_settings_text_stays_text_in_the_page_the_csv_and_the_figures(add):
    hostile = "=cmd|<img src=x> ![a](b) $\\frac{$ `c`\n# d\x00\udc80"
    add({"model.note": hostile})
    add({"model.note": "plain"})
    main([str(RUNS)])
    page = (RUNS / "report" / "README.md").read_text()
    assert r"| =cmd\|\<img src=x\> !\[a\](b) \$\\frac{\$ \`c\` \# d?? |" in page
    assert page.count("<img") == page.count(r"\<img")
    assert page.count("![") == len(list(RUNS.glob("report/*.png"))) == 1
    assert pd.read_csv(RUNS / "report" / "comparison.csv")["model.note"][0].startswith("'=cmd")


def test_each_line_joins_the_rows_that_differ_in_one_number(add):
    for name, offset in [("gaussian", 0), ("student", 10)]:
        for sigma in (0.01, 1, 0.1):
            typed = {"spread": name, "spread.sigma": sigma}
            add(typed, implied={"spread._target_": name}, fid=offset + sigma)
    (sweep,) = sweeps_of(read_results(RUNS))
    axis = next(figures_of(sweep, rank(sweep)))[0]().axes[0]
    assert axis.get_xscale() == "log"
    assert {bars.get_label(): bars[0].get_xydata().tolist() for bars in axis.containers} == {
        "spread=gaussian": [[0.01, 0.01], [0.1, 0.1], [1, 1]],
        "spread=student": [[0.01, 10.01], [0.1, 10.1], [1, 11]],
    }


def test_the_only_pictures_shown_are_each_rows_samples_from_its_lowest_seed(add):
    for sigma, seed, shade in [(1, 4, 40), (1, 2, 20), (2, 0, 90)]:
        run = add({"spread.sigma": sigma}, seed, fid=sigma)
        Image.new("L", (4, 4), shade).save(run / "samples.png")
        Image.new("L", (4, 4), 255).save(run / "reconstructions.png")
    add({"spread.sigma": 3}, fid=3)
    (sweep,) = sweeps_of(read_results(RUNS))
    axes = [axis for draw, _ in figures_of(sweep, rank(sweep)) for axis in draw().axes]
    assert [image.get_array().max() for axis in axes for image in axis.images] == [20, 90]
    assert [text.get_text() for text in axes[-1].texts] == ["missing"]


def test_a_band_is_one_standard_error_and_ends_with_the_shortest_run():
    axis = Figure().subplots()
    draw_band(axis, [{1: 0, 2: 1, 3: 9}, {1: 2, 2: 5}, {}], color="k")
    assert axis.lines[0].get_xydata().tolist() == [[1, 1], [2, 3]]
    corners = {tuple(point) for point in axis.collections[0].get_paths()[0].vertices}
    assert corners == {(1, 0), (1, 2), (2, 1), (2, 5)}


def test_a_later_report_removes_its_own_old_files_and_no_others(add, report):
    add({"spread.sigma": 1})
    gone = add({"spread.sigma": 2})
    report()
    assert list(RUNS.glob("report/*.png"))
    (RUNS / "report" / "comparison-mine.png").write_text("mine")
    shutil.rmtree(gone)
    report()
    assert [path.name for path in RUNS.glob("report/*.png")] == ["comparison-mine.png"]
    main([str(RUNS), "--papers"])
    assert (RUNS / "report" / "claims.md").exists()
    assert not (RUNS / "report" / "comparison.csv").exists()


def test_a_folder_without_finished_runs_is_refused(add):
    run = add()
    with pytest.raises(SystemExit, match="is one run"):
        main([str(run)])
    (run / "result.json").unlink()
    with pytest.raises(SystemExit, match=r"no finished run to compare\. Unfinished runs: 1"):
        main([str(RUNS)])
    assert not (RUNS / "report").exists()
    assert list(spreadlab.read_records(RUNS)["seed"]) == []


def test_the_frame_has_a_row_a_run_and_keeps_a_metric_apart_from_its_namesake(add):
    add({"spread": "student"}, seed=3, fid=12.5, iterations=7)
    add(family="ica")
    add(family="belief_net")
    runs = spreadlab.read_records(RUNS)
    assert list(runs.columns[:4]) == ["run", "experiment", "scale", "seed"]
    assert runs.columns.is_unique
    assert runs.loc[0, ["seed", "spread", "fid", "metrics.iterations"]].tolist() == [
        3,
        "student",
        12.5,
        7,
    ]
    assert runs["iterations"].notna().tolist() == [False, True, False]
    assert runs.groupby("model.latents").size().tolist() == [1]


def test_a_search_without_the_test_split_is_ranked_by_its_validation_likelihood(add):
    # The run's own bound prefers the small α, and the likelihood the large one.
    for alpha, bound, likelihood in [(0.1, -104, -101), (0.9, -109, -99)]:
        scores = {"validation_bound": bound, "validation_log_likelihood": likelihood}
        add(
            {"model.alpha": alpha},
            family="belief_net",
            log_likelihood=None,
            test_bound=None,
            **scores,
        )
    ranked = ranking()
    assert ranked.by.name == "validation_log_likelihood"
    assert "0.9" in ranked.rows[0].label


def test_kept_records_are_read_from_the_top_folder_or_from_one_experiments(add):
    for seed, family in enumerate(["ica", "ica", "belief_net"]):
        Path("kept", family).mkdir(parents=True, exist_ok=True)
        (add(seed=seed, family=family) / "result.json").rename(f"kept/{family}/{seed}.result.json")
    assert list(spreadlab.read_records("kept")["run"]) == ["0", "1", "2"]
    assert list(spreadlab.read_records("kept/ica")["seed"]) == [0, 1]
