import math
import sys

import pytest
import scipy.stats
import torch
from scipy.spatial.distance import cdist, pdist

from spreadlab.errors import InputError
from spreadlab.implicit import experiment, peers
from spreadlab.implicit.fitting import Fit, fit, search_rates
from spreadlab.implicit.problems import PROBLEMS, _separability
from spreadlab.runs.config import compose
from spreadlab.runs.train import train


def run(*overrides):
    return train(compose(["experiment=loss_comparison", "scale=demo", *overrides])).record


def test_the_peers_match_scipy():
    x, y = torch.randn(9, 3).double(), torch.randn(9, 3).double() + 1
    energy = 2 * cdist(x, y).mean() - pdist(y).mean()
    assert peers.energy_distance(x, y).item() == pytest.approx(energy)

    def kernel(distances):
        median = sorted(cdist(x, x).flat)[40]
        return sum(1 / (1 + (distances / median) ** 2 / t) for t in (0.01, 0.1, 1, 10)).mean()

    assert peers.mmd(x, y).item() == pytest.approx(kernel(pdist(y)) - 2 * kernel(cdist(x, y)))
    sliced = peers.sliced_wasserstein(x[:, :1].float(), y[:, :1].float())
    assert sliced.item() == pytest.approx(scipy.stats.wasserstein_distance(x[:, 0], y[:, 0]))


def test_sinkhorn_is_half_the_squared_shift():
    pytest.importorskip("geomloss")
    x = torch.randn(20, 2)
    assert peers.sinkhorn()(x, x + 2).item() == pytest.approx(4, rel=0.02)


def test_sinkhorn_without_geomloss_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "geomloss", None)
    with pytest.raises(InputError, match="extra peers"):
        run("loss=sinkhorn")


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_model_starts_wrong_and_has_gradients(name):
    problem = PROBLEMS[name]()
    samples = problem.sample(16)
    assert samples.shape == (16, problem.data.shape[1])
    assert len(problem.data) >= experiment.MAX_BATCH_SIZE
    gradients = torch.autograd.grad(samples.square().sum(), problem.parameters)
    assert all(gradient.abs().sum() > 0 for gradient in gradients)
    with torch.no_grad():
        assert problem.error() > 0.3


@pytest.mark.parametrize(
    ("name", "equivalent"),
    [
        ("g_and_k", [3, -1, 2, -0.5]),
        ("far_circle", [20, -20, -2]),
        ("moving_average", [-0.2, -0.6, -1]),
        ("drug_levels", [0.4, -1.6, 2, -0.5, 0.3, -0.2]),
    ],
)
def test_parameters_that_give_the_datas_distribution_have_no_error(name, equivalent):
    problem = PROBLEMS[name]()
    problem.parameters[0].data = torch.tensor(equivalent).float()
    with torch.no_grad():
        assert problem.error() < 1e-6
        real, sampled = problem.data.sum(dim=1), problem.sample(5000).sum(dim=1)
    assert scipy.stats.ks_2samp(real, sampled).pvalue > 0.001


def test_separability_sees_a_wrong_model_and_a_copy_but_not_the_truth():
    real = torch.randn(500, 2)
    assert _separability(real, lambda n: torch.randn(n, 2)) < 0.04
    assert _separability(real, lambda n: torch.randn(n, 2) + 20) == 0.5
    assert _separability(real, lambda n: real) > 0.45


@pytest.mark.parametrize(("best", "tried"), [(1, [-1, 0, 1]), (0.1, [-3, -2, -1, 0, 1])])
def test_the_search_stops_once_the_best_rate_is_enclosed(best, tried):
    errors = search_rates(lambda rate: abs(math.log(rate / best)), 1, factor=3, max_rates=9)
    assert list(errors) == pytest.approx([3**power for power in tried])
    assert len(search_rates(lambda rate: rate, 1, factor=3, max_rates=4)) == 4


def test_a_fit_that_diverges_has_the_error_of_its_start():
    problem = PROBLEMS["drug_levels"]()
    start = problem.error().item()
    assert fit(problem, lambda _, y: -y.sum(), rate=100, steps=9, batch_size=8).error == start


def test_the_rate_is_chosen_on_a_seed_that_is_not_reported(monkeypatch):
    fits = []

    def fake(problem, loss, rate, steps, batch_size):
        fits.append((torch.initial_seed(), rate))
        return Fit(1 + abs(math.log(rate / 0.09)) + torch.initial_seed() % 10, 1)

    monkeypatch.setattr(experiment, "fit", fake)
    record = run("problems=[scales]", "search.max_rates=5")
    assert [seed for seed, _ in fits] == [1000] * 4 + [1001, 1002]
    assert [rate for _, rate in fits[4:]] == pytest.approx([0.09, 0.09])
    assert [row["seed"] for row in record["tables"]["scales"]] == [1001, 1002]
    assert record["metrics"]["scales_error"] == pytest.approx(2.5)


def test_the_demo_fits_its_problems():
    metrics = run()["metrics"]
    errors = [metrics[f"{name}_error"] for name in ("far_circle", "scales", "drug_levels")]
    assert max(errors) < 0.15
    assert metrics["geometric_mean_error"] == pytest.approx(scipy.stats.gmean(errors))


@pytest.mark.parametrize(
    "override",
    ["loss=kl", "problems=[]", "problems=[moons]", "batch_size=2", "batch_size=2000", "repeats=0"],
)
def test_a_bad_setting_is_named(override):
    with pytest.raises(InputError, match=override.partition("=")[0]):
        run(override)
