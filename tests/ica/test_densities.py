import numpy as np
import pytest
import scipy.stats

from spreadlab.ica.estimator.densities import fit_densities, match_score, summarise
from spreadlab.ica.estimator.gaussianity import departure
from spreadlab.ica.estimator.unmixing import evaluate, solve_hessian


def learn(sources):
    return fit_densities([summarise(source, 0.01) for source in sources], 0.01, convex=False)


@pytest.mark.parametrize(
    ("draw", "score"),
    [
        (lambda rng, n: rng.normal(3, 2, n), lambda u: (u - 3) / 4),
        (lambda rng, n: rng.logistic(size=n), lambda u: np.tanh(u / 2)),
        (lambda rng, n: rng.laplace(size=n), np.sign),
        (lambda rng, n: rng.standard_t(4, n), lambda u: 5 * u / (4 + u * u)),
        (lambda rng, n: rng.standard_cauchy(n), lambda u: 2 * u / (1 + u * u)),
        (lambda rng, n: rng.gumbel(size=n), lambda u: 1 - np.exp(-u)),
        (lambda rng, n: rng.normal(rng.choice([-2, 2], n)), lambda u: u - 2 * np.tanh(2 * u)),
    ],
    ids=["normal", "logistic", "laplace", "student", "cauchy", "gumbel", "bimodal"],
)
def test_the_learned_score_is_near_the_true_one_on_new_samples(draw, score):
    rng = np.random.default_rng(0)
    [density], new = learn([draw(rng, 20_000)]), draw(rng, 5000)
    errors = density.evaluate(new)[1] / density.size - score(new)
    assert np.mean(errors**2) < 0.05 * np.mean(score(new) ** 2)


def test_score_matching_recovers_a_gaussians_score_and_adds_nothing():
    u = np.random.default_rng(0).normal(1, 2, 2000)
    values = np.stack([np.ones_like(u), u, np.tanh(u)])
    slopes = np.stack([np.zeros_like(u), np.ones_like(u), np.cosh(u) ** -2])
    shares, evidence = np.full(2000, 1 / 2000), np.array([0, 0, 10])
    weights = match_score(np.zeros_like(u), values, slopes, shares, evidence, 2000)
    np.testing.assert_allclose(weights, [-u.mean() / u.var(), 1 / u.var(), 0])


def test_the_gradient_and_curvature_are_the_losss_derivatives():
    white = np.random.default_rng(0).gumbel(size=(3, 3000)) - 0.5
    densities, unmixing = learn(white), np.eye(3) + 0.05
    point = evaluate(white, unmixing, densities)
    step = np.zeros((3, 3))
    step[0, 2] = 0.01
    up, down = (evaluate(white, unmixing + s @ unmixing, densities).loss for s in (step, -step))
    assert (up - down) / 0.02 == pytest.approx(point.gradient[0, 2], rel=0.01)
    assert (up + down - 2 * point.loss) / 0.01**2 == pytest.approx(point.curvature[0, 2], rel=0.02)


def test_the_hessian_is_solved_pair_by_pair():
    rng = np.random.default_rng(0)
    curvature, step = rng.uniform(1.5, 4, (4, 4)), rng.normal(size=(4, 4))
    np.testing.assert_allclose(solve_hessian(curvature, curvature * step + step.T), step)


def test_a_gaussians_departure_is_chi_squared():
    departures = [departure(row) for row in np.random.default_rng(0).normal(size=(200, 2500))]
    assert scipy.stats.kstest(departures, scipy.stats.chi2(6).cdf).statistic < 0.15
