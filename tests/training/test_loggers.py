"""The loggers through their real clients, by reading back what `wandb sync` would send."""

import csv
import json
import signal
import socket
import struct
import sys

import pytest
import wandb
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

from spreadlab.runs.train import train
from spreadlab.training.signals import Interrupted

BLOCK, HEADER = 32768, struct.Struct("<IHB")
WHOLE, LAST = 1, 4


def records_in(path):
    """The file is a LevelDB log: blocks of framed fragments, after a seven-byte file header."""
    content, at, fragments = path.read_bytes(), 7, b""
    while at + HEADER.size <= len(content):
        if BLOCK - at % BLOCK < HEADER.size:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = HEADER.unpack_from(content, at)
        at += HEADER.size + length
        fragments += content[at - length : at]
        if kind in (WHOLE, LAST):
            yield Record.FromString(fragments)
            fragments = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_back(folder):
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    records = list(records_in(path))
    run = next(record.run for record in records if record.HasField("run"))
    rows = [values(record.history.item) for record in records if record.HasField("history")]
    summary = values(item for record in records for item in record.summary.update)
    for record in records:  # as the server would
        run.config.update.extend(record.config.update)
    (exit_code,) = (record.exit.exit_code for record in records if record.HasField("exit"))
    return run, rows, summary, exit_code, path.parent / "files"


def test_without_a_key_each_job_records_everything_offline(tiny):
    runs = [train(tiny(name, "logger=wandb")) for name in ("mnist_vae", "mnist_laplace")]
    assert len({read_back(run.folder)[0].run_id for run in runs}) == 2
    for run in runs:
        wandb_run, rows, summary, exit_code, files = read_back(run.folder)
        assert (wandb_run.project, wandb_run.run_group) == ("spreadlab", run.record["experiment"])
        sent = run.record["settings"] | {"dino": {"size": 112}}  # its model could be a path
        assert values(wandb_run.config.update).items() >= sent.items()
        with (run.folder / "history.csv").open() as file:
            expected = {int(row["epoch"]): float(row["train_loss"]) for row in csv.DictReader(file)}
        curve = {row["epoch"]: row["train_loss"] for row in rows if "train_loss" in row}
        assert curve == pytest.approx(expected)
        assert summary.items() >= run.record["metrics"].items()
        with (
            Image.open(files / rows[-1]["samples.path"]) as logged,
            Image.open(run.folder / "samples.png") as saved,
        ):
            assert logged.tobytes() == saved.tobytes()
        assert exit_code == 0


def test_real_faces_are_not_sent(tiny):
    *_, files = read_back(train(tiny("celeba_vae", "logger=wandb")).folder)
    assert {path.name.partition("_")[0] for path in files.rglob("*.png")} == {"samples", "spread"}


def test_csv_is_all_that_a_demo_writes(tiny):
    assert not list(train(tiny("mnist_vae")).folder.glob("wandb*"))


def test_a_resumed_run_leaves_one_attempt_to_sync_with_all_of_it(tiny, before_step, caplog):
    caplog.set_level("INFO", "spreadlab")
    cfg = tiny("sbn_vimco", "logger=wandb")
    before_step[7] = lambda _: signal.raise_signal(15)
    with pytest.raises(Interrupted):
        train(cfg)
    folder = train(cfg).folder
    assert len(list(folder.glob("wandb/offline-run-*/*.wandb"))) == 1
    _, rows, summary, _, files = read_back(folder)
    assert [row["epoch"] for row in rows if "train_loss" in row] == [1, 2, 3, 4]
    assert "log_likelihood" in summary
    assert f"wandb sync {files.parent.resolve()}" in caplog.text


def test_with_a_key_and_no_network_it_goes_on_offline_and_writes_the_key_nowhere(
    tiny, monkeypatch, caplog, capfd, request
):
    key = 8 * "5ec4e"
    with socket.socket() as deaf:  # bound and not listening, so every connection is refused
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", key)
        monkeypatch.setattr("spreadlab.training.wandb_runs.CONNECT_SECONDS", 1.0)
        wandb.teardown()  # it reads the environment once
        request.addfinalizer(wandb.teardown)
        folder = train(tiny("sbn_vimco", "logger=wandb")).folder
    assert "cannot be reached" in caplog.text
    assert "log_likelihood" in read_back(folder)[2]
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert [path for path in files if key.encode() in path.read_bytes()] == []
    assert key not in caplog.text + "".join(capfd.readouterr())


def test_a_job_of_a_wandb_sweep_reports_under_its_agents_id_even_if_it_is_finished(
    tiny, monkeypatch, request
):
    finished = train(tiny("sbn_vimco"))
    agent = {"SWEEP_ID": "sweep1", "RUN_ID": "trial7", "PROJECT": "mine", "MODE": "offline"}
    for name, value in agent.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    wandb.teardown()
    request.addfinalizer(wandb.teardown)
    assert train(tiny("sbn_vimco", "logger=wandb")) == finished
    run, rows, summary, *_ = read_back(finished.folder)
    assert (run.sweep_id, run.run_id, run.project) == ("sweep1", "trial7", "mine")
    assert sum("validation_loss" in row for row in rows) == 4
    assert summary.items() >= finished.record["metrics"].items()


def test_tensorboard_shows_each_epoch_of_a_resumed_run_once(tiny, before_step, history_of):
    cfg = tiny("mnist_laplace", "logger=tensorboard")
    before_step[10] = lambda _: signal.raise_signal(15)
    with pytest.raises(Interrupted):
        train(cfg)
    run = train(cfg)
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    for name in ("train_loss", "validation_loss"):
        expected = [(int(row["step"]), pytest.approx(float(row[name]))) for row in history_of(run)]
        assert [(event.step, event.value) for event in events.Scalars(name)] == expected
    assert events.Scalars("result/loss")[0].value == pytest.approx(run.record["metrics"]["loss"])
    assert "samples" in events.Tags()["images"]


def test_wandb_is_told_no_path_host_or_package(tiny, tmp_path):
    folder = train(tiny("image_folder", "logger=wandb", "data.size=32")).folder
    (log,) = folder.glob("wandb/offline-run-*/*.wandb")
    sent = "".join(map(str, records_in(log)))
    assert "learning_rate" in sent
    for private in (str(tmp_path), sys.prefix, f'"{socket.gethostname()}"', "remote_url"):
        assert private not in sent
    assert {path.suffix for path in log.with_name("files").rglob("*.*")} == {".png"}
