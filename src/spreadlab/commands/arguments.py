"""The options that `spreadlab-sample` and `spreadlab-evaluate` share."""

import argparse
from collections.abc import Callable

from spreadlab.files import user_path
from spreadlab.runs.checks import MAX_SEED

MAX_IMAGES = 100_000


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from {least} to {most}")
        return int(text)

    return number


def add_shared_options(parser: argparse.ArgumentParser, default_seed: str) -> None:
    parser.add_argument("--seed", type=whole_number(0, MAX_SEED), help=f"default: {default_seed}")
    parser.add_argument(
        "--prior", action="store_true", help="draw codes from N(0, I), not the run's fitted sampler"
    )
    parser.add_argument(
        "--data",
        type=user_path,
        metavar="PATH",
        help="where the run's data are now, if they have moved: its data.root or data.path",
    )
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="import and run the classes that the run names, if they are not spreadlab's",
    )
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
