import json
import shutil

import pandas as pd
import pytest

from spreadlab.commands.report import main
from spreadlab.errors import InputError
from spreadlab.report.missing_runs import Plan
from spreadlab.report.writing import ITEMS, SIGNATURE, write_report


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_committed_report_follows_from_the_committed_records(committed, tmp_path):
    copy = shutil.copytree(committed, tmp_path / "copy", ignore=shutil.ignore_patterns("report"))
    main([str(copy)])
    written, expected = contents(copy / "report"), contents(committed / "report")
    assert written.keys() == expected.keys()
    # A picture's bytes depend on Matplotlib's version.
    changed = [n for n in expected if not n.endswith(".png") and written[n] != expected[n]]
    assert not changed, "Run `make report`."
    assert all(written[name].isascii() for name in written if name.endswith(".tex"))


def test_a_second_report_has_the_same_bytes_and_no_outdated_figure(add_run, results):
    run = add_run("sbn_vimco", 0, {})
    first = contents(write_report(results))
    assert contents(write_report(results)) == first
    assert "vimco-small.png" in first
    shutil.rmtree(run)
    assert "vimco-small.png" not in contents(write_report(results))


def test_scales_and_protocols_never_share_a_cell(add_run, results):
    add_run("celeba_vae", 0, {"fid": 10})
    add_run("celeba_vae", 1, {"fid": 20})
    add_run("celeba_vae", 2, {"fid": 70}, scale="paper")
    path = add_run("celeba_vae", 3, {"fid": 90}) / "result.json"
    record = json.loads(path.read_text())
    record["provenance"]["fid"]["samples"] = 77
    path.write_text(json.dumps(record))

    text = (write_report(results) / "celeba.md").read_text()
    paper, small = (line.split(" | ") for line in text.splitlines() if line.startswith("| VAE"))
    assert (paper[1], *small[1:3]) == ("70.0 (1)", "15.0 ± 5.0 (2)", "90.0 (1)")
    assert text.count("not a reproduction") == 2  # the full-scale run is on a subset
    assert "| δ-VAE, fixed spread | missing | missing | missing | missing | 52.7 |" in text
    table = pd.read_csv(results / "report" / "celeba.csv").query("row == 'VAE' and column == 'FID'")
    assert table["scale"].tolist() == ["paper", "small", "small"]
    assert table["protocol"].str.contains("77 samples").tolist() == [False, False, True]


@pytest.mark.parametrize("scale", ["demo", "medium"])
def test_the_rows_shown_as_missing_are_those_that_a_dry_run_lists(add_run, results, scale):
    add_run("sbn_vimco", 0, {}, scale=scale)
    table = pd.read_csv(write_report(results) / "vimco.csv")
    plan = Plan(ITEMS["vimco"].arms, scale, [0], results, [])
    wanted = {arm.label for arm in plan.arms} - {"VIMCO, 5 × 5"}
    assert set(table.query("text == 'missing'")["row"]) == wanted


def test_a_run_without_a_score_or_a_picture_is_not_a_missing_run(add_run, results):
    run = add_run("celeba_vae", 0, {})
    (run / "samples.png").unlink()
    record = json.loads((run / "result.json").read_text())
    (run / "result.json").write_text(json.dumps(record | {"metrics": {}}))
    report = write_report(results)
    assert "| VAE | not measured |" in (report / "celeba.md").read_text()
    assert (report / "faces-small.png").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:100],
        lambda text: "[]",
        lambda text: text.replace('"format": 1', '"format": 2'),
        lambda text: text.replace('"metrics"', '"other"'),
        lambda text: text.replace('"fid": 10', '"fid": NaN'),
    ],
)
def test_a_bad_record_is_named_and_the_old_report_stays(add_run, results, damage):
    path = add_run("celeba_vae", 0, {"fid": 10}) / "result.json"
    (results / "report").mkdir()
    (results / "report" / "README.md").write_text(SIGNATURE)
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=path.parent.name):
        write_report(results)
    assert contents(results / "report") == {"README.md": SIGNATURE.encode()}


def test_one_run_kept_twice_is_not_two_seeds(add_run, results):
    add_run("celeba_vae", 0, {})
    add_run("celeba_vae", 0, {})
    with pytest.raises(InputError, match="the same run"):
        write_report(results)


def test_the_committed_results_stay_small(committed):
    assert len(list(committed.iterdir())) < 30
    assert sum(path.stat().st_size for path in committed.rglob("*.*")) < 10e6


def test_a_persons_own_report_folder_is_left_alone(results):
    (results / "report").mkdir()
    (results / "report" / "README.md").write_text("mine")
    with pytest.raises(InputError, match="not a report's"):
        write_report(results)
    assert contents(results / "report") == {"README.md": b"mine"}
