import numpy as np
import pytest

from spreadlab.data import load_array
from spreadlab.data.array import load_binary_array
from spreadlab.errors import InputError
from spreadlab.runs.config import as_dict, compose
from spreadlab.runs.identity import differences, settings_of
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


def test_too_large_an_array_is_refused_from_its_header():
    np.lib.format.open_memmap("large.npy", "w+", np.uint8, (20, 512, 512))
    with pytest.raises(InputError, match="limit is 196,608"):
        load_array("large.npy")


def test_a_belief_net_gets_binary_data_only():
    rows = COLOUR.reshape(60, 72) > 99
    assert loaded(rows, binary=True).describe() == load_binary_array("mine.npy").describe()
    with pytest.raises(InputError, match="Binarise them"):
        loaded(GREY, binary=True)
    assert "binary" not in compose(["experiment=sbn_vimco"]).data


def test_a_stored_belief_net_on_an_array_is_still_the_same_run():
    cfg = compose(["experiment=sbn_vimco", "data=npy", "data.path=mine.npy"])
    assert as_dict(cfg.data)["binary"] is True
    data = {"_target_": "spreadlab.data.binary.load_binary_array", "path": "mine.npy"}
    assert differences(settings_of(cfg) | {"data": data}, settings_of(cfg)) == {}
    assert plan_job(cfg).folder.name == "sbn_vimco-paper-seed0-746e0374"
