"""Time `spread_loss` and `sampled_divergence` on one core, and measure their memory.

python scripts/bench_spread_loss.py    # needs the extra `peers`
"""

import resource
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from timing import least, report

from spreadlab.implicit import peers
from spreadlab.spread import LaplaceNoise, sampled_divergence, spread_loss

ROUNDS = 5


def cpu_ms(work: Callable[[], object], calls: int) -> float:
    started = time.process_time()
    for _ in range(calls):
        work()
    return 1e3 * (time.process_time() - started) / calls


def step(loss: peers.Loss, points: int, dimensions: int) -> Callable[[], object]:
    data, samples = torch.randn(2, points, dimensions)
    samples.requires_grad_()
    return lambda: torch.autograd.grad(loss(data, samples), samples)


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def measure_memory() -> None:
    """Print the process's peak, which only grows, so each figure covers the lines above it too."""
    imports = peak_megabytes()
    for name, loss, points in (
        ("sampled_divergence, Gaussian", partial(sampled_divergence, noise=1.0), 2000),
        ("sampled_divergence, Laplace", partial(sampled_divergence, noise=LaplaceNoise(1)), 2000),
        ("spread_loss", spread_loss, 10_000),
    ):
        seconds = cpu_ms(step(loss, points, 100), calls=1) / 1e3
        print(
            f"{name}, {points:,} × {points:,} points in 100 dimensions, with the gradient: "
            f"{peak_megabytes() - imports:.0f} MB above the imports, {seconds:.1f} s"
        )


def time_steps(dimensions: int) -> None:
    losses = {"spread_loss": spread_loss, "MMD": peers.mmd, "Sinkhorn": peers.sinkhorn()}
    timers = {name: partial(cpu_ms, step(f, 128, dimensions), 20) for name, f in losses.items()}
    ms = least(timers, ROUNDS)
    for peer, target in (("MMD", 1), ("Sinkhorn", 0.5)):
        work = f"spread_loss against {peer}, 128 points in {dimensions} dimensions"
        detail = f"{ms['spread_loss']:.2f} ms and {ms[peer]:.2f} ms, with the gradient"
        report(work, detail, ms["spread_loss"] / ms[peer], at_most=target)


def time_divergence(sigma: float) -> None:
    p, q = torch.randn(2, 2000, 100)
    both = torch.cat([p, q])
    works = {
        "ours": lambda: sampled_divergence(p, q, sigma),
        "distances": lambda: (torch.cdist(both, p), torch.cdist(both, q)),
    }
    ms = least({name: partial(cpu_ms, work, 1) for name, work in works.items()}, ROUNDS)
    work = f"sampled_divergence against its distance matrices, 2,000 × 100, σ = {sigma}"
    detail = f"{ms['ours']:.0f} ms and {ms['distances']:.0f} ms"
    report(work, detail, ms["ours"] / ms["distances"], at_most=2)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    measure_memory()
    for dimensions in (2, 20, 64):
        time_steps(dimensions)
    for sigma in (1, 0.01):  # the second needs float64
        time_divergence(sigma)
