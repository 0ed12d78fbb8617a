import io
import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy.signal import lfilter, resample_poly, sawtooth
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from spreadlab import SpreadICA
from spreadlab.errors import InputError
from spreadlab.ica.estimator import GaussianSourcesWarning, OutlierWarning, count_components
from spreadlab.ica.mixture import make_problem
from spreadlab.ica.peers import PEERS
from spreadlab.ica.scoring import amari_distance

pytestmark = pytest.mark.filterwarnings("error")

LAWS = {
    "laplace": lambda rng, shape: rng.laplace(size=shape),
    "uniform": lambda rng, shape: rng.uniform(size=shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "binary": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "spikes": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.02),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
}


def mix(sources, rng):
    mixing = rng.normal(size=2 * sources.shape[1:])
    return sources / sources.std(axis=0) @ mixing.T, mixing


def problem(law, seed=0, shape=(4000, 3)):
    rng = np.random.default_rng(seed)
    return mix(LAWS[law](rng, shape), rng)


def interpolate(values, up, down):
    places = np.arange(0, len(values) - 1, down / up)
    return np.transpose([np.interp(places, np.arange(len(values)), x) for x in values.T])


def test_it_passes_scikit_learns_checks():
    with warnings.catch_warnings(action="ignore"):  # its data are not mixtures of sources
        statuses = [result["status"] for result in check_estimator(SpreadICA())]
    assert statuses.count("passed") > 40


@pytest.mark.parametrize("law", ["uniform", "exponential", "binary", "spikes", "cauchy"])
def test_it_is_far_more_exact_than_fastica_where_a_density_has_sharp_features(law):
    ours = theirs = 0
    for seed in range(3):
        observations, mixing = problem(law, seed)
        ours += amari_distance(SpreadICA(3, seed).fit(observations).components_, mixing)
        with warnings.catch_warnings(action="ignore"):
            theirs += amari_distance(PEERS["fastica"](observations, 3, seed), mixing)
    assert ours < theirs / 4


def test_it_nears_the_cramer_rao_bound_on_laplace_sources():
    """A leak's variance is at least κ / (κ² − 1) / N, and a Laplace source has κ = 2."""
    distances = []
    for seed in range(3):
        observations, mixing = problem("laplace", seed, (10_000, 8))
        distances.append(amari_distance(SpreadICA(8, seed).fit(observations).components_, mixing))
    assert np.mean(distances) == pytest.approx(7 * (2 / 3) / 10_000, rel=0.25)


def test_a_long_recording_is_finished_on_all_its_rows():
    observations, mixing = problem("uniform", shape=(60_000, 2))
    ica = SpreadICA(random_state=0).fit(observations)
    assert [ica.history_[0]["samples"], ica.history_[-1]["samples"]] == [20_000, 60_000]
    assert amari_distance(ica.components_, mixing) < 1e-6


@pytest.mark.parametrize("sigma", [1e-6, 0.07, 0.5])
def test_any_reasonable_spread_separates(sigma):
    for law in ("exponential", "spikes"):
        observations, mixing = problem(law)
        ica = SpreadICA(random_state=0, sigma=sigma).fit(observations)
        assert amari_distance(ica.components_, mixing) < 2e-3


@pytest.mark.parametrize("channels", [3, 6])
def test_units_offsets_and_the_start_do_not_change_the_sources(channels):
    rng = np.random.default_rng(0)
    observations = rng.laplace(size=(3000, 3)) @ rng.normal(size=(3, channels))
    observations += 0.01 * rng.normal(size=observations.shape)
    expected = SpreadICA(3, random_state=0).fit_transform(observations)
    units = np.array([1e-12, -1, 1e9, 1e-6, 1, 1e3])[:channels]
    found = SpreadICA(3, random_state=1).fit_transform((observations + 50) * units)
    np.testing.assert_allclose(found, expected, atol=0.05)
    np.testing.assert_allclose([found.mean(axis=0), found.std(axis=0) - 1], 0, atol=1e-6)


def test_sources_come_strongest_first_with_positive_skew():
    sources = np.random.default_rng(0).exponential(size=(5000, 2)) - 1
    mixing = np.array([[1, -3], [-1, -2]])
    ica = SpreadICA(random_state=0).fit(sources @ mixing.T)
    np.testing.assert_allclose(ica.mixing_, mixing[:, ::-1], rtol=0.05)
    np.testing.assert_allclose(ica.kurtosis_, 6, atol=2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_by_default_it_finds_the_rank_and_loses_nothing(dtype):
    observations = make_problem(6, 3, 2000, gamma=0, seed=0).observations
    observations = np.c_[observations, np.full(2000, 0.1)].astype(dtype)
    ica = SpreadICA(random_state=0).fit(observations)
    np.testing.assert_allclose(ica.components_ @ ica.mixing_, np.eye(3), atol=1e-9)
    restored = ica.inverse_transform(ica.transform(observations))
    np.testing.assert_allclose(restored, observations, atol=1e-5)
    with pytest.raises(ValueError, match="have rank 3"):
        SpreadICA(4).fit(observations)


@pytest.mark.parametrize("noise", ["faint", "loud", "flicker", "constant"])
def test_a_channel_without_sources_costs_none(noise):
    observations, mixing = problem("laplace", shape=(4000, 4))
    rng = np.random.default_rng(1)
    dead = {
        "faint": 0.01 * rng.normal(size=(4000, 2)),
        "loud": 100 * rng.normal(size=(4000, 2)),
        "flicker": 0.001 * rng.integers(-1, 2, (4000, 2)),
        "constant": np.full((4000, 2), 0.3),
    }[noise]
    ica = SpreadICA(4, random_state=0).fit(np.c_[observations, dead])
    assert amari_distance(ica.components_[:, :4], mixing) < 3e-3


def test_a_glitch_is_named_and_changes_nothing():
    observations, _ = problem("laplace", shape=(300, 3))
    clean = SpreadICA(random_state=0).fit(observations)
    with pytest.warns(OutlierWarning, match=r"Rows \[41\] \(counting from 1\)"):
        ica = SpreadICA(random_state=0).fit(np.insert(observations, 40, [-9999, -9999, 0], axis=0))
    assert ica.outliers_.tolist() == [40]
    for name in ("components_", "mean_", "kurtosis_"):
        np.testing.assert_allclose(getattr(ica, name), getattr(clean, name))


def test_a_glitch_does_not_raise_the_rank():
    observations = make_problem(5, 3, 500, gamma=0, seed=0).observations
    observations[9, 2] = 1000
    assert count_components(observations) == 3


@pytest.mark.parametrize("memory", [0, 0.9])
def test_gaussian_sources_are_named(memory):
    rng = np.random.default_rng(0)
    gaussians = lfilter([1], [1, -memory], rng.normal(size=(5000, 3)), axis=0)
    observations, mixing = mix(np.c_[gaussians, rng.uniform(size=(5000, 2))], rng)
    with pytest.warns(GaussianSourcesWarning, match=r"Sources \[\d, \d, \d\] "):
        ica = SpreadICA(random_state=0).fit(observations)
    origins = np.abs(ica.components_ @ mixing).argmax(axis=1)
    assert ica.gaussian_sources_.tolist() == np.flatnonzero(origins < 3).tolist()


def test_one_gaussian_source_is_separated_without_a_warning():
    rng = np.random.default_rng(0)
    observations, mixing = mix(np.c_[rng.normal(size=5000), rng.laplace(size=(5000, 2))], rng)
    assert amari_distance(SpreadICA(random_state=0).fit(observations).components_, mixing) < 2e-3


def test_slow_waves_are_not_taken_for_gaussian():
    time = np.linspace(0, 8, 2000)
    waves = np.c_[np.sin(2 * time), np.sign(np.sin(3 * time)), sawtooth(2 * np.pi * time)]
    observations, mixing = mix(waves, np.random.default_rng(0))
    assert amari_distance(SpreadICA(random_state=0).fit(observations).components_, mixing) < 1e-3


def test_smooth_sources_are_separated_by_their_differences():
    """These are nearly Gaussian, but their differences are nearly Laplace."""
    rng = np.random.default_rng(0)
    observations, mixing = mix(lfilter([1], [1, -0.95], rng.laplace(size=(5000, 3)), axis=0), rng)
    ica = SpreadICA(random_state=0).fit(observations)
    assert ica.differenced_
    assert amari_distance(ica.components_, mixing) < 2e-3


@pytest.mark.parametrize("upsample", [resample_poly, interpolate])
def test_band_limited_sources_are_separated_as_well_as_by_fastica(upsample):
    """Their differences are nearer Gaussian than they are."""
    ours = theirs = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        observations, mixing = mix(upsample(rng.laplace(size=(500, 3)), 10, 1), rng)
        with warnings.catch_warnings(action="ignore"):
            ica = SpreadICA(3, seed).fit(observations)
            theirs += amari_distance(PEERS["fastica"](observations, 3, seed), mixing)
        assert not ica.differenced_
        ours += amari_distance(ica.components_, mixing)
    assert ours < 1.1 * theirs


def test_drift_is_filtered_out_if_the_rate_is_known_and_does_not_raise_the_rank():
    rng = np.random.default_rng(0)
    observations, mixing = problem("laplace", shape=(4000, 3))
    drifting = 100 * observations + 30 * rng.normal(size=(4000, 3)).cumsum(axis=0)
    drifting[1234, 1] += 3000  # a glitch that is no larger than the drift
    leads = np.c_[drifting, drifting.mean(axis=1)].round()
    with pytest.warns(OutlierWarning):
        ica = SpreadICA(random_state=0).fit(leads, rate=200)
    assert (ica.highpass_, ica.outliers_.tolist()) == (1, [1234])
    assert amari_distance(ica.components_, np.r_[mixing, [mixing.mean(axis=0)]]) < 0.01
    np.testing.assert_allclose(ica.mean_, np.delete(leads, 1234, axis=0).mean(axis=0))


@pytest.mark.parametrize("noise", [None, 0, 0.01])
def test_the_rate_changes_nothing_without_drift_or_if_all_the_sources_are_slow(noise):
    observations, _ = problem("uniform")
    if noise is not None:
        time, rng = np.arange(4000) / 100, np.random.default_rng(0)
        waves = np.sin(np.outer(time, [0.5, 0.83])) * np.hanning(4000)[:, None]
        observations = (mix(waves, rng)[0] + noise * rng.normal(size=(4000, 2))).round(3)
    expected = SpreadICA(random_state=0).fit(observations)
    ica = SpreadICA(random_state=0).fit(observations, rate=100)
    assert ica.highpass_ == 0
    np.testing.assert_array_equal(ica.components_, expected.components_)


def test_a_filter_needs_a_rate_above_twice_its_cut_off():
    for rate, message in [(None, "rate="), (10, "below 5 Hz"), (-1, "rate is -1")]:
        with pytest.raises(InputError, match=message):
            SpreadICA(highpass=5).fit(problem("uniform")[0], rate=rate)


def test_rows_marked_as_bad_have_no_say():
    observations, _ = problem("laplace", shape=(1000, 3))
    expected = SpreadICA(random_state=0).fit(observations[300:])
    observations[:300] = problem("uniform", seed=1, shape=(300, 3))[0]
    for bad_rows in (range(300), np.arange(1000) < 300):
        ica = SpreadICA(random_state=0).fit(observations, bad_rows=bad_rows)
        np.testing.assert_allclose(ica.components_, expected.components_)


def test_only_rows_marked_as_bad_may_hold_nan():
    observations, _ = problem("laplace", shape=(1000, 3))
    expected = SpreadICA(random_state=0).fit(observations[:-2])
    observations[-2:, 1] = np.nan, np.inf
    ica = SpreadICA(random_state=0).fit(observations, bad_rows=[-2, 999])
    np.testing.assert_allclose(ica.components_, expected.components_)
    assert np.isnan(observations[-2, 1])
    with pytest.raises(InputError, match=r"Rows \[1000\].* hold NaN or infinity"):
        SpreadICA().fit(observations, bad_rows=[998])


@pytest.mark.parametrize(
    "bad_rows", [[0, 1] * 50, [[0, 10], [30, 40]], [100], [-101], [1.5], [True] * 99, slice(9)]
)
def test_bad_rows_that_are_neither_indices_nor_a_mask_are_refused(bad_rows):
    with pytest.raises(InputError, match=r"bad_rows is .* indices below 100"):
        SpreadICA().fit(problem("laplace", shape=(100, 2))[0], bad_rows=bad_rows)


def test_differences_that_are_mostly_sensor_noise_are_not_used():
    rng = np.random.default_rng(0)
    smooth = np.sinh(lfilter([0.2], [1, -0.98], rng.normal(size=(20_000, 3)), axis=0))
    mixing = np.eye(3) + 0.3
    observations = smooth / smooth.std(axis=0) @ mixing.T + 0.2 * rng.laplace(size=smooth.shape)
    ica = SpreadICA(random_state=0).fit(observations)
    assert not ica.differenced_
    assert amari_distance(ica.components_, mixing) < 0.03


def test_it_works_in_a_pipeline():
    observations, _ = make_problem(6, 3, 1000, gamma=0, seed=0)
    target = observations[:, 0]
    pipeline = make_pipeline(SpreadICA(3, 0), LinearRegression()).fit(observations, target)
    assert pipeline.score(observations, target) > 0.999
    assert list(pipeline[0].get_feature_names_out()) == ["spreadica0", "spreadica1", "spreadica2"]


def test_it_warns_when_stopped_early():
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 "):
        ica = SpreadICA(3, 0, max_iter=2).fit(problem("exponential")[0])
    assert not ica.converged_
    assert ica.history_[-1]["iteration"] == 2


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_is_shown_on_a_terminal_if_asked_for(verbose, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    ica = SpreadICA(random_state=0, verbose=verbose).fit(problem("uniform")[0])
    assert (f"SpreadICA: {ica.n_iter_}it" in terminal.getvalue()) == verbose


@pytest.mark.parametrize("use", [SpreadICA().fit, SpreadICA(2).fit_transform, count_components])
def test_channels_by_samples_is_refused(use):
    with pytest.raises(InputError, match=r"shape \(3, 4000\).* pass X\.T"):
        use(problem("laplace")[0].T)


@pytest.mark.processes
def test_it_is_imported_without_torch():
    program = "import sys; from spreadlab import SpreadICA; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
