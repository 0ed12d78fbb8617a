import errno
import json
import os
import signal
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from spreadlab.delta_vae.module import DeltaVAEModule
from spreadlab.errors import InputError
from spreadlab.report.records import read_run
from spreadlab.runs.keep import keep
from spreadlab.runs.train import train
from spreadlab.training.checkpoints import checkpoints_in
from spreadlab.training.module import NonFiniteLoss
from spreadlab.training.signals import Interrupted, pass_on_to_submitit


def test_the_run_directory_and_its_record(tiny):
    run = train(tiny("celeba_learned_spread", "seed=2"))
    assert sorted(path.name for path in run.folder.glob("[!.]*")) == [
        "config.yaml",
        "fingerprints.json",
        "history.csv",
        "neighbours.png",
        "reconstructions.png",
        "result.json",
        "samples.png",
        "spread.png",
        "step-000000012.ckpt",
    ]
    latest = max(path.stat().st_mtime_ns for path in run.folder.glob("[!.]*"))
    assert (run.folder / "result.json").stat().st_mtime_ns == latest

    text = (run.folder / "result.json").read_text()
    record = json.loads(text)
    head = [record[key] for key in ("format", "experiment", "scale", "seed")]
    assert head == [1, "celeba_learned_spread", "demo", 2]
    assert {type(value) for value in record["metrics"].values()} == {float}
    provenance = record["provenance"]
    assert provenance.keys() >= {"commit", "hardware", "fid", "wall_seconds"}
    assert provenance["versions"]["torch"] in torch.__version__
    assert provenance["precision"] == "float32"
    assert provenance["data"]["counts"] == {"train": 12, "validation": 3, "test": 3}
    assert str(run.folder.resolve().parents[1]) not in text


def test_the_seed_decides_the_result_and_zero_is_a_seed(tiny, assert_same_run):
    first = train(tiny("mnist_laplace", "run_dir=a/run"))
    torch.manual_seed(99)
    assert_same_run(first, train(tiny("mnist_laplace", "run_dir=b/run")))
    assert train(tiny("mnist_laplace", "seed=1")).record["metrics"] != first.record["metrics"]


@pytest.mark.parametrize(
    ("experiment", "stops"),
    [
        # In the first stage, at its end, in each phase, at an epoch's end, and at the last step.
        ("mnist_learned_covariance", [0, 2, 4, 9, 14, 26]),
        ("celeba_learned_spread", [3, 7, 8]),
        ("sbn_alpha_vimco", [1, 5, 6]),
        ("mnist_best", [1, 4]),  # with averaged weights and a fitted sampler
    ],
)
def test_a_run_stopped_anywhere_ends_exactly_as_an_unbroken_one(
    tiny, experiment, stops, before_step, assert_same_run
):
    unbroken = train(tiny(experiment, "run_dir=unbroken/run"))
    cfg = tiny(experiment)
    for step in stops:
        number = signal.SIGTERM if step % 2 else signal.SIGINT
        before_step[step] = lambda _, number=number: signal.raise_signal(number)
        with pytest.raises(Interrupted, match=f"{number.name} and saved at step {step + 1}"):
            train(cfg)
        torch.manual_seed(step)
    assert_same_run(train(cfg), unbroken)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_between_epochs_is_not_lost(tiny, monkeypatch, number):
    validate = DeltaVAEModule.on_validation_start

    def signal_then_validate(module):
        signal.raise_signal(number)
        validate(module)

    monkeypatch.setattr(DeltaVAEModule, "on_validation_start", signal_then_validate)
    with pytest.raises(Interrupted, match="saved at step 3"):
        train(tiny("mnist_gaussian"))


def test_usr2_reaches_submitits_handler_only_once_the_run_is_saved(
    tiny, before_step, request, last_checkpoint
):
    saved_steps = []
    previous = signal.signal(
        signal.SIGUSR2, lambda *_: saved_steps.append(last_checkpoint(Path("run"))["step"])
    )
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR2, previous))
    before_step[4] = lambda _: signal.raise_signal(signal.SIGUSR2)
    with pytest.raises(Interrupted) as caught:
        train(tiny("mnist_gaussian", "run_dir=run"))
    assert saved_steps == []
    with pytest.raises(SystemExit) as leaving:  # as a task does whose handler does not requeue
        pass_on_to_submitit(caught.value)
    assert (saved_steps, leaving.value.code) == ([5], 0)


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(
    tiny, before_step, tmp_path, caplog, assert_same_run
):
    cfg = tiny("mnist_gaussian", "run_dir=run", "checkpoint.every_epochs=1")
    before_step[10] = lambda _: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(Interrupted):
        train(cfg)
    _, newest = checkpoints_in(tmp_path / "run")
    newest.write_bytes(newest.read_bytes()[:3000])
    assert_same_run(train(cfg), train(tiny("mnist_gaussian")))
    assert newest.name in caplog.text


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(
    tiny, before_step, tmp_path, poison, last_checkpoint
):
    before_step[7] = lambda module: module.model.encoder[1].bias.data.fill_(poison)
    with pytest.raises(NonFiniteLoss, match=r"by step 8.*step-000000007\.ckpt"):
        train(tiny("mnist_gaussian", "run_dir=run", "checkpoint.every_seconds=1e-9"))
    assert not (tmp_path / "run" / "result.json").exists()
    weights = last_checkpoint(tmp_path / "run")["state_dict"]
    assert all(tensor.isfinite().all() for tensor in weights.values())


def test_a_full_disk_fails_loudly_and_keeps_the_last_checkpoint(
    tiny, before_step, tmp_path, monkeypatch, last_checkpoint
):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before_step[7] = lambda _: monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        train(tiny("mnist_gaussian", "run_dir=run", "checkpoint.every_seconds=1e-9"))
    assert last_checkpoint(tmp_path / "run")["step"] == 7
    assert not list((tmp_path / "run").glob("*.partial"))


def test_an_unwritable_folder_fails_loudly_and_keeps_the_last_checkpoint(
    tiny, before_step, tmp_path, monkeypatch, last_checkpoint
):
    def denied(*_):  # chmod would not stop root
        raise PermissionError(errno.EACCES, "Permission denied")

    before_step[7] = lambda _: monkeypatch.setattr(Path, "replace", denied)
    with pytest.raises(PermissionError):
        train(tiny("mnist_gaussian", "run_dir=run", "checkpoint.every_seconds=1e-9"))
    assert last_checkpoint(tmp_path / "run")["step"] == 7


def test_a_second_process_is_refused(tiny, tmp_path):
    with FileLock(tmp_path / "run" / ".lock"), pytest.raises(InputError, match="Another process"):
        train(tiny("mnist_gaussian", "run_dir=run"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("spread.sigma=0", r"spread\.sigma is 0\. Set it to a finite number above 0"),
        ("spread.sigma=wide", r"spread\.sigma is 'wide'\. Set it to a number"),
        ("+spread.sgima=1", r"no setting spread\.sgima\. Did you mean spread\.sigma\?"),
        ("~spread.sigma", r"spread\.sigma has been removed"),
        ("map.c=0.5", r"may not be invertible"),
        ("schedule.batch_size=1", r"schedule\.batch_size is 1"),
        ("schedule.epochs=2.5", r"schedule\.epochs is 2\.5"),
        ("seed=-1", r"seed is -1"),
        ("seed=null", r"seed is None"),
        ("fid.split=train", r"one of: test, validation"),
        ("fid.enabled=off", r"fid\.enabled is 'off'\. Set it to true or false"),
        ("fid.enabled=true", r"FID weights failed.*fid\.enabled=false"),
        ("trainer.precision=16", r"one of: auto, float32, bfloat16"),
        ("data.root=nowhere", r"no CelebA images in nowhere"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tiny, tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        train(tiny("celeba_learned_spread", override))
    assert not (tmp_path / "runs").exists()


def test_a_kept_run_has_no_weights_or_real_faces(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("spreadlab.runs.keep.MAX_ROWS", 2)
    kept = keep(train(tiny("celeba_vae")).folder, tmp_path / "results")
    assert kept.parent == tmp_path / "results" / "celeba_vae"
    names = {path.name.partition(".")[2] for path in kept.parent.iterdir()}
    assert names == {"result.json", "history.csv", "samples.png", "spread.png"}
    assert list(read_run(kept).curve("train_loss")) == [2, 4]


def test_keeping_follows_no_link_and_replaces_no_run_of_other_data(tiny, tmp_path, celeba_root):
    first = train(tiny("celeba_vae", "run_dir=a/run"))
    keep(first.folder, tmp_path / "results")
    (celeba_root / "000004.jpg").unlink()
    with pytest.raises(InputError, match="other data"):
        keep(train(tiny("celeba_vae", "run_dir=b/run")).folder, tmp_path / "results")
    (first.folder / "samples.png").unlink()
    (first.folder / "samples.png").symlink_to(celeba_root / "000005.jpg")
    with pytest.raises(InputError, match="is a link"):
        keep(first.folder, tmp_path / "elsewhere")
    assert not (tmp_path / "elsewhere").exists()
