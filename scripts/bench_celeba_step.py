"""A CelebA training step on the tuned path, against the same networks in plain float32.

Plain means eager, channels-first and unfused Adam. A GPU runs the paper's networks and a CPU the
small ones. Arguments are overrides, as for run.py: trainer.compile=true, scale=paper.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from omegaconf import DictConfig
from step_timing import seconds_in_loop, seconds_in_trainer
from timing import least, report

from spreadlab.data import ImageSet
from spreadlab.data.images import to_unit_range
from spreadlab.delta_vae import DeltaVAEModule
from spreadlab.delta_vae.experiment import build_vae
from spreadlab.runs.building import build
from spreadlab.runs.config import compose
from spreadlab.runs.train import plan_job
from spreadlab.training.devices import Hardware

STEPS = 10
STEPS_PER_EPOCH = 162_770 // 100
# The time of a step does not depend on what the images show.
PIXELS = np.random.RandomState(0).randint(256, size=(1000, 64, 64, 3)).astype(np.uint8)


def plain_step(cfg: DictConfig, device: torch.device) -> Callable[[int], None]:
    vae = build_vae(cfg, cfg).to(device)
    for parameter in vae.parameters():
        parameter.data = parameter.data.contiguous()
    # The decoder's first layer hands over channels-last, which its convolutions would keep.
    vae.model.decoder.get_submodule("1").register_forward_hook(lambda _, __, x: x.contiguous())
    optimiser = torch.optim.Adam(vae.parameters(), cfg.schedule.learning_rate)
    images = to_unit_range(PIXELS[: cfg.schedule.batch_size], device).contiguous()

    def step(_: int) -> None:
        vae(images).loss.mean().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def tuned_steps(cfg: DictConfig, hardware: Hardware) -> Callable[[], float]:
    data = ImageSet("noise", {"train": PIXELS}, "", "", False, True)
    module = DeltaVAEModule(
        build_vae(cfg, cfg),
        cfg.schedule.learning_rate,
        alternation=build(cfg.alternation),
        hardware=hardware,
    )
    return partial(seconds_in_trainer, module, data, cfg, STEPS)


def main() -> None:
    on_gpu = torch.cuda.is_available()
    overrides = [f"scale={'paper' if on_gpu else 'small'}", *sys.argv[1:]]
    fixed = compose(["experiment=celeba_fixed_spread", *overrides])
    learned = compose(["experiment=celeba_learned_spread", *overrides])
    hardware = plan_job(fixed).hardware()
    torch.backends.cudnn.benchmark = True
    steps: dict[str, Callable[[], float]] = {
        "plain": partial(seconds_in_loop, plain_step(fixed, hardware.device), STEPS),
        "fixed": tuned_steps(fixed, hardware),
        "learned": tuned_steps(learned, hardware),
    }
    totals = least(steps, rounds=4)
    ms = {name: 1000 * seconds / STEPS for name, seconds in totals.items()}
    cpu_target = 1.5 if hardware.precision == "bfloat16" else None
    report(
        f"CelebA step at scale={fixed.scale}, {hardware.device.type}, {hardware.precision}",
        f"{ms['fixed']:.1f} ms against {ms['plain']:.1f} ms plain; "
        f"{ms['learned']:.1f} ms with a step of the learned spread",
        ratio=ms["plain"] / ms["fixed"],
        at_least=2.5 if on_gpu else cpu_target,
    )
    if fixed.scale == "paper":
        hours = {name: value * STEPS_PER_EPOCH / 3.6e6 for name, value in ms.items()}
        print(
            f"    500 epochs would take {500 * hours['fixed']:.1f} h with a fixed spread and "
            f"{300 * hours['fixed'] + 200 * hours['learned']:.1f} h with a learned one "
            "(target: 3 h on one H100)"
        )


if __name__ == "__main__":
    main()
