"""Write the sample of MNIST that ships in the package: python scripts/make_mnist_sample.py ROOT"""

import sys
from pathlib import Path

import numpy as np

from spreadlab.data import load_mnist
from spreadlab.data.images import fixed_subset

TARGET = Path(__file__).parent.parent / "src" / "spreadlab" / "data" / "mnist_sample.npz"

if __name__ == "__main__":
    splits = load_mnist(sys.argv[1]).splits
    np.savez_compressed(
        TARGET,
        train=fixed_subset(splits["train"], 4000),
        validation=fixed_subset(splits["validation"], 500),
        test=fixed_subset(splits["test"], 500),
    )
