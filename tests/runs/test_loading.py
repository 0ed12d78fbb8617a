import json
import os
import signal
import sys
from pathlib import Path

import pytest
import torch

import spreadlab
from spreadlab.commands import sample
from spreadlab.delta_vae import MixtureSampler, MLPAutoencoder
from spreadlab.errors import InputError
from spreadlab.runs.train import train
from spreadlab.training.signals import Interrupted


def edit_record(run, edit):
    edit(run.record)
    (run.folder / "result.json").write_text(json.dumps(run.record))


@pytest.mark.parametrize(
    ("experiment", "shape"), [("mnist_vae", (1, 28, 28)), ("celeba_learned_spread", (3, 64, 64))]
)
def test_a_moved_run_samples_without_its_stage_or_data(tiny, tmp_path, experiment, shape):
    folder = train(tiny(experiment)).folder.rename(tmp_path / "moved")
    for needless in ("runs", "faces"):
        (tmp_path / needless).rename(tmp_path / f"no {needless}")
    samples = spreadlab.load(str(folder)).sample(3, seed=1)
    assert samples.shape == (3, *shape)
    assert 0 <= samples.min() < samples.max() <= 1
    assert torch.equal(samples, spreadlab.load(folder).sample(3, 1))
    assert not torch.equal(samples, spreadlab.load(folder).sample(3))


def test_a_folder_with_no_run_or_a_newer_one_is_named(tiny, tmp_path):
    with pytest.raises(InputError, match="not a run directory"):
        spreadlab.load(tmp_path)
    run = train(tiny("mnist_vae"))
    edit_record(run, lambda record: record.update(format=2))
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        spreadlab.load(run.folder)


def test_a_record_can_name_only_the_projects_networks(tiny):
    run = train(tiny("mnist_vae"))
    targets = ["os.mkdir", "spreadlab.files.os.mkdir", "spreadlab.files.write_text"]
    for target in [*targets, "spreadlab.__main__.x", "spreadlab.delta_vae.Terms"]:
        edit_record(run, lambda record, t=target: record["settings"]["model"].update(_target_=t))
        with pytest.raises(InputError, match=r"not one of spreadlab's parts.*trust_code"):
            spreadlab.load(run.folder)
    assert "spreadlab.__main__" not in sys.modules
    assert spreadlab.load(run.folder, MLPAutoencoder).sample(1).shape == (1, 1, 28, 28)


def test_a_checkpoint_is_never_unpickled_as_code(tiny, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    run = train(tiny("mnist_vae"))
    torch.save({"format": 1, "model": MakesAFolder()}, run.folder / run.record["checkpoint"])
    with pytest.raises(InputError, match="not a checkpoint"):
        spreadlab.load(run.folder)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("step", [1, 7], ids=["in its first stage", "later"])
def test_an_unfinished_run_has_a_picture_and_opens_at_its_last_checkpoint(
    tiny, before_step, tmp_path, step
):
    modules = []
    before_step[0] = lambda _: (tmp_path / "run" / "samples.png").stat()
    before_step[step] = lambda module: modules.append(module) or signal.raise_signal(15)
    with pytest.raises(Interrupted):
        train(tiny("celeba_learned_spread", "run_dir=run"))
    run = spreadlab.load("run")
    assert (run.finished, run.record["metrics"]) == (False, {})
    assert torch.equal(run.sample(3), modules[0].model.sample(3))
    sample.main(["run", "--kind", "reconstructions", "--out", "pairs.png"])
    assert (tmp_path / "pairs.png").exists()


def test_a_long_epoch_redraws_the_picture_by_time(tiny, before_step, tmp_path, monkeypatch):
    monkeypatch.setattr("spreadlab.training.callbacks.SECONDS_BETWEEN_PREVIEWS", 0)
    pictures = set()
    for step in range(3):
        before_step[step] = lambda _: pictures.add((tmp_path / "run/samples.png").read_bytes())
    train(tiny("mnist_vae", "run_dir=run"))
    assert len(pictures) == 3


def test_until_a_sampler_is_fitted_a_gaussian_of_the_codes_stands_in(tiny, before_step):
    before_step[2] = lambda module: module.average.model.encoder[1].bias.data[:4].add_(500)
    before_step[3] = lambda _: signal.raise_signal(15)
    with pytest.raises(Interrupted):
        train(tiny("mnist_best", "run_dir=run", "averaging.power=0"))
    run = spreadlab.load("run")
    assert isinstance(run.sampler, MixtureSampler) and run.sampler.codes(20).min() > 100


def test_a_noise_that_a_callback_changed_is_recorded_and_reopened(tiny, before_step):
    before_step[4] = lambda module: setattr(module.vae.noise, "sigma", 1e-9)
    before_step[7] = lambda _: signal.raise_signal(15)
    with pytest.raises(Interrupted):
        train(tiny("mnist_gaussian", "objective=elbo", "optimiser.eps=1"))
    finished = train(tiny("mnist_gaussian", "objective=elbo", "optimiser.eps=1"))
    assert finished.record["provenance"]["spread"]["noise"]["sigma"] == 1e-9
    run, images = spreadlab.load(finished.folder), torch.rand(2, 1, 28, 28)
    torch.testing.assert_close(run.encode(images), run.model.encode(images)[0])


STORED = Path(__file__).with_name("d37e33f")


@pytest.mark.parametrize("family", ["delta_vae", "flow", "belief_net"])
def test_an_exported_generator_has_the_distribution_of_the_samples(family):
    run = spreadlab.load(STORED / family / "finished")
    if family == "delta_vae":  # make the sampler unlike the prior, and its components unequal
        run.sampler.weights, run.sampler.means = torch.tensor([0.8, 0.2]), torch.eye(2) * 30
    if family == "flow":
        run.sampler.velocity.last.bias.data.fill_(-5)
    generator, dynamic = run.generator(), [{0: torch.export.Dim("n")}]
    noise = torch.randn(3000, generator.noise_size)
    exported = torch.export.export(generator, (noise[:5],), dynamic_shapes=dynamic).module()
    found, expected = exported(noise), run.sample(3000)
    assert ((found.mean(0) - expected.mean(0)).abs() < 0.15 * expected.std(0) + 1e-6).all()
    assert found.std(0).sum().item() == pytest.approx(expected.std(0).sum().item(), rel=0.1)


def test_a_saved_copy_works_alike_and_has_no_path(tiny, tmp_path):
    run = spreadlab.load(train(tiny("image_folder", "data.size=32")).folder)
    copy, images = spreadlab.load(run.save("copy")), run.sample(3)
    assert torch.equal(copy.sample(3), images) and torch.equal(
        copy.encode(images), run.encode(images)
    )
    files = list(Path("copy").iterdir())
    assert not any(tmp_path.name.encode() in file.read_bytes() for file in files)
    assert sum(file.stat().st_size for file in files) < run.checkpoint.stat().st_size
    with pytest.raises(InputError, match="not an empty folder"):
        run.save("copy")
