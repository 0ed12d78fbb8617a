"""Run whatever the report lacks, keep the records, and write the report: `make tables`."""

import argparse
import re
from pathlib import Path

from spreadlab.commands.arguments import user_path, whole_number
from spreadlab.commands.errors import reporting_errors
from spreadlab.errors import InputError
from spreadlab.report.arms import GPU_CHECK
from spreadlab.report.missing_runs import Plan, Wanted
from spreadlab.report.records import SCALES
from spreadlab.report.writing import ITEMS, write_report
from spreadlab.runs.checks import MAX_SEED

RESULTS, DEMO_RESULTS = Path("results"), Path("runs/demo-results")


def seed_list(text: str) -> list[int]:
    return sorted({whole_number(0, MAX_SEED)(word) for word in re.findall(r"[^\s,]+", text)})


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="spreadlab-tables", description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        metavar="ITEM | KEY=VALUE",
        help=f"any of {', '.join(ITEMS)} (default: all); and overrides that change no result, "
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
        names = [word for word in request.words if "=" not in word] or list(ITEMS)
        lists = {name: item.arms for name, item in ITEMS.items()} | {"gpu-check": GPU_CHECK}
        for name in set(names) - lists.keys():
            raise InputError(f"There is no item {name}. Choose from: {', '.join(lists)}.")
        overrides = [word for word in request.words if "=" in word]
        overrides += [f"hydra/launcher={request.launcher}"] if request.launcher else []
        arms = [arm for name in names for arm in lists[name]]
        plan = Plan(arms, request.scale, request.seeds, results, overrides)
        _announce(plan.missing())
        if not request.dry_run:
            plan.complete()
            print("Report:", write_report(results) / "README.md")


def _announce(missing: list[Wanted]) -> None:
    seeds: dict[str, list[str]] = {}
    for run in missing:
        seeds.setdefault(run.description, []).append(str(run.seed))
    lines = [f"  {description} seed={','.join(numbers)}" for description, numbers in seeds.items()]
    print(f"Runs that are missing: {len(missing)}.", *lines, sep="\n", flush=True)


if __name__ == "__main__":
    main()
