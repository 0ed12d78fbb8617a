import shutil
import subprocess
import sys

import pytest

from spreadlab.commands.report import main
from spreadlab.errors import InputError
from spreadlab.report.writing import SIGNATURE, write_report


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_committed_report_follows_from_the_committed_records(committed, tmp_path, undrawn):
    copy = shutil.copytree(
        committed, tmp_path / "copy", ignore=shutil.ignore_patterns("report", "*.png")
    )
    main([str(copy)])
    written, expected = contents(copy / "report"), contents(committed / "report")
    assert written.keys() == expected.keys()
    # A picture's bytes depend on Matplotlib's version.
    changed = [n for n in expected if not n.endswith(".png") and written[n] != expected[n]]
    assert not changed, "Run `make report`."
    assert all(written[name].isascii() for name in written if name.endswith(".tex"))


def test_the_readme_repeats_the_reports_answer(committed):
    def answer(page):
        section = page.read_text(encoding="utf-8").split("## Do the papers reproduce?")[1]
        return section.split("\n## ")[0].split("[The report]")[0].strip()

    assert "| Verdict |" in answer(committed / "report" / "README.md")
    assert answer(committed.parent / "README.md") == answer(committed / "report" / "README.md")


def test_a_second_report_has_the_same_bytes_and_no_outdated_figure(add_run, results):
    run = add_run("celeba_vae")
    first = contents(write_report(results))
    assert contents(write_report(results)) == first
    assert "faces-small.png" in first
    shutil.rmtree(run)
    assert "faces-small.png" not in contents(write_report(results))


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
    path = add_run("celeba_vae", fid=10) / "result.json"
    (results / "report").mkdir()
    (results / "report" / "README.md").write_text(SIGNATURE)
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=path.parent.name):
        write_report(results)
    assert contents(results / "report") == {"README.md": SIGNATURE.encode()}


def test_one_run_kept_twice_is_not_two_seeds(add_run, results):
    add_run("celeba_vae")
    add_run("celeba_vae")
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


@pytest.mark.processes
def test_the_commands_start_without_pandas_and_the_report_needs_no_torch():
    program = """
import sys, spreadlab.commands.report, spreadlab.commands.tables
assert not {"pandas", "matplotlib"} & sys.modules.keys()
import spreadlab.report.writing
assert not {"torch", "pytorch_lightning"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
