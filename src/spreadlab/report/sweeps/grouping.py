"""Grouping runs into comparable sweeps, and finding the settings in which their rows differ."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from spreadlab.errors import is_number
from spreadlab.files import read_mapping
from spreadlab.report.records import Record
from spreadlab.report.scores import frame_of
from spreadlab.runs.identity import settings_in
from spreadlab.runs.migrations import migrate_settings
from spreadlab.runs.record import CONFIG, flatten

Settings = Mapping[str, Any]

ABSENT = "n/a"  # a setting of a part that this row does not have
DEFAULT = "default"  # a group's file, where a kept record does not name it
# Data are identified by their fingerprint, so moving a folder does not split a row's seeds.
NOT_COMPARED = ("seed", "data.path", "logger")
# Runs that differ in these were not meant to be compared, and have no score in common.
SEPARATING = ("family", "fid.split", "fid.samples", "fid.references", "likelihood.samples")
MAX_KEYS_IN_LABEL = 4


@dataclass(frozen=True, eq=False)
class Row:
    """Runs that differ only in their seed."""

    records: list[Record]  # lowest seed first
    settings: Settings
    swept: Settings  # those that tell the rows apart, under the same keys in each
    named: Settings  # those in its label: if many are swept, only the ones that its command changed

    @property
    def label(self) -> str:
        return describe(self.named) or "the default settings"


@dataclass(frozen=True)
class Sweep:
    """The rows that one table compares."""

    rows: list[Row]
    repeats: list[tuple[Record, Record]]  # a run that is not counted, and the one that it repeats

    @cached_property
    def runs(self) -> pd.DataFrame:
        return frame_of({row: row.records for row in self.rows})

    @property
    def keys(self) -> list[str]:
        return list(self.rows[0].swept)

    @property
    def shared(self) -> Settings:
        """The overrides that every row has in common."""
        changed = {k: value for run in self.runs["record"] for k, value in run.overrides.items()}
        return {key: value for key, value in sorted(changed.items()) if key not in self.keys}

    def differing(self, sections: Iterable[str]) -> list[str]:
        """Those of `sections`, such as "spread" or "model.alpha", in which the rows differ."""
        keys = _differing_keys([row.settings for row in self.rows])
        return [name for name in sections if any(f"{key}.".startswith(f"{name}.") for key in keys)]


def sweeps_of(records: Sequence[Record]) -> list[Sweep]:
    """Group runs into a sweep for each scale, data set and way of scoring, the largest first."""
    kinds = [(r.scale, r.data, *(as_text(r.settings.get(k)) for k in SEPARATING)) for r in records]
    runs = pd.DataFrame({"record": records, "kind": kinds})
    sweeps = [_sweep_of(list(group)) for _, group in runs.groupby("kind")["record"]]
    return sorted(sweeps, key=lambda sweep: -len(sweep.rows))


def describe_unfinished(run_dirs: Sequence[Path], records: Sequence[Record]) -> list[str]:
    """Describe each unfinished run by how it differs from others of its experiment and scale.

    Its overrides cannot be used, because only a finished run's record lists them.
    """
    configs = [read_mapping(run_dir / CONFIG) for run_dir in run_dirs]
    started = [config.get("choices", {}) | flatten(settings_in(config)) for config in configs]
    everyone = [*(run.choices | run.settings for run in records if started), *started]
    kind, texts = ("experiment", "scale"), []
    for own in started:
        alike = [other for other in everyone if all(other.get(key) == own.get(key) for key in kind)]
        keys = _naming_keys(_comparable(alike), [])
        texts.append(describe({key: own.get(key, ABSENT) for key in (*kind, *keys, "seed")}))
    return texts


def _sweep_of(records: Sequence[Record]) -> Sweep:
    groups, repeats = _group_seeds(records)
    typed = sorted({key for run in records for key in run.overrides} - set(NOT_COMPARED))
    parts = sorted(set(typed).difference(*(run.settings for run in records)))  # config groups
    values = [{part: _file_of(runs[0], part) for part in parts} | dict(own) for own, runs in groups]
    keys, rows = _naming_keys(values, ["experiment", *typed]), []
    for (settings, runs), own in zip(groups, values, strict=True):
        swept = {key: own.get(key, ABSENT) for key in keys}
        left_alone = set(typed) - runs[0].overrides.keys() if len(keys) > MAX_KEYS_IN_LABEL else ()
        named = {key: value for key, value in swept.items() if key not in left_alone}
        rows.append(Row(sorted(runs, key=lambda run: run.seed), settings, swept, named))
    return Sweep(sorted(rows, key=lambda row: [*map(_order, row.swept.values())]), repeats)


def _group_seeds(
    records: Sequence[Record],
) -> tuple[list[tuple[Settings, list[Record]]], list[tuple[Record, Record]]]:
    """Group runs with equal settings into rows by seed. Return the rows and the duplicate runs.

    A seed that appears again with a different scoring protocol starts a new row.
    """
    rows: list[tuple[Settings, dict[int, Record]]] = []
    repeats = []
    for run, own in zip(records, _comparable([run.settings for run in records]), strict=True):
        for by_seed in (by_seed for settings, by_seed in rows if settings == own):
            if (first := by_seed.setdefault(run.seed, run)) is run:
                break
            if first.protocols == run.protocols:
                repeats.append((run, first))
                break
        else:
            rows.append((own, {run.seed: run}))
    return [(settings, list(by_seed.values())) for settings, by_seed in rows], repeats


def _comparable(everyone: Sequence[Settings]) -> list[Settings]:
    """Prepare settings for comparison: drop `NOT_COMPARED`, and fill in keys that a run predates.

    Such a key gets the value that reproduces the old behaviour.
    """
    known = {key: value for settings in everyone for key, value in settings.items()}
    complete = (migrate_settings(dict(settings), known) for settings in everyone)
    return [{key: own[key] for key in own if key not in NOT_COMPARED} for own in complete]


def _naming_keys(rows: Sequence[Settings], typed: Sequence[str]) -> list[str]:
    """Return the `typed` keys that differ, and any others that are needed to tell the rows apart.

    That leaves out a setting which only follows from a typed one, as a noise's class does.
    """

    def distinct(keys: Sequence[str]) -> int:
        return len({tuple(as_text(row.get(key, ABSENT)) for key in keys) for row in rows})

    differing = _differing_keys(rows)
    keys = [key for key in typed if key in differing]
    for key in differing:
        if distinct([*keys, key]) > distinct(keys):
            keys.append(key)
    return keys


def _differing_keys(rows: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return [k for k in keys if any(row.get(k, ABSENT) != rows[0].get(k, ABSENT) for row in rows)]


def describe(settings: Settings) -> str:
    """Format settings as a row's label, leaving out those that are absent.

    >>> describe({"spread": "laplace", "model.hidden": [8, 8], "map.c": ABSENT, "data.size": 1.0})
    'spread=laplace, model.hidden=[8,8], data.size=1'
    """
    return ", ".join(f"{key}={as_text(v)}" for key, v in settings.items() if v is not ABSENT)


def as_text(value: object) -> str:
    """Format a value as it would be typed on the command line."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
    )


def _file_of(run: Record, group: str) -> Any:
    return run.overrides.get(group, run.choices.get(group, DEFAULT))


def _order(value: Any) -> tuple[bool, float, str]:
    return (False, value, "") if is_number(value) else (True, 0, as_text(value))
