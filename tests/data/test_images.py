import subprocess
import sys

import numpy as np
import pytest

from spreadlab.data import ImageSet
from spreadlab.errors import InputError

PIXELS = np.random.RandomState(0).randint(256, size=(6, 4, 4, 1)).astype(np.uint8)


def test_a_data_set_needs_only_a_name_and_its_images():
    data = ImageSet("mine", {"test": PIXELS[4:], "train": PIXELS[:4]})
    assert data.describe()["counts"] == {"train": 4, "validation": 0, "test": 2}
    assert not data.shareable
    same = ImageSet("other", {"train": PIXELS[:4].copy(), "test": PIXELS[4:]})
    moved = ImageSet("mine", {"train": PIXELS[:4], "validation": PIXELS[4:]})
    assert same.fingerprint == data.fingerprint != moved.fingerprint


@pytest.mark.parametrize(
    "splits",
    [{"test": PIXELS}, {"train": PIXELS, "val": PIXELS}, {"train": PIXELS, "test": PIXELS[:, 1:]}],
)
def test_splits_that_do_not_fit_are_refused(splits):
    with pytest.raises(InputError, match="one shape, under the keys"):
        ImageSet("mine", splits)


@pytest.mark.processes
def test_missing_data_are_reported_before_any_slow_import():
    program = """
import sys
from contextlib import suppress

import spreadlab.data.pictures, spreadlab.metrics.dino, spreadlab.metrics.fid
import spreadlab.metrics.inception
from spreadlab.data import *
from spreadlab.errors import InputError

for load, *arguments in [
    (load_array, "nowhere.npy"),
    (load_folder, "nowhere", "cache"),
    (load_celeba, "nowhere", "cache", False),
    (load_mnist, "nowhere", False),
    (load_torchvision, "SVHN", "nowhere", False),
    (spreadlab.metrics.inception.InceptionFeatures, "nowhere.pth"),
]:
    with suppress(InputError):
        load(*arguments)
        sys.exit(f"{load} raised nothing")
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torchvision", "pytorch_lightning", "scipy", "sklearn", "pillow_heif"} & {*loaded}
