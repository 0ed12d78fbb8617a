import gzip
import hashlib
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from torch.hub import download_url_to_file

from spreadlab.data import binary, load_array, load_mnist
from spreadlab.errors import InputError
from spreadlab.runs.building import build
from spreadlab.runs.config import as_dict, compose

ROWS = np.random.RandomState(0).rand(30, 16) < 0.4


def load_binary_array(path):
    return load_array(path, binary=True)


def saved(tmp_path, array):
    np.save(tmp_path / "mine.npy", array)
    return tmp_path / "mine.npy"


@pytest.mark.parametrize(
    "variant",
    [
        ROWS.astype(np.float32),
        ROWS.astype(">i8"),
        ROWS * np.uint8(255),
        np.asfortranarray(ROWS),
        ROWS.reshape(30, 4, 4),
        ROWS.reshape(30, 1, 4, 4),
        ROWS.reshape(30, 4, 4, 1),
    ],
)
def test_every_way_to_save_the_same_data(tmp_path, variant):
    data = load_binary_array(saved(tmp_path, variant))
    assert [len(part) for part in data.splits.values()] == [24, 3, 3]
    found = np.concatenate([*data.splits.values()]).reshape(30, 16)
    assert sorted(found.tolist()) == sorted((255 * ROWS).tolist())
    assert data.fingerprint == load_binary_array(saved(tmp_path, ROWS)).fingerprint


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (ROWS * 0.5, "not binary: example 0 has the value 0.5"),
        (2 * ROWS - 1, "not binary: example 0 has the value -1"),
        (np.where(ROWS, np.nan, 1), "the value nan"),
        (ROWS.astype(str), "not numbers"),
        (ROWS.astype(object), "not a whole .npy"),
        (ROWS[:5], "at least 20 examples"),
        (ROWS.ravel(), r"shaped \(N, D\)"),
        (np.array(1), r"shaped \(N, D\)"),
        (np.zeros((20, 2**16 + 1), bool), "The limit is"),
    ],
)
def test_arrays_that_are_refused(tmp_path, array, message):
    with pytest.raises(InputError, match=message):
        load_binary_array(saved(tmp_path, array))


@pytest.mark.parametrize("length", [0, 3, 200])
def test_a_file_cut_short(tmp_path, length):
    path = saved(tmp_path, ROWS)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match="not a whole"):
        load_binary_array(path)


def test_the_fixed_binarisation_is_downloaded_once_and_only_if_its_hash_is_right(
    tmp_path, monkeypatch
):
    digits, server = np.random.RandomState(0).randint(2, size=(3, 784)), tmp_path / "server"
    server.mkdir()
    monkeypatch.setattr(binary, "FIXED_URL", server.as_uri())
    monkeypatch.setattr("torch.hub.download_url_to_file", download_url_to_file)
    with pytest.raises(InputError, match=r"download failed\. Set data\.root"):
        binary.load_binarized_mnist(tmp_path)

    for name in binary.FIXED_FILES:
        np.savetxt(server / name, digits, "%d", newline=" \r\n")
    with pytest.raises(InputError, match="download failed"):
        binary.load_binarized_mnist(tmp_path)
    assert not list(tmp_path.glob("binarized_mnist/[!.]*"))

    sha256 = hashlib.sha256((server / name).read_bytes()).hexdigest()
    monkeypatch.setattr(binary, "FIXED_SHA256", 3 * (sha256,))
    binary.load_binarized_mnist(tmp_path)
    shutil.rmtree(server)
    binary.load_binarized_mnist(tmp_path)
    data = binary.load_binarized_mnist(tmp_path / "binarized_mnist", download=False)
    assert not data.complete
    assert np.array_equal(data.splits["test"].reshape(3, 784), 255 * digits)

    path = tmp_path / "binarized_mnist" / name
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="Replace it"):
        binary.load_binarized_mnist(tmp_path)


def test_dynamic_data_fix_only_the_held_out_splits():
    grey = load_mnist(".", bundled_sample=True).splits
    drawn = binary.load_dynamic_mnist(".", bundled_sample=True).splits
    assert np.array_equal(drawn["train"], grey["train"])
    assert np.unique(drawn["test"]).tolist() == [0, 255]
    assert drawn["test"].mean() == pytest.approx(grey["test"].mean(), rel=0.01)
    assert not drawn["test"][grey["test"] == 0].any() and drawn["test"][grey["test"] == 255].all()


def test_mnists_files_are_not_taken_for_fashion_mnist(tmp_path):
    content = gzip.compress(struct.pack(">4I", 2051, 24, 28, 28) + bytes(24 * 784))
    for prefix in ("train", "t10k"):
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(InputError, match="FashionMNIST is not in"):
        binary.load_dynamic_fashion_mnist(tmp_path)
    (tmp_path / "FashionMNIST").mkdir()
    for path in list(tmp_path.glob("*.gz")):
        path.rename(tmp_path / "FashionMNIST" / path.name)
    assert len(binary.load_dynamic_fashion_mnist(tmp_path).splits["train"]) == 22


@pytest.mark.parametrize(("experiment", "is_binary"), [("mnist_vae", False), ("sbn_vimco", True)])
def test_fashion_mnist_is_grey_for_a_delta_vae_and_binary_for_a_belief_net(experiment, is_binary):
    grey = np.random.RandomState(0).randint(256, size=(24, 28, 28, 1)).astype(np.uint8)
    Path("FashionMNIST").mkdir()
    for prefix in ("train", "t10k"):
        header = struct.pack(">4I", 2051, 24, 28, 28)
        Path(f"FashionMNIST/{prefix}-images-idx3-ubyte").write_bytes(header + grey.tobytes())
    section = as_dict(
        compose([f"experiment={experiment}", "data=fashion_mnist", "data.root=."]).data
    )
    data = build(section)
    assert data.binarise_afresh == is_binary
    assert np.array_equal(data.splits["test"], grey) != is_binary
    del section["binary"]  # as in a run that was stored without it, which trained on binary images
    assert np.unique(build(section).splits["test"]).tolist() == [0, 255]
