"""Finding each arm's runs among the records, and keeping scales and protocols apart."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spreadlab.errors import InputError
from spreadlab.report.records import SCALES, Record

Overrides = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Arm:
    """One setting of a comparison: an experiment and its overrides, run with several seeds.

    `follows` gives further overrides from another arm's finished run of the same scale and seed.
    `pictures` are those of its runs that the report shows, and so the only ones that are kept.
    """

    label: str
    experiment: str
    overrides: Overrides = field(default_factory=dict)
    follows: tuple["Arm", Callable[[Record], Overrides]] | None = None
    scales: Sequence[str] = SCALES
    paper_seeds: int = 3
    pictures: Sequence[str] = ()

    def overrides_in(self, records: Sequence[Record], scale: str, seed: int) -> Overrides | None:
        """None until the run that it follows has been kept."""
        if not self.follows:
            return self.overrides
        leader, derive = self.follows
        found = [r for r in leader.runs_in(records) if (r.scale, r.seed) == (scale, seed)]
        return {**self.overrides, **derive(found[0])} if found else None

    def runs_in(self, records: Sequence[Record]) -> list[Record]:
        return [
            record
            for record in records
            if record.experiment == self.experiment
            and (wanted := self.overrides_in(records, record.scale, record.seed)) is not None
            and has_overrides(record, wanted)
        ]


def has_overrides(record: Record, wanted: Overrides) -> bool:
    """A record does not list an override that equals its scale's default."""
    values = record.settings | record.overrides
    return record.overrides.keys() <= wanted.keys() and all(
        values.get(key) == value for key, value in wanted.items()
    )


@dataclass(frozen=True)
class View:
    """Runs that may be compared: of one scale and one protocol, by arm and seed."""

    scale: str
    protocol: str
    runs: dict[Arm, dict[int, Record]] = field(default_factory=dict)

    def values(self, arm: Arm, metric: str) -> dict[int, float]:
        runs = sorted(self.runs.get(arm, {}).items())
        return {seed: run.metrics[metric] for seed, run in runs if metric in run.metrics}

    @property
    def scale_note(self) -> str:
        reduced = self.scale in ("small", "demo") or "a subset of" in self.protocol
        warning = " These are reduced runs, not a reproduction of the paper's." if reduced else ""
        return f"Scale: {self.scale}.{warning}"


def views_of(arms: Iterable[Arm], records: Sequence[Record]) -> list[View]:
    """The largest scale first, and within it the protocol with the most runs."""
    views: dict[tuple[str, str], View] = {}
    for arm in arms:
        for record in arm.runs_in(records):
            key = (record.scale, record.protocol)
            runs = views.setdefault(key, View(*key)).runs.setdefault(arm, {})
            if runs.setdefault(record.seed, record) is not record:
                raise InputError(
                    f"{runs[record.seed].path} and {record.path} are the same run. Delete one."
                )
    return sorted(
        (view for view in views.values() if view.scale in SCALES),
        key=lambda view: (SCALES.index(view.scale), -sum(map(len, view.runs.values()))),
    )
