"""Which metrics and curves can rank the rows of a sweep, and which row leads."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from spreadlab.report.records import Record
from spreadlab.report.scores import scores
from spreadlab.report.sweeps.grouping import Row, Sweep
from spreadlab.report.tables import ARROWS, HIGHER, LOWER

SAME_SPREAD = ("spread", "map", "objective")
SAME_BOUND = ("model.alpha", "model.groups", "model.group_size", "estimator")
SAME_ANNEALING = ("schedule.alpha_start", "schedule.alpha_epochs", "schedule.alpha_shape")
SAME_VALIDATION = ("schedule.validation_images", "schedule.curve_images")


@dataclass(frozen=True)
class Score:
    """A metric or a curve. `better` is `LOWER` or `HIGHER`, or 0 if it only describes a run.

    Two runs' values are comparable only if the runs agree in the settings that `alike` lists.
    """

    name: str
    better: int
    decimals: int = 2
    alike: Sequence[str] = ()

    @property
    def heading(self) -> str:
        return self.name + ARROWS[self.better]

    def can_rank(self, sweep: Sweep) -> bool:
        """Whether it has a direction, and at least two rows have it."""
        return bool(self.better) and scores(sweep.runs, self.name).mean().count() > 1

    def is_on_test_split(self, sweep: Sweep) -> bool:
        is_nets = self.name in ("log_likelihood", "test_bound")
        return is_nets or sweep.rows[0].settings.get("fid.split") == "test"

    def obstacle(self, sweep: Sweep) -> str | None:
        """Return the reason why this score cannot rank the sweep's rows, or None if it can."""
        if differing := sweep.differing(self.alike):
            return f"they differ in {', '.join(differing)}"
        if "spread" in self.alike and any(map(_learns_its_spread, sweep.runs["record"])):
            return "each learns a spread of its own"
        return None


SAMPLE_SCORES = [
    Score("fid", LOWER, 1),
    Score("dino", LOWER, 1),
    Score("kid", LOWER, 4),
    Score("precision", HIGHER),
    Score("recall", HIGHER),
]
# In the order in which they are preferred for ranking: validation data before test data.
METRICS = [
    *SAMPLE_SCORES,
    *(Score(f"{score.name}_prior", score.better, score.decimals) for score in SAMPLE_SCORES),
    Score("spread_bound", HIGHER, alike=SAME_SPREAD),
    Score("loss", LOWER, alike=SAME_SPREAD),
    Score("reconstruction_mse", LOWER, 5),
    Score("validation_log_likelihood", HIGHER, alike=("likelihood.validation_images",)),
    Score("validation_bound", HIGHER, alike=SAME_BOUND),
    Score("log_likelihood", HIGHER),
    Score("test_bound", HIGHER, alike=SAME_BOUND),
    Score("relative_error", LOWER, 4),
    Score("amari_distance", LOWER, 5),
    Score("sharpness", 0, 4),
    Score("copied_share", 0, 3),
    Score("fastica_relative_error", 0, 4),
    Score("picard_relative_error", 0, 4),
]
CURVES = [
    Score("validation_fid", LOWER, alike=("callbacks.fid.samples", "callbacks.fid.references")),
    Score("validation_spread_bound", HIGHER, alike=SAME_SPREAD + SAME_VALIDATION),
    Score("validation_bound", HIGHER, alike=SAME_BOUND + SAME_ANNEALING + SAME_VALIDATION),
    Score("relative_error", LOWER),
]
MAX_UNKNOWN_METRICS = 6


@dataclass(frozen=True)
class Ranking:
    """A sweep's rows, sorted best first by the score `by`, or by their settings if that is None.

    `scores` are the metrics that are comparable across the rows. `refused` has the others, each
    with the reason.
    """

    rows: list[Row]
    by: Score | None
    scores: list[Score]
    refused: dict[str, str]


def rank(sweep: Sweep) -> Ranking:
    names = dict.fromkeys(name for run in sweep.runs["record"] for name in run.metrics)
    present = [score for score in METRICS if score.name in names]
    present = present or [Score(name, 0, 4) for name in names][:MAX_UNKNOWN_METRICS]
    refused = {score.name: reason for score in present if (reason := score.obstacle(sweep))}
    usable = [score for score in present if score.name not in refused]

    by = next((score for score in usable if score.can_rank(sweep)), None)
    if by is None or has_several_problems(sweep):
        return Ranking(sweep.rows, None, usable, refused)
    merits = by.better * scores(sweep.runs, by.name)
    wins = [(leads_of(row, merits) > 0).sum() for row in sweep.rows]
    standings = pd.DataFrame({"wins": wins, "mean": merits.mean()})
    rows = standings.sort_values(["wins", "mean"], ascending=False).index
    return Ranking(list(rows), by, usable, refused)


def leads_of(row: Row, merits: pd.DataFrame) -> pd.Series:
    """Return a row's lead over each row: on the seeds that they share, or else on their means.

    A seed can move every row's score by more than the rows differ, so unequal sets of seeds would
    decide a comparison of means.
    """
    paired = merits.rsub(merits[row], axis=0).mean()
    return paired.fillna(merits[row].mean() - merits.mean())


def _learns_its_spread(run: Record) -> bool:
    """Whether training changed the noise or the map: in turns, or at the map's own rate."""
    phases = ((line.get("phase") or "").split("+") for line in run.history)
    return "map.learning_rate" in run.settings or any("spread" in phase for phase in phases)


def has_several_problems(sweep: Sweep) -> bool:
    """Whether the rows generate different data. Without fingerprints, such rows share a table."""
    return sweep.rows[0].records[0].is_generated and bool(sweep.differing(["data"]))
