"""CelebA, by Ziwei Liu, Ping Luo, Xiaogang Wang and Xiaoou Tang, prepared as in appendix I."""

import io
import logging
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from spreadlab.data.cache import cached_images
from spreadlab.data.images import SPLITS, ImageSet, Pixels
from spreadlab.errors import InputError, require_choice, require_count
from spreadlab.files import digest, lock_for, user_path

log = logging.getLogger(__name__)

LAST_IDS = (162_770, 182_637, 202_599)  # the official partition, in the order of SPLITS
ALIGNED_SIZE = (178, 218)
CENTRE_CROP = (19, 39, 159, 179)
SIDE = 64
FILTERS = {"lanczos": Image.Resampling.LANCZOS, "bilinear": Image.Resampling.BILINEAR}
REMEDY = "Get img_align_celeba.zip, and set data.root to the folder that holds it or its images."
IMAGE_NAME = re.compile(r"(?:^|/)(\d{6})\.(?:jpe?g|png)$", re.IGNORECASE)
# The folders and archives made by torchvision, the authors' Google Drive and Kaggle.
CONTAINER_NAME = re.compile(
    r"(celeba|celeba-dataset|archive|img|img_align_celeba(_png)?)(\.zip)?", re.IGNORECASE
)
MAX_DEPTH = 4


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image in a folder or a zip file. `version` detects a change without reading the image."""

    location: str
    version: tuple[int, int]
    read: Callable[[], bytes]


def load_celeba(
    root: str | Path,
    cache_dir: str | Path,
    download: bool = True,
    max_per_split: int | None = None,
    resize: str = "lanczos",
) -> ImageSet:
    """Load CelebA's aligned faces, cropped about the centre to 140 × 140 and resized to 64 × 64.

    The official partition splits them by their ids. Part of the data set is enough, if it has some
    training images.

    Arguments:
        root: A folder that holds `img_align_celeba.zip` or its images.
        cache_dir: Where the resized images are stored, so that they are decoded only once.
        download: Whether to download the data set, 1.4 GB, if `root` has no images.
        max_per_split: The most images in each split, lowest ids first. None is all of them.
        resize: The filter: "lanczos", as in the code of the Spread Divergence paper, or "bilinear".

    Returns:
        The three splits, each as memory-mapped bytes (N, 64, 64, 3).
    """
    require_choice("resize", resize, FILTERS)
    preprocessing = f"140x140 centre crop, antialiased {resize} resize to 64x64"
    if max_per_split is not None:
        require_count("max_per_split", max_per_split)
    root = user_path(root)
    with ExitStack() as open_archives:
        found = find_images(root, open_archives)
        if not found and download:
            _download(root)
            found = find_images(root, open_archives)
        if not found:
            raise InputError(f"There are no CelebA images in {root}. {REMEDY}")

        ids = [
            sorted(i for i in found if previous < i <= last)[:max_per_split]
            for previous, last in zip((0, *LAST_IDS), LAST_IDS, strict=False)
        ]
        if not ids[0]:
            raise InputError(f"{root} has no training images, ids up to {LAST_IDS[0]}. {REMEDY}")
        files = [found[i] for split_ids in ids for i in split_ids]
        name = digest([preprocessing, ids, [file.version for file in files]])
        cache = user_path(cache_dir) / f"celeba-{name}.bin"
        decode = partial(_decode, resize=FILTERS[resize])
        pixels, checksum = cached_images(cache, files, decode, (SIDE, SIDE, 3))

    counts = [len(split_ids) for split_ids in ids]
    return ImageSet(
        name="celeba",
        splits=dict(zip(SPLITS, np.split(pixels, np.cumsum(counts[:-1])), strict=True)),
        fingerprint=digest([checksum, counts]),
        preprocessing=preprocessing,
        complete=len(pixels) == LAST_IDS[-1],
        shareable=False,
    )


def _download(root: Path) -> None:
    from torchvision.datasets import CelebA  # it takes seconds, and only a download needs it

    log.info("There are no CelebA images in %s; downloading 1.4 GB.", root)
    try:
        with lock_for(root / "celeba"):
            CelebA(root, download=True)
    except Exception as error:  # gdown, requests and torchvision share no narrower base class
        raise InputError(
            f"CelebA is not in {root}, and its download failed "
            f"(Google Drive's quota often blocks it). {REMEDY}"
        ) from error


def _decode(file: ImageFile, resize: Image.Resampling) -> Pixels:
    try:
        with Image.open(io.BytesIO(file.read())) as image:
            if image.size != ALIGNED_SIZE:
                raise InputError(
                    f"{file.location} is {image.width}x{image.height}, but CelebA's aligned "
                    f"images are 178x218. {REMEDY}"
                )
            face = image.convert("RGB").crop(CENTRE_CROP)
    except (
        OSError,
        SyntaxError,
        zipfile.BadZipFile,
        zlib.error,
        Image.DecompressionBombError,
    ) as e:
        raise InputError(
            f"{file.location} is not a readable image. Replace it or move it away."
        ) from e
    return np.asarray(face.resize((SIDE, SIDE), resize))


def find_images(root: Path, open_archives: ExitStack) -> dict[int, ImageFile]:
    """Return the images by id, from whichever folder or zip file under `root` has the most.

    That way, a half-unpacked folder does not hide the archive beside it.
    """
    listings = (
        _list_folder(path) if path.is_dir() else _list_archive(path, open_archives)
        for path in _containers(root, MAX_DEPTH)
    )
    return max(listings, key=len, default={})


def _containers(path: Path, depth: int) -> Iterator[Path]:
    if path.exists():
        yield path
    if path.is_dir() and depth > 0:
        for child in sorted(c for c in path.iterdir() if CONTAINER_NAME.fullmatch(c.name)):
            yield from _containers(child, depth - 1)


def _list_folder(folder: Path) -> dict[int, ImageFile]:
    images = {}
    for path in sorted(folder.iterdir(), key=str):
        if name := IMAGE_NAME.search(path.name):
            status = path.stat()
            version = (status.st_size, status.st_mtime_ns)
            images[int(name[1])] = ImageFile(str(path), version, path.read_bytes)
    return images


def _list_archive(path: Path, open_archives: ExitStack) -> dict[int, ImageFile]:
    try:
        archive = open_archives.enter_context(zipfile.ZipFile(path))
    except zipfile.BadZipFile as error:
        raise InputError(
            f"{path} is not a whole zip file. Replace it with a whole copy."
        ) from error
    return {
        int(name[1]): ImageFile(
            f"{path}/{member.filename}",
            (member.file_size, member.CRC),
            partial(archive.read, member),
        )
        for member in archive.infolist()
        if (name := IMAGE_NAME.search(member.filename))
    }
