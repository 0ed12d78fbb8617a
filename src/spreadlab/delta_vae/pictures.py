"""The pictures of a run. Only the reconstructions and the neighbours show real images."""

from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from spreadlab.data.images import Pixels, fixed_subset, to_unit_range
from spreadlab.delta_vae.model import DeltaVAE
from spreadlab.delta_vae.samplers import Sampler
from spreadlab.files import write_figure
from spreadlab.grids import COLUMNS, GRID_SEED, save_pairs, save_samples, tiled
from spreadlab.modes import measuring

PAIRS = COLUMNS**2 // 2
PANEL_COLUMNS = 10
MAX_PANEL_IMAGES = 20


def save_generated(vae: DeltaVAE, sampler: Sampler, folder: Path) -> list[Path]:
    """Save the pictures that show no real image."""
    return [save_samples(partial(sampler.sample, vae.model), folder), save_spread(vae, folder)]


def save_beside_real(
    vae: DeltaVAE, held_out: Pixels, samples: Pixels, nearest: Pixels, folder: Path
) -> list[Path]:
    """Save the pictures that show real images. They may be shared only if the data may be."""
    reconstructions = [save_reconstructions(vae, held_out, folder)] if len(held_out) else []
    return [*reconstructions, save_neighbours(samples, nearest, folder)]


def save_reconstructions(vae: DeltaVAE, pixels: Pixels, folder: Path) -> Path:
    """Save rows of real images, each above a row of their reconstructions."""
    with measuring(vae) as device:
        images = to_unit_range(fixed_subset(pixels, PAIRS), device)
        return save_pairs(images, vae.reconstruct(images), folder / "reconstructions.png")


def save_neighbours(samples: Pixels, nearest: Pixels, folder: Path) -> Path:
    """Save rows of samples, each above a row of their nearest training images."""
    above, below = to_unit_range(samples[:PAIRS]), to_unit_range(nearest[:PAIRS])
    return save_pairs(above, below, folder / "neighbours.png")


def save_spread(vae: DeltaVAE, folder: Path) -> Path:
    """Save generated images before and after the spread, and the patterns that it has learned."""
    with measuring(vae) as device:
        images = vae.model.sample(PANEL_COLUMNS, GRID_SEED).to(device)
        panels = {
            "Samples x = g(z)": images,
            "Spread, y = f(x) + noise": vae.map.image_in(vae.noise(vae.map(images))),
        }
        for title, pattern in (vae.map.patterns(images) | vae.noise.patterns()).items():
            pattern = vae.map.image_in(pattern[:MAX_PANEL_IMAGES])
            low, high = pattern.min().item(), pattern.max().item()
            panels[f"{title} (from {low:.2g} to {high:.2g})"] = (pattern - low) / (high - low or 1)

    grids = {title: tiled(batch, PANEL_COLUMNS) for title, batch in panels.items()}
    heights = [-(-len(batch) // PANEL_COLUMNS) for batch in panels.values()]
    figure = Figure(figsize=(7, 0.7 * sum(heights) + 0.3 * len(grids)), layout="constrained")
    axes = figure.subplots(len(grids), height_ratios=heights)
    for axis, (title, grid) in zip(axes, grids.items(), strict=True):
        axis.imshow(grid, interpolation="nearest")
        axis.set_title(title, loc="left", fontsize=9)
        axis.set_anchor("W")
        axis.set_axis_off()
    return write_figure(folder / "spread.png", figure)
