"""Copy finished runs into `results/`: the record, a thinned history and the shareable pictures."""

import argparse
import math
import shutil
import sys
from pathlib import Path

from spreadlab.errors import SpreadlabError
from spreadlab.files import write_text
from spreadlab.runs.history import HISTORY
from spreadlab.runs.record import RECORD, read_record

MAX_ROWS = 100


def keep(run_dir: Path, results: Path) -> Path:
    record = read_record(run_dir)
    header, *rows = (run_dir / HISTORY).read_text().splitlines(keepends=True)
    thinned = rows[:: -math.ceil(len(rows) / MAX_ROWS)][::-1]  # counted from the last, to keep it
    target = results / run_dir.resolve().name
    target.mkdir(parents=True, exist_ok=True)
    write_text(target / HISTORY, "".join([header, *thinned]))
    for name in (*record["pictures"], RECORD):
        shutil.copyfile(run_dir / Path(name).name, target / Path(name).name)
    return target


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m spreadlab.runs.keep", description=__doc__)
    parser.add_argument("run_dirs", nargs="+", type=Path, metavar="RUN_DIR")
    parser.add_argument("--results", type=Path, default=Path("results"))
    arguments = parser.parse_args()
    try:
        for run_dir in arguments.run_dirs:
            print(keep(run_dir, arguments.results))
    except (SpreadlabError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
