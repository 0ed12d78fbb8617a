"""Compare the runs in a folder, or write the papers' tables from kept records."""

import argparse
from pathlib import Path

from spreadlab.commands.errors import reporting_errors
from spreadlab.files import user_path


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="spreadlab-report", description=__doc__)
    parser.add_argument(
        "folder",
        nargs="?",
        type=user_path,
        default=Path("results"),
        help="run directories or kept records, beside which report/ is written; default: results",
    )
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument(
        "--compare",
        action="store_true",
        help="rank the runs by the settings that differ; the default for run directories",
    )
    kind.add_argument(
        "--papers",
        action="store_true",
        help="write the papers' tables, figures and verdicts; the default for kept records",
    )
    request = parser.parse_args(argv)
    with reporting_errors("Interrupted."):
        # Imported late, so that --help does not wait for them.
        from spreadlab.report.records import run_directories
        from spreadlab.report.writing import write_comparison, write_report

        folder = request.folder
        is_kept = any(folder.glob("*/*result.json")) and not run_directories(folder)
        papers = request.papers or (is_kept and not request.compare)
        print((write_report if papers else write_comparison)(folder) / "README.md")


if __name__ == "__main__":
    main()
