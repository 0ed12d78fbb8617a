"""`spreadlab-evaluate` on folders and statistics, against pytorch-fid's own reading and distance.

Both get one small network in place of Inception, which has tests of its own.
"""

import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
from PIL import Image
from pytorch_fid import fid_score

from spreadlab.commands import evaluate
from spreadlab.data.images import to_unit_range
from spreadlab.data.pictures import Pictures
from spreadlab.errors import InputError
from spreadlab.metrics.inception import InceptionFeatures
from spreadlab.runs import images as sources
from spreadlab.runs import scoring

FEATURES = 4


class SmallNetwork(torch.nn.Conv2d):
    def forward(self, images):
        resized = torch.nn.functional.interpolate(images, (99, 99), mode="bilinear")
        return [30 * super().forward(resized).relu().mean(dim=(2, 3), keepdim=True)]


@pytest.fixture(autouse=True)
def network(row_sums_for_inception, monkeypatch):
    network = SmallNetwork(3, FEATURES, 3).requires_grad_(False)
    monkeypatch.setattr(
        InceptionFeatures,
        "__call__",
        lambda self, pixels, label: network(to_unit_range(pixels))[0].flatten(1).numpy(),
    )
    monkeypatch.setattr("spreadlab.metrics.fid.FEATURES", FEATURES)
    # pytorch-fid passes `disp`, which SciPy is removing.
    sqrtm = scipy.linalg.sqrtm
    monkeypatch.setattr(scipy.linalg, "sqrtm", lambda matrix, disp: (sqrtm(matrix), None))
    sources.usual_paths.cache_clear()
    return network


def fill(folder, seed):
    """Pictures of several sizes, modes and formats, with a tag that pytorch-fid ignores."""
    Path(folder).mkdir()
    random, exif = np.random.RandomState(seed), Image.Exif()
    exif[0x0112] = 6
    kinds = [("RGB", "jpg"), ("RGBA", "png"), ("L", "pgm"), ("P", "png"), ("RGB", "webp")]
    for number, (mode, suffix) in enumerate(3 * kinds):
        pixels = random.randint(random.randint(60, 256, 4), size=(70 + number // 3, 120, 4))
        picture = Image.fromarray(pixels.astype(np.uint8)).convert(mode)
        picture.save(f"{folder}/{number}.{suffix}", exif=exif)


def scores(capsys, *arguments):
    capsys.readouterr()
    evaluate.main(list(arguments))
    return json.loads(capsys.readouterr().out)


@pytest.mark.filterwarnings("ignore:Palette images")  # from pytorch-fid
def test_folders_and_statistics_score_as_in_pytorch_fid(network, capsys, monkeypatch):
    monkeypatch.setitem(scoring.USUAL, "samples", 5)  # which must limit only resized folders
    statistics = []
    for seed, name in enumerate("ab"):
        fill(name, seed)
        mu, sigma = fid_score.compute_statistics_of_path(name, network, 1, FEATURES, "cpu", 0)
        np.savez_compressed(name, mu=mu, sigma=sigma)
        statistics += [mu, sigma]
    expected = fid_score.calculate_frechet_distance(*statistics)
    for source, reference in [("a", "b"), ("a.npz", "b"), ("a", "b.npz"), ("a.npz", "b.npz")]:
        found = scores(capsys, source, "--reference", reference)
        assert found["fid"] == pytest.approx(expected, rel=1e-4)
        assert ("kid" in found) == ("." not in source + reference)
    shrunk = scores(capsys, "a", "--reference", "b", "--size", "32", "--samples", "15")
    assert shrunk["fid"] != pytest.approx(expected, rel=0.01)
    assert not Path(os.environ["SPREADLAB_CACHE"]).exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"mu": np.zeros(FEATURES)}, "mu and sigma"),
        ({"labels": np.zeros(3)}, "just one array of images"),
        ({"images": np.zeros((3, 8, 8), object)}, "no numbers"),
        ({"mu": np.zeros(FEATURES, object), "sigma": np.eye(FEATURES)}, "mu and sigma"),
        ({"mu": np.zeros(2), "sigma": np.eye(2)}, "default --dims"),
        ({"mu": np.full(FEATURES, np.nan), "sigma": np.eye(FEATURES)}, "NaN"),
    ],
)
def test_other_npz_files_are_refused_and_never_unpickled(arrays, message, capsys, monkeypatch):
    np.savez("a", **arrays)
    monkeypatch.delattr("pickle.load")
    with pytest.raises(SystemExit, match=rf"a\.npz.*{message}"):
        scores(capsys, "a.npz", "--reference", "a.npz")


@pytest.mark.parametrize("options", [[], ["--size", "16", "--samples", "5"]])
@pytest.mark.parametrize("channels", [1, 3])
def test_an_array_scores_as_a_folder_of_its_images(channels, options, capsys):
    fill("real", 0)
    pixels = np.random.RandomState(1).randint(256, size=(9, 20, 24, channels)).astype(np.uint8)
    Path("files").mkdir()
    for number, image in enumerate(pixels):
        Image.fromarray(image.squeeze()).save(f"files/{number}.png")
    np.savez_compressed("batch.npz", pixels, np.arange(9))  # with labels, as samplers often save
    np.save("floats.npy", pixels.transpose(0, 3, 1, 2) / 255)
    expected = scores(capsys, "files", "--reference", "real", *options)
    assert scores(capsys, "batch.npz", "--reference", "real", *options) == expected
    assert scores(capsys, "floats.npy", "--reference", "real", *options) == expected
    swapped = [scores(capsys, "real", "--reference", r, *options) for r in ("files", "batch.npz")]
    assert swapped[0] == swapped[1]


@pytest.mark.parametrize("sides", [("nowhere", "."), (".", "nowhere.npz")])
def test_a_missing_side_is_named_before_a_network_is_loaded(sides, monkeypatch):
    monkeypatch.delattr(scoring, "InceptionFeatures")
    with pytest.raises(InputError, match="no file or folder nowhere"):
        scoring.score(*map(Path, sides))


def test_memory_does_not_grow_with_the_folder(monkeypatch):
    monkeypatch.setattr("spreadlab.data.pictures.BATCH_BYTES", 2**20)
    Path("large").mkdir()
    for number in range(60):
        Image.new("RGB", (400, 300), number).save(f"large/{number}.jpg")
    tracemalloc.start()
    count = sum(map(len, Pictures(Path("large"), None, None, 0).batches()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 60
    assert peak < 15 * 400 * 300 * 3
