from itertools import product

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.neighbors import NearestNeighbors

from spreadlab.data import load_mnist
from spreadlab.metrics.fid import kernel_distance, precision_and_recall
from spreadlab.metrics.pixels import check_copies, nearest, sharpness

CPU = torch.device("cpu")


@pytest.fixture(params=range(3))
def features(request, monkeypatch):
    monkeypatch.setattr("spreadlab.metrics.fid.ROWS_AT_ONCE", 17)
    random = np.random.RandomState(request.param)
    return random.randn(60, 5).astype("f4"), (1.5 * random.randn(45, 5) + 0.7).astype("f4")


def test_kid_is_the_mean_of_scikit_learns_kernel_over_distinct_pairs(features):
    a, b = (part.astype(float) for part in features)
    within = [polynomial_kernel(x)[~np.eye(len(x), dtype=bool)].mean() for x in (a, b)]
    expected = sum(within) - 2 * polynomial_kernel(a, b).mean()
    assert kernel_distance(*features) == pytest.approx(expected)


def test_kid_averages_to_zero_over_all_draws_from_one_distribution():
    support = np.random.RandomState(0).randn(3, 4)
    draws = support[list(product(range(3), repeat=5))]
    assert np.mean([kernel_distance(d[:2], d[2:]) for d in draws]) == pytest.approx(0, abs=1e-9)


def test_precision_and_recall_match_scikit_learns_neighbours(features):
    def covered(points, manifold):
        radii = NearestNeighbors(n_neighbors=3).fit(manifold).kneighbors()[0][:, -1]
        return (cdist(points, manifold) <= radii).any(axis=1).mean()

    generated, real = features
    expected = covered(generated, real), covered(real, generated)
    assert precision_and_recall(generated, real) == pytest.approx(expected)


def test_a_dropped_mode_costs_recall_and_not_precision():
    one, other, generated = np.random.RandomState(0).randn(3, 200, 2)
    precision, recall = precision_and_recall(generated, np.concatenate([one, other + 50]))
    assert (precision, recall) == pytest.approx((1, 0.5), abs=0.05)


def test_neighbours_are_found_across_chunks():
    splits = load_mnist("", bundled_sample=True).splits
    queries, training = splits["test"][:20], splits["train"][:2500]
    search = NearestNeighbors(n_neighbors=2).fit(training.reshape(2500, -1) / 255)
    distances, rows = search.kneighbors(queries.reshape(20, -1) / 255)
    found = nearest(queries, training, 2, CPU)
    np.testing.assert_allclose(found[0], distances, rtol=1e-4)
    np.testing.assert_array_equal(found[1], rows)


def test_copies_are_told_from_new_digits():
    training, held_out, new = np.split(load_mnist("", bundled_sample=True).splits["train"][:900], 3)
    faded = (0.95 * training).astype(np.uint8)
    copied = check_copies(faded, training, held_out, CPU)
    assert copied.metrics == {"copied_share": 1, "nearer_to_training": 1}
    assert np.array_equal(copied.nearest, training)
    honest = check_copies(new, training, held_out, CPU).metrics
    assert honest == pytest.approx({"copied_share": 0, "nearer_to_training": 0.5}, abs=0.09)


def noisy(pixels, levels, seed=0):
    noise = np.random.RandomState(seed).normal(0, levels, pixels.shape)
    return (pixels + noise).clip(0, 255).round().astype(np.uint8)


@pytest.mark.parametrize("levels", [0, 12])
@pytest.mark.parametrize("duplicates", ["none", "exact", "near"])
def test_copies_are_found_among_many_training_images_and_duplicates(levels, duplicates):
    splits = load_mnist("", bundled_sample=True).splits
    originals, held_out = splits["train"][:60], splits["validation"][:100]
    extra = {
        "none": [],
        "exact": 12 * [originals],
        "near": [noisy(originals, 2, s) for s in (1, 2)],
    }
    training = np.concatenate([splits["train"][:2000], *extra[duplicates]])
    copied = check_copies(noisy(originals, levels), training, held_out, CPU).metrics
    assert min(copied.values()) > 0.95
    honest = check_copies(splits["test"][:200], training, held_out, CPU).metrics
    assert honest["copied_share"] < 0.02
    assert honest["nearer_to_training"] == pytest.approx(0.5, abs=0.12)


def test_sharpness_is_the_share_of_the_fast_wave():
    position = np.arange(32) / 32
    waves = 128 + 80 * np.cos(2 * np.pi * 2 * position) + 40 * np.cos(2 * np.pi * 12 * position)
    pixels = np.broadcast_to(waves.round().astype(np.uint8)[:, None], (3, 32, 32, 1))
    assert sharpness(pixels) == pytest.approx(40**2 / (80**2 + 40**2), abs=0.005)
    assert sharpness(np.zeros_like(pixels)) == 0
