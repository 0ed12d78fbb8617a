"""W&B's real client against the server in conftest.py, by what arrives there."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import wandb

from spreadlab.runs.config import compose
from spreadlab.runs.train import train
from spreadlab.training.signals import Interrupted

pytestmark = pytest.mark.processes

EPOCHS = [1, 2, 3, 4, 5]
SCORED = "mnist_vae", "logger=wandb", "run_dir=run", "fid.enabled=true", "fid.samples=9"


@pytest.fixture
def attempt(tiny, before_step, row_sums_for_inception):
    def run(*overrides, stop_at=None):
        if stop_at is None:
            return train(tiny(*SCORED, *overrides))
        before_step[stop_at] = lambda _: signal.raise_signal(signal.SIGTERM)
        with pytest.raises(Interrupted):
            train(tiny(*SCORED, *overrides))
        return None

    return run


def sync(*paths):
    subprocess.run([sys.executable, "-m", "wandb", "sync", *paths], check=True)


def assert_whole(stored, finished):
    assert stored.epochs == EPOCHS
    assert stored.summary["fid"] == finished.record["metrics"]["fid"]
    assert stored.exit_code == 0
    assert (finished.folder / "samples.png").read_bytes() in stored.files.values()


def test_a_fresh_run_arrives_whole_in_the_project_of_the_environment(
    wandb_server, attempt, monkeypatch
):
    monkeypatch.setenv("WANDB_PROJECT", "thesis")
    finished = attempt()
    (stored,) = wandb_server.runs.values()
    assert_whole(stored, finished)
    assert b'"project":"thesis"' in b"".join(wandb_server.received)


def test_two_resumes_continue_one_run_even_from_an_earlier_checkpoint(wandb_server, attempt, capfd):
    attempt(stop_at=4)
    attempt(stop_at=10)
    max(Path("run").glob("*.ckpt")).unlink()  # as after a kill: the server is ahead
    finished = attempt()
    (stored,) = wandb_server.runs.values()
    assert_whole(stored, finished)
    assert "WARNING" not in capfd.readouterr().err


def test_an_epoch_that_reached_only_the_summary_is_sent_again(wandb_server, attempt):
    attempt(stop_at=10)
    (stored,) = wandb_server.runs.values()
    del stored.history[2:], stored.summary["_step"]  # as the client's first request leaves it
    assert_whole(stored, attempt())


@pytest.mark.parametrize("newest_first", [False, True])
def test_offline_attempts_leave_one_whole_history_in_whatever_order_they_are_synced(
    wandb_server, attempt, newest_first
):
    attempt("logger.offline=true", stop_at=4)
    attempt("logger.offline=true", stop_at=10)
    finished = attempt("logger.offline=true")
    assert not wandb_server.received
    for folder in sorted(Path("run").glob("wandb/offline-run-*"), reverse=newest_first):
        sync(folder)
    (stored,) = wandb_server.runs.values()
    assert_whole(stored, finished)


def test_an_offline_attempt_synced_after_the_end_changes_nothing(wandb_server, attempt):
    attempt(stop_at=4)
    attempt("logger.offline=true", stop_at=10)
    finished = attempt()
    sync("run/wandb")
    (stored,) = wandb_server.runs.values()
    assert_whole(stored, finished)


def test_an_online_attempt_continues_an_offline_one_that_was_synced(wandb_server, attempt):
    attempt("logger.offline=true", stop_at=7)
    sync("run/wandb")
    finished = attempt()
    (stored,) = wandb_server.runs.values()
    assert_whole(stored, finished)


def test_an_offline_end_adds_no_epoch_twice_to_an_online_start(wandb_server, attempt):
    attempt(stop_at=7)
    finished = attempt("logger.offline=true")
    sync("run/wandb")
    start, whole = wandb_server.runs.values()
    assert start.epochs == [1, 2]
    assert_whole(whole, finished)


def test_a_deleted_run_is_replaced_once(wandb_server, attempt, monkeypatch, caplog):
    caplog.set_level("INFO", "spreadlab")
    monkeypatch.setattr("spreadlab.training.wandb_runs.CONNECT_SECONDS", 5.0)
    attempt(stop_at=4)
    wandb_server.deleted.add(wandb_server.runs.popitem()[0])
    attempt(stop_at=10)
    finished = attempt()
    (stored,) = wandb_server.runs.values()
    assert_whole(stored, finished)
    assert caplog.text.count("has been deleted") == 1


def test_training_outlives_the_service_and_then_sends_what_it_missed(
    wandb_server, attempt, before_step, caplog
):
    def kill_service(_):
        (service,) = (p for p in psutil.Process().children() if p.name() == "wandb-core")
        service.kill()

    before_step[7] = kill_service
    finished = attempt()
    (stored,) = wandb_server.runs.values()
    assert_whole(stored, finished)
    assert caplog.text.count("W&B has failed") == 1


def test_a_server_that_goes_down_for_good_leaves_a_whole_run_to_sync(
    wandb_server, attempt, before_step, monkeypatch
):
    monkeypatch.setattr("spreadlab.training.wandb_runs.UPLOAD_SECONDS", 3.0)

    def go_down(_):
        wandb_server.is_down = True
        monkeypatch.setattr("spreadlab.training.wandb_runs.CONNECT_SECONDS", 2.0)

    before_step[7] = go_down
    finished = attempt()
    wandb_server.is_down = False
    sync("run/wandb")
    assert_whole([*wandb_server.runs.values()][-1], finished)


def test_a_callers_own_run_stays_open_and_is_no_obstacle(wandb_server, attempt):
    with wandb.init(id="mine", settings=wandb.Settings(x_disable_machine_info=True)) as own:
        finished = attempt()
        own.log({"accuracy": 1})
    assert wandb_server.runs.pop("mine").summary["accuracy"] == 1
    (stored,) = wandb_server.runs.values()
    assert_whole(stored, finished)


@pytest.mark.parametrize("offline", [False, True])
def test_no_path_host_remote_or_package_is_uploaded(
    wandb_server, tiny_arguments, tmp_path, offline
):
    subprocess.run(["git", "init", "--quiet"], check=True)
    subprocess.run(["git", "remote", "add", "origin", "ssh://git.invalid/unpublished"], check=True)
    arguments = tiny_arguments("image_folder", "logger=wandb", f"logger.offline={offline}")
    command = [sys.executable, "-m", "spreadlab", *arguments, "data.size=32", "run_dir=run"]
    subprocess.run(command, check=True)
    sync("run/wandb")
    sent = b"".join(wandb_server.received)
    assert b"learning_rate" in sent
    host = f'"{socket.gethostname()}"'
    for private in (tmp_path, sys.prefix, Path.home(), host, "unpublished", "faces", "numba"):
        assert os.fsencode(private) not in sent
    (stored,) = wandb_server.runs.values()
    pictures = {Path(name).name.partition("_")[0] for name in stored.files if ".png" in name}
    assert pictures == {"samples", "spread"}
    assert {n for n in stored.files if ".png" not in n} <= {"config.yaml", "wandb-summary.json"}


def test_a_users_own_data_send_nothing_unless_asked(wandb_server, tiny_arguments):
    small = [word for word in tiny_arguments("image_folder") if word != "scale=demo"]
    train(compose([*small, "scale=small", "data.size=32", "inspection.samples=9"]))
    assert not wandb_server.received
