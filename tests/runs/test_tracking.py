"""W&B through its real client, offline, by reading back the log that `wandb sync` would send."""

import csv
import json
import struct

import pytest
from PIL import Image
from wandb.proto.wandb_internal_pb2 import Record

from spreadlab.runs.train import train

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
    (exit_code,) = (record.exit.exit_code for record in records if record.HasField("exit"))
    return run, rows, summary, exit_code, path.parent / "files"


def test_without_a_key_each_job_records_everything_offline(tiny):
    runs = [train(tiny(name, "logger=wandb")) for name in ("mnist_vae", "mnist_laplace")]
    assert len({read_back(run.folder)[0].run_id for run in runs}) == 2
    for run in runs:
        wandb_run, rows, summary, exit_code, files = read_back(run.folder)
        assert (wandb_run.project, wandb_run.run_group) == ("spreadlab", run.record["experiment"])
        assert values(wandb_run.config.update).items() >= run.record["settings"].items()
        with (run.folder / "history.csv").open() as file:
            expected = {int(row["epoch"]): float(row["train_loss"]) for row in csv.DictReader(file)}
        curve = {row["_step"]: row["train_loss"] for row in rows if "train_loss" in row}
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
