import csv
import itertools
import signal

import numpy as np
import picard
import pytest
import scipy.stats
import torch

import spreadlab
from spreadlab.errors import InputError
from spreadlab.ica import LaplaceMixture, SpreadEM, amari_distance, make_problem, relative_error
from spreadlab.runs.config import compose
from spreadlab.runs.train import train
from spreadlab.training.signals import Interrupted

SMALL = "scale=demo data.channels=6 data.sources=3 data.gamma=0 iterations=150"


def config(experiment, *overrides):
    return compose([f"experiment={experiment}", *SMALL.split(), *overrides])


@pytest.mark.parametrize("seed", range(5))
def test_the_scores_match_enumeration_and_picard(seed):
    rng = np.random.default_rng(seed)
    mixing, estimate = rng.choice([-1.0, 1], (5, 3)), rng.normal(size=(5, 3))
    arrangements = itertools.product(
        itertools.permutations(range(3)), itertools.product([-1, 1], repeat=3)
    )
    best = min(np.abs(estimate[:, order] * signs - mixing).mean() for order, signs in arrangements)
    assert relative_error(estimate, mixing) == pytest.approx(best)
    assert amari_distance(estimate.T, mixing) == pytest.approx(
        picard.amari_distance(estimate.T, mixing)
    )


def test_the_problem_is_figure_1s():
    for seed in range(20):  # half of all 2 × 2 sign matrices are singular
        assert abs(np.linalg.det(make_problem(2, 2, 3, 0, seed).mixing)) == pytest.approx(2)
    observations, mixing = make_problem(6, 3, 200_000, gamma=0.5, seed=0)
    np.testing.assert_allclose(np.cov(observations.T), mixing @ mixing.T + np.eye(6) / 4, atol=0.05)


def test_the_spread_follows_the_estimate():
    estimate = torch.randn(6, 3).double()
    expected = 2.5 * (estimate @ estimate.T).mean().sqrt().item()
    assert SpreadEM().sigma(estimate) == pytest.approx(expected)
    assert SpreadEM().sigma(torch.tensor([[1.0], [-1.0]])) == 0.001


def test_the_loss_is_a_laplace_density_within_the_span_and_a_gaussian_outside():
    mixture = LaplaceMixture(channels=3, components=2)
    rotation = torch.linalg.qr(torch.randn(3, 3).double()).Q
    mixture.mixing = rotation[:, :2] * torch.tensor([2.0, 0.5])
    coordinates = torch.randn(50, 3).double()
    within = scipy.stats.laplace(scale=np.array([2, 0.5]) / 2**0.5).logpdf(coordinates[:, :2])
    outside = scipy.stats.norm(scale=3).logpdf(coordinates[:, 2])
    found = mixture.negative_log_likelihood(coordinates @ rotation.T, least_variance=9)
    np.testing.assert_allclose(found, -within.sum(axis=1) - outside)


@pytest.mark.parametrize("e_step", ["literal", "fused", "torch"])
def test_standard_em_freezes_after_one_step_without_noise(e_step):
    observations, mixing = make_problem(6, 3, 500, gamma=0, seed=0)
    em, data = SpreadEM(spread=False, z_samples=10, e_step=e_step), torch.from_numpy(observations)
    first = em.update(torch.randn(6, 3).double(), data, gamma=0)
    # The literal form sums in float32, and the first estimate is ill-conditioned.
    tolerance = 0.005 if e_step == "literal" else 1e-9
    assert (em.update(first, data, gamma=0) - first).norm() < tolerance * first.norm()
    assert relative_error(first.numpy(), mixing) > 0.3


def test_more_draws_of_y_lower_the_updates_variance():
    observations, mixing = map(torch.from_numpy, make_problem(6, 3, 300, gamma=0, seed=0))

    def variance(y_samples):
        em = SpreadEM(y_samples=y_samples, z_samples=100)
        return torch.stack([em.update(mixing, observations, 0) for _ in range(60)]).var(0).mean()

    assert (variance(1) / variance(4)).item() == pytest.approx(4, rel=0.3)


def test_spread_em_recovers_a_deterministic_mixing_where_standard_em_does_not():
    spread, standard = train(config("ica_spread_em")), train(config("ica_standard_em"))
    ours, frozen = spread.record["metrics"], standard.record["metrics"]
    assert ours["relative_error"] < 0.1 < 0.3 < frozen["relative_error"]
    for peer in ("fastica", "picard"):
        assert ours[f"{peer}_relative_error"] == frozen[f"{peer}_relative_error"] < 0.1
    with (spread.folder / "history.csv").open() as file:
        history = list(csv.DictReader(file))
    assert len(history) == 150
    assert float(history[-1]["amari_distance"]) == ours["amari_distance"]
    estimate = spreadlab.load(spread.folder).model.mixing.numpy()
    assert relative_error(estimate, make_problem(6, 3, 3000, 0, 0).mixing) == ours["relative_error"]


def test_a_stopped_run_resumes_exactly(before_step):
    unbroken = train(config("ica_spread_em", "iterations=20", "run_dir=unbroken"))
    before_step[6] = lambda _: signal.raise_signal(signal.SIGINT)
    with pytest.raises(Interrupted):
        train(config("ica_spread_em", "iterations=20"))
    resumed = train(config("ica_spread_em", "iterations=20"))
    assert len({(run.folder / "history.csv").read_text() for run in (unbroken, resumed)}) == 1


@pytest.mark.parametrize(
    ("panel", "expected"), [("figure_1a", (20, 10, 2000)), ("figure_1b", (10, 5, 500))]
)
def test_the_default_scale_has_figure_1s_settings(panel, expected):
    cfg = compose(["experiment=ica_spread_em", f"data={panel}"])
    assert (cfg.data.channels, cfg.data.sources, cfg.iterations) == expected
    assert (cfg.data.points, cfg.em.y_samples, cfg.em.z_samples) == (20_000, 1, 1000)


@pytest.mark.parametrize("override", ["data.gamma=-1", "data.channels=2", "em.y_samples=0"])
def test_bad_settings_are_named(override):
    with pytest.raises(InputError, match=override.partition("=")[0]):
        train(config("ica_spread_em", override))
