"""Lightning's features from the command line: callbacks, optimisers, clipping and debugging."""

import signal
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import spreadlab
from spreadlab.delta_vae import DeltaVAEModule
from spreadlab.errors import InputError
from spreadlab.runs.config import compose
from spreadlab.runs.train import train
from spreadlab.training import callbacks
from spreadlab.training.signals import Interrupted
from spreadlab.vimco import BeliefNetModule

NO_GAIN = "callbacks.early_stopping.min_delta=1e9", "callbacks.early_stopping.patience=2"


def test_early_stopping_ends_a_run_for_good_and_survives_a_resume(
    tiny, before_step, history_of, assert_same_run
):
    settings = "mnist_gaussian", "callbacks=early_stopping", *NO_GAIN, "schedule.epochs=9"
    unbroken = train(tiny(*settings, "run_dir=unbroken/run"))
    assert len(history_of(unbroken)) == 1 + 3  # the first stage is not watched
    for step in (9, 11):  # while it loses patience, and in the step after which it stops
        before_step[step] = lambda _: signal.raise_signal(signal.SIGTERM)
        with pytest.raises(Interrupted):
            train(tiny(*settings))
    assert_same_run(train(tiny(*settings)), unbroken)


@pytest.mark.parametrize("curve", ["validation_bound", "validation_loss"])
def test_early_stopping_knows_each_curves_direction(tiny, history_of, monkeypatch, curve):
    def best_in_third_epoch(module, images):
        bound = torch.tensor([-abs(module.epoch - 2.0)])
        return {"bound": bound, "loss": -bound}

    monkeypatch.setattr(BeliefNetModule, "validate", best_in_third_epoch)
    stop = ["callbacks=early_stopping", "callbacks.early_stopping.patience=1", "schedule.epochs=9"]
    run = train(tiny("sbn_vimco", *stop, f"callbacks.early_stopping.monitor={curve}"))
    assert len(history_of(run)) == 4


def test_fid_during_training_changes_no_weight_and_can_stop_it(
    tiny, row_sums_for_inception, history_of
):
    fid = ["callbacks.fid.every_epochs=2", "callbacks.fid.samples=9", "schedule.epochs=9"]
    stop = [*NO_GAIN, "callbacks.early_stopping.monitor=validation_fid"]
    run = train(tiny("mnist_gaussian", "callbacks=[fid,early_stopping]", *fid, *stop))
    assert [bool(row["validation_fid"]) for row in history_of(run)] == 3 * [False, True]

    scored = ["fid.enabled=true", "fid.split=validation", "fid.samples=9", "schedule.epochs=5"]
    plain = train(tiny("mnist_gaussian", *scored))
    assert torch.equal(*(spreadlab.load(one.folder).sample(2) for one in (run, plain)))
    found = run.metric("validation_fid")
    assert found == pytest.approx(plain.record["metrics"]["fid"], rel=1e-5)


@pytest.mark.parametrize("experiment", ["mnist_vae", "sbn_vimco"])
def test_sgd_with_clipping_moves_by_the_rate_times_the_limit(tiny, before_step, experiment):
    weights = []
    for step in (4, 5):
        before_step[step] = lambda module: weights.append(
            torch.nn.utils.parameters_to_vector(module.parameters())
        )
    options = ["optimiser=sgd", "optimiser.momentum=0", "schedule.learning_rate=0.1"]
    train(tiny(experiment, *options, "trainer.gradient_clip_val=0.25"))
    assert (weights[1] - weights[0]).norm().item() == pytest.approx(0.025, rel=1e-3)


def test_an_optimisers_other_arguments_can_be_added_and_it_has_its_own_first_stage(
    tiny, last_checkpoint
):
    runs = [train(tiny("mnist_vae", *options)) for options in ([], ["+optimiser.amsgrad=true"])]
    assert "max_exp_avg_sq" in last_checkpoint(runs[1].folder)["optimizer_states"][0]["state"][0]
    assert len({run.record["provenance"]["parent"] for run in runs}) == 2


@pytest.mark.parametrize("experiment", ["celeba_learned_spread", "sbn_vimco"])
def test_a_fast_dev_run_takes_one_step_and_writes_nothing(tiny, tmp_path, experiment, caplog):
    run = train(tiny(experiment, "+trainer.fast_dev_run=true", "trainer.profiler=simple"))
    assert run.record["metrics"].keys() >= {"train_loss", "validation_loss"}
    assert not (tmp_path / "runs").exists()
    (line,) = (line for line in caplog.text.splitlines() if "run_training_batch" in line)
    assert line.split("|")[3].strip() == "1"


@pytest.mark.parametrize(
    "experiment", ["mnist_best", "celeba_learned_spread", "celeba_best", "sbn_vimco"]
)
def test_nothing_between_two_steps_reads_a_tensors_value(tiny, before_step, experiment):
    """On a GPU, each such read would wait for all the work before it."""
    operations = []

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.append(function.__name__.partition(".")[0])
            return function(*args, **(kwargs or {}))

    noting = Noting()
    before_step[5] = lambda _: noting.__enter__()
    before_step[35] = lambda _: noting.__exit__(None, None, None)
    long = ["schedule.epochs=1", "schedule.steps_per_epoch=40", "checkpoint.every_seconds=999"]
    own = {"celeba_best": ["model.width=8"], "celeba_learned_spread": []}
    long += ["first_stage.epochs=0", *own[experiment]] if experiment in own else []
    train(tiny(experiment, *long))
    assert operations.count("_fused_adam_") == (60 if experiment in own else 30)
    assert not {"_local_scalar_dense", "nonzero", "equal", "_linalg_svd"} & {*operations}


def test_optimising_a_test_score_is_warned_of(tiny, caplog):
    train(tiny("sbn_vimco", "optimized_metric=validation_loss"))
    assert "test split" not in caplog.text
    train(tiny("sbn_vimco", "optimized_metric=log_likelihood"))
    assert "test split" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mnist_vae +trainer.max_epochs=3", r"Did you mean schedule\.epochs\?"),
        ("ica_spread_em +trainer.max_epochs=3", r"Did you mean iterations\?"),
        ("mnist_vae +optimiser.lr=1", r"Did you mean schedule\.learning_rate\?"),
        ("mnist_vae +data.batch_size=3", r"Did you mean schedule\.batch_size\?"),
        ("mnist_vae +trainer.devices=2", "need trainer=ddp"),
        ("mnist_vae +ckpt_path=x", "give its command again"),
        ("mnist_vae +trainer.overfit_batches=1", r"overfit_batches\. Add --cfg"),
        ("mnist_vae trainer.profiler=fast", "one of: simple, advanced, pytorch"),
        ("mnist_vae trainer.gradient_clip_val=-1", "gradient_clip_val is -1"),
        ("mnist_vae optimiser.eps=-1", "Invalid epsilon"),
        ("mnist_vae optimized_metric=fid", "optimized_metric is 'fid'.*validation_loss"),
        ("mnist_vae callbacks=fid", "FID weights failed"),
        ("mnist_vae callbacks=fid callbacks.fid.samples=1", r"callbacks\.fid\.samples is 1"),
        ("sbn_vimco callbacks=fid", "for a δ-VAE"),
        ("ica_spread_em callbacks=early_stopping", "monitor is 'validation_loss'.*relative_error"),
        ("ica_spread_em optimiser=sgd", "takes no optimiser"),
        ("linear_gaussian callbacks=early_stopping", "has no steps"),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(compose(f"scale=demo experiment={arguments}".split()))
    assert not (tmp_path / "runs").exists()


def test_a_terminal_gets_a_bar_with_the_stage_and_its_length(tiny, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    train(tiny("mnist_vae"))
    shown = capsys.readouterr().out
    assert "first stage: epoch 1/1" in shown and "mnist_vae: epoch 5/5" in shown


@pytest.mark.parametrize("terminal", [False, True])
def test_a_run_soon_says_how_long_all_its_stages_will_take(terminal, tiny, monkeypatch, caplog):
    """The clock gains 30 s a step. 600 steps of a first stage precede 6,000 of twice the work."""
    steps, update = [], DeltaVAEModule.update
    monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)
    monkeypatch.setattr(callbacks, "time", SimpleNamespace(monotonic=lambda: 30.0 * len(steps)))

    def counted(module, images):
        steps.append(module.step)
        if len(steps) == 9:
            signal.raise_signal(signal.SIGTERM)
        return update(module, images)

    monkeypatch.setattr(DeltaVAEModule, "update", counted)
    caplog.set_level("INFO", "spreadlab")
    long = ["schedule.steps_per_epoch=300", "schedule.epochs=20", "checkpoint.every_seconds=999"]
    with pytest.raises(Interrupted):
        train(tiny("celeba_learned_spread", "scale=medium", "fid.enabled=false", *long))
    assert "Training will take about 4.4 days more" in caplog.text and "scale=small" in caplog.text
    assert ("epoch 1/2, step 4, about 4.4 days left" in caplog.text) != terminal
