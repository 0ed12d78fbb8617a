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


@pytest.mark.parametrize("share", [0.02, 0.3, 0.7])
def test_any_number_of_placeholders_is_found_in_any_channels(share):
    data, rng = recording(), np.random.default_rng(1)
    rows = np.flatnonzero(rng.random(len(data)) < share)
    data[rows, rng.integers(4, size=len(rows))] = rng.choice([-9999, -999, 32767], len(rows))
    assert find_outliers(data).tolist() == rows.tolist()


def test_many_different_glitches_are_found():
    data, rows = recording(), np.arange(5, 2000, 30)
    data[rows] += np.random.default_rng(1).normal(scale=1000, size=(len(rows), 4))
    assert find_outliers(data).tolist() == rows.tolist()


def test_a_train_of_equal_pulses_is_a_source():
    data = recording()
    data[::50] += [300, 200, -250, 100]
    assert len(find_outliers(data)) == 0


@pytest.mark.parametrize("channels", [[3], [0, 1, 2, 3]])
@pytest.mark.parametrize("length", [15, 900])
def test_dropouts_are_found_even_if_their_value_is_ordinary(channels, length):
    data = (recording() - [500, -200, 100, 0]).round(3)
    rows = np.r_[100 : 100 + length, 2000 - length : 2000]
    data[np.ix_(rows, channels)] = 0
    assert find_outliers(data).tolist() == rows.tolist()


def test_silence_that_sound_fades_into_is_no_dropout():
    loudness = np.sin(np.linspace(0, 20, 8000)).clip(min=0)[:, None] ** 4
    sound = 300 * loudness * (recording(8000) - [500, -200, 100, 0])
    assert len(find_outliers(sound.round())) == 0


@pytest.mark.parametrize(("start", "rings"), [(0, True), (0, False), (700, True)])
def test_an_amplifier_that_settles_is_found_to_the_end_of_its_tail(start, rings):
    for seed in range(10):
        data, rng, time = recording(seed=seed), np.random.default_rng(seed), np.arange(200)[:, None]
        waves = np.cos(rings * time * rng.uniform(0.1, 0.6, 4) + rng.uniform(0, 6, 4))
        data[start : start + 200] += 300 * np.exp(-time / 10) * waves
        found = set(find_outliers(data) - start)
        assert set(range(40)) <= found <= set(range(-30, 130))


def test_heartbeats_are_kept_though_each_fills_several_directions():
    data, time = recording(), np.linspace(-3, 3, 24)[:, None]
    beat = np.exp(-(time**2)) * time ** np.arange(3) @ np.random.default_rng(1).normal(size=(3, 4))
    for start in range(0, 1900, 250):
        data[start : start + 24] += 300 * beat
    assert len(find_outliers(data)) == 0


def test_the_only_sound_above_a_floor_of_noise_is_kept():
    data = 0.01 * np.random.default_rng(1).normal(size=(4000, 4))
    data[1000:1600] += (recording(600) - [500, -200, 100, 0]) * np.hanning(600)[:, None]
    assert len(find_outliers(data)) == 0
