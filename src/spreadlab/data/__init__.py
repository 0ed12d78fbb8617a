"""Image data sets: one file per source, each returning an `ImageSet`."""

from spreadlab.data.array import load_array
from spreadlab.data.celeba import load_celeba
from spreadlab.data.folder import load_folder
from spreadlab.data.images import ImageSet
from spreadlab.data.mnist import load_mnist
from spreadlab.data.torchvision_sets import load_torchvision

__all__ = ["ImageSet", "load_array", "load_celeba", "load_folder", "load_mnist", "load_torchvision"]
