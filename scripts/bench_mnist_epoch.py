"""An epoch of `mnist_gaussian` at the paper's size: through run.py, against a bare loop.

run.py is timed from outside, between its progress lines, so its side includes Lightning,
validation, the history, a sample grid and offline W&B. The bare loop does none of these, and is
the faster of an eager and a compiled form.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from timing import best_seconds, report
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from spreadlab.data.images import to_unit_range
from spreadlab.runs.config import build, compose
from spreadlab.runs.hardware import choose_hardware

RUN_PY = Path(__file__).parent.parent / "run.py"
EXPERIMENT = "experiment=mnist_gaussian"
EPOCHS = 4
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

    step = choose_hardware(compile=compile).compiled(loss)

    def epoch() -> None:
        for rows in torch.randperm(len(images), device=images.device).split(BATCH_SIZE):
            x = images.index_select(0, rows)
            step(x, torch.randn_like(x), x.new_empty(len(x), LATENT).normal_()).backward()
            optimiser.step()
            optimiser.zero_grad()

    return epoch


def epoch_through_run_py() -> float:
    with tempfile.TemporaryDirectory() as scratch:
        settings = [f"schedule.epochs={EPOCHS + 1}", "first_stage.epochs=0", "fid.enabled=false"]
        command = [sys.executable, str(RUN_PY), EXPERIMENT, *settings]
        environment = os.environ | {"WANDB_MODE": "offline"}
        with subprocess.Popen(
            command,
            cwd=scratch,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            lines = [(time.perf_counter(), line) for line in process.stdout or ()]
    if process.returncode:
        raise SystemExit("".join(line for _, line in lines))
    return min(b - a for a, b in pairwise(at for at, line in lines if ": epoch " in line))


def main() -> None:
    torch.set_flush_denormal(True)  # as run.py does
    pixels = build(compose([EXPERIMENT]).data).splits["train"]
    images = to_unit_range(pixels, choose_hardware().device).flatten(1)
    loops = {"eager": bare_epoch(images, False), "compiled": bare_epoch(images, True)}
    before = best_seconds(loops, rounds=EPOCHS // 2)
    ours = epoch_through_run_py()
    after = best_seconds(loops, rounds=EPOCHS // 2)
    bare = {name: min(before[name], after[name]) for name in loops}
    report(
        "MNIST epoch, time over a bare loop's",
        f"{ours:.2f} s against {bare['eager']:.2f} s eager and {bare['compiled']:.2f} s compiled",
        ratio=ours / min(bare.values()),
        at_most=1.15,
    )


if __name__ == "__main__":
    main()
