import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import torch
from PIL import Image
from pytorch_fid import fid_score, inception

from spreadlab import frechet_distance
from spreadlab.data import load_celeba, load_mnist
from spreadlab.errors import InputError
from spreadlab.metrics.features import cached_features
from spreadlab.metrics.fid import FID, moments
from spreadlab.metrics.inception import OFFICIAL_URL, InceptionFeatures


@pytest.fixture(scope="module")
def ours(inception_weights):
    return InceptionFeatures(inception_weights)


@pytest.fixture(scope="module")
def digits():
    return load_mnist("", bundled_sample=True)


def stock_features(pixels, weights, folder, monkeypatch):
    """pytorch-fid from end to end, starting from PNG files."""
    monkeypatch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: torch.load(weights))
    paths = [folder / f"{number}.png" for number in range(len(pixels))]
    for image, path in zip(pixels, paths, strict=True):
        Image.fromarray(image.squeeze()).save(path)
    return fid_score.get_activations(paths, inception.InceptionV3(), len(paths), num_workers=0)


def test_features_and_fid_match_pytorch_fid(
    ours, digits, celeba_root, inception_weights, tmp_path, monkeypatch
):
    sets = [digits.splits["test"][:8], load_celeba(celeba_root, "cache").splits["train"][:8]]
    expected = [stock_features(s, inception_weights, tmp_path, monkeypatch) for s in sets]
    features = [ours(pixels) for pixels in sets]
    np.testing.assert_allclose(features, expected, atol=1e-4 * np.mean(expected), rtol=1e-4)

    # Its distance needs covariances of full rank, and an argument that SciPy 1.18 no longer has.
    linalg = SimpleNamespace(sqrtm=lambda matrix, disp: (scipy.linalg.sqrtm(matrix), None))
    monkeypatch.setattr(fid_score, "linalg", linalg)
    liveliest = np.argsort(np.std(expected, axis=1).min(axis=0))[-5:]
    theirs = [m for f in expected for m in (f[:, liveliest].mean(0), np.cov(f[:, liveliest].T))]
    distance = frechet_distance(*(m for f in features for m in moments(f[:, liveliest])))
    assert distance == pytest.approx(fid_score.calculate_frechet_distance(*theirs), rel=1e-4)


def test_features_do_not_depend_on_the_batch_size(ours, digits):
    pixels = digits.splits["test"][:5]
    whole = ours(pixels, batch_size=5)
    assert whole.std(axis=0).mean() > 0.01 * whole.mean()
    for batch_size in (1, 3):
        np.testing.assert_allclose(ours(pixels, batch_size), whole, atol=1e-4 * whole.mean())


def test_a_network_that_has_run_can_be_sent_to_another_process(ours, digits):
    pixels = digits.splits["test"][:1]
    features = ours(pixels)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours))(pixels), features)


def test_bfloat16_features_are_close_and_never_share_a_cache(
    ours, digits, inception_weights, tmp_path
):
    rounded = InceptionFeatures(inception_weights, dtype=torch.bfloat16)
    pixels = digits.splits["test"][:1]
    exact, quick = (cached_features(network, pixels, tmp_path) for network in (ours, rounded))
    assert 0 < np.linalg.norm(quick - exact) < 0.05 * np.linalg.norm(exact)
    pipeline = "8-bit images, bilinear resize to 299x299, pytorch-fid pool3 features in float32"
    assert ours.describe()["pipeline"] == pipeline
    assert rounded.describe()["pipeline"].endswith("in bfloat16")


@pytest.mark.gpu
def test_a_gpu_gives_the_same_features(ours, digits, inception_weights):
    pixels = digits.splits["test"][:5]
    on_gpu, on_cpu = InceptionFeatures(inception_weights, "cuda")(pixels), ours(pixels)
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-4 * on_cpu.mean(), rtol=1e-4)


class RowSums:
    """Stands in for the network, and counts the images that it is given."""

    def __init__(self, sha256="a"):
        self.name, self.pipeline, self.sha256, self.seen = "sums", "", sha256, 0
        self.device = torch.device("cpu")

    def __call__(self, pixels, label):
        self.seen += len(pixels)
        return pixels.sum(axis=(2, 3), dtype=np.float32)


def test_references_are_cached_by_images_and_weights(digits, tmp_path, monkeypatch):
    def images_processed(data=digits, split="test", references=50, weights="a"):
        network = RowSums(weights)
        FID(network, data, split, 30, references, tmp_path).floor()
        return network.seen

    assert images_processed() == 30 + 50
    assert images_processed() == 0
    assert images_processed(references=60) == 60
    assert images_processed(split="validation") == 50
    assert images_processed(weights="b") == 30 + 50
    inverted = replace(digits, splits=digits.splits | {"test": 255 - digits.splits["test"]})
    assert images_processed(inverted) == 50
    for damage in (lambda data: data[:200], lambda data: data[:400] + bytes(900) + data[1300:]):
        for path in tmp_path.glob("*.npz"):
            path.write_bytes(damage(path.read_bytes()))
        assert images_processed() == 30 + 50
    monkeypatch.setattr("spreadlab.metrics.features.lock_for", None)  # as in a read-only folder
    assert images_processed() == 0


def test_features_leave_a_callers_choice_of_tf32_alone(ours, digits, monkeypatch):
    torch.backends.cudnn.conv.fp32_precision = "tf32"  # its default, set the newer way
    seen = []
    monkeypatch.setattr(
        ours, "_run", lambda x: seen.append(torch.backends.cudnn.conv.fp32_precision) or [x]
    )
    ours(digits.splits["test"][:1])
    assert (seen, torch.backends.cudnn.conv.fp32_precision) == (["ieee"], "tf32")


def test_the_reference_scores_zero_against_itself(digits, tmp_path):
    fid = FID(RowSums(), digits, "test", 500, None, tmp_path)
    assert fid.scores(digits.splits["test"])["fid"] == pytest.approx(0, abs=1e-4)
    assert fid.floor() > 1


@pytest.mark.parametrize("content", [None, b"", b"<html>Not found</html>", {"a": torch.ones(1)}])
def test_unusable_weights_name_the_remedy(tmp_path, content):
    path = tmp_path / "weights.pth"
    if isinstance(content, dict):
        torch.save(content, path)
    elif content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=r"weights\.pth .*set fid\.weights"):
        InceptionFeatures(path)


def test_a_failed_download_names_the_remedy():
    assert inception.FID_WEIGHTS_URL == OFFICIAL_URL
    with pytest.raises(InputError, match=r"download .* failed.*set fid\.weights"):
        InceptionFeatures()
