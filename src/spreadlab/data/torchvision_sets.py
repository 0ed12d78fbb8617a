"""torchvision's data sets of small images, through its own loaders."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from spreadlab.data.binary import binarised_afresh
from spreadlab.data.images import ImageSet, Pixels
from spreadlab.data.mnist import with_validation_split
from spreadlab.errors import ArgumentError, InputError, require_choice
from spreadlab.files import lock_for, user_path

log = logging.getLogger(__name__)

GREY = ("EMNIST", "FashionMNIST", "KMNIST", "MNIST", "QMNIST", "USPS")
COLOUR = ("CIFAR10", "CIFAR100", "STL10", "SVHN")


def load_torchvision(
    name: str, root: str | Path, download: bool = True, binary: bool = False
) -> ImageSet:
    """Load one of torchvision's data sets, with its own size, channels and test split.

    The last twelfth of its training images becomes the validation split.

    Arguments:
        name: CIFAR10, CIFAR100, EMNIST (its balanced part), FashionMNIST, KMNIST, MNIST, QMNIST,
            STL10 (its labelled images), SVHN or USPS.
        root: The folder that torchvision's class takes as its `root`.
        download: Whether to download the files into `root` if they are missing.
        binary: Whether to binarise grey images afresh for each batch, as a belief net needs.

    Returns:
        The three splits, each as bytes (N, H, W, C).
    """
    require_choice("name", name, sorted(GREY + COLOUR))
    if binary and name in COLOUR:
        raise ArgumentError(
            "name", f"is {name}, which is in colour. For binary images, choose {', '.join(GREY)}."
        )
    root = user_path(root)
    training, test = (_pixels(_open(name, root, train, download)) for train in (True, False))
    if name == "EMNIST":  # its files hold each image transposed
        training, test = training.swapaxes(1, 2).copy(), test.swapaxes(1, 2).copy()
    data = ImageSet(name.lower(), with_validation_split(training, test), shareable=True)
    return binarised_afresh(data) if binary else data


def _open(name: str, root: Path, train: bool, download: bool) -> Any:
    """Build torchvision's data set. Only a download writes to `root`, so it may be read-only."""
    problem = f"{name} is not in {root}, or is damaged."
    remedy = f"Set data.root to a folder into which torchvision.datasets.{name} has downloaded it."
    if not (download or root.is_dir()):
        raise InputError(f"{problem} {remedy}")
    from torchvision import datasets  # it takes seconds

    options: dict[str, Any] = {"train": train}
    if name in ("STL10", "SVHN"):
        options = {"split": "train" if train else "test"}
    elif name == "EMNIST":
        options["split"] = "balanced"
    # A bad file or a failed download can raise anything: each format has its own parser.
    try:
        return getattr(datasets, name)(root, **options)
    except Exception as error:
        if not download:
            raise InputError(f"{problem} {remedy}") from error
    log.info("%s Downloading it.", problem)
    try:
        with lock_for(root / name):
            return getattr(datasets, name)(root, download=True, **options)
    except Exception as error:
        raise InputError(f"{problem} Its download failed. {remedy}") from error


def _pixels(dataset: Any) -> Pixels:
    return np.stack([np.atleast_3d(dataset[row][0]) for row in range(len(dataset))])
