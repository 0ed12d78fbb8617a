"""Write the tables, figures and verdicts from the records in a folder. It trains nothing."""

import argparse
from pathlib import Path

from spreadlab.commands.arguments import user_path
from spreadlab.commands.errors import reporting_errors


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="spreadlab-report", description=__doc__)
    parser.add_argument(
        "results",
        nargs="?",
        type=user_path,
        default=Path("results"),
        help="the kept runs, beside which report/ is written; default: results",
    )
    results = parser.parse_args(argv).results
    with reporting_errors("Interrupted."):
        from spreadlab.report.writing import write_report  # --help need not wait for this

        print(write_report(results) / "README.md")


if __name__ == "__main__":
    main()
