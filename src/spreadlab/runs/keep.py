"""Copy finished runs into `results/`: the record, a thinned history and the shareable pictures."""

import argparse
import math
import shutil
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from spreadlab.errors import InputError, SpreadlabError
from spreadlab.files import write_text
from spreadlab.runs.identity import run_name
from spreadlab.runs.record import RECORD, file_beside, read_record
from spreadlab.training.history import HISTORY

MAX_ROWS = 100


def keep(run_dir: Path, results: Path, pictures: Collection[str] | None = None) -> Path:
    """Write `results/<experiment>/<run>.result.json` with the other files beside it.

    `pictures` names the ones to copy; by default, all that may be shared. Returns the kept record.
    """
    record = read_record(run_dir / RECORD)
    name = run_name(record["experiment"], record["scale"], record["seed"], record["overrides"])
    kept = results / Path(name).name / RECORD  # replace a copy that was kept as a folder
    if not kept.exists():
        kept = results / Path(record["experiment"]).name / f"{Path(name).name}.{RECORD}"
    shown = [name for name in record["pictures"] if pictures is None or name in pictures]
    for path in (run_dir / Path(name).name for name in (*shown, HISTORY)):
        if path.is_symlink():
            raise InputError(f"{path} is a link, so it is not the run's own file. Restore that.")
    if kept.exists() and _data_of(read_record(kept)) != _data_of(record):
        raise InputError(f"{kept} has the same settings and other data. Choose other --results.")
    header, *rows = (run_dir / HISTORY).read_text().splitlines(keepends=True)
    thinned = rows[:: -math.ceil(len(rows) / MAX_ROWS)][::-1]  # counted from the last, to keep it
    kept.parent.mkdir(parents=True, exist_ok=True)
    write_text(file_beside(kept, HISTORY), "".join([header, *thinned]))
    for name in (*shown, RECORD):
        shutil.copyfile(run_dir / Path(name).name, file_beside(kept, Path(name).name))
    return kept


def _data_of(record: dict[str, Any]) -> str | None:
    return record["provenance"]["data"].get("fingerprint")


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
