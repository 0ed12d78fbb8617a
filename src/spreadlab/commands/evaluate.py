"""Score a run, or a folder of images, by FID, KID, precision, recall and the DINO distance.

With no options, a run is scored as its own record was, and two folders as pytorch-fid scores them.
Either side can also be images in a .npy or .npz file, or pytorch-fid's statistics. The result is
printed as JSON.
"""

import argparse
import json
import sys

from spreadlab.commands.arguments import MAX_IMAGES, add_shared_options, whole_number
from spreadlab.commands.errors import reporting_errors
from spreadlab.files import user_path


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="spreadlab-evaluate", description=__doc__)
    count = whole_number(2, MAX_IMAGES)
    parser.add_argument("source", type=user_path, metavar="RUN_DIR_OR_FOLDER")
    parser.add_argument(
        "--reference",
        type=user_path,
        help="the real images: a folder, a .npy or .npz file, mnist, celeba, or a run whose data "
        "to use; default: the data of the run that is scored",
    )
    parser.add_argument(
        "--split", choices=("train", "validation", "test"), help="default: the run's, or test"
    )
    parser.add_argument(
        "--samples",
        type=count,
        help="default: the run's; all of a folder, or 10,000 if its images are resized",
    )
    parser.add_argument("--references", type=count, help="default: the run's, or all")
    parser.add_argument(
        "--size",
        type=whole_number(8, 512),
        help="crop and resize both sides' images to this side; default: leave them as they are",
    )
    parser.add_argument(
        "--weights",
        type=user_path,
        help="the Inception weights; default: $SPREADLAB_FID_WEIGHTS, or the official download",
    )
    parser.add_argument(
        "--dino",
        metavar="MODEL",
        help="DINOv2's name on Hugging Face, its folder, or none; "
        "default: the run's, or facebook/dinov2-small",
    )
    parser.add_argument(
        "--dino-size", type=whole_number(14, 518), help="default: the run's, or 112"
    )
    add_shared_options(parser, default_seed="the run's, or 0")
    return parser


def main(argv: list[str] | None = None) -> None:
    request = parser().parse_args(argv)
    with reporting_errors("Interrupted.", progress=sys.stderr):
        # Imported late, so that --help does not wait seconds for it.
        from spreadlab.runs.scoring import score

        print(json.dumps(score(**vars(request)), indent=2))
