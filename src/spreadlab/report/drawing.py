"""What all the report's figures share: bands, pictures, users' text and PNG bytes."""

import io
import re
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from spreadlab.errors import InputError
from spreadlab.report.records import Record
from spreadlab.report.tables import MISSING, one_line
from spreadlab.runs.record import file_beside

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers serve in grey print.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#000000", "#56B4E9", "#888888")
MARKERS = "os^Dv*PX"
STYLE: list[Any] = ["default", {"axes.formatter.useoffset": False}]  # not the user's matplotlibrc

Drawing = Callable[[], Figure]


def as_png(draw: Drawing) -> bytes:
    content = io.BytesIO()
    with matplotlib.style.context(STYLE):
        draw().savefig(content, format="png", dpi=110, metadata={"Software": None})
    return content.getvalue()


def style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number], "marker": MARKERS[number], "markersize": 4}


def plain(text: str, width: int = 60) -> str:
    """Prepare a label: round its numbers, wrap it to at most four lines, and escape any $."""
    text = re.sub(r"\d+\.\d{7,}(e[+-]\d+)?", lambda x: f"{float(x[0]):.4g}", one_line(text))
    lines = textwrap.wrap(text, width, max_lines=4, placeholder=" …")
    return "\n".join(lines).replace("$", r"\$")


def draw_band(
    axis: Axes, curves: Collection[Mapping[int, float]], start: float = 0, **line: Any
) -> None:
    """Plot the mean of the seeds' curves ± its standard error.

    It runs from `start` until the shortest curve ends. Past that, the mean would jump whenever a
    seed dropped out.
    """
    curves = [curve for curve in curves if curve]
    first = max([start, *map(min, curves)])
    last = min(map(max, curves), default=0)
    xs = sorted({x for curve in curves for x in curve if first <= x <= last})
    heights = [np.interp(xs, list(curve), list(curve.values())) for curve in curves]
    means, errors = pd.DataFrame(heights).mean(), pd.DataFrame(heights).sem().fillna(0)
    axis.plot(xs, means, markevery=max(1, len(xs) // 6), **line)
    axis.fill_between(xs, means - errors, means + errors, color=line["color"], alpha=0.25, lw=0)
    axis.locator_params(axis="x", integer=True)


def draw_points(axis: Axes, points: Mapping[Any, pd.Series], **line: Any) -> None:
    """Plot at each x the mean of the seeds' values, with a bar of ± its standard error."""
    table = pd.DataFrame(points).dropna(axis=1, how="all").sort_index(axis=1)
    if not table.empty:
        axis.errorbar(table.columns, table.mean(), table.sem().fillna(0), capsize=2, **line)


def draw_picture(axis: Axes, runs: Sequence[Record], name: str) -> None:
    """Show the picture of that name from the first run that has one."""
    axis.set_axis_off()
    paths = (file_beside(run.path, name) for run in runs)
    if not (path := next((path for path in paths if path.exists()), None)):
        mark_missing(axis)
        return
    try:
        with Image.open(path) as picture:
            axis.imshow(picture.convert("RGB"))
    except OSError as error:
        raise InputError(f"{path} is damaged. Restore it, or delete it.") from error


def mark_missing(axis: Axes) -> None:
    axis.text(0.5, 0.5, MISSING, ha="center", va="center", transform=axis.transAxes)
