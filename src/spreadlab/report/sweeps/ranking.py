"""Which metrics and curves can rank the rows of a sweep, and which row leads."""

from collections.abc import Sequence
from dataclasses import dataclass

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

    def obstacle(self, sweep: Sweep) -> str | None:
        """Return the reason why this score cannot rank the sweep's rows, or None if it can."""
        if differing := sweep.differing(self.alike):
            return f"they differ in {', '.join(differing)}"
        phases = (line.get("phase") or "" for run in sweep.runs["record"] for line in run.history)
        if "spread" in self.alike and any("spread" in phase.split("+") for phase in phases):
            return "each learns a spread of its own"
        return None


SAMPLE_SCORES = [
    Score("fid", LOWER, 1),
    Score("dino", LOWER, 1),
    Score("kid", LOWER, 4),
    Score("precision", HIGHER),
    Score("recall", HIGHER),
]
# In the order in which they are preferred for ranking.
METRICS = [
    *SAMPLE_SCORES,
    *(Score(f"{score.name}_prior", score.better, score.decimals) for score in SAMPLE_SCORES),
    Score("spread_bound", HIGHER, alike=SAME_SPREAD),
    Score("loss", LOWER, alike=SAME_SPREAD),
    Score("reconstruction_mse", LOWER, 5),
    Score("log_likelihood", HIGHER),
    Score("validation_log_likelihood", HIGHER, alike=("likelihood.validation_images",)),
    Score("validation_bound", HIGHER, alike=SAME_BOUND),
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
    merits = by.better * scores(sweep.runs, by.name).mean()
    return Ranking(
        list(merits.sort_values(ascending=False, kind="stable").index), by, usable, refused
    )


def has_several_problems(sweep: Sweep) -> bool:
    """Whether the rows generate different data. Without fingerprints, such rows share a table."""
    return sweep.rows[0].records[0].is_generated and bool(sweep.differing(["data"]))
