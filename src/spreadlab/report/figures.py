"""The report's figures. Each shows one view, and marks what it lacks."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from spreadlab.errors import InputError
from spreadlab.report import arms
from spreadlab.report.estimates import Estimate
from spreadlab.report.tables import MISSING
from spreadlab.report.views import Arm, View
from spreadlab.runs.record import file_beside


def ica_series(grid: arms.Grid) -> dict[str, tuple[Mapping[float, Arm], str]]:
    """Each line's arms and metric. Every run scores both peers on its own data."""
    with_peers = grid["Spread EM"]
    return {form: (by_value, "relative_error") for form, by_value in grid.items()} | {
        "FastICA": (with_peers, "fastica_relative_error"),
        "Picard": (with_peers, "picard_relative_error"),
    }


def ica_figure(view: View) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    by_gamma, by_points = figure.subplots(1, 2)
    by_gamma.set_xscale("symlog", linthresh=arms.GAMMAS[1])
    by_gamma.set(title="(a)", xlabel="Observation noise γ", xlim=(-2e-4, 0.7))
    by_points.set(title="(b)", xlabel="Points N", xscale="log", xlim=(70, 30_000))
    for axis, grid in [(by_gamma, arms.BY_GAMMA), (by_points, arms.BY_POINTS)]:
        axis.set(ylabel="Relative error of A", yscale="log")
        for number, (name, (by_value, metric)) in enumerate(ica_series(grid).items()):
            points = {x: view.values(arm, metric).values() for x, arm in by_value.items()}
            xs, means, errors = _curve(points)
            if xs:
                axis.errorbar(xs, means, errors, fmt=f".-C{number}", capsize=2, label=name)
        _legend(axis)
    return figure


def bounds_figure(view: View, shown: Sequence[Arm]) -> Figure:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes = figure.subplots(1, 2, sharey=True)
    for axis, split in zip(axes, ("train", "test"), strict=True):
        axis.set(title=f"Each run's own bound, {split}", xlabel="Epoch")
        for number, arm in enumerate(shown):
            curves = [run.curve(f"{split}_bound") for run in view.runs.get(arm, {}).values()]
            epochs = sorted(set().union(*curves))
            xs, means, errors = _curve({e: [c[e] for c in curves if e in c] for e in epochs})
            label = f"{arm.label} ({len(curves) or MISSING})"
            axis.plot(xs, means, f"C{number}", label=label)
            lower = [mean - error for mean, error in zip(means, errors, strict=True)]
            upper = [mean + error for mean, error in zip(means, errors, strict=True)]
            axis.fill_between(xs, lower, upper, color=f"C{number}", alpha=0.2, linewidth=0)
    axes[0].set_ylabel("Nats an image")
    _legend(axes[1])
    return figure


def pictures_figure(view: View, rows: Sequence[Sequence[tuple[Arm, str]]]) -> Figure:
    """Rows of the runs' own pictures, each from its arm's lowest seed."""
    figure = Figure(
        figsize=(10, 10 * sum(1.1 / max(len(row), 2) for row in rows)), layout="constrained"
    )
    heights = [1 / max(len(row), 2) for row in rows]
    strips = figure.subfigures(len(rows), squeeze=False, height_ratios=heights)[:, 0]
    for strip, row in zip(strips, rows, strict=True):
        for axis, (arm, name) in zip(
            strip.subplots(1, len(row), squeeze=False)[0], row, strict=True
        ):
            axis.set_axis_off()
            axis.set_title(arm.label, fontsize=10)
            if runs := view.runs.get(arm):
                path = file_beside(runs[min(runs)].path, name)
                try:
                    axis.imshow(Image.open(path).convert("RGB"))
                except OSError as error:
                    raise InputError(f"{path} is missing or damaged. Restore it.") from error
            else:
                _mark_missing(axis)
    return figure


def _curve(points: Mapping[Any, Any]) -> tuple[list[float], list[float], list[float]]:
    estimates = {x: Estimate.of(values) for x, values in points.items() if values}
    means = [estimate.mean for estimate in estimates.values()]
    return list(estimates), means, [estimate.error or 0 for estimate in estimates.values()]


def _legend(axis: Axes) -> None:
    if axis.has_data():
        axis.legend(fontsize=8)
    else:
        _mark_missing(axis)


def _mark_missing(axis: Axes) -> None:
    axis.text(0.5, 0.5, MISSING, ha="center", va="center", transform=axis.transAxes)
