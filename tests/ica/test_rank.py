import numpy as np
import pytest

from spreadlab.errors import InputError
from spreadlab.ica.estimator import count_components
from spreadlab.ica.estimator.whitening import rounding_variance

pytestmark = pytest.mark.filterwarnings("error")


def printed(values, form):
    return np.char.mod(form, values).astype(float)


def as_counts(values, step):
    return (values / step).round() * step + 0.37


# Each way to save values whose deviation is about 100.
FORMATS = {
    "integers": np.round,
    "truncated": np.floor,
    "one decimal": lambda values: printed(values, "%.1f"),
    "six decimals": lambda values: printed(values, "%.6f"),
    "four digits": lambda values: printed(values, "%.3e"),
    "six digits": lambda values: printed(values, "%g"),
    "float32": lambda values: values.astype(np.float32).astype(float),
    "float32 with an offset": lambda values: (values + 5e4).astype(np.float32).astype(float) - 5e4,
    "16-bit counts": lambda values: as_counts(values, 6553.5 / 65_535 * 1.0003),
    "24-bit counts": lambda values: as_counts(values, 0.0022351744),
    "counts in float32": lambda values: as_counts(values, 0.48828).astype(np.float32).astype(float),
    "counts to three decimals": lambda values: printed(as_counts(values, 0.48828), "%.3f"),
}


@pytest.mark.parametrize("form", FORMATS)
def test_the_rounding_variance_is_that_of_the_errors_made(form):
    for seed, count in enumerate([400, 1000, 4000]):
        values = np.random.default_rng(seed).laplace(scale=70, size=count)
        saved = FORMATS[form](values)
        assert 0.6 < rounding_variance(saved) / np.var(saved - values) < 1.6


def test_unrounded_values_have_no_rounding_to_speak_of():
    for seed in range(30):
        assert rounding_variance(np.random.default_rng(seed).normal(size=25 + seed**2)) < 1e-26


@pytest.mark.parametrize("form", FORMATS)
def test_an_average_reference_loses_one_source(form):
    rng = np.random.default_rng(0)
    channels = rng.laplace(scale=30, size=(600, 6)) @ (np.eye(6) + rng.normal(size=(6, 6)) / 4)
    assert count_components(FORMATS[form](channels)) == 6
    assert count_components(FORMATS[form](channels - channels.mean(axis=1, keepdims=True))) == 5


@pytest.mark.parametrize("to_counts", [np.round, np.floor, np.trunc])
def test_a_twelve_lead_ecg_has_eight_sources(to_counts):
    rng = np.random.default_rng(0)
    measured = (rng.laplace(scale=60, size=(3000, 8)) @ (np.eye(8) + 0.5)).round()
    one, two = measured[:, :2].T
    derived = np.c_[two - one, -(one + two) / 2, one - two / 2, two - one / 2]
    leads = np.c_[measured, to_counts(derived)]
    assert count_components(leads) == 8
    assert count_components(leads, 5) == 5
    with pytest.raises(InputError, match=r"9 components .* have rank 8"):
        count_components(leads, 9)


def test_a_source_of_two_counts_is_kept():
    strong, faint = np.random.default_rng(0).laplace(size=(2, 2000)) * [[1000], [1.5]]
    assert count_components(np.c_[strong, strong + faint].round()) == 2


def test_the_levels_of_discrete_sources_are_not_rounding():
    bits = np.random.default_rng(0).integers(2, size=(500, 2))
    assert count_components(bits @ [[1, 1], [1, 2]]) == 2


def test_constant_data_are_refused():
    with pytest.raises(InputError, match="nothing to separate"):
        count_components(np.full((100, 3), 0.1))
