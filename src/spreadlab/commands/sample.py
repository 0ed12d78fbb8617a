"""Draw images from a run: a grid, single files, interpolations or reconstructions."""

import argparse

from spreadlab.commands.arguments import MAX_IMAGES, add_shared_options, whole_number
from spreadlab.commands.errors import reporting_errors
from spreadlab.files import user_path

COUNTS = {"grid": 64, "files": 64, "interpolations": 8, "reconstructions": 32}


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="spreadlab-sample", description=__doc__)
    parser.add_argument("run_dir", type=user_path, metavar="RUN_DIR")
    parser.add_argument("--kind", choices=COUNTS, default="grid", help="default: grid")
    parser.add_argument(
        "-n",
        "--count",
        type=whole_number(1, MAX_IMAGES),
        help="images, or rows of interpolations; default: 64, 8 rows, or 32 reconstructions",
    )
    parser.add_argument(
        "-o",
        "--out",
        type=user_path,
        help="a .png file, or for --kind files a new or empty folder; "
        "default: here, named after the run, the kind and the seed",
    )
    parser.add_argument(
        "--steps", type=whole_number(2, 64), default=10, help="images in a row of interpolations"
    )
    parser.add_argument(
        "--images",
        type=user_path,
        metavar="DIR",
        help="the pictures to reconstruct; default: the run's test split",
    )
    add_shared_options(parser, default_seed="0")
    parser.set_defaults(seed=0)
    return parser


def main(argv: list[str] | None = None) -> None:
    request = parser().parse_args(argv)
    request.count = request.count or COUNTS[request.kind]
    with reporting_errors("Interrupted."):
        # Imported late, so that --help does not wait seconds for it.
        from spreadlab.runs.sampling import Drawing

        print(Drawing(**vars(request)).save())
