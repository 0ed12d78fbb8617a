import csv

import numpy as np
import pytest
import torch

import spreadlab
from spreadlab.data.batches import BatchStream
from spreadlab.errors import InputError
from spreadlab.runs.config import compose
from spreadlab.runs.train import train
from spreadlab.training.checkpoints import checkpoints_in, load_checkpoint
from spreadlab.vimco import BeliefNetModule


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


def test_the_epoch_that_is_scored_is_chosen_on_validation_data(tiny, monkeypatch):
    validation_then_test = iter([-9, -9, -5, -9, -7, -1, -6, -1])
    validate = BeliefNetModule.validate

    def scripted(module, images, loader):
        bound = torch.tensor([next(validation_then_test, 0.0)]).float()
        return dict.fromkeys(validate(module, images, loader), bound)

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
        ("data=mnist data.bundled_sample=true", "not binary"),
    ],
)
def test_bad_settings_stop_before_anything_is_written(tiny, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        train(tiny("sbn_alpha_vimco", *arguments.split()))
    assert not (tmp_path / "runs").exists()


@pytest.mark.gpu
def test_a_replayed_graph_trains_as_eager_steps_do(tiny):
    settings = ["trainer.accelerator=cuda", "schedule.decay_after=1", "schedule.decay=0.3"]
    runs = [
        train(tiny("sbn_alpha_vimco", *settings, f"trainer.capture={on}", f"run_dir=run_{on}"))
        for on in (True, False)
    ]
    assert runs[0].record["provenance"]["hardware"]["captured"]
    assert column(runs[0], "test_bound") == pytest.approx(column(runs[1], "test_bound"), rel=1e-4)
