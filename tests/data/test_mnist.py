import gzip
import struct
from importlib.resources import files

import numpy as np
import pytest
from torchvision.datasets.mnist import read_image_file

from spreadlab.data import load_mnist
from spreadlab.errors import InputError

TRAIN, TEST = "train-images-idx3-ubyte", "t10k-images-idx3-ubyte"


def write_idx(folder, compress=False):
    folder.mkdir(parents=True, exist_ok=True)
    for name, count in ((TRAIN, 24), (TEST, 5)):
        content = struct.pack(">4I", 2051, count, 28, 28) + np.random.RandomState(count).bytes(
            count * 784
        )
        if compress:
            name, content = f"{name}.gz", gzip.compress(content)
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("place", ["MNIST/raw", "MNIST", "."])
@pytest.mark.parametrize("compress", [False, True])
def test_every_layout_reads_as_torchvision_does(tmp_path, place, compress):
    write_idx(tmp_path / "plain")
    write_idx(tmp_path / "root" / place, compress)
    data = load_mnist(tmp_path / "root")
    training = read_image_file(str(tmp_path / "plain" / TRAIN)).numpy()[..., None]
    assert np.array_equal(data.splits["train"], training[:22])
    assert np.array_equal(data.splits["validation"], training[22:])
    assert data.fingerprint == load_mnist(tmp_path / "plain").fingerprint
    assert not data.complete


def test_it_downloads_through_torchvision_and_keeps_nothing_of_a_broken_download(
    tmp_path, monkeypatch
):
    def cut_short(root, download):
        write_idx(root / "MNIST" / "raw")
        (root / "MNIST" / "raw" / TEST).write_bytes(b"")
        raise RuntimeError("File not found or corrupted.")

    monkeypatch.setattr("torchvision.datasets.MNIST", cut_short)
    with pytest.raises(InputError, match="download failed"):
        load_mnist(tmp_path / "new")
    monkeypatch.setattr(
        "torchvision.datasets.MNIST", lambda root, download: write_idx(root / "MNIST" / "raw")
    )
    assert len(load_mnist(tmp_path / "new").splits["test"]) == 5


@pytest.mark.parametrize("download", [False, True])
def test_missing_files_name_the_remedy(tmp_path, download):
    with pytest.raises(InputError, match=r"not in .*Set data\.root"):
        load_mnist(tmp_path, download)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("length", [0, 10, 2000])
def test_a_truncated_file_is_named(tmp_path, compress, length):
    write_idx(tmp_path, compress)
    (path,) = tmp_path.glob(f"{TEST}*")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=f"{TEST}.* is not a whole MNIST"):
        load_mnist(tmp_path)


def test_the_bundled_sample_is_small_and_its_splits_are_apart():
    assert len(files("spreadlab.data").joinpath("mnist_sample.npz").read_bytes()) < 1_000_000
    splits = load_mnist("", bundled_sample=True).splits
    assert len({image.tobytes() for pixels in splits.values() for image in pixels}) == 5000
