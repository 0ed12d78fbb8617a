"""Drawing images from a run into files: a grid, single files, interpolations or reconstructions."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from spreadlab.data.images import to_pixels, to_unit_range
from spreadlab.data.pictures import Pictures
from spreadlab.errors import InputError
from spreadlab.grids import save_grid, save_pairs
from spreadlab.runs.images import codes_of, counted, data_of, drawn, has_codes, load_generator
from spreadlab.runs.loading import Run
from spreadlab.training.devices import choose_hardware

MAX_IN_A_PICTURE = 4096


@dataclass(frozen=True)
class Drawing:
    """What to draw. `spreadlab-sample --help` explains each field."""

    run_dir: Path
    kind: str
    count: int
    seed: int = 0
    out: Path | None = None
    steps: int = 10
    images: Path | None = None
    prior: bool = False
    data: Path | None = None
    trust_code: bool = False
    device: str = "auto"

    def save(self) -> Path:
        """Draw the images, and return the new file or folder. Nothing that exists is replaced."""
        if self.images and self.kind != "reconstructions":
            raise InputError("--images is for --kind reconstructions.")
        out = self._destination()
        run = load_generator(self.run_dir, choose_hardware(self.device).device, self.trust_code)
        if self.kind not in ("grid", "files") and not has_codes(run):
            raise InputError(f"Only a δ-VAE has {self.kind}. Use --kind grid or --kind files.")
        out.parent.mkdir(parents=True, exist_ok=True)
        getattr(self, f"_{self.kind}")(run, out)
        return out

    def _destination(self) -> Path:
        name = f"{self.run_dir.resolve().name}-{self.kind}-{self.seed}"
        if self.kind == "files":
            folder = self.out or Path(name)
            # Two draws in one folder would be scored as one.
            if folder.exists() and (folder.is_file() or any(folder.iterdir())):
                raise InputError(f"{folder} is not an empty folder. Choose another with --out.")
            return folder
        tiles = self.count * {"interpolations": self.steps, "reconstructions": 2}.get(self.kind, 1)
        if tiles > MAX_IN_A_PICTURE:
            raise InputError(
                f"One picture holds at most {MAX_IN_A_PICTURE} images, not {tiles}. "
                "Lower --count, or use --kind files."
            )
        if not self.out:  # take the first free name, as a browser does for a download
            names = (Path(f"{name}{f'-{n}' if n > 1 else ''}.png") for n in itertools.count(1))
            return next(file for file in names if not file.exists())
        if self.out.suffix.lower() != ".png" or self.out.is_dir():
            raise InputError(f"--out is {self.out}. Give a file name that ends in .png.")
        if self.out.exists():
            raise InputError(f"{self.out} exists already. Choose another name with --out.")
        return self.out

    def _grid(self, run: Run, out: Path) -> None:
        images = torch.cat(list(drawn(run, self.count, self.seed, self.prior)))
        save_grid(images, out, columns=math.ceil(math.sqrt(self.count)))

    def _files(self, run: Run, out: Path) -> None:
        out.mkdir(exist_ok=True)
        batches = drawn(run, self.count, self.seed, self.prior)
        for number, pixels in enumerate(image for batch in batches for image in to_pixels(batch)):
            picture = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
            Image.fromarray(picture).save(out / f"{number:06d}.png")

    def _interpolations(self, run: Run, out: Path) -> None:
        ends = codes_of(run, 2 * self.count, self.seed, self.prior)
        codes = interpolate_codes(ends[::2], ends[1::2], self.steps).flatten(0, 1)
        images = torch.cat(list(counted(run.model.decode_batches(codes), len(codes))))
        save_grid(images, out, columns=self.steps)

    def _reconstructions(self, run: Run, out: Path) -> None:
        if self.images:
            shape = run.record["settings"]["image_shape"]
            pictures = Pictures(self.images, shape, self.count, self.seed)
            pixels = np.concatenate(list(pictures.batches()))
        else:
            test = data_of(self.run_dir, self.data, self.trust_code).splits["test"]
            if not len(test):
                raise InputError("The run's test split is empty. Give pictures with --images DIR.")
            pixels = test[np.random.RandomState(self.seed).permutation(len(test))[: self.count]]
        images = to_unit_range(pixels)
        save_pairs(images, run.reconstruct(images), out, math.ceil(math.sqrt(2 * len(pixels))))


def interpolate_codes(starts: Tensor, ends: Tensor, steps: int) -> Tensor:
    """Interpolate spherically from `starts` to `ends`, each (N, Z), giving (N, steps, Z).

    A straight line would pass through codes much shorter than any that the decoder has seen.

    >>> path = interpolate_codes(torch.tensor([[1.0, 0.0]]), torch.tensor([[0.0, 1.0]]), 3)
    >>> path[0, 1]
    tensor([0.7071, 0.7071])
    """
    cosines = torch.cosine_similarity(starts, ends).clamp(-0.999, 0.999)
    angles = cosines.acos()[:, None, None]
    shares = torch.linspace(0, 1, steps).to(starts)[:, None]
    blend = ((1 - shares) * angles).sin() * starts[:, None] + (shares * angles).sin() * ends[
        :, None
    ]
    return blend / angles.sin()
