"""Writing a report beside the records that it is made from."""

import re
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from spreadlab.errors import InputError
from spreadlab.files import atomic_write
from spreadlab.report.drawing import Drawing, as_png
from spreadlab.report.papers.claims import CLAIMS, CLAIMS_ROWS
from spreadlab.report.papers.pages import PAGES, page_files
from spreadlab.report.papers.rows import ITEMS, SCALES
from spreadlab.report.papers.verdicts import TITLE, claim_files, judge, opening
from spreadlab.report.records import UNREADABLE, read_results, run_directories
from spreadlab.report.sweeps.page import compare
from spreadlab.report.tables import markdown
from spreadlab.runs.record import RECORD

REPORT = "report"
SIGNATURE = "`spreadlab-report` writes this folder from the records beside it."
# Every name that either kind of report can write. Any other file in its folder is a person's.
OWN_FILE = re.compile(
    rf"({'|'.join(ITEMS)}|claims|others|comparison)(\.(md|csv|tex)|-({'|'.join(SCALES)}|\d+-\d+)\.png)"
)


def write_report(results: Path) -> Path:
    """Write the papers' tables, figures and verdicts into `results/report`, and return that."""
    folder, records = _folder_for(results), read_results(results)
    shown = {run for row in chain(CLAIMS_ROWS, *ITEMS.values()) for run in row.runs_in(records)}
    others, files = compare("others", results, [run for run in records if run not in shown])
    findings = {number: judge(claim, records) for number, claim in enumerate(CLAIMS, start=1)}
    files |= claim_files(findings)
    links = [f"- [{TITLE}](claims.md)"]
    for name, page in PAGES.items():
        files |= page_files(name, records)
        is_run = any(row.runs_in(records) for row in ITEMS[name])
        links.append(f"- [{markdown(page.title)}]({name}.md){'' if is_run else ': no runs yet'}")
    others = (
        f"# Other runs\n\nThe kept runs that belong to no other table.\n\n{others or 'None.'}\n"
    )
    index = [
        "# Report",
        "",
        "## Do the papers reproduce?",
        "",
        opening(findings),
        "",
        "## Pages",
        "",
    ]
    index += [*links, "- [Other runs](others.md)", "", SIGNATURE, ""]
    return _replace(folder, files | {"others.md": others, "README.md": "\n".join(index)})


def write_comparison(runs: Path) -> Path:
    """Write a comparison of all the runs in that folder into `runs/report`, and return that."""
    unreadable: list[Path] = []
    folder, records = _folder_for(runs), read_results(runs, unreadable)
    unfinished = [path for path in run_directories(runs) if not (path / RECORD).exists()]
    if not records:
        waiting = f" Unfinished runs: {len(unfinished)}." if unfinished else ""
        skipped = f" {unreadable[0]} cannot be read. {UNREADABLE}." if unreadable else ""
        raise InputError(f"{runs} holds no finished run to compare.{waiting}{skipped}")
    page, files = compare("comparison", runs, records, unfinished, unreadable)
    readme = f"# Comparison of runs\n\n{page}\n\n---\n\n{SIGNATURE}\n"
    return _replace(folder, files | {"README.md": readme})


def _folder_for(results: Path) -> Path:
    folder, readme = results / REPORT, results / REPORT / "README.md"
    if any(folder.glob("[!.]*")) and not (
        readme.exists() and SIGNATURE.encode() in readme.read_bytes()
    ):
        raise InputError(f"{folder} holds files that are not a report's. Move them elsewhere.")
    return folder


def _replace(folder: Path, files: Mapping[str, str | Drawing]) -> Path:
    """Write the files and remove outdated ones. A bad record raises its error before any write."""
    contents = {name: x.encode() if isinstance(x, str) else as_png(x) for name, x in files.items()}
    folder.mkdir(exist_ok=True)
    for name in sorted(files):  # the README first, which marks the folder as a report
        with atomic_write(folder / name) as file:
            file.write(contents[name])
    for path in list(folder.iterdir()):
        if OWN_FILE.fullmatch(path.name) and path.name not in files:
            path.unlink()
    return folder
