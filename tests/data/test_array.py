import os
from pathlib import Path

import numpy as np
import pytest

from spreadlab.data import load_array
from spreadlab.errors import InputError
from spreadlab.runs.building import build
from spreadlab.runs.config import as_dict, compose
from spreadlab.runs.identity import differences, settings_of
from spreadlab.runs.migrations import migrate_data
from spreadlab.runs.train import plan_job

COLOUR = np.random.RandomState(0).randint(256, size=(30, 6, 8, 3)).astype(np.uint8)
GREY = COLOUR[:, :, :6, :1]


def loaded(array, **options):
    np.save("mine.npy", array)
    return load_array("mine.npy", **options)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (COLOUR, COLOUR),
        (COLOUR / 255, COLOUR),
        (COLOUR / 255 * 1.0005 - 0.0002, COLOUR),
        ((COLOUR / 255).astype(np.float16), COLOUR),
        (COLOUR.astype(">f4"), COLOUR),
        (np.asfortranarray(COLOUR.astype(np.int64)), COLOUR),
        (COLOUR.transpose(0, 3, 1, 2) / np.float32(255), COLOUR),
        (GREY[..., 0], GREY),
        (GREY.transpose(0, 3, 1, 2), GREY),
        (GREY.reshape(30, 36) / 255, GREY),
        (GREY > 99, 255 * (GREY > 99)),
        ((GREY > 99).astype(np.uint8), 255 * (GREY > 99)),
    ],
)
def test_every_form_gives_the_same_images(array, expected):
    data = loaded(array)
    assert data.describe()["counts"] == {"train": 24, "validation": 3, "test": 3}
    found = np.concatenate(list(data.splits.values()))
    assert sorted(found.tolist()) == sorted(expected.tolist())
    assert data.fingerprint == loaded(expected).fingerprint
    assert not data.shareable


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (COLOUR / 127.5 - 1, "run from -1 to 1"),
        (COLOUR / 2, "run from 0 to 127.5"),
        (COLOUR // 16, "run from 0 to 15"),
        (COLOUR * np.uint16(257), "run from 0 to 65535"),
        (np.where(COLOUR == 7, np.nan, 0.5), "NaN"),
        (0 * COLOUR, "Every value"),
        (COLOUR.astype(complex), "complex"),
        (COLOUR.astype(object), "not a whole .npy"),
        (COLOUR[:19], "at least 20"),
        (COLOUR[:, :0], "at least 20"),
        (COLOUR.reshape(30, 48, 3), "Save images as"),  # one colour picture
        (COLOUR.reshape(30, 6, 6, 4), "1 or 3 channels"),
        (COLOUR.reshape(30, 3, 16, 3), "Save images as"),
        (COLOUR.reshape(60, 72), "Save images as"),
        (np.float64(1), "Save images as"),
    ],
)
def test_other_arrays_are_refused(array, message):
    with pytest.raises(InputError, match=message):
        loaded(array)


def test_an_npz_file_gives_its_one_array_of_images():
    extras = {"labels": np.eye(30), "names": np.array(30 * ["a"], object)}
    np.savez_compressed("mine.npz", images=COLOUR, **extras)
    assert load_array("mine.npz").fingerprint == loaded(COLOUR).fingerprint
    np.savez("mine.npz", x_train=COLOUR, x_test=COLOUR)
    with pytest.raises(InputError, match=r"x_train \(30, 6, 8, 3\), x_test .* just one"):
        load_array("mine.npz")
    os.truncate("mine.npz", 3000)
    with pytest.raises(InputError, match="not a whole"):
        load_array("mine.npz")


def distinct_by_split(data):
    return [{image.tobytes() for image in pixels} for pixels in data.splits.values()]


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_duplicates_stay_in_one_split(seed, binary):
    random = np.random.RandomState(seed)
    images = np.repeat(random.rand(100, 8, 8), random.randint(1, 5, 100), axis=0)
    data = loaded(images > 0.5 if binary else images, binary=binary)
    parts = distinct_by_split(data)
    assert ([len(part) for part in parts], len(set().union(*parts))) == ([80, 10, 10], 100)
    assert sum(map(len, data.splits.values())) == len(images)


def test_repeats_that_belong_to_the_distribution_are_in_every_split():
    short = loaded(np.random.RandomState(0).rand(2000, 5) < 0.5, binary=True)
    few = loaded(np.tile(COLOUR[:2], (100, 1, 1, 1)))
    for training, _, test in map(distinct_by_split, (short, few)):
        assert test <= training
    with pytest.raises(InputError, match="Only 2 images are distinct"):
        load_array("mine.npy", group_duplicates=True)


def test_arrays_keep_the_fingerprints_that_stored_runs_have():
    assert loaded(COLOUR).fingerprint == "eeb58eba0985fa38"
    assert loaded(COLOUR.reshape(60, 72) > 99, binary=True).fingerprint == "61bba955e9da13de"
    assert (
        loaded(np.tile(COLOUR, (2, 1, 1, 1)), group_duplicates=False).fingerprint
        == "f382bd028a8aa955"
    )


def test_too_large_an_array_is_refused_from_its_header():
    np.lib.format.open_memmap("large.npy", "w+", np.uint8, (20, 512, 512))
    with pytest.raises(InputError, match="limit is 196,608"):
        load_array("large.npy")


def test_a_belief_net_gets_binary_data_only():
    rows = COLOUR.reshape(60, 72) > 99
    assert loaded(rows, binary=True).image_shape == (1, 1, 72)
    with pytest.raises(InputError, match="Binarise them"):
        loaded(GREY, binary=True)
    assert "binary" not in compose(["experiment=sbn_vimco"]).data


def test_a_stored_belief_net_on_an_array_is_still_the_same_run():
    cfg = compose(["experiment=sbn_vimco", "data=npy", "data.path=mine.npy"])
    assert as_dict(cfg.data)["binary"] is True
    data = {"_target_": "spreadlab.data.binary.load_binary_array", "path": "mine.npy"}
    assert differences(settings_of(cfg) | {"data": data}, settings_of(cfg)) == {}
    Path("mine.npy").touch()
    assert plan_job(cfg).folder.name == "sbn_vimco-paper-seed0-746e0374"


@pytest.mark.parametrize(
    "stored",
    [
        {"_target_": "spreadlab.data.binary.load_binary_array"},
        {"_target_": "spreadlab.data.load_array", "binary": True},
    ],
)
def test_a_stored_run_keeps_the_splits_that_it_trained_on(stored):
    rows = np.tile(COLOUR.reshape(60, 72) > 99, (2, 1))
    expected = loaded(rows, binary=True, group_duplicates=False)
    found = build(migrate_data(stored | {"path": "mine.npy"}))
    assert found.describe() == expected.describe() != loaded(rows, binary=True).describe()
