"""Inception features: spreadlab against stock pytorch-fid, on the same images and weights."""

import os

import numpy as np
import torch
from timing import best_seconds, report

from spreadlab.data import load_mnist
from spreadlab.data.images import to_unit_range
from spreadlab.metrics.features import without_tf32
from spreadlab.metrics.inception import InceptionFeatures, stock_network
from spreadlab.training.devices import choose_hardware

STOCK_BATCH_SIZE = 50  # pytorch-fid's default
TOLERANCE = 1e-4


def main() -> None:
    device = choose_hardware().device
    count = 50 if device.type == "cpu" else 500
    pixels = load_mnist(".", bundled_sample=True).splits["test"][:count]
    ours = InceptionFeatures(os.environ.get("SPREADLAB_FID_WEIGHTS"), device)
    network = stock_network(ours.path).to(device)

    @torch.no_grad()
    @without_tf32()  # as ours is: with TF32, a GPU would compute other features
    def stock() -> np.ndarray:
        images = to_unit_range(pixels, device).expand(-1, 3, -1, -1).contiguous()
        features = [network(batch)[0] for batch in images.split(STOCK_BATCH_SIZE)]
        return torch.cat(features).flatten(1).cpu().numpy()

    error = np.abs(stock() - ours(pixels)).max()
    seconds = best_seconds({"stock": stock, "ours": lambda: ours(pixels)}, rounds=2)
    target = 3 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 2
    report(
        "Inception features",
        f"{count / seconds['ours']:.1f} images/s against pytorch-fid's "
        f"{count / seconds['stock']:.1f}, features equal to {error:.0e}",
        ratio=seconds["stock"] / seconds["ours"],
        at_least=target if device.type == "cpu" else None,
    )
    if error > TOLERANCE:
        raise SystemExit(f"The features differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
