"""Run whatever the report lacks, keep the records, and write the report: `make tables`."""

import argparse
import re
from pathlib import Path

from spreadlab.commands.arguments import whole_number
from spreadlab.commands.errors import reporting_errors
from spreadlab.errors import InputError
from spreadlab.files import user_path
from spreadlab.report.papers.claims import CLAIMS_ROWS
from spreadlab.report.papers.rows import GPU_CHECK, ITEMS, SCALES
from spreadlab.runs.checks import MAX_SEED

RESULTS, DEMO_RESULTS = Path("results"), Path("runs/demo-results")
ROWS = ITEMS | {"claims": CLAIMS_ROWS}


def seed_list(text: str) -> list[int]:
    return sorted({whole_number(0, MAX_SEED)(word) for word in re.findall(r"[^\s,]+", text)})


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="spreadlab-tables", description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        metavar="ITEM | KEY=VALUE",
        help=f"any of {', '.join(ROWS)} (default: all); and overrides that change no result, "
        "such as data.root=DIR or hydra.launcher.partition=gpu",
    )
    parser.add_argument("--scale", choices=SCALES, default="paper")
    parser.add_argument(
        "--seeds",
        type=seed_list,
        help="such as 0,1,2; default: three, the paper's 10 and 50 for ICA, "
        "and one at the scales medium and demo",
    )
    parser.add_argument("--launcher", help="local or slurm; default: one run after another")
    parser.add_argument(
        "--results", type=user_path, help=f"default: {RESULTS}, or {DEMO_RESULTS} for a demo"
    )
    parser.add_argument("--dry-run", action="store_true", help="only list the missing runs")
    return parser


def main(argv: list[str] | None = None) -> None:
    request = parser().parse_intermixed_args(argv)
    with reporting_errors():
        results = request.results or (DEMO_RESULTS if request.scale == "demo" else RESULTS)
        if request.scale == "demo" and results.resolve() == RESULTS.resolve():
            raise InputError(f"A demo never goes into {RESULTS}. Choose another folder.")
        names = [word for word in request.words if "=" not in word] or list(ROWS)
        lists = ROWS | {"gpu-check": GPU_CHECK}
        for name in set(names) - lists.keys():
            raise InputError(f"There is no item {name}. Choose from: {', '.join(lists)}.")
        overrides = [word for word in request.words if "=" in word]
        overrides += [f"hydra/launcher={request.launcher}"] if request.launcher else []
        # Imported late, so that --help and the errors above do not wait for them.
        from spreadlab.report.papers.missing_runs import Plan
        from spreadlab.report.writing import write_report

        rows = [row for name in names for row in lists[name]]
        plan = Plan(rows, request.scale, request.seeds, results, overrides)
        print(plan.describe(), flush=True)
        if not request.dry_run:
            plan.complete()
            print("Report:", write_report(results) / "README.md")


if __name__ == "__main__":
    main()
