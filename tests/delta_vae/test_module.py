import copy
import math
import signal

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from torch.utils.data import DataLoader

from spreadlab.data import ImageSet
from spreadlab.data.modules import ImageDataModule
from spreadlab.delta_vae import (
    AlternateEpochs,
    AlternateSteps,
    DeltaVAE,
    DeltaVAEModule,
    MLPAutoencoder,
    PaperObjective,
)
from spreadlab.delta_vae.experiment import build_vae
from spreadlab.errors import InputError
from spreadlab.runs.train import train
from spreadlab.spread import LaplaceNoise, WitnessMap
from spreadlab.training.signals import Interrupted


def test_two_epochs_of_the_covariance_follow_every_ten_of_the_model():
    turns = AlternateEpochs(5e-5, model_epochs=10, spread_epochs=2)
    plan = map(turns.phases_in, range(turns.length(203)))
    assert "".join(phase[0] for (phase,) in plan) == 20 * "mmmmmmmmmmss" + "mmm"
    turns = AlternateSteps(1e-5)
    assert (turns.length(200), turns.phases_in(7)) == (200, ("spread", "model"))


@pytest.mark.parametrize(("step", "moved", "sign"), [(1, ("noise", "map"), 1), (0, ("model",), -1)])
def test_each_phase_moves_its_own_side_in_its_own_direction(tiny, step, moved, sign):
    cfg = tiny("celeba_learned_spread", "spread=low_rank")
    vae, images = build_vae(cfg, cfg), torch.rand(5, 3, 64, 64)
    module = DeltaVAEModule(vae, 1e-4, alternation=AlternateEpochs(1e-4, 1, 1))
    states = []

    def note(*_):
        states.append(copy.deepcopy(vae))
        torch.manual_seed(1)

    callback = LambdaCallback(on_train_batch_start=note, on_train_end=note)
    trainer = Trainer(max_epochs=2, callbacks=callback, accelerator="cpu", logger=False)
    trainer.fit(module, DataLoader(images, batch_size=5))
    before, after = (state.state_dict() for state in states[step : step + 2])
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    # The state includes batch norm's running statistics.
    assert changed == {name for name in before if name.startswith(moved)}
    losses = []
    for state in states[step : step + 2]:
        torch.manual_seed(1)
        losses.append(state.train(sign < 0)(images).loss.mean().item())
    assert sign * (losses[1] - losses[0]) > 0
    assert all(parameter.requires_grad for parameter in vae.parameters())


def test_two_optimisers_take_every_step_and_the_rate_decays_across_stages(
    tiny, history_of, last_checkpoint
):
    run = train(tiny("celeba_learned_spread", "schedule.decay_steps=5", "schedule.decay=0.5"))
    history = history_of(run)
    assert [row["phase"] for row in history] == 2 * ["model"] + 2 * ["spread+model"]
    assert [float(row["learning_rate"]) for row in history] == [2e-3, 1e-3, 1e-3, 5e-4]
    checkpoint = last_checkpoint(run.folder)
    assert [optimiser["state"][0]["step"] for optimiser in checkpoint["optimizer_states"]] == [
        12,
        6,
    ]
    assert checkpoint["global_step"] == 12


def test_the_step_takes_the_rate_that_is_logged(tiny, before_step):
    biases = []
    for step in (4, 5):
        before_step[step] = lambda module: biases.append(module.model.decoder[-2].bias.clone())
    plain = ["optimiser.betas=[0.0,0.0]", "schedule.decay_steps=2", "schedule.decay=0.1"]
    train(tiny("mnist_vae", *plain))
    # Without its averages, Adam moves every weight by the rate.
    assert (biases[1] - biases[0]).abs().median().item() == pytest.approx(2e-5, rel=0.01)


def test_the_mnist_experiments_share_one_epoch_of_a_plain_vae(tiny, tmp_path, history_of):
    names = ["mnist_vae", "mnist_gaussian", "mnist_laplace", "mnist_learned_covariance"]
    runs = [train(tiny(name)) for name in names]
    (stage,) = (tmp_path / "runs" / "stages").iterdir()
    assert {run.record["provenance"]["parent"] for run in runs} == {stage.name}
    assert len({history_of(run)[0]["train_loss"] for run in runs}) == 1
    assert len({history_of(run)[1]["train_loss"] for run in runs}) == 4
    assert [len(history_of(run)) for run in runs] == [5, 5, 5, 9]


def test_the_learned_run_reuses_the_fixed_runs_first_stage_or_trains_it(tiny, tmp_path, history_of):
    train(tiny("celeba_fixed_spread"))
    (checkpoint,) = (tmp_path / "runs" / "stages").glob("*/*.ckpt")
    written = checkpoint.stat().st_mtime_ns
    reusing = train(tiny("celeba_learned_spread"))
    assert checkpoint.stat().st_mtime_ns == written
    assert reusing.record["provenance"]["parent"] == checkpoint.parent.name

    alone = train(tiny("celeba_learned_spread", "run_dir=elsewhere/learned"))
    assert history_of(alone) == history_of(reusing)
    assert alone.record["metrics"] == reusing.record["metrics"]


def test_two_fixed_stages_are_one_unbroken_training(tiny, history_of):
    staged = train(tiny("celeba_fixed_spread"))
    unbroken = train(tiny("celeba_fixed_spread", "first_stage.epochs=0", "schedule.epochs=4"))
    assert history_of(staged) == history_of(unbroken)


@pytest.mark.parametrize("change", ["spread.sigma=0.4", "objective=elbo", "data.max_per_split=9"])
def test_a_first_stage_is_not_shared_across_settings(tiny, change):
    runs = [train(tiny("celeba_fixed_spread")), train(tiny("celeba_learned_spread", change))]
    assert len({run.record["provenance"]["parent"] for run in runs}) == 2


@pytest.mark.parametrize("experiment", ["mnist_learned_covariance", "celeba_learned_spread"])
def test_the_perturbation_objective_moves_the_networks_and_a_learned_spread(
    tiny, experiment, moves
):
    train(tiny(experiment, "objective=perturbation", "first_stage.epochs=0"))
    networks, spread = moves
    assert (networks != 0).float().mean() > 0.3 and (spread != 0).all()


def test_a_cooldown_takes_the_second_stages_rate_to_zero_and_rules_out_extending(tiny, history_of):
    settings = ["schedule.cooldown_epochs=2", "run_dir=run"]
    rates = [row["learning_rate"] for row in history_of(train(tiny("mnist_vae", *settings)))]
    assert list(map(float, rates)) == pytest.approx([2e-3, 2e-3, 2e-3, 2e-3 * 4 / 6, 2e-3 / 6])
    with pytest.raises(InputError, match=r"schedule\.epochs was 4 and is now 5"):
        train(tiny("mnist_vae", *settings, "schedule.epochs=5"))


def test_a_witness_ascends_its_bound_while_the_networks_descend_the_loss():
    images = torch.rand(8, 1, 8, 8)
    parts = MLPAutoencoder((1, 8, 8), 2, 8), LaplaceNoise(0.3), WitnessMap((1, 8, 8), depth=1)
    module = DeltaVAEModule(DeltaVAE(*parts, PaperObjective()), 1e-2)
    trainer = Trainer(max_epochs=30, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(module, DataLoader(images, batch_size=8))
    first, last = module.history[0], module.history[-1]
    assert first["witness_bound"] < 0.02 < last["witness_bound"] < math.log(2)
    assert last["train_distortion"] < first["train_distortion"]
    assert (last["phase"], trainer.global_step) == ("model", 30)


def test_mirroring_flips_about_half_of_the_training_images():
    ramps = np.tile(np.arange(4, dtype=np.uint8)[:, None], (400, 4, 1, 3))
    data = ImageDataModule(ImageSet("", {"train": ramps}, "", "", True, True), 400, mirror=True)
    data.trainer = Trainer(accelerator="cpu", logger=False)
    data.setup("fit")
    (batch,) = data.train_dataloader()
    rows, counts = (255 * batch[:, 0, 0]).round().unique(dim=0, return_counts=True)
    assert rows.tolist() == [[0, 1, 2, 3], [3, 2, 1, 0]]
    assert counts.min() > 170
    assert batch.is_contiguous(memory_format=torch.channels_last)


def test_the_best_recipe_resumes_exactly_with_its_witness_and_muon(
    tiny, before_step, assert_same_run
):
    def run(folder):
        own = ["model.width=8", "schedule.cooldown_epochs=1", f"run_dir={folder}"]
        return train(tiny("image_folder", "data.size=32", "schedule.mirror=true", *own))

    unbroken = run("unbroken")
    before_step[4] = lambda _: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(Interrupted):
        run("broken")
    assert_same_run(run("broken"), unbroken)
