import numpy as np
import pytest
import torch

from spreadlab import frechet_distance
from spreadlab.metrics.fid import moments


def test_commuting_covariances_have_a_closed_form():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(6, 6))).Q
    a, b, shift = rng.uniform(0.1, 3, size=(3, 6))
    distance = frechet_distance(shift, axes * a**2 @ axes.T, 0 * shift, axes * b**2 @ axes.T)
    assert distance == pytest.approx(np.square(shift).sum() + np.square(a - b).sum())


@pytest.mark.parametrize("seed", range(10))
def test_fewer_images_than_features(seed):
    """Against the nuclear norm of the centred features' product, which forms no covariance."""
    rng = np.random.default_rng(seed)
    x, y = (rng.normal(size=(n, 200)) * rng.lognormal(size=200) for n in rng.integers(2, 40, 2))
    a, b = ((f - f.mean(0)) / np.sqrt(len(f) - 1) for f in (x, y))
    expected = np.square(x.mean(0) - y.mean(0)).sum() + (a * a).sum() + (b * b).sum()
    expected -= 2 * np.linalg.norm(a @ b.T, "nuc")
    assert frechet_distance(*moments(x), *moments(y)) == pytest.approx(expected, rel=1e-10)
    assert frechet_distance(*moments(y), *moments(x)) == pytest.approx(expected, rel=1e-10)
    assert 0 <= frechet_distance(*moments(x), *moments(x)) < 1e-8


def test_tensors_scalars_and_point_masses():
    mean = torch.ones(3, requires_grad=True)
    distance = frechet_distance(mean, torch.zeros(3, 3), np.zeros(3), torch.eye(3).bfloat16())
    assert type(distance) is float
    assert distance == 6
    assert frechet_distance(1, 4, 0, 9) == pytest.approx(2)


@pytest.mark.parametrize(
    ("cov", "message"), [(np.eye(3), "shapes"), (np.full((2, 2), np.nan), "NaN")]
)
def test_bad_moments_are_refused(cov, message):
    with pytest.raises(ValueError, match=message):
        frechet_distance(np.zeros(2), np.eye(2), np.zeros(2), cov)
