"""The weights that ship with the package."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

import spreadlab
from spreadlab.data import load_mnist
from spreadlab.errors import InputError


@pytest.fixture(scope="module")
def run():
    return spreadlab.pretrained("mnist_best")


@pytest.fixture(scope="module")
def digits():
    splits = load_mnist("unused", bundled_sample=True).splits
    return {name: images.reshape(len(images), -1) / 255 for name, images in splits.items()}


def test_its_samples_are_as_near_to_real_digits_as_other_real_digits_are(run, digits):
    def distance(points, others):
        return NearestNeighbors(n_neighbors=1).fit(others).kneighbors(points)[0].mean()

    samples, real, reference = run.sample(500).flatten(1).numpy(), digits["test"], digits["train"]
    # The first direction fails for poor samples, and the second if some digits are never drawn.
    assert distance(samples, reference) == pytest.approx(distance(real, reference), rel=0.1)
    assert distance(reference, samples) == pytest.approx(distance(reference, real), rel=0.1)
    assert samples.std() == pytest.approx(real.std(), rel=0.1)  # blur would lower it


def test_it_reconstructs_test_digits(run, digits):
    images = torch.tensor(digits["test"][:20], dtype=torch.float32).view(-1, 1, 28, 28)
    assert (run.reconstruct(images) - images).square().mean() < 0.15 * np.var(digits["test"])


def test_it_is_small_and_names_no_path(run):
    files = list(Path(run.checkpoint).parent.iterdir())
    assert sum(file.stat().st_size for file in files) < 1e6
    assert '"/' not in (run.checkpoint.parent / "result.json").read_text(encoding="utf-8")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match="mnist_best"):
        spreadlab.pretrained("celeba_best")
