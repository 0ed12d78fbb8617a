"""The picture from which a person chooses the sources to remove: one row for each source."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy import fft, signal

from spreadlab.files import atomic_write
from spreadlab.ica import Matrix
from spreadlab.ica.estimator.whitening import moments
from spreadlab.recordings.formats import Column
from spreadlab.recordings.separation import Separation

SOURCES_IN_A_PICTURE = 64
ROWS_BETWEEN_AXES = 8
TRACE_POINTS = 500
CLOSE_UP_SECONDS = 3
DECIBELS = 70
PEAK_DECIBELS = 7
LINEAR_SPECTRUM = 600  # Hz: at higher rates, a linear axis hides the frequencies that matter
MAX_TICKS = 32
LONGEST_LABEL = 12
GAP = 0.06  # of a row's height, above and below its plot
# In inches.
WIDTH, ROW, AXIS, TITLE = 18.0, 0.85, 0.6, 0.45
PANELS = {"trace": (1.45, 4.3), "close_up": (5.95, 4.3), "spectrum": (10.45, 2.5)}
PANELS |= {"density": (13.15, 1.4), "weights": (14.75, 3.1)}


@dataclass(frozen=True)
class SourceSummary:
    """What the picture shows of one source. Its statistics leave out the bad rows.

    `weights` are its amplitudes in the channels, each relative to that channel's standard
    deviation.
    """

    number: int
    trace: Matrix
    weights: Matrix
    kurtosis: float
    is_gaussian: bool
    is_removed: bool

    @property
    def share(self) -> float:
        """The share of a channel's variance that the source explains, on average."""
        return float(np.square(self.weights).mean())


class Cell(NamedTuple):
    """One source's band of a panel, from `bottom` to `bottom` + 1."""

    axis: Axes
    bottom: int
    colour: str

    def heights(self, values: ArrayLike, low: float, high: float) -> Matrix:
        """Place values in the band, so that `low` and `high` are just inside its edges."""
        shares = (np.clip(np.asarray(values), low, high) - low) / ((high - low) or 1)
        return self.bottom + GAP + (1 - 2 * GAP) * shares

    def fill(self, x: Matrix, y: Matrix, **style: Any) -> None:
        # `Axes.fill` would walk the outline in Python, to find limits that are set anyway.
        style.setdefault("color", self.colour)
        self.axis.add_artist(Polygon(np.c_[x, y], **style))

    def write(self, x: float, y: float, text: str, **style: Any) -> None:
        # It may hold the user's own names, in which $ must not begin a formula.
        transform = self.axis.get_yaxis_transform()
        self.axis.text(x, self.bottom + y, text, transform=transform, parse_math=False, **style)

    def write_in_corner(self, text: str) -> None:
        self.write(0.99, 0.94, text, fontsize=7.5, ha="right", va="top")


def summarise(
    samples: Matrix, traces: Matrix, separation: Separation, removed: Collection[int]
) -> list[SourceSummary]:
    rows = separation.good_rows(len(samples))
    scales = moments(samples, rows)[1]
    if separation.highpass:  # drift must not count towards a channel's size
        scales = np.linalg.norm(separation.mixing * [t[rows].std() for t in traces], axis=1)
    scales = np.where(scales > 0, scales, np.inf)
    summaries = []
    for index, trace in enumerate(traces):
        values = trace[rows].astype(float)
        squares = np.square(values - values.mean())
        variance = squares.mean()
        summaries.append(
            SourceSummary(
                number=index + 1,
                trace=trace,
                weights=separation.mixing[:, index] * np.sqrt(variance) / scales,
                kurtosis=float(np.square(squares).mean() / variance**2 - 3) if variance else 0.0,
                is_gaussian=index in separation.gaussian_sources,
                is_removed=index in removed,
            )
        )
    return summaries


def save_sources(
    folder: Path, sources: Sequence[SourceSummary], channels: Sequence[Column], rate: float | None
) -> list[Path]:
    """Draw `sources.png` and, for each further 64 sources, `sources_2.png` and so on."""
    labels = label_channels(channels)
    paths = []
    for page, first in enumerate(range(0, len(sources), SOURCES_IN_A_PICTURE), start=1):
        figure = draw_sources(sources[first : first + SOURCES_IN_A_PICTURE], labels, rate)
        paths.append(folder / ("sources.png" if page == 1 else f"sources_{page}.png"))
        with atomic_write(paths[-1]) as file:  # it is large, so compress it only lightly
            figure.savefig(file, format="png", dpi=100, pil_kwargs={"compress_level": 1})
    return paths


def draw_sources(sources: Sequence[SourceSummary], labels: list[str], rate: float | None) -> Figure:
    """Draw a row for each source.

    Axes are slow to make, and slower to lay out. So they are placed by hand, and a block of rows
    shares one for each panel.
    """
    firsts = range(0, len(sources), ROWS_BETWEEN_AXES)
    top = height = len(sources) * ROW + len(firsts) * (TITLE + AXIS)
    figure = Figure(figsize=(WIDTH, height))
    time, frequency = ("s", "Hz") if rate else ("samples", "cycles per sample")
    titles = {
        "trace": f"Whole trace ({time})",
        "close_up": f"Close-up ({time})",
        "spectrum": f"Spectrum in dB ({frequency})",
        "density": "Log density (SD)",
        "weights": "Weight in each channel",
    }
    for first in firsts:
        block, axes = sources[first : first + ROWS_BETWEEN_AXES], {}
        size = len(block) * ROW
        for name, (left, width) in PANELS.items():
            box = (left / WIDTH, (top - TITLE - size) / height, width / WIDTH, size / height)
            axes[name] = axis = figure.add_axes(box, ylim=(-len(block), 0))
            axis.spines[:].set_color("0.8")
            axis.hlines(-np.arange(len(block)), 0, 1, "0.8", transform=axis.get_yaxis_transform())
            axis.tick_params(labelsize=8, color="0.6", length=2)
            axis.yaxis.set_visible(False)
            axis.xaxis.set_major_locator(MaxNLocator(6, prune="upper"))
            axis.set_title(titles[name], fontsize=10, y=1)
        top -= TITLE + size + AXIS
        for place, source in enumerate(block):
            colour = "C3" if source.is_removed else "C0"
            cells = {name: Cell(axis, -place - 1, colour) for name, axis in axes.items()}
            _describe(cells["trace"], source)
            _draw_traces(cells["trace"], cells["close_up"], source.trace, rate or 1)
            _draw_spectrum(cells["spectrum"], source.trace, rate)
            _draw_density(cells["density"], source.trace)
            _draw_weights(cells["weights"], source.weights, labels)
        _label_axes(axes, labels, rate)
    return figure


def label_channels(channels: Sequence[Column]) -> list[str]:
    """Make short labels: the names without their common first words, or else column numbers."""
    words = [channel.name.split() for channel in channels]
    while all(len(name) > 1 and name[0] == words[0][0] for name in words) and any(
        not " ".join(name[1:]).isdigit() for name in words
    ):
        words = [name[1:] for name in words]
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    labels = []
    for channel, name in zip(channels, map(" ".join, words), strict=True):
        if not name or not all(font.get_char_index(ord(character)) for character in name):
            name = str(channel.number)
        labels.append(name if len(name) <= LONGEST_LABEL else f"{name[:5]}…{name[-6:]}")
    return labels


def _label_axes(axes: dict[str, Axes], labels: list[str], rate: float | None) -> None:
    if rate and rate > LINEAR_SPECTRUM:
        axes["spectrum"].set_xscale("log")
        axes["spectrum"].minorticks_off()
        axes["spectrum"].xaxis.set_major_formatter("{x:g}")
    axes["spectrum"].grid(axis="x", color="0.92")
    axes["density"].set(xlim=(-8, 8), xticks=[-5, 0, 5])
    shown = range(0, len(labels), -(-len(labels) // MAX_TICKS))
    turn = 90 if len(shown) * max(map(len, labels)) > 40 else 0
    style = {"rotation": turn, "fontsize": 6.5 if turn else 8, "parse_math": False}
    axes["weights"].set_xticks(shown, [labels[index] for index in shown], minor=False, **style)
    axes["weights"].set_xlim(-0.6, len(labels) - 0.4)


def _describe(cell: Cell, source: SourceSummary) -> None:
    lines = [f"{source.share:.1%} of variance", f"kurtosis {source.kurtosis:z.1f}"]
    lines += ["removed"] * source.is_removed + ["near Gaussian"] * source.is_gaussian
    write = partial(cell.write, y=0.5, va="center")
    write(-0.32, text=str(source.number), fontsize=13, fontweight="bold", color=cell.colour)
    write(-0.012, text="\n".join(lines), fontsize=7.5, ha="right")


def _draw_traces(whole: Cell, close_up: Cell, trace: Matrix, rate: float) -> None:
    # Fill between each stretch's extremes, so that no spike is lost between two pixels.
    starts = np.arange(0, len(trace), -(-len(trace) // TRACE_POINTS))
    extremes = np.array([np.minimum.reduceat(trace, starts), np.maximum.reduceat(trace, starts)])
    lows, highs = whole.heights(extremes, extremes.min(), extremes.max())
    outline = np.r_[starts, starts[::-1]] / rate, np.r_[lows, highs[::-1]]
    whole.fill(*outline, linewidth=0.5)
    whole.axis.set_xlim(0, len(trace) / rate)

    # Centre the close-up on the largest value: a blink or a click may be all that the source holds.
    length = min(int(np.clip(CLOSE_UP_SECONDS * rate, 500, 3000)), max(len(trace) // 3, 2))
    peak = int(np.abs(trace - trace.mean()).argmax())
    first = int(np.clip(peak - length // 2, 0, len(trace) - length))
    corners = np.array([0, length, length, 0]) + first
    whole.fill(corners / rate, whole.bottom + np.array([0, 0, 1, 1]), color="C1", alpha=0.3)
    times, values = np.arange(length) / rate, trace[first : first + length]
    heights = close_up.heights(values, values.min(), values.max())
    close_up.axis.plot(times, heights, color=close_up.colour, linewidth=0.7)
    close_up.axis.set_xlim(0, times[-1])


def _draw_spectrum(cell: Cell, trace: Matrix, rate: float | None) -> None:
    """Plot Welch's estimate of the spectrum, and label its two most prominent peaks."""
    longest = np.clip(4 * (rate or 0), 1024, 8192)
    length = min(len(trace), int(np.clip(len(trace) // 16, 128, longest)))
    # SciPy's `welch` does the same, a segment at a time, which is ten times slower.
    step = length if len(trace) > 100 * length else max(length // 2, 1)  # many need no overlap
    segments = sliding_window_view(trace, length)[::step]
    window = signal.get_window("hann", length).astype(trace.dtype)
    segments = (segments - segments.mean(axis=1, keepdims=True)) * window
    power = np.square(np.abs(fft.rfft(segments))).mean(axis=0)
    frequencies = fft.rfftfreq(length, 1 / (rate or 1))
    decibels = 10 * np.log10(np.maximum(power / (power.max() or 1), 10 ** (-DECIBELS / 10)))
    depth = max(-decibels.min(), 30)
    heights = cell.heights(decibels, -depth, 0.25 * depth)
    cell.axis.plot(frequencies, heights, color=cell.colour, linewidth=0.8)
    cell.axis.set_xlim(frequencies[int((rate or 0) > LINEAR_SPECTRUM)], frequencies[-1])
    # Skip frequency 0. Removing the mean leaves a dip there, which would make its neighbour a peak.
    peaks, shapes = signal.find_peaks(decibels[1:], prominence=PEAK_DECIBELS)
    if len(peaks := 1 + np.sort(peaks[np.argsort(-shapes["prominences"])[:2]])):
        places = " and ".join(f"{float(f'{frequencies[peak]:.3g}'):g}" for peak in peaks)
        cell.write_in_corner(f"peak at {places}{' Hz' if rate else ''}")


def _draw_density(cell: Cell, trace: Matrix) -> None:
    """Plot the log-density, which shows the tails, with a Gaussian's dashed beside it."""
    edges, limits = np.linspace(-8, 8, 65), (np.log(0.5), np.log(len(trace)))
    counts, _ = np.histogram(trace, (trace.mean() + (trace.std() or 1) * edges).astype(trace.dtype))
    _draw_bars(cell, edges.repeat(2)[1:-1], np.log(counts.clip(min=0.5)), limits[0], limits)
    gaussian = np.log(len(trace) * (edges[1] - edges[0]) / np.sqrt(2 * np.pi)) - edges**2 / 2
    heights = np.where(gaussian > limits[0] - 1, cell.heights(gaussian, *limits), np.nan)
    cell.axis.plot(edges, heights, "--", color="0.2", linewidth=0.8)


def _draw_weights(cell: Cell, weights: Matrix, labels: list[str]) -> None:
    places, size = np.arange(len(weights)), np.abs(weights).max() or 1
    _draw_bars(cell, np.c_[places - 0.4, places + 0.4].ravel(), weights / size, 0, (-1, 1.7))
    strongest = [i for i in np.argsort(-np.abs(weights))[:3] if abs(weights[i]) >= size / 2]
    cell.write_in_corner(f"most in {', '.join(labels[index] for index in strongest)}")


def _draw_bars(
    cell: Cell, sides: Matrix, values: Matrix, base: float, limits: tuple[float, float]
) -> None:
    """Draw a bar from `base` to each value, between each pair of `sides`, all as one polygon."""
    bases = np.full(len(values), base)
    heights = cell.heights(np.c_[bases, values, values, bases].ravel(), *limits)
    cell.fill(sides.repeat(2), heights, linewidth=0)
