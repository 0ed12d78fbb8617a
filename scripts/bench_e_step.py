"""One E-step at Figure 1(a)'s size on the CPU: the fused form against the literal one."""

import resource
import sys
from collections.abc import Callable

import torch
from timing import best_seconds, report

from spreadlab.ica import fused_e_step, literal_e_step, make_problem, torch_e_step
from spreadlab.ica.e_step import EStep
from spreadlab.ica.em import SpreadEM

POINTS, CHANNELS, SOURCES, SAMPLES = 20_000, 20, 10, 1000
BACK_TO_BACK = 10  # as in EM, where the fused form's threads never go to sleep


def work(e_step: EStep, points: int, repeats: int = 1) -> Callable[[], object]:
    """The posterior at the true mixing, through the paper's spread."""
    observations, mixing = map(torch.from_numpy, make_problem(CHANNELS, SOURCES, points, 0, seed=0))
    sigma, inverse = SpreadEM().sigma(mixing), torch.linalg.pinv(mixing)
    means = (observations + sigma * torch.randn_like(observations)) @ inverse.T
    factor = sigma * torch.linalg.cholesky(inverse @ inverse.T)

    def run() -> None:
        for _ in range(repeats):
            e_step(means, factor, SAMPLES)

    return run


def main() -> None:
    fused = {
        "fused": work(fused_e_step, POINTS, BACK_TO_BACK),
        "tenfold": work(fused_e_step, 10 * POINTS, BACK_TO_BACK),
    }
    seconds = {name: total / BACK_TO_BACK for name, total in best_seconds(fused, rounds=4).items()}
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9
    others = {"literal": work(literal_e_step, POINTS), "torch": work(torch_e_step, POINTS)}
    seconds |= best_seconds(others, rounds=4)
    ms = {name: f"{1000 * value:.1f} ms" for name, value in seconds.items()}
    report(
        "ICA E-step",
        f"{ms['fused']} fused, against {ms['literal']} literal and {ms['torch']} in PyTorch",
        ratio=seconds["literal"] / seconds["fused"],
        at_least=120,
    )
    print(
        f"    Ten times the points take {seconds['tenfold'] / seconds['fused']:.1f} times as long, "
        f"and the whole process peaks at {peak:.2f} GB (target: under 1 GB)"
    )


if __name__ == "__main__":
    main()
