import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture
from torch.distributions import Categorical, MixtureSameFamily, MultivariateNormal

from spreadlab.delta_vae import gaussian_mixture
from spreadlab.delta_vae.gaussian_mixture import fit_gaussian_mixture
from spreadlab.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(gaussian_mixture, "CPU_ROWS", 700)


@pytest.fixture
def set_precision():
    yield torch.set_float32_matmul_precision
    torch.set_float32_matmul_precision("highest")


def clusters(seed, apart, size=4):
    """Three sheared Gaussians, of 500, 1,000 and 1,500 points."""
    random = np.random.RandomState(seed)
    parts = [
        random.randn(count, size) @ random.randn(size, size) + apart * random.randn(size)
        for count in (500, 1000, 1500)
    ]
    return torch.tensor(random.permutation(np.concatenate(parts)))


def log_likelihood(mixture, codes):
    normals = MultivariateNormal(mixture.means, scale_tril=mixture.factors)
    return MixtureSameFamily(Categorical(mixture.weights), normals).log_prob(codes).mean().item()


@pytest.mark.parametrize("seed", range(3))
def test_each_iteration_is_scikit_learns(seed):
    codes = clusters(seed, apart=1)
    start, ours = (fit_gaussian_mixture(codes, 5, count, 0.1, seed) for count in (1, 4))
    theirs = GaussianMixture(
        5,
        reg_covar=0.1,
        max_iter=3,
        weights_init=start.weights.numpy(),
        means_init=start.means.numpy(),
        precisions_init=torch.cholesky_inverse(start.factors).numpy(),
    ).fit(codes.numpy())
    assert (ours.means - start.means).abs().max() > 0.1
    np.testing.assert_allclose(ours.weights, theirs.weights_, atol=1e-5)
    np.testing.assert_allclose(ours.means, theirs.means_, atol=1e-4)
    np.testing.assert_allclose(ours.factors, np.linalg.cholesky(theirs.covariances_), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("components", "iterations"), [(3, 20), (20, 2)])
def test_the_whole_fit_is_as_likely_as_scikit_learns(seed, components, iterations):
    codes = clusters(seed, apart=10)
    ours = fit_gaussian_mixture(codes, components, iterations, 1e-3, seed)
    theirs = GaussianMixture(components, reg_covar=1e-3, max_iter=iterations, random_state=seed)
    expected = theirs.fit(codes.numpy()).score(codes.numpy())
    assert log_likelihood(ours, codes) == pytest.approx(expected, abs=0.02)


def test_one_component_has_the_moments_of_codes_far_from_the_origin():
    codes = clusters(0, apart=1) + 1e6
    weights, means, factors = fit_gaussian_mixture(codes, 1, 5, 0.5, 0)
    assert weights.tolist() == [1]
    torch.testing.assert_close(means[0], codes.mean(dim=0), rtol=0, atol=1e-6)
    covariance = codes.T.cov(correction=0) + 0.5 * torch.eye(4)
    torch.testing.assert_close(factors[0] @ factors[0].T, covariance, rtol=0, atol=1e-5)


@pytest.mark.parametrize("distinct", [1, 2])
def test_spare_components_get_no_weight(distinct):
    codes = torch.randn(distinct, 3).repeat(100, 1)
    weights, means, factors = fit_gaussian_mixture(codes, 4, 3, 0.01, 0)
    assert torch.cdist(means[weights > 1e-9].float(), codes).amin(dim=1).max() < 1e-2
    torch.testing.assert_close(factors.float(), 0.1 * torch.eye(3).expand(4, 3, 3))


def test_only_the_seed_decides_the_fit(set_precision):
    codes, state = clusters(0, apart=1, size=32).float(), torch.get_rng_state()
    first, other = (fit_gaussian_mixture(codes, 6, 2, 1e-3, seed) for seed in (0, 1))
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.allclose(first.weights, other.weights)
    torch.manual_seed(1)
    set_precision("medium")
    with torch.autocast("cpu"):
        again = fit_gaussian_mixture(codes, 6, 2, 1e-3, 0)
    torch.testing.assert_close(again, first, rtol=0, atol=0)


def test_codes_that_have_diverged_are_refused():
    with pytest.raises(InputError, match="NaN"):
        fit_gaussian_mixture(torch.full((9, 2), torch.nan), 1, 1, 1e-3, 0)


@pytest.mark.gpu
def test_a_gpu_fits_the_same_mixture_with_or_without_tf32(set_precision):
    codes = clusters(0, apart=10, size=32).float()
    fits = []
    for precision in ("highest", "high"):
        set_precision(precision)
        fits.append([fit_gaussian_mixture(codes.cuda(), k, 5, 1e-3, 0) for k in (3, 10)])
    torch.testing.assert_close(*fits, rtol=0, atol=0)
    on_cpu = log_likelihood(fit_gaussian_mixture(codes, 3, 5, 1e-3, 0), codes)
    assert log_likelihood(fits[0][0], codes.cuda()) == pytest.approx(on_cpu, abs=1e-3)


def test_a_quick_fit_shows_no_bar_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr("tqdm.std.time", lambda: 0.0)  # so that it is quick on any machine
    fit_gaussian_mixture(torch.randn(50, 2), components=1, iterations=1, min_variance=0.1, seed=0)
    assert not capsys.readouterr().err
