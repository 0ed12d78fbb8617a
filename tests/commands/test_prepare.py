import pytest

from spreadlab.commands.prepare import prepare
from spreadlab.errors import SpreadlabError
from spreadlab.metrics.inception import InceptionFeatures
from spreadlab.runs.config import searching
from spreadlab.runs.train import train


def test_a_prepared_job_decodes_no_image_and_scores_only_its_samples(
    tiny, tiny_arguments, inception_weights, monkeypatch, tmp_path
):
    scored = []

    def row_sums(self, pixels, label):
        scored.append(label)
        return pixels.sum(axis=(2, 3), dtype="float32")

    monkeypatch.setattr(InceptionFeatures, "__call__", row_sums)
    arguments = (
        "celeba_vae",
        "fid.enabled=true",
        f"fid.weights={inception_weights}",
        "fid.samples=4",
        "dino.model=null",
    )
    prepare(tiny_arguments(*arguments))
    assert not (tmp_path / "runs").exists()
    scored.clear()
    monkeypatch.delattr("spreadlab.data.cache._write")
    train(tiny(*arguments))
    assert scored == ["FID: samples"]


def test_a_failure_is_listed_and_stops_no_other(caplog):
    caplog.set_level("INFO", "spreadlab")
    with pytest.raises(SpreadlabError, match="celeba_vae: There are no CelebA images in nowhere"):
        prepare(["experiment=celeba_vae,ica_spread_em", "scale=demo", "data.root=nowhere"])
    assert "ica_spread_em is ready" in caplog.text


def test_a_users_own_experiment_file(tmp_path, caplog):
    caplog.set_level("INFO", "spreadlab")
    (tmp_path / "mine" / "experiment").mkdir(parents=True)
    content = "# @package _global_\ndefaults: [sbn_vimco]\nmodel: {groups: 2}\n"
    (tmp_path / "mine" / "experiment" / "pairs.yaml").write_text(content)
    with searching("mine"):
        prepare(["experiment=pairs", "scale=demo"])
    assert "pairs is ready" in caplog.text


def test_an_experiment_without_its_dino_is_not_ready(tiny_arguments, row_sums_for_inception):
    with pytest.raises(SpreadlabError, match="Not ready:\n  mnist_vae: tests do not download"):
        prepare(tiny_arguments("mnist_vae", "fid.enabled=true"), features=False)
