"""Each data set, on small files in its own format. Their checksums are the only thing replaced."""

import bz2
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from torchvision import datasets

import spreadlab
from spreadlab.data import load_mnist, load_torchvision
from spreadlab.data.torchvision_sets import COLOUR, GREY
from spreadlab.errors import InputError
from spreadlab.runs import images as sources
from spreadlab.runs.train import train

SHAPES = {"STL10": (96, 96, 3), "USPS": (16, 16, 1)}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def no_network(*args, **kwargs):
        raise OSError("tests do not download")

    monkeypatch.setattr("urllib.request.urlopen", no_network)
    monkeypatch.setattr(datasets.utils, "check_md5", lambda *args, **kwargs: True)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def write_idx(name, root, images, is_train):
    part = "train" if is_train else "test"
    prefixes = {"EMNIST": f"emnist-balanced-{part}", "QMNIST": f"qmnist-{part}"}
    prefix = root / name / "raw" / prefixes.get(name, "train" if is_train else "t10k")
    stored = images.swapaxes(1, 2) if name == "EMNIST" else images
    count = len(images)
    header = struct.pack(">4I", 2051, count, 28, 28)
    write(Path(f"{prefix}-images-idx3-ubyte"), header + stored.tobytes())
    if name == "QMNIST":
        labels = struct.pack(">3I", 0xC02, count, 8) + bytes(32 * count)
        write(Path(f"{prefix}-labels-idx2-int"), labels)
    else:
        write(Path(f"{prefix}-labels-idx1-ubyte"), struct.pack(">2I", 2049, count) + bytes(count))


def write_cifar(name, root, images, is_train):
    source = getattr(datasets, name)
    folder, files = root / source.base_folder, source.train_list if is_train else source.test_list
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    for (file, _), rows in zip(files, np.array_split(planes, len(files)), strict=True):
        write(folder / file, pickle.dumps({"data": rows, "labels": [0] * len(rows)}))
    write(folder / source.meta["filename"], pickle.dumps({source.meta["key"]: ["thing"]}))


def lay_out(name, root):
    """Write 24 training and 5 test images, and return them."""
    shape = SHAPES.get(name, (32, 32, 3) if name in COLOUR else (28, 28, 1))
    everything = np.random.RandomState(0).randint(256, size=(29, *shape)).astype(np.uint8)
    root.mkdir(exist_ok=True)
    for part, images in {"train": everything[:24], "test": everything[24:]}.items():
        if name == "SVHN":
            content = {"X": images.transpose(1, 2, 3, 0), "y": np.ones((len(images), 1))}
            scipy.io.savemat(root / f"{part}_32x32.mat", content)
        elif name == "STL10":
            write(root / f"stl10_binary/{part}_X.bin", images.transpose(0, 3, 2, 1).tobytes())
            write(root / f"stl10_binary/{part}_y.bin", b"\1" * len(images))
            write(root / "stl10_binary/unlabeled_X.bin", b"")
        elif name == "USPS":
            rows = (images.reshape(len(images), -1) + 0.5) / 127.5 - 1
            lines = ["1 " + " ".join(f"{i}:{v}" for i, v in enumerate(row, 1)) for row in rows]
            file = "usps.bz2" if part == "train" else "usps.t.bz2"
            write(root / file, bz2.compress("\n".join(lines).encode()))
        else:
            (write_cifar if name in COLOUR else write_idx)(name, root, images, part == "train")
    return everything


@pytest.mark.parametrize("name", GREY + COLOUR)
def test_each_set_gives_its_images_upright_and_its_own_test_split(name, tmp_path):
    images = lay_out(name, tmp_path / "root")
    before = sorted(tmp_path.rglob("*"))
    data = load_torchvision(name, tmp_path / "root")
    assert data.describe()["counts"] == {"train": 22, "validation": 2, "test": 5}
    assert np.array_equal(np.concatenate([*data.splits.values()]), images)
    assert sorted(tmp_path.rglob("*")) == before  # so the folder may be read-only


@pytest.mark.parametrize("name", ["CIFAR10", "KMNIST", "STL10", "SVHN", "USPS"])
@pytest.mark.parametrize("download", [False, True])
def test_missing_and_damaged_files_name_the_remedy(name, download, tmp_path):
    message = rf"{name} is not in .*{'download failed' if download else ''}.*Set data\.root"
    with pytest.raises(InputError, match=message):
        load_torchvision(name, tmp_path / "root", download)
    lay_out(name, tmp_path / "root")
    for path in filter(Path.is_file, (tmp_path / "root").rglob("*")):
        path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match=message):
        load_torchvision(name, tmp_path / "root", download)


def test_missing_files_are_downloaded_once(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        datasets.CIFAR10, "download", lambda self: calls.append(lay_out("CIFAR10", Path(self.root)))
    )
    for _ in range(2):
        assert load_torchvision("CIFAR10", tmp_path / "new").image_shape == (3, 32, 32)
    assert len(calls) == 1


def test_mnist_is_the_same_by_either_route(tmp_path):
    lay_out("MNIST", tmp_path)
    assert load_torchvision("MNIST", tmp_path).fingerprint == load_mnist(tmp_path).fingerprint


@pytest.mark.parametrize(
    ("name", "message"), [(None, "one of: CIFAR10"), ("ImageNet", "one of"), ("SVHN", "colour")]
)
def test_other_names_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        load_torchvision(name, "nowhere", binary=True)


@pytest.mark.parametrize(
    ("experiment", "name", "shape"),
    [("mnist_best", "CIFAR10", (3, 32, 32)), ("sbn_vimco", "USPS", (1, 16, 16))],
)
def test_each_family_trains_on_them_and_finds_them_again(tiny, tmp_path, experiment, name, shape):
    lay_out(name, tmp_path / "root")
    run = train(tiny(experiment, "data=torchvision", f"data.name={name}", "data.root=root"))
    assert spreadlab.load(run.folder).sample(2).shape == (2, *shape)
    assert sources.data_of(run.folder).binarise_afresh == (experiment == "sbn_vimco")
