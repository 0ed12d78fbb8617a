import pytest
import torch

import spreadlab
from spreadlab.errors import InputError
from spreadlab.linear_gaussian.cases import fitted_loadings, spread_estimates
from spreadlab.runs.config import compose
from spreadlab.runs.train import train
from spreadlab.spread import Gaussian, GaussianNoise, gaussian_kl


def test_appendix_e1_one_point_has_a_spread_estimate_though_its_likelihood_is_unbounded():
    point = torch.tensor([1.7], dtype=torch.float64)
    variances = torch.tensor([1, 1e-2, 1e-8, 1e-30], dtype=torch.float64)
    likelihoods = torch.distributions.Normal(point, variances.sqrt()).log_prob(point)
    assert likelihoods[-1] > 30
    models = Gaussian(point, variances[:, None, None])
    divergences = gaussian_kl(point, models, GaussianNoise(1))
    assert divergences.tolist() == pytest.approx([0.0966, 0, 0, 0], abs=1e-4)
    mean, variance = spread_estimates(point[None], spread_variance=1, draws=100_000)
    assert (mean.item(), variance.item()) == pytest.approx((1.7, 0), abs=0.015)


@pytest.mark.parametrize("spread_variance", [0.1, 1, 10])
def test_appendix_k_the_deterministic_linear_model_is_pca(spread_variance):
    data = torch.randn(200, 6).double() * torch.arange(1, 7)
    loadings = fitted_loadings(data.T @ data / 200, 2, spread_variance)
    _, singular_values, axes = torch.linalg.svd(data / 200**0.5)
    expected = axes[:2].T * singular_values[:2] ** 2 @ axes[:2]
    torch.testing.assert_close(loadings @ loadings.T, expected, atol=0.01, rtol=0)


def test_the_experiment_records_the_exact_cases():
    run = train(compose(["experiment=linear_gaussian", "scale=demo"]))
    metrics = run.record["metrics"]
    for name, exact in {"elbo": 4, "vae": 3, "paper": 2.2}.items():
        assert metrics[f"{name}_variance_exact"] == pytest.approx(exact)
        assert metrics[f"{name}_variance"] == pytest.approx(exact, abs=0.12)
    assert metrics["scaled_variance_n1000_s1"] == pytest.approx(5, rel=0.12)
    assert metrics["scaled_variance_n1000_s10"] == pytest.approx(4.1, rel=0.12)
    shrinkage = metrics["variance_rmse_n10_s1"] / metrics["variance_rmse_n1000_s1"]
    assert shrinkage == pytest.approx(10, rel=0.15)
    assert metrics["pca_relative_error"] < 1e-3
    assert len((run.folder / "history.csv").read_text().splitlines()) == 1 + 6
    with pytest.raises(InputError, match="no model to load"):
        spreadlab.load(run.folder)
