"""An epoch of `mnist_gaussian` at the paper's size: through run.py, against a bare loop.

run.py is timed from outside, between its progress lines, so its side includes Lightning,
validation, the history, a sample grid and offline W&B. The bare loop does none of these, and is
the faster of an eager and a compiled form. After each of its epochs run.py is paused for one of
each bare form, because a shared machine's speed drifts by more than the difference to be measured.
Arguments are overrides for run.py.
"""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import torch
from timing import report, seconds_for
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from spreadlab.data.images import to_unit_range
from spreadlab.runs.building import build
from spreadlab.runs.config import compose
from spreadlab.training.devices import choose_hardware

RUN_PY = Path(__file__).parent.parent / "run.py"
EXPERIMENT = "experiment=mnist_gaussian"
EPOCHS = 7
SIGMA, BATCH_SIZE, LATENT = 0.3, 100, 64


def mlp(*widths: int) -> nn.Sequential:
    layers = [(nn.Linear(a, b), nn.ReLU(inplace=True)) for a, b in pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


def bare_epoch(images: Tensor, compile: bool) -> Callable[[], None]:
    encoder, decoder = mlp(784, 400, 400, 400, 2 * LATENT), mlp(LATENT, 400, 400, 400, 784)
    networks = nn.ModuleList([encoder, decoder]).to(images.device)
    optimiser = torch.optim.Adam(networks.parameters(), 5e-4, fused=True)

    def loss(x: Tensor, noise: Tensor, draws: Tensor) -> Tensor:
        mean, log_variance = encoder(x.add(noise, alpha=SIGMA)).chunk(2, dim=1)
        decoded = decoder(torch.addcmul(mean, (log_variance / 2).exp(), draws)).sigmoid()
        kl = (mean.square() + log_variance.exp() - log_variance).sum()
        return (mse_loss(decoded, x, reduction="sum") / SIGMA**2 + kl) / (2 * len(x))

    step = torch.compile(loss, dynamic=False, disable=not compile)

    def epoch() -> None:
        for rows in torch.randperm(len(images), device=images.device).split(BATCH_SIZE):
            x = images.index_select(0, rows)
            step(x, torch.randn_like(x), x.new_empty(len(x), LATENT).normal_()).backward()
            optimiser.step()
            optimiser.zero_grad()

    return epoch


def epochs_through_run_py() -> Iterator[float]:
    """The seconds of each epoch but the first. run.py is paused until the next is asked for."""
    settings = [f"schedule.epochs={EPOCHS + 1}", "first_stage.epochs=0", "fid.enabled=false"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            [sys.executable, str(RUN_PY), EXPERIMENT, *settings, *sys.argv[1:]],
            cwd=scratch,
            env=os.environ | {"WANDB_MODE": "offline", "WANDB_SILENT": "true"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process,
    ):
        started, line = None, ""
        for line in process.stdout or ():
            if ": epoch " in line:
                if started:
                    process.send_signal(signal.SIGSTOP)
                    try:
                        yield time.perf_counter() - started
                    finally:
                        process.send_signal(signal.SIGCONT)
                started = time.perf_counter()
    if process.returncode:
        raise SystemExit(line)


def main() -> None:
    torch.set_flush_denormal(True)  # as run.py does
    pixels = build(compose([EXPERIMENT]).data).splits["train"]
    images = to_unit_range(pixels, choose_hardware().device).flatten(1)
    loops = {"eager": bare_epoch(images, False), "compiled": bare_epoch(images, True)}
    loops["compiled"]()  # compiles it
    rounds = [
        {"ours": ours} | {name: seconds_for(loop) for name, loop in loops.items()}
        for ours in epochs_through_run_py()
    ]
    median = {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}
    fastest = min(loops, key=median.__getitem__)
    report(
        "MNIST epoch, time over a bare loop's",
        f"{median['ours']:.2f} s against {median['eager']:.2f} s eager and "
        f"{median['compiled']:.2f} s compiled",
        ratio=statistics.median(one["ours"] / one[fastest] for one in rounds),
        at_most=1,
    )


if __name__ == "__main__":
    main()
