import csv
import io

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from spreadlab.report.tables import (
    LOWER,
    Column,
    Table,
    as_csv,
    as_latex,
    as_markdown,
    interval,
    mean_text,
    standard_error,
)

AWKWARD = "=a_b|c & 50% <i>$x$ [y]\n\\input{z}"
FIDS = [pd.Series([1.0, None, 3.0]), pd.Series([None], dtype=float)]
TABLE = Table("T", "C", [Column("Name", [AWKWARD, "b"]), Column("FID", FIDS, 1)])


@pytest.mark.parametrize("seeds", [2, 3, 10, 50])
def test_errors_and_intervals_are_scipys(seeds):
    values = np.random.RandomState(seeds).randn(seeds)
    with_a_gap = pd.Series([*values, np.nan])
    assert standard_error(with_a_gap) == pytest.approx(scipy.stats.sem(values))
    assert interval(with_a_gap) == pytest.approx(
        scipy.stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_one_seed_has_no_error():
    assert mean_text(pd.Series([-2.25]), 2) == "−2.25 (1)"


@pytest.mark.parametrize(
    ("means", "bold"), [([2, 1, 1], [False, True, True]), ([1, 1], 2 * [False])]
)
def test_the_best_means_are_bold_unless_all_are_equal(means, bold):
    cells = [*(pd.Series([mean]) for mean in means), "not measured"]
    assert Column("FID", cells, better=LOWER, bold=True).winners() == [*bold, False]


def test_markdown_keeps_a_name_as_text_in_one_cell():
    assert as_markdown([TABLE]).splitlines()[-2:] == [
        r"| =a\_b\|c \& 50% \<i\>\$x\$ \[y\] \\input{z} | 2.0 ± 1.0 (2) |",
        "| b | missing |",
    ]


def test_latex_keeps_a_name_as_text_in_one_cell():
    assert (
        r"=a\_b$|$c \& 50\% $<$i$>$\$x\$ {[}y{]} \textbackslash{}input\{z\} & 2.0 $\pm$ 1.0 (2) \\"
        in as_latex([TABLE]).splitlines()
    )


def test_csv_has_numbers_as_numbers_and_no_formula():
    first, second = csv.DictReader(io.StringIO(as_csv([TABLE])))
    assert first["row"].startswith("'=a_b")
    assert (first["mean"], first["standard_error"], first["seeds"]) == ("2", "1", "2")
    assert (second["mean"], second["text"]) == ("", "missing")
