import csv
import io

import numpy as np
import pytest
import scipy.stats

from spreadlab.report.estimates import Estimate
from spreadlab.report.tables import Table, as_csv, as_latex, as_markdown, measured

AWKWARD = "=a_b|c & 50% <i>$x$ [y]\n\\input{z}"
TABLE = Table(
    "T", "C", ["Name", "FID"], [[AWKWARD, measured([1.0, 3.0], 1)], ["b", measured([], 1)]]
)


@pytest.mark.parametrize("seeds", [2, 3, 10, 50])
def test_errors_and_intervals_are_scipys(seeds):
    values = np.random.RandomState(seeds).randn(seeds)
    estimate = Estimate.of(values.tolist())
    assert estimate.error == pytest.approx(scipy.stats.sem(values))
    assert estimate.interval() == pytest.approx(
        scipy.stats.ttest_1samp(values, 0).confidence_interval()
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_shares_interval_stays_between_0_and_1_and_is_students_when_narrow(seed):
    random = np.random.RandomState(seed)
    uneven, even = (Estimate.of(random.beta(a, a, 3).tolist()) for a in (0.3, 1e6))
    low, high = uneven.share_interval()
    assert 0 <= low < uneven.mean < high <= 1
    assert even.share_interval() == pytest.approx(even.interval(), abs=1e-6)


def test_one_seed_has_no_error():
    assert str(measured([-2.25], 2)) == "−2.25 (1)"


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
