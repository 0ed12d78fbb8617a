import numpy as np
import pytest

from spreadlab.ica.estimator.outliers import find_outliers

pytestmark = pytest.mark.filterwarnings("error")


def recording(count=2000, seed=0):
    rng = np.random.default_rng(seed)
    return rng.laplace(size=(count, 4)) @ rng.normal(size=(4, 4)) + [500, -200, 100, 0]


@pytest.mark.parametrize("value", [0, -9999, 3.4e38, 1e308])
def test_placeholder_rows_are_found_even_in_a_run(value):
    data = recording()
    data[:60] = value
    assert find_outliers(data).tolist() == list(range(60))


@pytest.mark.parametrize("count", [100, 2000, 30_000])
def test_glitches_of_several_sizes_are_found(count):
    data = recording(count)
    data[[3, 50, 51, 90], [0, 1, 1, 3]] += [1e6, 300, -2000, 400]
    assert find_outliers(data).tolist() == [3, 50, 51, 90]


def test_pops_in_one_channel_are_found():
    data = recording()
    data[10:70:10, 2] += [200, -400, 800, 1600, -300, 5000]
    assert find_outliers(data).tolist() == list(range(10, 70, 10))


@pytest.mark.parametrize("background", [0, 0.01])
def test_the_rare_spikes_of_a_source_are_kept_and_a_glitch_beside_them_is_not(background):
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(5000, 4)) * [1, 1, 1, background]
    sources[100:900:100, 3] = [9, -14, 20, 11, -30, 16, 25, -12]
    data = sources @ np.linalg.qr(rng.normal(size=(4, 4))).Q
    data[7] = [900, 0, -500, 70]
    assert find_outliers(data).tolist() == [7]


@pytest.mark.parametrize("degrees", [1, 2, 5, 1000])
def test_heavy_tails_are_seldom_taken_for_glitches(degrees):
    samples = (np.random.default_rng(seed).standard_t(degrees, (300, 3)) for seed in range(100))
    assert sum(len(find_outliers(sample)) > 0 for sample in samples) <= 3


def test_a_lone_blink_is_kept():
    data = recording()
    data[1000:1040] += 200 * np.outer(np.hanning(40), [1, 0.8, 0.3, 0.1])
    assert len(find_outliers(data)) == 0
