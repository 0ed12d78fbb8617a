"""Which runs the report lacks, and one sweep that makes them."""

import json
import logging
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from spreadlab.data.celeba import find_images
from spreadlab.errors import InputError, SpreadlabError
from spreadlab.files import user_path
from spreadlab.report.papers.rows import SCALES, Overrides, Row
from spreadlab.report.records import Record, read_results, read_run
from spreadlab.runs.config import as_dict, compose, quote_paths, quoted
from spreadlab.runs.identity import KEYS_OUTSIDE_IDENTITY, differences, settings_of
from spreadlab.runs.keep import keep
from spreadlab.runs.record import RECORD, RUNS, flatten
from spreadlab.training.history import describe_duration
from spreadlab.training.signals import Interrupted, listening

log = logging.getLogger(__name__)

USUAL_SEEDS = 3
SECONDS_BETWEEN_LOOKS = 10
DAY = 86_400


@dataclass(frozen=True)
class Wanted:
    """A run that the report needs. `overrides` is None if they depend on another missing run."""

    row: Row
    scale: str
    seed: int
    overrides: Overrides | None

    @property
    def arguments(self) -> tuple[str, ...]:
        """The run's command-line arguments, except for the seed."""
        overrides = (self.overrides or {}).items()
        words = (f"{key}={_as_override(value)}" for key, value in overrides)
        return f"experiment={self.row.experiment}", f"scale={self.scale}", *words

    @property
    def description(self) -> str:
        waiting = f" ({self.row.label})" if self.overrides is None else ""
        return " ".join(self.arguments) + waiting

    def is_made_by(self, record: Record) -> bool:
        identity = (record.experiment, record.scale, record.seed)
        return (
            identity == (self.row.experiment, self.scale, self.seed)
            and record.has_overrides(self.overrides)
            and not differences(record.settings, _settings(self.arguments) | {"seed": self.seed})
        )


class Plan:
    """Finds and makes the rows' missing runs. `overrides` must not change any result."""

    def __init__(
        self,
        rows: Sequence[Row],
        scale: str,
        seeds: Sequence[int] | None,
        results: Path,
        overrides: Sequence[str],
    ):
        self.scale, self.seeds, self.results = scale, seeds, results
        self.hydra = [word for word in overrides if word.lstrip("+").startswith("hydra")]
        self.overrides = quote_paths(word for word in overrides if word not in self.hydra)
        for key in map(_key_of, self.overrides):
            if key == "run_dir" or not {key, key.partition(".")[0]} & set(KEYS_OUTSIDE_IDENTITY):
                raise InputError(
                    f"{key} would change the runs, which are then not the report's. Give only "
                    "paths, the logger, the accelerator and the launcher's keys."
                )
        leaders = [row.follows[0] for row in rows if row.follows]
        self.rows = [row for row in dict.fromkeys([*rows, *leaders]) if scale in row.scales]
        if scale == "demo":
            self._leave_out_absent_celeba()

    def missing(self) -> list[Wanted]:
        # A control must not follow a run that is about to be made again.
        records = [record for record in self._kept() if not self._is_outdated_leader(record)]
        wanted = {}
        for row in self.rows:
            for seed in self._seeds_of(row):
                run = Wanted(row, self.scale, seed, row.overrides_in(records, self.scale, seed))
                if not any(map(run.is_made_by, records)):
                    wanted[run.description, seed] = run
        return list(wanted.values())

    def describe(self) -> str:
        """List the missing runs, with one command's seeds on one line, and estimate their time."""
        missing = self.missing()
        seeds: dict[str, list[str]] = {}
        for run in missing:
            seeds.setdefault(run.description, []).append(str(run.seed))
        lines = [f"  {command} seed={','.join(numbers)}" for command, numbers in seeds.items()]
        estimate = _describe_time(missing, self._kept()) if missing else []
        return "\n".join([f"Runs that are missing: {len(missing)}.", *lines, *estimate])

    def _kept(self) -> list[Record]:
        return read_results(self.results) if self.results.exists() else []

    def _is_outdated_leader(self, record: Record) -> bool:
        leaders = [row.follows[0] for row in self.rows if row.follows]
        return any(
            not Wanted(leader, record.scale, record.seed, leader.overrides).is_made_by(record)
            for leader in leaders
            if record.scale == self.scale and leader.runs_in([record])
        )

    def complete(self) -> None:
        """Make the missing runs, in as many sweeps as it takes. Keep each one that finishes."""
        self.results.mkdir(parents=True, exist_ok=True)
        while ready := [run for run in self.missing() if run.overrides is not None]:
            if unfinished := [run for run in ready if not self._keep(run)]:
                try:
                    self._sweep(unfinished)
                finally:
                    outdated = [run for run in unfinished if not self._keep(run)]
                for run in outdated:
                    raise SpreadlabError(
                        f"{RUNS} holds an outdated run of {run.description} seed={run.seed}. "
                        "Move its folder elsewhere, and give the same command again."
                    )

    def _keep(self, run: Wanted) -> bool:
        name = f"{run.row.experiment}-{run.scale}-seed{run.seed}"
        paths = [*RUNS.glob(f"{name}/{RECORD}"), *RUNS.glob(f"{name}-*/{RECORD}")]
        made = [path.parent for path in paths if run.is_made_by(read_run(path))]
        return bool(made and keep(made[0], self.results, run.row.pictures))

    def _keep_finished(self, runs: Sequence[Wanted], paths: Iterable[Path]) -> None:
        """Keep runs during a sweep. Errors wait for `complete`, so that the other jobs go on."""
        for path in paths:
            with suppress(SpreadlabError, OSError):
                record = read_run(path)
                for run in runs:
                    if run.is_made_by(record):
                        self._keep(run)

    def _sweep(self, runs: Sequence[Wanted]) -> None:
        jobs = [[*run.arguments, f"seed={run.seed}", *self._overrides_for(run)] for run in runs]
        received: list[int] = []
        seen = _records_of_runs()
        with tempfile.TemporaryDirectory() as folder:  # Windows cannot reopen a temporary file
            listing = Path(folder) / "jobs.json"
            listing.write_text(json.dumps(jobs))
            listed = f"hydra.sweeper.jobs_file={quoted(str(listing))}"
            sweep = subprocess.Popen([sys.executable, "-m", "spreadlab", "-m", listed, *self.hydra])

            def pass_on(number: int, _frame: object) -> None:
                received.append(number)
                sweep.terminate()

            with listening(pass_on):
                while sweep.poll() is None:  # so that a kill loses no finished run's record
                    fresh = _records_of_runs() - seen
                    self._keep_finished(runs, fresh)
                    seen |= fresh
                    with suppress(subprocess.TimeoutExpired):
                        sweep.wait(SECONDS_BETWEEN_LOOKS)
        if received:
            raise Interrupted("Stopped. Give the same command again to resume.")
        if sweep.returncode:
            raise SpreadlabError("Not every run finished. Those that did have been kept.")

    def _overrides_for(self, run: Wanted) -> list[str]:
        """Select the overrides that the run has a key for. ICA, say, has no data.root."""
        keys = _keys(run.arguments)
        return [*(word for word in self.overrides if _key_of(word) in keys), *run.row.options]

    def _seeds_of(self, row: Row) -> Sequence[int]:
        counts = {"paper": row.paper_seeds, "medium": 1, "small": USUAL_SEEDS, "demo": 1}
        return (self.seeds or range(counts[self.scale]))[: row.max_seeds]

    def _leave_out_absent_celeba(self) -> None:
        faces = [row for row in self.rows if row.experiment.startswith("celeba")]
        roots = [word for word in self.overrides if _key_of(word) == "data.root"]
        root = user_path(compose(["experiment=celeba_vae", *roots]).data.root)
        with ExitStack() as open_archives:
            if faces and not find_images(root, open_archives):
                log.warning("Leaving out CelebA: there are no images in %s.", root)
                self.rows = [row for row in self.rows if row not in faces]


def _describe_time(missing: Sequence[Wanted], records: Sequence[Record]) -> list[str]:
    """Estimate the runs' time from the most similar kept runs, and say what that rests on."""
    scale, seconds, guides, unknown = missing[0].scale, 0.0, [], Counter[str]()
    for (experiment, arguments), count in Counter(
        (r.row.experiment, r.arguments) for r in missing
    ).items():
        if not (alike := [record for record in records if record.experiment == experiment]):
            unknown[experiment] += count
            continue
        settings = _settings(arguments)
        guide = min(alike, key=lambda r: (r.scale != scale, len(differences(r.settings, settings))))
        guides += count * [guide]
        longer = _work(flatten(settings), guide) / _work(guide.settings, guide)
        wall = guide.wall_seconds
        seconds += count * (longer * (wall["first_stage"] + wall["training"]) + wall["evaluation"])
    smaller = SCALES[SCALES.index(scale) + 1 :]
    lines, borrowed = [], sorted({guide.experiment for guide in guides if guide.scale in smaller})
    if guides:
        [(hardware, _)] = Counter(guide.hardware for guide in guides).most_common(1)
        lines.append(
            f"One after another, {len(guides)} of them should take "
            f"{'at least' if borrowed else 'about'} {describe_duration(seconds)} on {hardware}. "
            "That rests on the time of a step in similar kept runs, most of them made there."
        )
    if borrowed:
        lines.append(
            "These were kept only at a smaller scale, whose networks and scoring can cost far "
            f"less: {', '.join(borrowed)}."
        )
    if unknown:
        names = ", ".join(f"{experiment} ({count})" for experiment, count in unknown.items())
        lines.append(f"With no kept run to go by, there is no estimate for {names}.")
    if seconds > DAY:
        short = "small" if "small" in smaller else "demo"
        lines.append(f"That is over a day. SCALE={short}, or --scale {short}, is far shorter.")
    return lines


def _work(settings: dict[str, Any], guide: Record) -> float:
    """Count the images or points that a run's steps take in. Without steps, every run is alike."""
    if "schedule.epochs" not in settings:
        return settings.get("iterations", 1) * settings.get("data.points", 1)
    steps = settings["schedule.steps_per_epoch"]
    images = steps * settings["schedule.batch_size"] if steps else guide.train_images or 1
    return images * (settings.get("first_stage.epochs", 0) + settings["schedule.epochs"])


def _records_of_runs() -> set[Path]:
    return set(RUNS.glob(f"*/{RECORD}"))


@cache
def _settings(arguments: tuple[str, ...]) -> dict[str, Any]:
    return settings_of(compose(arguments))


@cache
def _keys(arguments: tuple[str, ...]) -> set[str]:
    cfg = compose(arguments)
    return {*flatten(as_dict(cfg)), *cfg.choices}


def _key_of(word: str) -> str:
    return word.partition("=")[0]


def _as_override(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
