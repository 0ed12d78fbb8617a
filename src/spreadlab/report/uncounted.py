"""The runs that a comparison does not count: unfinished ones, and repeats."""

from collections.abc import Sequence
from pathlib import Path

from spreadlab.files import read_mapping
from spreadlab.report.records import Record
from spreadlab.report.sweeps import ABSENT, Settings, Sweep, comparable, describe, naming_keys
from spreadlab.report.tables import Table
from spreadlab.runs.identity import settings_in
from spreadlab.runs.record import CONFIG, flatten

KIND = ("experiment", "scale")


def uncounted_table(folder: Path, sweeps: Sequence[Sweep], unfinished: Sequence[Path]) -> Table:
    def name_of(run: Record) -> str:
        return str(run.path.parent.relative_to(folder).with_name(run.name))

    started = {path: _settings_in(path) for path in unfinished}
    finished = [run for sweep in sweeps for run in sweep.view.records] if started else []
    everyone = [*(run.choices | run.settings for run in finished), *started.values()]
    rows = [
        [str(path.relative_to(folder)), f"Unfinished: {_distinguish(settings, everyone)}"]
        for path, settings in started.items()
    ]
    rows += [
        [name_of(run), f"It has the settings and seed of {name_of(first)}"]
        for sweep in sweeps
        for run, first in sweep.repeats
    ]
    caption = "These runs are in none of the tables."
    if unfinished:
        caption += (
            " An unfinished run may be training, stopped or diverged. If it diverged, its other "
            "seeds flatter that setting."
        )
    return Table("Not counted", caption, ["Run", "Reason"], rows)


def _settings_in(run_dir: Path) -> Settings:
    config = read_mapping(run_dir / CONFIG)
    return config.get("choices", {}) | flatten(settings_in(config))


def _distinguish(own: Settings, everyone: Sequence[Settings]) -> str:
    """Describe an unfinished run by how it differs from others of its experiment and scale.

    Its overrides cannot be used, because only a finished run's record lists them.
    """
    alike = [other for other in everyone if all(other.get(key) == own.get(key) for key in KIND)]
    known = {key: value for other in alike for key, value in other.items()}
    keys = naming_keys([comparable(other, known) for other in alike], [])
    return describe({key: own.get(key, ABSENT) for key in (*KIND, *keys, "seed")})
