"""The three families' modules in a stock Trainer, on stock loaders."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import (
    EarlyStopping,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
    StochasticWeightAveraging,
    WeightAveraging,
)
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner import Tuner
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from spreadlab.cooldown import Cooldown
from spreadlab.delta_vae import (
    DeltaVAE,
    DeltaVAEModule,
    ElboObjective,
    MLPAutoencoder,
    PaperObjective,
    PerturbationObjective,
    PlainVAEObjective,
)
from spreadlab.errors import InputError, SpreadlabError
from spreadlab.ica import EMModule, LaplaceMixture, SpreadEM, make_problem, relative_error
from spreadlab.parts import describe, restore
from spreadlab.spread import (
    GaussianNoise,
    IdentityMap,
    LaplaceNoise,
    LowRankGaussianNoise,
    ResidualMap,
)
from spreadlab.vimco import BeliefNetModule, SigmoidBeliefNet

SHAPE = (1, 4, 4)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pytorch_lightning")


QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False}


class Stream(IterableDataset):
    def __init__(self, examples):
        self.examples = examples

    def __iter__(self):
        while True:
            yield from self.examples


def learned_spread(**options):
    networks = MLPAutoencoder(SHAPE, latent_dim=2, width=8)
    vae = DeltaVAE(networks, GaussianNoise(0.3), ResidualMap(SHAPE), PaperObjective())
    return DeltaVAEModule(vae, learning_rate=0.01, **options), (torch.rand(20, *SHAPE) / 4)


def belief_net(**options):
    net = SigmoidBeliefNet(SHAPE, latents=[3], hidden=[4])
    return BeliefNetModule(net, learning_rate=0.05, **options), (
        torch.rand(20, *SHAPE) < 0.1
    ).float()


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


@FAMILIES
def test_an_epoch_without_validation_does_not_repeat_the_last_ones_scores(family):
    module, inputs = family()
    fit(module, inputs, max_epochs=3, check_val_every_n_epoch=2, enable_checkpointing=False)
    assert ["validation_loss" in row for row in module.history] == [False, True, False]


@pytest.mark.parametrize("family", [learned_spread, belief_net])
def test_a_checkpoint_loads_and_resumes_if_its_settings_came_from_numpy(family):
    decay, weight_decay = np.logspace(-1, -2, 2)
    module, data = family(
        decay=decay, optimiser=partial(torch.optim.Adam, weight_decay=weight_decay)
    )
    stopping = EarlyStopping("train_loss", patience=np.int64(5))
    trainer = Trainer(max_epochs=1, callbacks=stopping, **QUIET)
    trainer.fit(module, DataLoader(data, 10))
    trainer.save_checkpoint("saved.ckpt")
    loaded = type(module).load_from_checkpoint("saved.ckpt")
    assert loaded.history == module.history
    Trainer(max_epochs=2, **QUIET).fit(loaded, DataLoader(data, 10), ckpt_path="saved.ckpt")
    assert loaded.step == 4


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


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_belief_nets_best_checkpoint_holds_the_net_that_was_scored(stream):
    module, inputs = belief_net()
    best = ModelCheckpoint(monitor="validation_loss")
    trainer = Trainer(max_steps=9, val_check_interval=3, callbacks=best, **QUIET)
    trainer.fit(module, DataLoader(Stream(inputs) if stream else inputs, 2), DataLoader(inputs, 8))
    loaded = BeliefNetModule.load_from_checkpoint(best.best_model_path)
    assert_same_weights(loaded.model, loaded.net)
    assert_same_weights(loaded.model, module.model)
    (scores,) = Trainer(**QUIET).test(module, DataLoader(inputs, 8))
    assert scores["test_loss"] == pytest.approx(best.best_model_score.item())


def test_without_validation_a_belief_nets_model_is_its_latest_net():
    module, inputs = belief_net()
    Trainer(max_steps=3, **QUIET).fit(module, DataLoader(Stream(inputs), 2))
    assert_same_weights(module.model, module.net)


def test_a_second_fit_on_harder_data_has_its_own_best_net():
    module, easy = belief_net()
    fit(module, easy, max_epochs=5)
    first = copy.deepcopy(module.model)
    fit(module, (torch.rand_like(easy) < 0.5).float(), max_epochs=1)
    assert module.history[-1]["validation_bound"] < module.history[-2]["validation_bound"]
    assert module.kept_epoch == 6
    assert not torch.equal(module.model.sample(2), first.sample(2))


@pytest.mark.parametrize(
    ("family", "callback"),
    [
        (belief_net, WeightAveraging),
        (partial(learned_spread, averaging_power=2), WeightAveraging),
        (learned_spread, partial(StochasticWeightAveraging, 0.1)),
    ],
)
def test_a_callback_that_cannot_work_is_refused(family, callback):
    with pytest.raises(InputError, match="Averaging cannot work with"):
        fit(*family(), max_epochs=1, callbacks=callback())


@pytest.mark.parametrize("family", [learned_spread, belief_net])
@pytest.mark.parametrize("hook", ["on_train_start", "on_train_batch_start", "on_train_epoch_end"])
def test_a_rate_written_into_the_optimiser_is_refused(family, hook):
    def write(trainer, *_):
        trainer.optimizers[0].param_groups[0]["lr"] = 1e-4

    with pytest.raises(InputError, match="Set the module's learning_rate instead"):
        fit(*family(), max_epochs=2, callbacks=LambdaCallback(**{hook: write}))


@pytest.mark.parametrize("family", [learned_spread, belief_net])
def test_a_callback_sets_the_rate_through_the_module_and_groups_keep_their_ratio(family):
    def in_two_groups(parameters, lr):
        groups = [{"params": parameters[:1], "lr": lr / 10}, {"params": parameters[1:]}]
        return torch.optim.Adam(groups, lr)

    def warm_up(trainer, module, *_):
        module.learning_rate = 1e-3 * (trainer.global_step + 1)

    def note(trainer, *_):
        rates.append([group["lr"] for group in trainer.optimizers[0].param_groups])

    rates, (module, inputs) = [], family(optimiser=in_two_groups)
    callback = LambdaCallback(on_train_batch_start=warm_up, on_train_batch_end=note)
    path = fit(module, inputs, max_epochs=1, callbacks=callback).checkpoint_callback.best_model_path
    resumed, _ = family(optimiser=in_two_groups)
    fit(resumed, inputs, max_epochs=2, callbacks=callback, ckpt_path=path)
    np.testing.assert_allclose(rates, np.outer(range(1, 11), [1e-4, 1e-3]))
    assert [row["learning_rate"] for row in resumed.history] == pytest.approx([5e-3, 10e-3])


@pytest.mark.parametrize(("limit", "order"), [("norm", 2), ("value", np.inf)])
def test_a_belief_net_clips_the_gradient_of_every_group(limit, order):
    def a_group_each(parameters, lr):
        return torch.optim.SGD([{"params": [p]} for p in parameters], lr)

    limits = {"max_gradient_norm": None, "max_gradient_value": None, f"max_gradient_{limit}": 0.01}
    module, inputs = belief_net(optimiser=a_group_each, **limits)
    before = parameters_to_vector(module.net.parameters())
    fit(module, inputs, max_steps=1, limit_val_batches=0)
    step = parameters_to_vector(module.net.parameters()) - before
    assert step.norm(order).item() == pytest.approx(0.01 * module.learning_rate, rel=1e-3)


def test_the_search_for_a_learning_rate_is_refused():
    module, inputs = learned_spread()
    with pytest.raises(InputError, match="LearningRateFinder cannot work with DeltaVAEModule"):
        Tuner(Trainer(**QUIET)).lr_find(module, DataLoader(inputs, 4))


@pytest.mark.parametrize("family", [learned_spread, belief_net])
@pytest.mark.parametrize(
    "rewrite",
    [
        lambda x: x[:, 0],
        lambda x: x.permute(0, 2, 3, 1),
        lambda x: (255 * x).byte(),
        lambda x: x.double(),
    ],
    ids=["no channels", "channels last", "bytes", "doubles"],
)
def test_other_forms_of_the_same_images_train_the_same_weights(family, rewrite):
    modules = []
    for form in (rewrite, torch.clone):
        torch.manual_seed(0)
        module, inputs = family()
        fit(module, form((255 * inputs).round() / 255), max_steps=2, enable_checkpointing=False)
        modules.append(module)
    assert_same_weights(*modules)


@pytest.mark.parametrize(
    ("family", "rewrite", "message"),
    [
        (learned_spread, lambda x: 255 * x, r"run from .* Give floats in \[0, 1\]"),
        (learned_spread, lambda x: x - 0.5, 'output="linear"'),
        (learned_spread, lambda x: x.repeat(1, 3, 1, 1), r"\(4, 3, 4, 4\), but .* \(N, 1, 4, 4\)"),
        (learned_spread, lambda x: x.view(-1, 2, 8), "but the model takes"),
        (learned_spread, lambda x: [{"image": one} for one in x], r"dict of \['image'\]"),
        (belief_net, lambda x: x / 2, "binary images"),
        (em, lambda x: x.T, r"takes \(N, 3\)"),
        (em, lambda x: x.log(), "NaN"),
    ],
)
def test_a_batch_that_would_train_the_wrong_model_is_refused(family, rewrite, message):
    module, inputs = family()
    with pytest.raises(InputError, match=message):
        Trainer(max_steps=1, **QUIET).fit(module, DataLoader(rewrite(inputs), 4))
    assert module.step == 0


@pytest.mark.parametrize(
    ("rewrite", "message"), [(lambda x: x[:, 0], "decoder gives"), (lambda x: x - 1, "run from")]
)
def test_such_a_batch_is_refused_in_ones_own_loop_too(rewrite, message):
    vae = DeltaVAE(MLPAutoencoder(SHAPE, 2, 8), GaussianNoise(0.3), IdentityMap(), ElboObjective())
    with pytest.raises(InputError, match=message):
        vae(rewrite(torch.rand(4, *SHAPE)))


@pytest.mark.parametrize("reloaded", [False, True])
@pytest.mark.parametrize(
    "family",
    [partial(learned_spread, cooldown_epochs=1), partial(belief_net, cooldown=Cooldown(5, 10))],
)
def test_a_new_fit_has_its_own_schedule_and_the_callers_random_state(family, reloaded):
    module, inputs = family()
    path = fit(module, inputs, max_epochs=2).checkpoint_callback.best_model_path
    expected = torch.manual_seed(7).get_state()
    module = type(module).load_from_checkpoint(path) if reloaded else module
    states = []
    note = LambdaCallback(on_sanity_check_start=lambda *_: states.append(torch.get_rng_state()))
    fit(module, inputs, max_epochs=2, callbacks=note)
    rates = [row["learning_rate"] / module.learning_rate for row in module.history]
    assert rates == pytest.approx([1, 0.2, 1, 0.2])
    assert torch.equal(states[0], expected)


def test_a_cooldown_needs_a_stream_to_be_cut_into_epochs():
    module, inputs = learned_spread(cooldown_epochs=1)
    with pytest.raises(InputError, match="limit_train_batches"):
        Trainer(max_steps=4, **QUIET).fit(module, DataLoader(Stream(inputs), 4))
    Trainer(max_epochs=2, limit_train_batches=4, **QUIET).fit(module, DataLoader(Stream(inputs), 4))
    assert module.history[-1]["learning_rate"] == pytest.approx(0.01 / 4)


@pytest.mark.parametrize(
    "change",
    [
        lambda vae: setattr(vae.noise, "sigma", 0.05),
        lambda vae: setattr(vae, "noise", LaplaceNoise(0.05)),
    ],
    ids=["changed", "replaced"],
)
def test_a_noise_is_saved_as_it_is_and_not_as_it_was_built(change):
    module, inputs = learned_spread()
    callback = LambdaCallback(on_train_start=lambda _, module: change(module.vae))
    path = fit(module, inputs, max_epochs=1, callbacks=callback).checkpoint_callback.best_model_path
    resumed, _ = learned_spread()
    fit(resumed, inputs, max_epochs=2, ckpt_path=path, enable_checkpointing=False)
    for noise in (DeltaVAEModule.load_from_checkpoint(path).vae.noise, resumed.vae.noise):
        assert (type(noise), noise.sigma) == (type(module.vae.noise), 0.05)


def test_a_part_whose_inner_part_has_changed_is_built_anew_and_otherwise_kept():
    vae = learned_spread()[0].vae
    assert restore(vae, describe(vae)) is vae
    restored = restore(vae, describe(vae) | {"noise": describe(LaplaceNoise(0.05))})
    assert (type(restored.noise), restored.noise.sigma) == (LaplaceNoise, 0.05)


def test_a_learned_noise_that_is_put_in_before_the_fit_learns(moves):
    vae = DeltaVAE(MLPAutoencoder(SHAPE, 2, 8), GaussianNoise(0.3), IdentityMap(), ElboObjective())
    module = DeltaVAEModule(vae)
    vae.noise = LowRankGaussianNoise(0.3, SHAPE, rank=1)
    fit(module, torch.rand(8, *SHAPE), max_steps=1)
    assert moves[1].shape == (16,) and moves[1].all()


def test_the_kept_net_has_the_bound_of_the_one_in_training():
    module, inputs = belief_net()
    module.net.groups, module.net.group_size = 2, 3
    assert module.model.grouped(inputs)[0].shape == (20, 2, 3)


def test_another_modules_frozen_copy_is_refused():
    first, inputs = belief_net()
    with pytest.raises(InputError, match=r"frozen.*load its state_dict"):
        fit(BeliefNetModule(first.model), inputs, max_epochs=1)


def test_an_optimiser_whose_weights_get_no_gradient_is_an_error():
    module, inputs = learned_spread()
    callback = LambdaCallback(
        on_train_start=lambda *_: setattr(module.vae, "map", ResidualMap(SHAPE))
    )
    with pytest.raises(SpreadlabError, match="In step 1, none of an optimiser's weights"):
        fit(module, inputs, max_steps=1, callbacks=callback)


@pytest.mark.parametrize(
    ("family", "second"), [(learned_spread, "validation_loss_1"), (belief_net, "test_bound")]
)
def test_a_second_validation_loader_has_its_own_curve(family, second):
    module, inputs = family()
    loaders = [DataLoader(inputs, 20), DataLoader(1 - inputs, 20)]
    Trainer(max_epochs=2, **QUIET).fit(module, DataLoader(inputs, 4), loaders)
    (alone,) = Trainer(**QUIET).validate(module, loaders[1])
    assert abs(module.history[-1][second]) == pytest.approx(alone["validation_loss"])
    assert module.history[-1]["validation_loss"] < 0.95 * alone["validation_loss"]


@FAMILIES
def test_testing_and_validating_agree_in_double_precision(family):
    module, inputs = family()
    trainer, loader = fit(module, inputs, max_epochs=1, precision=64), DataLoader(inputs, 8)
    (validated,), (tested,) = trainer.validate(module, loader), trainer.test(module, loader)
    assert tested["test_loss"] == validated["validation_loss"]
    assert tested["test_loss"] == pytest.approx(module.history[0]["validation_loss"])


def test_the_perturbation_objective_can_be_validated_on_its_own():
    module, inputs = learned_spread()
    module.vae.objective = PerturbationObjective()
    fit(module, inputs, max_epochs=1)
    (scores,) = Trainer(**QUIET).validate(module, DataLoader(inputs, 8))
    assert scores["validation_loss"] == pytest.approx(module.history[0]["validation_loss"])


@pytest.mark.parametrize(("objective", "variance"), [(ElboObjective, 1), (PlainVAEObjective, 0.51)])
def test_on_a_table_the_bound_recovers_the_variance_and_a_vae_falls_short(objective, variance):
    """With noise of σ = 0.7, a plain VAE's decoder accounts for only 1 − σ² of the variance."""
    table = torch.randn(4000, 2)
    networks = MLPAutoencoder((2,), latent_dim=2, width=16, depth=1, output="linear")
    vae = DeltaVAE(networks, GaussianNoise(0.7), IdentityMap(), objective())
    module, loader = DeltaVAEModule(vae, 0.02, cooldown_epochs=1), DataLoader(Stream([table]), None)
    Trainer(max_epochs=2, limit_train_batches=150, **QUIET).fit(module, loader)
    assert networks.sample(9000).var(dim=0).tolist() == pytest.approx(2 * [variance], abs=0.1)
