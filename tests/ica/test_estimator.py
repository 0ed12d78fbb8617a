import warnings

import numpy as np
import pytest
import scipy.stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from spreadlab import SpreadICA
from spreadlab.ica import amari_distance, make_problem
from spreadlab.ica.estimator import NotSuperGaussianWarning
from spreadlab.ica.peers import PEERS
from spreadlab.ica.spread_loss import SpreadLoss


@pytest.mark.filterwarnings("ignore")  # its data are not mixtures of heavy-tailed sources
def test_it_passes_scikit_learns_checks():
    statuses = [result["status"] for result in check_estimator(SpreadICA())]
    assert statuses.count("passed") > 40


@pytest.mark.parametrize("sigma", [0.07, 0.6])
def test_the_loss_is_the_expected_spread_log_density(sigma):
    """Against the two convolutions, done numerically."""
    grid, step = np.linspace(-25, 25, 25_001, retstep=True)
    noise = step * scipy.stats.norm.pdf(grid[12_500 - 2700 : 12_501 + 2700], scale=sigma)
    spread = np.convolve(scipy.stats.laplace.pdf(grid, scale=0.5**0.5), noise, "same")
    expected = np.convolve(-np.log(spread), noise, "same")
    rows = 12_500 + np.array([0, -20, 45, 300, -1000, 5000])
    loss = SpreadLoss(sigma)
    values = [loss.total_and_slope(np.array([u]))[0] for u in grid[rows]]
    np.testing.assert_allclose(values, expected[rows] - expected[12_500], atol=3e-4)
    slopes = loss.total_and_slope(grid[rows])[1]
    np.testing.assert_allclose(slopes, np.gradient(expected, step)[rows], atol=1e-3)


def test_it_beats_both_peers_on_laplace_sources_without_a_warning():
    distances = dict.fromkeys(("ours", *PEERS), 0)
    for seed in range(3):
        observations, mixing = make_problem(12, 8, 10_000, gamma=0.01, seed=seed)
        with warnings.catch_warnings(action="error"):
            ica = SpreadICA(8, seed).fit(observations)
        distances["ours"] += amari_distance(ica.components_, mixing)
        for name, unmix in PEERS.items():
            distances[name] += amari_distance(unmix(observations, 8, seed), mixing)
    assert min(distances, key=distances.get) == "ours"


def test_units_offsets_and_the_start_do_not_change_the_sources():
    observations, _ = make_problem(6, 3, 3000, gamma=0.05, seed=0)
    expected = SpreadICA(3, random_state=0).fit_transform(observations)
    units = np.array([1e-12, 1e-6, 1, -1, 1e3, 1e9])
    found = SpreadICA(3, random_state=1).fit_transform((observations + 50) * units)
    np.testing.assert_allclose(found, expected, atol=0.01)
    np.testing.assert_allclose([found.mean(axis=0), found.std(axis=0) - 1], 0, atol=1e-9)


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


def test_it_works_in_a_pipeline():
    observations, _ = make_problem(6, 3, 1000, gamma=0, seed=0)
    pipeline = make_pipeline(SpreadICA(3, 0), LinearRegression())
    assert (
        pipeline.fit(observations, observations[:, 0]).score(observations, observations[:, 0])
        > 0.999
    )
    assert list(pipeline[0].get_feature_names_out()) == ["spreadica0", "spreadica1", "spreadica2"]


def test_it_warns_when_stopped_early():
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 "):
        ica = SpreadICA(3, 0, max_iter=2).fit(make_problem(6, 3, 3000, 0, 0).observations)
    assert not ica.converged_


@pytest.mark.parametrize("law", ["uniform", "normal"])
def test_it_names_a_component_that_is_not_super_gaussian(law):
    rng = np.random.default_rng(0)
    sources = np.c_[rng.laplace(size=(5000, 2)), getattr(rng, law)(size=5000)]
    with pytest.warns(NotSuperGaussianWarning, match=r"Components \[\d\] "):
        SpreadICA(random_state=0).fit(sources @ rng.normal(size=(3, 3)))
