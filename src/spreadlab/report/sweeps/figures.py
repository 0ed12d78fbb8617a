"""A sweep's figures: its scores against each swept number, its curves and its samples."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spreadlab.errors import is_number
from spreadlab.report.drawing import (
    COLOURS,
    Drawing,
    draw_band,
    draw_picture,
    draw_points,
    plain,
    style,
)
from spreadlab.report.records import Record
from spreadlab.report.scores import mark_of, scores
from spreadlab.report.sweeps.grouping import Row, Sweep, as_text, describe
from spreadlab.report.sweeps.ranking import CURVES, Ranking, Score
from spreadlab.runs.record import file_beside

SAMPLES = "samples.png"
MAX_LINES = len(COLOURS)
MAX_NUMBERS = 4  # the most swept numbers that get a figure
MAX_TICKS = 8
LOGARITHMIC_FROM = 10  # the ratio of an axis's largest value to its smallest

Lines = dict[str, list[Row]]  # by label


def figures_of(sweep: Sweep, ranking: Ranking) -> Iterator[tuple[Drawing, str]]:
    """Give each figure with its caption. Runs of one setting have none."""
    if not sweep.keys:
        return
    shown = [score for score in ranking.scores if score.can_rank(sweep)]
    numbers = [(key, *found) for key in sweep.keys if (found := _lines_along(ranking, key))]
    for key, lines, joined in numbers[:MAX_NUMBERS] if shown else []:
        caption = f"Each score against {key}: the mean over seeds ± its standard error."
        if (drawn := sum(map(len, list(lines.values())[:MAX_LINES]))) < len(sweep.rows):
            caption += f" It shows {drawn} of the {len(sweep.rows)} rows."
        yield partial(_against_number, sweep, shown, key, lines, joined), caption

    rows = {row: f"{n}. {row.label}" for n, row in enumerate(ranking.rows[:MAX_LINES], start=1)}
    part = f" These are the first {MAX_LINES} rows." if len(ranking.rows) > MAX_LINES else ""
    runs = [run for row in rows for run in row.records]
    for score in CURVES:
        if any(_curve(run, score) for run in runs):
            caption = (
                f"{score.name} during training: the mean over seeds ± its standard error, until a "
                f"row's shortest run ends.{part}"
            )
            if any(run.settings.get("first_stage.epochs") for run in runs):
                caption += " The first stage is left out."
            if obstacle := score.obstacle(sweep):
                caption += f" It cannot rank the rows, since {obstacle}, so each has its own axis."
            yield partial(_curves, sweep, score, rows, apart=bool(obstacle)), caption
    if any(file_beside(run.path, SAMPLES).exists() for run in runs):
        yield partial(_samples, rows), f"Samples from each row's lowest seed.{part}"


def _lines_along(ranking: Ranking, key: str) -> tuple[Lines, bool] | None:
    """Group the rows into lines along which only the number `key` differs, and say if they join.

    A random search has no such lines, so its rows become one cloud of points.
    """
    values = {row: x for row in ranking.rows if is_number(x := row.swept[key])}
    lines: Lines = {}
    for row in values:
        others = {name: value for name, value in row.named.items() if name != key}
        lines.setdefault(describe(others), []).append(row)
    joined = {label: rows for label, rows in lines.items() if len({values[r] for r in rows}) > 1}
    if joined:
        return joined, True
    is_search = len(set(values.values())) > max(2, len(values) / 2)
    return ({"The other settings differ too": list(values)}, False) if is_search else None


def _against_number(
    sweep: Sweep, panels: Sequence[Score], key: str, lines: Lines, joined: bool
) -> Figure:
    shown = dict(sorted(list(lines.items())[:MAX_LINES]))
    labels = [label for label in shown if label]
    figure, axes = _panels(len(panels), 3.4, legend=labels)
    xs = sorted({row.swept[key] for line in shown.values() for row in line})
    for axis, score in zip(axes, panels, strict=True):
        values = scores(sweep.runs, score.name)
        for number, (label, line) in enumerate(shown.items()):
            look = style(number) | {"label": plain(label), "ls": "-" if joined else ""}
            for rows in [line] if joined else [[row] for row in line]:
                points = {row.swept[key]: values[row] for row in rows if values[row].count()}
                draw_points(axis, points, **look)
        axis.set(xlabel=plain(key), ylabel=f"{score.heading} {mark_of(sweep.runs, score.name)}")
        if _spans_decades(xs):
            axis.set_xscale("log")
        elif xs[0] == 0 and _spans_decades(xs[1:]):
            axis.set_xscale("symlog", linthresh=xs[1])
        if _spans_decades(list(values.mean().dropna())):
            axis.set_yscale("log")
        if len(xs) <= MAX_TICKS and all(len(as_text(x)) < 8 for x in xs):
            axis.set_xticks(xs, list(map(as_text, xs)))
            axis.set_xticks([], minor=True)
    if labels:
        _legend(figure, axes)
    return figure


def _curves(sweep: Sweep, score: Score, rows: dict[Row, str], apart: bool) -> Figure:
    against = "step" if sweep.differing(["schedule.steps_per_epoch"]) else "epoch"
    figure, axes = _panels(len(rows), 2.6) if apart else _panels(1, 3.8, list(rows.values()))
    for number, (row, label) in enumerate(rows.items()):
        axis = axes[number if apart else 0]
        curves = [_curve(run, score, against) for run in row.records]
        draw_band(axis, curves, label=plain(label), **style(number))
        axis.set(xlabel=against, ylabel=score.name if apart else score.heading)
        if apart:
            axis.set_title(plain(label, 34), loc="right", fontsize=9)
    if not apart:
        if _spans_decades(axes[0].dataLim.intervaly.tolist()):
            axes[0].set_yscale("log")
        _legend(figure, axes)
    return figure


def _curve(run: Record, score: Score, against: str = "epoch") -> dict[int, float]:
    """Return a run's curve without its first stage, whose bound is for a different spread."""
    return run.curve(score.name, against, after_epoch=run.settings.get("first_stage.epochs", 0))


def _samples(rows: dict[Row, str]) -> Figure:
    figure, axes = _panels(len(rows), 3.6)
    for axis, (row, label) in zip(axes, rows.items(), strict=True):
        axis.set_title(plain(label, 38), fontsize=9)
        draw_picture(axis, row.records, SAMPLES)
    return figure


def _panels(count: int, height: float, legend: Sequence[str] = ()) -> tuple[Figure, list[Axes]]:
    """Make a figure with up to three panels a row, and room below for a legend of those labels."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    below = 0.19 * sum(plain(label).count("\n") + 1 for label in legend)
    figure = Figure(figsize=(max(6.5, 3.4 * columns), height * rows + below), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def _legend(figure: Figure, axes: Sequence[Axes]) -> None:
    entries = {
        label: handle
        for axis in axes
        for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", fontsize=8, frameon=False)


def _spans_decades(values: Sequence[float]) -> bool:
    return bool(values) and min(values) > 0 and max(values) >= LOGARITHMIC_FROM * min(values)
