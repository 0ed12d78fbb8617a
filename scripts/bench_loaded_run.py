"""A loaded run: its start against `import torch`, and `encode` against a plain batched pass."""

import subprocess
import sys
from functools import partial

import torch
from timing import best_seconds, report

import spreadlab
from spreadlab.data import load_mnist
from spreadlab.data.images import to_unit_range
from spreadlab.delta_vae.inference import NOISE_DRAWS

IMAGES = 2000
PLAIN_BATCH_SIZE = 32


def time_start() -> None:
    programs = {
        "ours": "import spreadlab; spreadlab.pretrained('mnist_best').sample(1)",
        "torch": "import torch",
    }
    seconds = best_seconds(
        {
            name: partial(subprocess.run, [sys.executable, "-c", program], check=True)
            for name, program in programs.items()
        },
        rounds=3,
    )
    report(
        "Loading a run and drawing a sample, time over importing torch's",
        f"{seconds['ours']:.2f} s against {seconds['torch']:.2f} s",
        seconds["ours"] / seconds["torch"],
        at_most=1.5,
    )


@torch.no_grad()
def time_encode() -> None:
    run = spreadlab.pretrained("mnist_best")
    pixels = load_mnist("unused", bundled_sample=True).splits["train"][:IMAGES]
    images = to_unit_range(pixels, torch.device("cpu"))
    map, noise = (run.build(run.record["settings"][part]) for part in ("map", "spread"))

    def plain(batch: torch.Tensor) -> object:
        """Encode with as many draws, which here depend on an image's place in the list."""
        copies = map(batch).repeat_interleave(NOISE_DRAWS, dim=0)
        return run.model.encode(map.image_in(copies + noise.sample_like(copies)))

    works = {
        "ours": lambda: run.encode(images),
        "plain": lambda: [plain(batch) for batch in images.split(PLAIN_BATCH_SIZE)],
    }
    seconds = best_seconds(works, rounds=3)
    report(
        f"encode, time over a batched pass with {NOISE_DRAWS} draws an image",
        f"{seconds['ours']:.2f} s against {seconds['plain']:.2f} s, for {IMAGES:,} digits",
        seconds["ours"] / seconds["plain"],
        at_most=2,
    )


if __name__ == "__main__":
    time_start()
    time_encode()
