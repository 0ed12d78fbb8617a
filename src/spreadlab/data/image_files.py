"""Finding and decoding pictures as people keep them."""

import logging
import os
import struct
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from spreadlab.data.images import Pixels
from spreadlab.errors import InputError

log = logging.getLogger(__name__)

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"}
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
SYSTEM_NAMES = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
RUN_MARKER = "fingerprints.json"  # a run under the folder must not feed its pictures back in
MOST_PIXELS = 80_000_000
MOST_NAMED = 5
BACKGROUND = "white"


def find_pictures(folder: Path) -> list[Path]:
    """Every picture at or below `folder`, in order of path, less hidden and system files."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that holds the images.")
    files = sorted(_files_under(folder, set()), key=Path.as_posix)
    others = Counter(path.suffix.lower() for path in files if path.suffix.lower() not in SUFFIXES)
    listed = ", ".join(f"{n} {suffix or 'without a suffix'}" for suffix, n in others.most_common(5))
    pictures = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not pictures:
        raise InputError(
            f"There are no JPEG, PNG, WebP, BMP, GIF or TIFF images in {folder}."
            + (f" Its files are: {listed}." if others else "")
        )
    if others:
        log.info("Leaving out files of other kinds: %s.", listed)
    return pictures


def check_headers(paths: Sequence[Path]) -> None:
    """Name the files that are no pictures or too large, before any is decoded."""
    faults = []
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        for path in paths:
            try:
                with _opened(path):
                    pass
            except InputError as error:
                faults.append(str(error))
    if faults:
        rest = [f"And {len(faults) - MOST_NAMED} more."] if len(faults) > MOST_NAMED else []
        raise InputError("\n".join(faults[:MOST_NAMED] + rest))


def decode_picture(path: Path, shape: tuple[int, int, int]) -> Pixels:
    """Upright, on white where it is transparent, and cropped about its centre to (H, W, C)."""
    rows, columns, channels = shape
    with _opened(path) as image:
        # A large JPEG decodes many times faster at a fraction of its size.
        image.draft(None, (4 * max(rows, columns), 4 * max(rows, columns)))
        upright = _eight_bit(ImageOps.exif_transpose(image), path).convert("RGBA")
    opaque = Image.alpha_composite(Image.new("RGBA", upright.size, BACKGROUND), upright)
    fitted = ImageOps.fit(
        opaque.convert("L" if channels == 1 else "RGB"), (columns, rows), Image.Resampling.BILINEAR
    )
    return np.asarray(fitted).reshape(shape)


def _files_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())  # links are followed, but not in circles
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = Path(entry)
        if entry.name.startswith(".") or entry.name.lower() in SYSTEM_NAMES:
            continue
        if not entry.is_dir():
            yield path
        elif path.resolve() not in visited and not (path / RUN_MARKER).exists():
            yield from _files_under(path, visited)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"{path} has more than {MOST_PIXELS:,} pixels. Shrink or remove it.")
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise InputError(f"{path} is not a readable image. Replace or remove it.") from error


def _eight_bit(image: Image.Image, path: Path) -> Image.Image:
    """Pillow would clip 16-bit grey at 255, which leaves nearly every pixel white."""
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    if image.mode in ("I", "F"):
        raise InputError(f"{path} has 32-bit pixels, whose range is unknown. Save it with 8 or 16.")
    return image
