import math

import numpy as np
import pytest
import torch
from PIL import Image

import spreadlab
from spreadlab.data import load_mnist
from spreadlab.data.images import fixed_subset, to_pixels, to_unit_range
from spreadlab.errors import InputError
from spreadlab.metrics.inception import InceptionFeatures
from spreadlab.runs.building import load_images
from spreadlab.runs.config import compose
from spreadlab.runs.identity import settings_of
from spreadlab.runs.record import flatten
from spreadlab.runs.train import train

MNIST = {
    "model.width": 400,
    "model.depth": 3,
    "model.latent_dim": 64,
    "spread.sigma": 0.3,
    "first_stage.epochs": 1,
    "first_stage.objective._target_": "spreadlab.delta_vae.PlainVAEObjective",
    "schedule.epochs": 200,
    "schedule.steps_per_epoch": None,
    "schedule.learning_rate": 5e-4,
    "schedule.decay": 1,
}
CELEBA = {
    "model.width": 128,
    "model.latent_dim": 100,
    "spread.sigma": 0.5,
    "first_stage.epochs": 300,
    "schedule.epochs": 200,
    "schedule.steps_per_epoch": None,
    "schedule.batch_size": 100,
    "schedule.learning_rate": 1e-4,
    "schedule.decay": 0.9,
    "schedule.decay_steps": 100_000,
}
VAE = {"objective._target_": "spreadlab.delta_vae.PlainVAEObjective"}
PAPER = {"objective._target_": "spreadlab.delta_vae.PaperObjective"}
APPENDICES = {
    "mnist_vae": MNIST | VAE,
    "mnist_gaussian": MNIST | PAPER | {"spread._target_": "spreadlab.spread.GaussianNoise"},
    "mnist_laplace": MNIST | PAPER | {"spread._target_": "spreadlab.spread.LaplaceNoise"},
    "mnist_learned_covariance": {
        **MNIST,
        **PAPER,
        "spread.rank": 20,
        "alternation.learning_rate": 5e-5,
        "alternation.model_epochs": 10,
        "alternation.spread_epochs": 2,
    },
    "celeba_vae": CELEBA | VAE | {"spread.sigma": math.sqrt(0.5)},
    "celeba_fixed_spread": CELEBA | PAPER | {"map._target_": "spreadlab.spread.IdentityMap"},
    "celeba_learned_spread": {
        **CELEBA,
        **PAPER,
        "map.c": 0.1,
        "map.norm": "reshaped",
        "map.blocks": 1,
        "map.hidden_channels": [],
        "alternation._target_": "spreadlab.delta_vae.AlternateSteps",
        "alternation.learning_rate": 1e-5,
    },
}


@pytest.mark.parametrize("experiment", APPENDICES)
def test_the_default_scale_has_the_papers_settings(experiment):
    cfg = compose([f"experiment={experiment}"])
    expected = APPENDICES[experiment] | {"fid.samples": 10_000, "fid.references": None}
    settings = flatten(settings_of(cfg))
    assert {key: settings[key] for key in expected} == expected
    assert cfg.choices.logger == "wandb"


@pytest.mark.parametrize("experiment", ["mnist_learned_covariance", "celeba_learned_spread"])
def test_smaller_scales_keep_the_stages_and_the_images(experiment):
    paper, small, demo = (
        compose([f"experiment={experiment}", f"scale={scale}"])
        for scale in ("paper", "small", "demo")
    )
    for cfg in (small, demo):
        assert (cfg.image_shape, cfg.spread, cfg.map) == (
            paper.image_shape,
            paper.spread,
            paper.map,
        )
        assert cfg.first_stage.epochs > 0
        assert cfg.model.width < paper.model.width
    assert small.schedule.steps_per_epoch
    assert (small.fid.samples, small.fid.references) == (2000, 2000)
    assert (demo.fid.enabled, demo.data.download, demo.choices.logger) == (False, False, "csv")


def test_the_recorded_fid_is_that_of_the_loaded_runs_samples(tiny, inception_weights):
    fid = ["fid.enabled=true", "fid.samples=5", "fid.references=4", "fid.split=validation"]
    run = train(tiny("mnist_gaussian", "seed=7", *fid, f"fid.weights={inception_weights}"))
    inception = InceptionFeatures(inception_weights)
    generated = inception(to_pixels(spreadlab.load(run.folder).sample(5, seed=7))).astype(float)
    real = inception(fixed_subset(load_mnist("", bundled_sample=True).splits["validation"], 4))
    # The distance again, from the centred features and with no covariance formed.
    a, b = ((f - f.mean(0)) / math.sqrt(len(f) - 1) for f in (generated, real.astype(float)))
    expected = np.square(generated.mean(0) - real.mean(0)).sum() + (a * a).sum() + (b * b).sum()
    expected -= 2 * np.linalg.norm(a @ b.T, "nuc")
    assert run.record["metrics"]["fid"] == pytest.approx(expected, rel=1e-4)
    assert 0 < run.record["metrics"]["fid_floor"] < run.record["metrics"]["fid"]
    protocol = run.record["provenance"]["fid"]
    assert (protocol["split"], protocol["samples"], protocol["references"]) == ("validation", 5, 4)
    assert protocol["official_weights"] is False


@pytest.mark.parametrize(("native", "precision"), [(False, "float32"), (True, "bfloat16")])
def test_a_quick_fid_records_its_precision_and_can_leave_out_the_prior(
    tiny, inception_weights, monkeypatch, native, precision
):
    monkeypatch.setattr("spreadlab.delta_vae.experiment.has_native_bfloat16", lambda _: native)
    monkeypatch.setattr("spreadlab.metrics.fid.frechet_distance", lambda *_: 0.0)  # takes seconds
    monkeypatch.setattr(InceptionFeatures, "features", lambda _, images: images.mean(dim=(2, 3)))
    fid = ["fid.enabled=true", "fid.samples=2", "fid.references=2", "fid.exact=false"]
    fid += ["fid.prior=false", f"fid.weights={inception_weights}"]
    record = train(tiny("mnist_gaussian", "sampler=mixture", *fid)).record
    assert record["provenance"]["fid"]["pipeline"].endswith(precision)
    assert "fid" in record["metrics"]
    assert "fid_prior" not in record["metrics"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [("dino.size=100", "multiple of 14"), ("fid.weights=cut.pth", "not pytorch-fid's")],
)
def test_a_bad_feature_network_is_refused_before_the_images_are_read(
    tiny, inception_weights, tmp_path, monkeypatch, setting, message
):
    (tmp_path / "cut.pth").write_bytes(inception_weights.read_bytes()[:10_000])
    monkeypatch.setattr("spreadlab.delta_vae.experiment.load_images", lambda _: pytest.fail())
    fid = "fid.enabled=true", f"fid.weights={inception_weights}"
    with pytest.raises(InputError, match=message):
        train(tiny("mnist_gaussian", *fid, setting))


@pytest.mark.parametrize("mirror", [False, True])
def test_reflections_are_copies_only_in_a_mirrored_run(tiny, monkeypatch, mirror):
    cfg = tiny("mnist_gaussian", f"schedule.mirror={mirror}")
    reflections = load_images(cfg).splits["train"][:20, :, ::-1].copy()
    monkeypatch.setattr("spreadlab.delta_vae.evaluation.sample_pixels", lambda *_: reflections)
    assert train(cfg).record["metrics"]["copied_share"] == pytest.approx(int(mirror), abs=0.1)


def test_the_grid_shows_the_same_codes_whatever_the_seed(tiny):
    run = train(tiny("mnist_laplace", "seed=3"))
    second_tile = np.asarray(Image.open(run.folder / "samples.png"))[2:30, 32:60, :1]
    assert np.array_equal(second_tile, to_pixels(spreadlab.load(run.folder).sample(2, seed=0))[1])


def test_celeba_without_held_out_images_trains_but_cannot_have_fid(
    tiny, celeba_root, inception_weights
):
    for path in sorted(celeba_root.iterdir())[11:]:
        path.unlink()
    record = train(tiny("celeba_learned_spread")).record
    assert record["provenance"]["data"]["counts"] == {"train": 11, "validation": 0, "test": 0}
    assert "spread_bound" not in record["metrics"]
    with pytest.raises(InputError, match="at least 2 images in the test split"):
        train(tiny("celeba_vae", "fid.enabled=true", f"fid.weights={inception_weights}"))


def test_the_demo_draws_digits():
    """Samples lie as near to held-out digits as training digits do, and have not collapsed."""
    run = train(compose(["experiment=mnist_gaussian", "scale=demo"]))
    splits = load_mnist("", bundled_sample=True).splits
    real, held_out = (to_unit_range(splits[s][:500]).flatten(1) for s in ("train", "test"))
    samples = spreadlab.load(run.folder).sample(500).flatten(1)
    to_samples, to_real = torch.cdist(held_out, samples), torch.cdist(held_out, real)
    assert to_samples.amin(dim=0).mean() < to_real.amin(dim=0).mean()
    assert to_samples.amin(dim=1).mean() < to_real.amin(dim=1).mean()
    assert samples.var(dim=0).sum() > 0.3 * real.var(dim=0).sum()
