"""The three families' modules in a stock Trainer, on stock loaders."""

from functools import partial

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

from spreadlab.delta_vae import DeltaVAE, DeltaVAEModule, MLPAutoencoder, PaperObjective
from spreadlab.errors import InputError
from spreadlab.ica import EMModule, LaplaceMixture, SpreadEM, make_problem, relative_error
from spreadlab.spread import GaussianNoise, IdentityMap, ResidualMap
from spreadlab.vimco import BeliefNetModule, SigmoidBeliefNet

SHAPE = (1, 4, 4)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pytorch_lightning")


def learned_spread(**options):
    networks = MLPAutoencoder(SHAPE, latent_dim=2, width=8)
    vae = DeltaVAE(networks, GaussianNoise(0.3), ResidualMap(SHAPE), PaperObjective())
    return DeltaVAEModule(vae, learning_rate=0.01, **options), (torch.rand(20, *SHAPE) / 4)


def belief_net():
    net = SigmoidBeliefNet(SHAPE, latents=[3], hidden=[4])
    return BeliefNetModule(net, learning_rate=0.05), (torch.rand(20, *SHAPE) < 0.1).float()


def em():
    observations = torch.from_numpy(make_problem(3, 2, 20, gamma=0.1, seed=0).observations).float()
    return EMModule(LaplaceMixture(3, 2), SpreadEM(z_samples=20), gamma=0.1), observations


FAMILIES = pytest.mark.parametrize("family", [learned_spread, belief_net, em])


def fit(module, inputs, batch_size=4, ckpt_path=None, **options):
    labelled = TensorDataset(inputs, torch.zeros(len(inputs)))
    loaders = DataLoader(labelled, batch_size, shuffle=True), DataLoader(inputs, 8)
    trainer = Trainer(accelerator="cpu", **{"logger": False, **options})
    trainer.fit(module, *loaders, ckpt_path=ckpt_path)
    return trainer


@FAMILIES
def test_one_batch_is_one_step(family):
    module, inputs = family()
    trainer = fit(module, inputs, max_epochs=2)
    assert (trainer.global_step, [row["step"] for row in module.history]) == (10, [5, 10])
    assert trainer.callback_metrics.keys() >= {"train_loss", "validation_loss"}
    module, inputs = family()
    assert (fit(module, inputs, max_steps=7).global_step, module.step) == (7, 7)


@pytest.mark.parametrize("family", [learned_spread, belief_net])
def test_it_learns_with_stock_callbacks_a_logger_and_a_profiler(family, tmp_path):
    module, inputs = family()
    callbacks = [EarlyStopping("validation_loss", min_delta=1e9, patience=5), LearningRateMonitor()]
    options = {"logger": CSVLogger(tmp_path), "profiler": "simple", "log_every_n_steps": 5}
    trainer = fit(module, inputs, max_epochs=99, callbacks=callbacks, **options)
    losses = [row["validation_loss"] for row in module.history]
    assert len(losses) == 6 and losses[-1] < 0.9 * losses[0]
    header = (tmp_path / "lightning_logs/version_0/metrics.csv").read_text().splitlines()[0]
    assert {"train_loss", "train_loss_step", "validation_loss", "lr-Adam"} <= {*header.split(",")}
    assert len(trainer.profiler.recorded_durations["run_training_batch"]) == 30


def test_em_finds_the_mixing_from_a_loader_of_one_batch():
    observations, mixing = make_problem(4, 2, 1500, gamma=0, seed=1)
    module = EMModule(LaplaceMixture(4, 2), SpreadEM(z_samples=100))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    loader = DataLoader([torch.from_numpy(observations)], batch_size=None)
    Trainer(accelerator="cpu", max_epochs=150, **quiet).fit(module, loader)
    assert relative_error(module.mixture.mixing.numpy(), mixing) < 0.15


@FAMILIES
def test_its_checkpoint_loads_and_resumes_exactly(family):
    unbroken, inputs = family()
    fit(unbroken, inputs, max_epochs=3, enable_checkpointing=False)
    torch.manual_seed(0)
    module, inputs = family()
    path = fit(module, inputs, max_epochs=2).checkpoint_callback.best_model_path

    loaded = type(module).load_from_checkpoint(path)
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)
    assert torch.equal(loaded.model.sample(2), module.model.sample(2))
    fit(loaded, inputs, max_epochs=3, ckpt_path=path, enable_checkpointing=False)
    torch.testing.assert_close(loaded.state_dict(), unbroken.state_dict(), rtol=0, atol=0)
    assert loaded.history == unbroken.history


def test_a_checkpoint_keeps_the_arguments_and_asks_for_a_class_of_ones_own():
    class Mine(MLPAutoencoder):
        pass

    def own_vae():
        return DeltaVAE(Mine(SHAPE, 2, 8), GaussianNoise(0.3), IdentityMap(), PaperObjective())

    optimiser = partial(torch.optim.AdamW, weight_decay=0.3)
    module = DeltaVAEModule(own_vae(), 0.02, averaging_power=2, optimiser=optimiser)
    best = ModelCheckpoint(monitor="validation_loss", save_weights_only=True)
    fit(module, torch.rand(8, *SHAPE), max_epochs=1, callbacks=best)
    with pytest.raises(InputError, match=r"Mine, which is not.*vae="):
        DeltaVAEModule.load_from_checkpoint(best.best_model_path)
    loaded = DeltaVAEModule.load_from_checkpoint(best.best_model_path, vae=own_vae())
    assert (loaded.learning_rate, loaded.optimiser_factory.keywords) == (0.02, optimiser.keywords)
    assert torch.equal(loaded.model.sample(2), module.model.sample(2))


def test_the_trainers_clipping_limits_the_step_and_a_frozen_layer_stays():
    module, inputs = learned_spread(optimiser=torch.optim.SGD)
    encoder, decoder = module.model.encoder.requires_grad_(False), module.model.decoder
    flat = torch.nn.utils.parameters_to_vector
    before = flat(encoder.parameters()), flat(decoder.parameters())
    fit(module, inputs, max_steps=1, gradient_clip_val=0.5)
    assert torch.equal(flat(encoder.parameters()), before[0])
    assert (flat(decoder.parameters()) - before[1]).norm().item() == pytest.approx(0.005, rel=1e-3)


def test_mixed_precision_reaches_the_layers_and_not_the_loss():
    module, inputs = learned_spread()
    seen = {}
    for name, part in {"layers": module.model.decoder, "map": module.vae.map}.items():
        part.register_forward_hook(lambda _, __, out, name=name: seen.update({name: out.dtype}))
    fit(module, inputs, max_steps=1, precision="bf16-mixed", limit_val_batches=0)
    assert seen == {"layers": torch.bfloat16, "map": torch.float32}


def test_a_last_batch_of_one_is_dropped_where_batch_norm_cannot_take_it():
    module, inputs = belief_net()
    assert fit(module, inputs[:9], max_epochs=2).global_step == 4
