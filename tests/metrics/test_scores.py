from itertools import product

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.neighbors import NearestNeighbors

from spreadlab.data import load_mnist
from spreadlab.metrics.fid import pairwise_scores
from spreadlab.metrics.pixels import check_copies, nearest, sharpness

CPU = torch.device("cpu")


def kernel_distance(generated, real):
    return pairwise_scores(generated, real, CPU)["kid"]


def precision_and_recall(generated, real):
    scores = pairwise_scores(generated, real, CPU)
    return scores["precision"], scores["recall"]


@pytest.fixture(params=range(3))
def features(request, monkeypatch):
    monkeypatch.setattr("spreadlab.metrics.fid.TILE", 17)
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


def inception_like(seed, count):
    """Features that are positive, of low rank and far from the origin, as Inception's are."""
    mixing = np.random.RandomState(9).randn(6, 2048)
    factors = np.random.RandomState(seed).randn(count, 6) + seed / 2
    return (0.3 + 0.1 * factors @ mixing).clip(0).astype("f4")


def test_the_scores_are_those_that_stored_records_have():
    found = pairwise_scores(inception_like(1, 600), inception_like(0, 530), CPU)
    expected = {"kid": 0.04622257186746559, "precision": 520 / 600, "recall": 484 / 530}
    assert found == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("count", [2, 3, 40])
def test_a_set_covers_itself_and_its_duplicates(count):
    points = inception_like(0, count)
    assert precision_and_recall(points, points) == (1, 1)
    assert precision_and_recall(np.repeat(points, 5, axis=0), points[::-1].copy()) == (1, 1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_neither_the_device_nor_a_lower_precision_changes_the_scores(device):
    sets = inception_like(1, 600), inception_like(0, 100)
    expected = pairwise_scores(*sets, CPU)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device):
            found = pairwise_scores(*sets, torch.device(device))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert found == pytest.approx(expected, rel=1e-10)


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


def test_a_reflected_copy_counts_if_training_was_mirrored():
    training, held_out, new = np.split(load_mnist("", bundled_sample=True).splits["train"][:900], 3)
    copies = np.concatenate([training[:150], training[150:, :, ::-1]])
    assert check_copies(copies, training, held_out, CPU).metrics["copied_share"] < 0.52
    found = check_copies(copies, training, held_out, CPU, mirror=True)
    assert found.metrics == {"copied_share": 1, "nearer_to_training": 1}
    assert np.array_equal(found.nearest, copies)
    honest = check_copies(new, training, held_out, CPU, mirror=True).metrics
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
