import csv
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import spreadlab
from spreadlab.data.images import ImageSet, fixed_subset
from spreadlab.data.modules import BatchStream
from spreadlab.errors import InputError
from spreadlab.runs.config import compose, searching
from spreadlab.runs.train import train
from spreadlab.training.checkpoints import checkpoints_in, load_checkpoint
from spreadlab.vimco import BeliefNetModule, Helmholtz, experiment
from spreadlab.vimco.evaluation import study_noise

ANNEALED = "model.alpha=0 schedule.alpha_start=0.99 schedule.alpha_epochs=3"


def column(run, name):
    with (run.folder / "history.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def test_a_users_own_data_are_learned_to_near_their_entropy(tmp_path):
    patterns = np.kron(np.eye(4), np.ones(3)).astype(bool)
    np.save(tmp_path / "bars.npy", patterns[np.random.RandomState(0).randint(4, size=400)])
    cfg = compose(
        [
            *["experiment=sbn_alpha_vimco", "data=npy", f"data.path={tmp_path / 'bars.npy'}"],
            *["model.latents=[6]", "model.hidden=[16]", "likelihood.samples=200"],
            *["schedule.epochs=4", "schedule.steps_per_epoch=70", "schedule.batch_size=32"],
            *["schedule.learning_rate=0.02", "noise_study.repeats=3", "trainer.accelerator=cpu"],
        ]
    )
    assert cfg.choices.logger == "csv"
    run = train(cfg)
    metrics = run.record["metrics"]
    assert metrics["log_likelihood"] == pytest.approx(-np.log(4), abs=0.3)
    assert [row["alpha"] for row in run.record["tables"]["noise"]] == [0, 0.1, 0.5, 0.75, 0.9, 1]
    assert spreadlab.load(run.folder).sample(3).shape == (3, 1, 1, 12)
    assert train(cfg) == run


@pytest.mark.parametrize(("split", "other"), [("validation", "test"), ("test", "validation")])
def test_a_split_that_cannot_be_scored_is_refused_before_training(tiny, monkeypatch, split, other):
    pixels = np.zeros((10, 28, 28, 1), np.uint8)
    data = ImageSet("own", {"train": pixels, other: pixels, split: pixels[:1]})
    monkeypatch.setattr(experiment, "load_images", lambda cfg: data)
    with pytest.raises(InputError, match=f"at least 2 {split} images, but there are 1"):
        train(tiny("sbn_vimco"))
    assert not Path("runs").exists()


def test_the_epoch_that_is_scored_is_chosen_on_validation_data(tiny, monkeypatch):
    validation_then_test = iter([-9, -9, -5, -9, -7, -1, -6, -1])
    validate = BeliefNetModule.validate

    def scripted(module, images):
        bound = torch.tensor([next(validation_then_test, 0.0)]).float()
        return dict.fromkeys(validate(module, images), bound)

    monkeypatch.setattr(BeliefNetModule, "validate", scripted)
    run = train(tiny("sbn_vimco", "schedule.decay_after=2"))
    assert column(run, "kept_epoch") == [1, 2, 2, 2]
    assert column(run, "learning_rate") == pytest.approx([0.01, 0.01, 0.007, 0.0049])
    shorter = train(tiny("sbn_vimco", "schedule.epochs=2", "schedule.keep=last"))
    models = [load_checkpoint(checkpoints_in(r.folder)[-1])["model"] for r in (run, shorter)]
    torch.testing.assert_close(*models, atol=0, rtol=0)
    assert run.record["metrics"]["log_likelihood"] == shorter.record["metrics"]["log_likelihood"]


def test_dynamic_binarisation_draws_each_batch_afresh(tiny, monkeypatch):
    seen, loss = [], spreadlab.vimco.SigmoidBeliefNet.loss
    monkeypatch.setattr(BatchStream, "__getitem__", lambda *_: torch.full((5, 1, 28, 28), 0.2))
    monkeypatch.setattr(
        spreadlab.vimco.SigmoidBeliefNet, "loss", lambda *a: seen.append(a[1]) or loss(*a)
    )
    train(tiny("sbn_linear", "data=dynamic_mnist", "model.latents=[4,3,2]"))
    assert torch.stack(seen).unique().tolist() == [0, 1] and not torch.equal(seen[0], seen[1])
    assert torch.stack(seen).mean().item() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.alpha=1.2", "model.alpha is 1.2"),
        ("model.groups=1 model.group_size=1", "no control variate"),
        ("model.latents=[]", "model.latents is empty"),
        ("estimator.control_variate=median", "estimator.control_variate is 'median'"),
        ("estimator=ovis estimator.gamma=2", "estimator.gamma is 2"),
        ("estimator=ovis model.alpha=1", "model.alpha is 1, at which OVIS"),
        ("schedule.alpha_start=0.9", "schedule.alpha_epochs is not set"),
        (f"{ANNEALED} schedule.alpha_start=1", "cannot start or end at α = 1"),
        (f"{ANNEALED} model.groups=1", "no effect on AlphaVIMCO with groups=1"),
        (f"{ANNEALED} estimator=wake_sleep", "no effect on WakeSleep"),
        ("schedule.cooldown_epochs=5", "at most the run's 4 epochs"),
        ("data=mnist data.bundled_sample=true", "not binary"),
    ],
)
def test_bad_settings_stop_before_anything_is_written(tiny, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        train(tiny("sbn_alpha_vimco", *arguments.split()))
    assert not (tmp_path / "runs").exists()


def test_a_search_is_scored_without_the_test_split(tiny, monkeypatch, history_of):
    usual = train(tiny("sbn_vimco"))
    load_images = experiment.load_images

    def without_test_images(cfg):
        data = load_images(cfg)
        data.splits["test"] = data.splits["test"][:0]
        return data

    monkeypatch.setattr(experiment, "load_images", without_test_images)
    search = "likelihood.test=false", "optimized_metric=validation_log_likelihood"
    run = train(tiny("sbn_vimco", *search))
    metrics, left_out = usual.record["metrics"], ("log_likelihood", "test")
    assert run.record["metrics"] == {k: v for k, v in metrics.items() if not k.startswith(left_out)}
    assert "test_bound" not in history_of(run)[0]


def test_the_record_has_the_noise_of_the_runs_own_estimator(tiny):
    run = train(tiny("sbn_vimco", "estimator=helmholtz", "noise_study.repeats=20"))
    net = spreadlab.load(run.folder).model
    batch = fixed_subset(experiment.load_images(tiny("sbn_vimco")).splits["validation"], 5)
    own, other = (study_noise(net, batch, [1], 20, given)[0] for given in (Helmholtz(), None))
    for name in ("proposal_snr", "decoder_snr"):
        assert run.record["metrics"][name] == pytest.approx(own[name]) != other[name]


def test_the_manuals_own_estimator_trains_and_its_run_opens_without_trust(
    tiny, tmp_path, monkeypatch, last_checkpoint
):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    page = (Path(__file__).parents[2] / "docs" / "estimators.md").read_text()
    for name, content in re.findall(r"`(mine/\S+)`:\n\n```\w+\n(.*?)```", page, re.S):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    with searching("mine"):
        run = train(tiny("sbn_vimco", "estimator=reinforce"))
    assert last_checkpoint(run.folder)["state_dict"]["estimator.baseline"] < -100
    assert spreadlab.load(run.folder).sample(2).shape == (2, 1, 28, 28)
