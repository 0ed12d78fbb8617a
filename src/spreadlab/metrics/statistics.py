"""The `.npz` files in which pytorch-fid keeps the mean and covariance of a set's features."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib.format import read_array

from spreadlab.errors import InputError
from spreadlab.metrics.fid import Moments

FEATURES = 2048


def is_statistics(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.is_dir()


def read_statistics(path: Path) -> Moments:
    """Read the file's `mu` and `sigma`. Nothing else in it is read, and nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            mean, covariance = (
                read_array(archive.open(name), allow_pickle=False).astype(float, casting="safe")
                for name in ("mu.npy", "sigma.npy")
            )
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError, MemoryError) as error:
        raise InputError(
            f"{path} does not hold the arrays of numbers mu and sigma. Give a file from "
            "pytorch-fid's --save-stats, or a folder of images."
        ) from error
    if (mean.shape, covariance.shape) != ((FEATURES,), (FEATURES, FEATURES)):
        raise InputError(
            f"{path} has mu {mean.shape} and sigma {covariance.shape}, but FID uses {FEATURES} "
            "features. Save it with pytorch-fid's default --dims."
        )
    if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
        raise InputError(f"{path} holds NaN or infinity. Save it again, from at least 2 images.")
    return mean, covariance
