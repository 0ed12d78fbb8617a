"""Files that are damaged, foreign or read-only, and folders that are not a run's."""

import errno
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import spreadlab
from spreadlab.commands import sample
from spreadlab.errors import InputError
from spreadlab.files import atomic_write
from spreadlab.runs import keep
from spreadlab.runs.train import train
from spreadlab.training.checkpoints import checkpoints_in, load_checkpoint, save_checkpoint
from spreadlab.training.signals import Interrupted


def zero_middle(path, length=4096):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + length] = bytes(length)
    path.write_bytes(content)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_checkpoint_with_any_byte_changed_is_refused_or_reads_the_same(tmp_path):
    path, weights = tmp_path / "sampler.pt", {"a": torch.randn(99), "b": torch.randn(5)}
    save_checkpoint(path, {"model": weights})
    whole, random, refused = path.read_bytes(), np.random.RandomState(0), 0
    for position in random.choice(len(whole), 300, replace=False):
        content = bytearray(whole)
        content[position] ^= random.randint(1, 256)
        path.write_bytes(content)
        try:
            torch.testing.assert_close(load_checkpoint(path)["model"], weights, rtol=0, atol=0)
        except InputError:
            refused += 1
    assert refused > 100  # the rest are padding and dates


def test_a_run_falls_back_from_a_zeroed_checkpoint_and_refuses_weights_that_do_not_fit(
    tiny, before_step, assert_same_run
):
    cfg = tiny("mnist_gaussian", "run_dir=run", "checkpoint.every_epochs=1")
    before_step[10] = lambda _: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(Interrupted):
        train(cfg)
    _, newest = checkpoints_in(Path("run"))
    checkpoint = load_checkpoint(newest)
    checkpoint["state_dict"].popitem()
    save_checkpoint(newest, checkpoint)
    with pytest.raises(InputError, match=f"{newest.name} do not fit"):
        train(cfg)
    zero_middle(newest)
    assert_same_run(train(cfg), train(tiny("mnist_gaussian")))


def test_each_damaged_or_foreign_file_of_a_finished_run_is_named(tiny):
    run = train(tiny("mnist_best", "run_dir=run"))

    def without(key):
        rest = {name: value for name, value in run.record.items() if name != key}
        return lambda path: path.write_text(json.dumps(rest))

    no_model = json.dumps(run.record | {"settings": {}})
    for name, spoil in [
        (run.record["checkpoint"], zero_middle),
        ("sampler.pt", lambda path: zero_middle(path, 64)),
        ("sampler.pt", Path.unlink),
        ("sampler.pt", lambda path: path.write_text("my notes")),
        ("sampler.pt", lambda path: torch.save(torch.ones(3), path)),
        ("sampler.pt", lambda path: torch.save({"format": 1}, path)),
        ("sampler.pt", lambda path: save_checkpoint(path, {"model": {"means": torch.ones(3)}})),
        ("result.json", lambda path: path.write_text("[]")),
        ("result.json", lambda path: path.write_text(no_model)),
        *(("result.json", without(key)) for key in ("metrics", "settings", "checkpoint")),
    ]:
        path = run.folder / name
        whole = path.read_bytes()
        spoil(path)
        with pytest.raises(SystemExit, match=rf"^Error: [^\n]*run/{name}[^\n]*Restore[^\n]*$"):
            sample.main(["run"])
        path.write_bytes(whole)

    zero_middle(run.folder / run.record["checkpoint"])
    before = contents("run")
    with pytest.raises(InputError, match="No checkpoint in run can be read"):
        train(tiny("mnist_best", "run_dir=run", "schedule.epochs=9"))
    assert contents("run") == before


def test_a_failed_write_names_its_file_and_not_that_of_a_failed_read(tmp_path):
    with pytest.raises(OSError, match=r"Cannot write .*a\.png: No space"):  # noqa: SIM117
        with atomic_write(tmp_path / "a.png"):
            raise OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(OSError, match=r"directory: 'absent'"), atomic_write(tmp_path / "a.png"):
        Path("absent").read_bytes()


@pytest.mark.parametrize(
    "name", ["sampler.pt", "fingerprints.json", "config.yaml", "result.json", "Samples.PNG"]
)
def test_a_folder_of_ones_own_is_left_exactly_as_it_is(tiny, name):
    Path("thesis").mkdir()
    for file in (name, "thesis.tex", ".lock"):
        Path("thesis", file).write_text("seed: 1")
    before = contents("thesis")
    with pytest.raises(InputError, match="Choose an empty run_dir") as refusal:
        train(tiny("mnist_vae", "run_dir=thesis"))
    assert contents("thesis") == before
    assert "delete" not in str(refusal.value).lower()


def test_another_users_finished_run_and_first_stage_are_only_read(tiny, monkeypatch):
    theirs = train(tiny("mnist_gaussian", "run_dir=theirs/run"))
    for lock in Path("theirs").rglob(".lock"):
        lock.unlink()

    def changes():
        return {path: path.stat().st_mtime_ns for path in Path("theirs").rglob("*")}

    before, access = changes(), os.access  # chmod would not stop root
    monkeypatch.setattr(os, "access", lambda p, m: "theirs" not in Path(p).parts and access(p, m))
    assert train(tiny("mnist_gaussian", "run_dir=theirs/run")) == theirs
    mine = train(tiny("mnist_laplace", "stages_dir=theirs/stages"))
    assert mine.record["provenance"]["parent"] == theirs.record["provenance"]["parent"]
    assert spreadlab.load(theirs.folder).finished
    assert changes() == before


def test_keeping_two_runs_drops_neither(tiny, monkeypatch):
    def keep_command(*folders):
        monkeypatch.setattr("sys.argv", ["keep", *folders])
        keep.main()

    for folder, seed in {"a/run": 0, "b/run": 1, "c/run": 1}.items():
        train(tiny("sbn_vimco", f"run_dir={folder}", f"seed={seed}", "schedule.epochs=1"))
    with pytest.raises(SystemExit, match="b/run and c/run have the same settings"):
        keep_command("a/run", "b/run", "c/run")
    assert not Path("results").exists()
    keep_command("a/run", "b/run")
    assert len(list(Path("results").glob("*/*.result.json"))) == 2
