"""Kill runs at random moments, give each its command again, and count those that end identical.

Identical means the same weights, optimiser state, history and metrics as an unbroken run, to the
bit. The moments cover a whole run: its set-up, both stages, its checkpoints and its evaluation.
"""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from spreadlab import cli
from spreadlab.runs.checkpoints import latest_checkpoint
from spreadlab.runs.record import RECORD, read_record

COMMON = "scale=demo trainer.accelerator=cpu checkpoint.every_seconds=0.1 run_dir=run"
RUNS = {
    "δ-VAE, MNIST": "experiment=mnist_learned_covariance model.width=32 schedule.batch_size=16 "
    "schedule.steps_per_epoch=40 schedule.epochs=4 alternation.model_epochs=2",
    "belief net": "experiment=sbn_alpha_vimco data=dynamic_mnist schedule.batch_size=8 "
    "schedule.steps_per_epoch=50 schedule.epochs=4 likelihood.samples=10 noise_study.alphas=[]",
    "ICA": "experiment=ica_spread_em data.points=1000 iterations=300",
    "δ-VAE, CelebA": "experiment=celeba_learned_spread data.root=../faces cache_dir=cache "
    "model.width=2 schedule.batch_size=4 schedule.steps_per_epoch=6",
}
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
FAMILIES = [f"spreadlab.{family}.experiment" for family in ("delta_vae", "ica", "vimco")]

# Each run is a fork of a process that has done the imports, which would take most of its time.
processes = multiprocessing.get_context("forkserver")


def command_line(arguments: Sequence[str], folder: Path) -> None:
    os.chdir(folder)
    with Path("output").open("a") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["spreadlab", *arguments]
    cli.main()


def run(name: str, folder: Path, kill: tuple[float, int] | None = None) -> int | None:
    folder.mkdir(exist_ok=True)
    process = processes.Process(
        target=command_line, args=(f"{COMMON} {RUNS[name]}".split(), folder)
    )
    process.start()
    if kill and process.pid:
        process.join(kill[0])
        if process.is_alive():
            os.kill(process.pid, kill[1])
    process.join()
    return process.exitcode


def ending(folder: Path) -> dict[str, Any]:
    snapshot = latest_checkpoint(folder / "run") or {}
    moments = [m for o in snapshot["optimisers"].values() for s in o.values() for m in s.values()]
    tensors: list[torch.Tensor] = [*snapshot["weights"].values(), *moments]
    return {
        "tensors": [tensor.numpy().tobytes() for tensor in tensors],
        "history": (folder / "run" / "history.csv").read_bytes(),
        "metrics": read_record(folder / "run" / RECORD)["metrics"],
    }


def unbroken(name: str, folder: Path) -> tuple[dict[str, Any], float]:
    started = time.monotonic()
    if run(name, folder):
        sys.exit((folder / "output").read_text())
    return ending(folder), time.monotonic() - started


def write_faces(folder: Path) -> None:
    """Noise with CelebA's names and size."""
    folder.mkdir()
    for number in (*range(1, 21), 170_000, 170_001, 190_000, 190_001):
        pixels = np.random.RandomState(number).randint(256, size=(6, 5, 3)).astype(np.uint8)
        Image.fromarray(pixels).resize((178, 218)).save(folder / f"{number:06d}.jpg")


def kill_runs(kills: int, seed: int, scratch: Path) -> int:
    chance = random.Random(seed)
    write_faces(scratch / "faces")
    names = list(RUNS)[:kills]
    warm_up = processes.Process()  # so that the server's start is not taken for a run's length
    warm_up.start()
    warm_up.join()
    expected = {name: unbroken(name, scratch / f"unbroken-{i}") for i, name in enumerate(names)}
    tally: Counter[str] = Counter()
    identical = 0
    for number in range(kills):
        name = names[number % len(names)]
        end, seconds = expected[name]
        while True:  # a moment after the run's end is no kill, and is drawn again
            folder = Path(tempfile.mkdtemp(dir=scratch))
            moment, sent = chance.uniform(0, seconds), chance.choice(SIGNALS)
            exit_code = run(name, folder, (moment, sent))
            if not (folder / "run" / RECORD).exists():
                break
        tally.update([sent.name, *(["had a checkpoint"] if any(folder.rglob("*.ckpt")) else [])])
        same = exit_code != 0 and run(name, folder) == 0 and ending(folder) == end
        identical += same
        print(
            f"{name}: {sent.name} at {moment:.2f} s, {'identical' if same else 'DIFFERENT'}",
            flush=True,
        )
        if not same:
            print((folder / "output").read_text())
    print(f"{identical} of {kills} ended identical. {dict(sorted(tally.items()))}")
    return identical


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # for the forks: the networks are too small to gain
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"  # it clears up after each SIGKILL
    processes.set_forkserver_preload(["__main__", "spreadlab.runs.train", *FAMILIES])
    with tempfile.TemporaryDirectory() as scratch:
        identical = kill_runs(arguments.kills, arguments.seed, Path(scratch))
    sys.exit(identical != arguments.kills)


if __name__ == "__main__":
    main()
