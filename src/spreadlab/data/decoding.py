"""Opening image files, and decoding them to 8-bit pixels."""

import io
import logging
import struct
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import (
    ExifTags,
    Image,
    ImageCms,
    ImageOps,
    ImageStat,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    UnidentifiedImageError,
)
from tqdm import tqdm

from spreadlab.data.images import Pixels
from spreadlab.errors import InputError, missing_extra

log = logging.getLogger(__name__)

DEPTHS = (8, 10, 12, 14, 16)  # the bits that cameras and scanners use in a 16-bit file
LIGHT = 220  # a drawing whose mean grey level is above this would be lost on white
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm"),
}
JPEG_SIGNATURE = b"\xff\xd8\xff"
HEIF_SIGNATURES = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")  # from the fifth byte
MAX_PIXELS = 80_000_000
MAX_JPEG_PIXELS = 4 * MAX_PIXELS  # a JPEG can be decoded at half its width and height


class UnreadablePicture(InputError):
    """One file cannot be used as a picture."""


def decode_picture(path: Path, shape: tuple[int, int, int], depth: int = 16) -> Pixels:
    """Decode a picture as a viewer shows it, crop it about its centre and resize it to (H, W, C).

    `depth` is the number of bits that a 16-bit file uses.
    """
    with opened(path, min_side=4 * max(shape[:2])) as image:
        shown = _opaque(_in_srgb(_eight_bit(image, depth), image.info.get("icc_profile")))
        if (turn := TURNS.get(_orientation(image))) is not None:
            shown = shown.transpose(turn)
    return fit_picture(shown, shape)


def fit_picture(image: Image.Image, shape: tuple[int, int, int]) -> Pixels:
    """Crop a picture about its centre, and resize it to (H, W, C)."""
    rows, columns, channels = shape
    converted = image.convert("L" if channels == 1 else "RGB")
    fitted = ImageOps.fit(converted, (columns, rows), Image.Resampling.BILINEAR)
    return np.asarray(fitted).reshape(shape)


def decode_as_stored(path: Path, depth: int = 16) -> Pixels:
    """Decode a picture as pytorch-fid does, (H, W, 3): at its own size, ignoring its metadata."""
    with opened(path) as image:
        # Pillow warns if a palette with transparency goes straight to RGB.
        plain = image.convert("RGBA") if image.mode == "P" else _eight_bit(image, depth)
        return np.asarray(plain.convert("RGB"))


def inspect_pictures(chosen: Sequence[Path], whole_folder: Sequence[Path]) -> int:
    """Check the headers of the `chosen` files, and return the `depth` to decode them with.

    One depth serves the whole folder, so that a dark picture stays darker than a bright one.
    """
    deep = []
    for path in chosen:
        with opened(path) as image:
            deep += [path] if _has_16_bits(image) else []
    if not deep:
        return 16
    peak, coloured = 0, None
    for path in whole_folder:
        with suppress(UnreadablePicture), opened(path) as image:
            if _is_16_bit_grey(image):
                peak = max(peak, int(np.asarray(image).max()))
            elif _has_16_bits(image):  # 16-bit colour, of which Pillow gives only the upper 8 bits
                peak, coloured = max(peak, int(np.asarray(image.convert("RGB")).max()) << 8), path
        if peak >= 2 ** DEPTHS[-2]:
            return 16
    depth = next(bits for bits in DEPTHS if peak < 2**bits)
    if coloured:
        raise InputError(
            f"The 16-bit colour images, such as {coloured}, use only the darkest part of their "
            "range. Scale them to 65,535, or save them with 8 bits."
        )
    log.warning(
        "The 16-bit images reach only %d, so they are read as %d-bit: %d is white.",
        *(peak, depth, 2**depth - 1),
    )
    return depth


def _is_16_bit_grey(image: Image.Image) -> bool:
    # Pillow gives a 16-bit PGM the mode of 32-bit integers, with 65,535 for white.
    return image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I")


def _has_16_bits(image: Image.Image) -> bool:
    """Return whether the file has 16 bits a channel. For colour, only its layout shows that."""
    marker = {"PNG": ";16", "TIFF": ";16", "PPM": "('RGB', 65535)"}.get(image.format or "")
    return _is_16_bit_grey(image) or bool(marker and marker in str(getattr(image, "tile", "")))


def _eight_bit(image: Image.Image, depth: int) -> Image.Image:
    """Scale 16-bit grey to 8 bits. Pillow would clip it at 255, making most pixels white."""
    if not _is_16_bit_grey(image):
        return image
    grey = (np.asarray(image) / ((2**depth - 1) / 255)).round().astype(np.uint8)
    return Image.fromarray(255 - grey if getattr(image, "is_negative", False) else grey)


def _orientation(image: Image.Image) -> int:
    """Read the EXIF orientation. `ImageOps.exif_transpose` would fail on unusual other tags."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert the image to RGBA, with its colour profile applied."""
    rgba = image.convert("RGBA")
    mode = {"CMYK": "CMYK", "1": "L", "L": "L", "LA": "L"}.get(image.mode, "RGB")
    if not profile or not (transform := _transform_to_srgb(profile, mode)):
        return rgba
    converted = transform.apply((image if mode == "CMYK" else rgba).convert(mode))
    return Image.merge("RGBA", (*converted.split(), rgba.getchannel("A")))


@lru_cache(16)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Build the transform from a colour profile to sRGB.

    Return None if the profile is sRGB already, or is damaged: viewers ignore those too.
    """
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    colours = 17 * np.indices((16, 16, 16), np.uint8).reshape(3, 1, -1).T
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None


def _opaque(rgba: Image.Image) -> Image.Image:
    """Composite the image on white, or on black if its visible part is itself nearly white."""
    alpha = rgba.getchannel("A")
    if alpha.getextrema()[0] == 255:
        return rgba
    on_black = Image.alpha_composite(Image.new("RGBA", rgba.size, "black"), rgba)
    brightness, cover = (ImageStat.Stat(band).sum[0] for band in (on_black.convert("L"), alpha))
    if 255 * brightness > LIGHT * cover:
        return on_black
    return Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba)


@contextmanager
def opened(path: Path, min_side: int | None = None) -> Iterator[Image.Image]:
    """Open a picture, and turn any failure while it is open into an `UnreadablePicture`.

    With `min_side`, a large JPEG is decoded at a fraction of its size, which is many times
    faster. It is not reduced below that side.
    """
    try:
        if not path.is_file():
            raise UnreadablePicture(
                f"{path} is a broken link, or not an ordinary file. Replace or move it."
            )
        with _open(path) as image:
            pixels = image.width * image.height
            if pixels > (limit := MAX_JPEG_PIXELS if image.format == "JPEG" else MAX_PIXELS):
                raise _too_large(path, limit)
            if image.format == "JPEG":
                side = min(image.size) // (2 if pixels > MAX_PIXELS else 1)
                image.draft(None, 2 * (min(side, min_side or side),))
            if image.mode in ("I", "F") and not _is_16_bit_grey(image):
                raise UnreadablePicture(
                    f"{path} has signed or 32-bit pixels, whose range is unknown. "
                    "Save it as a PNG with 8 or 16 bits."
                )
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(path, MAX_PIXELS) from None
    except PermissionError:
        raise UnreadablePicture(f"{path} may not be read. Change its permissions.") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error) as error:
        raise UnreadablePicture(f"{path} is not a readable image. Replace or move it.") from error


@contextmanager
def listing_unreadable(files: Sequence[Path]) -> Iterator[None]:
    """If one of `files` proves unreadable, check them all and name every bad one in one error."""
    # Pillow warns of a size that `opened` goes on to refuse.
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            yield
        except UnreadablePicture as first:
            log.warning("%s Checking the other images.", first)
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                faults = tqdm(pool.map(_fault, files), "Checking", len(files), disable=None)
                raise InputError("\n".join(filter(None, faults)) or str(first)) from None


def _fault(path: Path) -> str | None:
    try:
        with opened(path, min_side=1) as image:
            image.load()
    except UnreadablePicture as error:
        return str(error)
    return None


def _open(path: Path) -> Image.Image:
    """Open a picture by its content, whatever its suffix says."""
    with path.open("rb") as file:
        start = file.read(12)
    if start.startswith(JPEG_SIGNATURE):  # `Image.open` would refuse a phone's 200 megapixels
        return JpegImagePlugin.JpegImageFile(path)
    if start.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return _TiffFile(path)
    # Editors write megabytes of XMP or ICC in one chunk. Pillow's limit on all the text remains.
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
    try:
        return Image.open(path, formats=[name for name in SUFFIXES_BY_FORMAT if name != "HEIF"])
    except UnidentifiedImageError:
        if not start[4:].startswith(HEIF_SIGNATURES):
            raise
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise missing_extra(f"{path} is a HEIC image. Reading it", "heif") from None
    return HeifImageFile(path)


class _TiffFile(TiffImagePlugin.TiffImageFile):
    """A TIFF that says whether it `is_negative`: 16-bit grey in which 0 is white.

    Pillow inverts such a file only up to 8 bits, and refuses a big-endian one, as ImageJ writes.
    """

    def _setup(self) -> None:
        photometric, tags = ExifTags.Base.PhotometricInterpretation, self.tag_v2
        is_deep = tags.get(ExifTags.Base.BitsPerSample) in ((12,), (16,))
        self.is_negative = is_deep and tags.get(photometric) == 0
        if self.is_negative:
            tags[photometric] = 1
        super()._setup()


def _too_large(path: Path, limit: int) -> UnreadablePicture:
    return UnreadablePicture(f"{path} has more than {limit:,} pixels. Shrink or move it.")
