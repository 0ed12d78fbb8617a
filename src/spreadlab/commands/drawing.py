"""The implementation of `spreadlab-sample`."""

import math
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from spreadlab.data.images import to_pixels, to_unit_range
from spreadlab.data.pictures import Pictures
from spreadlab.delta_vae import Autoencoder
from spreadlab.delta_vae.interpolation import interpolate_codes
from spreadlab.errors import InputError
from spreadlab.grids import save_grid, save_pairs
from spreadlab.inference import reconstruct
from spreadlab.runs import images as sources
from spreadlab.runs.loading import Run
from spreadlab.training.devices import choose_hardware

MOST_IN_A_PICTURE = 4096


def draw(request: Namespace) -> Path:
    if request.images and request.kind != "reconstructions":
        raise InputError("--images is for --kind reconstructions.")
    out = _destination(request)
    device = choose_hardware(request.device).device
    run = sources.load_generator(request.run_dir, device, request.trust_code)
    if request.kind not in ("grid", "files") and not isinstance(run.model, Autoencoder):
        raise InputError(f"Only a δ-VAE has {request.kind}. Use --kind grid or --kind files.")
    out.parent.mkdir(parents=True, exist_ok=True)
    KINDS[request.kind](run, request, out)
    return out


def _destination(request: Namespace) -> Path:
    name = f"{request.run_dir.resolve().name}-{request.kind}-{request.seed}"
    if request.kind == "files":
        folder = request.out or Path(name)
        # Two draws in one folder would be scored as one.
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise InputError(f"{folder} is not an empty folder. Choose another with --out.")
        return folder
    tiles = request.count * {"interpolations": request.steps, "reconstructions": 2}.get(
        request.kind, 1
    )
    if tiles > MOST_IN_A_PICTURE:
        raise InputError(
            f"One picture holds at most {MOST_IN_A_PICTURE} images, not {tiles}. "
            "Lower --count, or use --kind files."
        )
    file = request.out or Path(f"{name}.png")
    if file.suffix.lower() != ".png" or file.is_dir():
        raise InputError(f"--out is {file}. Give a file name that ends in .png.")
    if request.out and file.exists():
        raise InputError(f"{file} exists already. Choose another name with --out.")
    return file


def _grid(run: Run, request: Namespace, out: Path) -> None:
    images = torch.cat(list(sources.drawn(run, request.count, request.seed, request.prior)))
    save_grid(images, out, columns=math.ceil(math.sqrt(request.count)))


def _files(run: Run, request: Namespace, out: Path) -> None:
    out.mkdir(exist_ok=True)
    batches = sources.drawn(run, request.count, request.seed, request.prior)
    for number, pixels in enumerate(image for batch in batches for image in to_pixels(batch)):
        picture = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
        Image.fromarray(picture).save(out / f"{number:06d}.png")


def _interpolations(run: Run, request: Namespace, out: Path) -> None:
    ends = sources.sampler_of(run, request.prior).codes(2 * request.count, request.seed)
    codes = interpolate_codes(ends[::2], ends[1::2], request.steps).flatten(0, 1)
    images = torch.cat(list(sources.counted(run.model.decode_batches(codes), len(codes))))
    save_grid(images, out, columns=request.steps)


def _reconstructions(run: Run, request: Namespace, out: Path) -> None:
    if request.images:
        shape = run.record["settings"]["image_shape"]
        pictures = Pictures(request.images, shape, request.count, request.seed)
        pixels = np.concatenate(list(pictures.batches()))
    else:
        test = sources.data_of(request.run_dir, request.data, request.trust_code).splits["test"]
        if not len(test):
            raise InputError("The run's test split is empty. Give pictures with --images DIR.")
        pixels = test[np.random.RandomState(request.seed).permutation(len(test))[: request.count]]
    images = to_unit_range(pixels)
    save_pairs(images, reconstruct(run, images), out, math.ceil(math.sqrt(2 * len(pixels))))


KINDS = {
    "grid": _grid,
    "files": _files,
    "interpolations": _interpolations,
    "reconstructions": _reconstructions,
}
