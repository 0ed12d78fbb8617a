"""The picture from which a person chooses the sources to remove: one row for each source."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import signal

from spreadlab.files import write_figure
from spreadlab.ica import Matrix
from spreadlab.ica.estimator.whitening import moments
from spreadlab.recordings.formats import Column
from spreadlab.recordings.separation import Separation

SOURCES_IN_A_PICTURE = 64
ROWS_BETWEEN_AXES = 8
TRACE_POINTS = 1000
CLOSE_UP_SECONDS = 3
DECIBELS = 70
PEAK_DECIBELS = 7
LINEAR_SPECTRUM = 600  # Hz: at higher rates, a linear axis hides the frequencies that matter
MAX_TICKS = 32
LONGEST_LABEL = 12
# In inches.
WIDTH, ROW, AXIS, TITLE, GAP = 18.0, 0.85, 0.6, 0.45, 0.1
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
        name = "sources.png" if page == 1 else f"sources_{page}.png"
        paths.append(write_figure(folder / name, figure))
    return paths


def draw_sources(sources: Sequence[SourceSummary], labels: list[str], rate: float | None) -> Figure:
    """Draw a row for each source. Axes are placed by hand: a layout engine would take a minute."""
    blocks = -(-len(sources) // ROWS_BETWEEN_AXES)
    height = len(sources) * ROW + blocks * (TITLE + AXIS)
    figure = Figure(figsize=(WIDTH, height))
    time, frequency = ("s", "Hz") if rate else ("samples", "cycles per sample")
    titles = {
        "trace": f"Whole trace ({time})",
        "close_up": f"Close-up ({time})",
        "spectrum": f"Spectrum in dB ({frequency})",
        "density": "Log density (SD)",
        "weights": "Weight in each channel",
    }
    for row, source in enumerate(sources):
        block, place = divmod(row, ROWS_BETWEEN_AXES)
        bottom = height - (row + 1) * ROW - block * (TITLE + AXIS) - TITLE
        has_ticks = place == ROWS_BETWEEN_AXES - 1 or source is sources[-1]
        axes = {}
        for name, (left, width) in PANELS.items():
            box = (left / WIDTH, bottom / height, width / WIDTH, (ROW - GAP) / height)
            axes[name] = axis = figure.add_axes(box, yticks=[])
            axis.spines[:].set_color("0.8")
            axis.tick_params(labelsize=8, labelbottom=has_ticks, color="0.6", length=2)
            axis.xaxis.set_major_locator(MaxNLocator(6, prune="upper"))
            if not place:
                axis.set_title(titles[name], fontsize=10, y=1)
        colour = "C3" if source.is_removed else "C0"
        _describe(axes["trace"], source, colour)
        trace = source.trace
        _draw_traces(axes["trace"], axes["close_up"], trace, rate or 1, colour)
        _draw_spectrum(axes["spectrum"], trace, rate, colour)
        _draw_density(axes["density"], trace, colour)
        _draw_weights(axes["weights"], source.weights, labels, has_ticks, colour)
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


def _describe(axis: Axes, source: SourceSummary, colour: str) -> None:
    lines = [f"{source.share:.1%} of variance", f"kurtosis {source.kurtosis:z.1f}"]
    lines += ["removed"] * source.is_removed + ["near Gaussian"] * source.is_gaussian
    write = partial(axis.text, y=0.5, transform=axis.transAxes, va="center")
    write(-0.32, s=str(source.number), fontsize=13, fontweight="bold", color=colour)
    write(-0.012, s="\n".join(lines), fontsize=7.5, ha="right")


def _write_in_corner(axis: Axes, text: str) -> None:
    # It may hold the user's own names, in which $ must not begin a formula.
    write = partial(axis.text, transform=axis.transAxes, parse_math=False)
    write(0.99, 0.96, text, fontsize=7.5, ha="right", va="top")


def _draw_traces(whole: Axes, close_up: Axes, trace: Matrix, rate: float, colour: str) -> None:
    # Plot each stretch's lowest and highest value, so that no spike is lost between two pixels.
    starts = np.arange(0, len(trace), -(-len(trace) // TRACE_POINTS))
    extremes = np.c_[np.minimum.reduceat(trace, starts), np.maximum.reduceat(trace, starts)]
    whole.plot(starts.repeat(2) / rate, extremes.ravel(), color=colour, linewidth=0.5)
    whole.set_xlim(0, len(trace) / rate)

    # Centre the close-up on the largest value: a blink or a click may be all that the source holds.
    length = min(int(np.clip(CLOSE_UP_SECONDS * rate, 500, 3000)), max(len(trace) // 3, 2))
    peak = int(np.abs(trace - trace.mean()).argmax())
    first = int(np.clip(peak - length // 2, 0, len(trace) - length))
    whole.axvspan(first / rate, (first + length) / rate, color="C1", alpha=0.3, linewidth=0)
    times = np.arange(length) / rate
    close_up.plot(times, trace[first : first + length], color=colour, linewidth=0.7)
    close_up.set_xlim(0, times[-1])


def _draw_spectrum(axis: Axes, trace: Matrix, rate: float | None, colour: str) -> None:
    """Plot Welch's estimate of the spectrum, and label its two most prominent peaks."""
    length = min(len(trace), int(np.clip(len(trace) // 16, 128, max(4 * (rate or 0), 1024))))
    frequencies, power = signal.welch(trace, rate or 1, nperseg=min(length, 8192))
    decibels = 10 * np.log10(np.maximum(power / (power.max() or 1), 10 ** (-DECIBELS / 10)))
    axis.plot(frequencies, decibels, color=colour, linewidth=0.8)
    depth = max(-decibels.min(), 30)
    axis.set(xlim=(0, frequencies[-1]), ylim=(-1.03 * depth, 0.3 * depth))
    if rate and rate > LINEAR_SPECTRUM:
        axis.set(xlim=(frequencies[1], frequencies[-1]), xscale="log")
        axis.minorticks_off()
        axis.xaxis.set_major_formatter("{x:g}")
    axis.grid(axis="x", color="0.92")
    # Skip frequency 0. Removing the mean leaves a dip there, which would make its neighbour a peak.
    peaks, shapes = signal.find_peaks(decibels[1:], prominence=PEAK_DECIBELS)
    if len(peaks := 1 + np.sort(peaks[np.argsort(-shapes["prominences"])[:2]])):
        places = " and ".join(f"{float(f'{frequencies[peak]:.3g}'):g}" for peak in peaks)
        _write_in_corner(axis, f"peak at {places}{' Hz' if rate else ''}")


def _draw_density(axis: Axes, trace: Matrix, colour: str) -> None:
    """Plot the log-density, which shows the tails, with a Gaussian's dashed beside it."""
    edges = np.linspace(-8, 8, 65)
    counts, _ = np.histogram((trace - trace.mean()) / (trace.std() or 1), edges)
    floor = np.log(0.5)
    axis.stairs(np.log(counts.clip(min=0.5)), edges, baseline=floor, fill=True, color=colour)
    gaussian = np.log(len(trace) * (edges[1] - edges[0]) / np.sqrt(2 * np.pi)) - edges**2 / 2
    axis.plot(edges, gaussian, "--", color="0.2", linewidth=0.8)
    axis.set(xlim=(-8, 8), ylim=(floor, np.log(len(trace))), xticks=[-5, 0, 5])


def _draw_weights(
    axis: Axes, weights: Matrix, labels: list[str], has_ticks: bool, colour: str
) -> None:
    places, size = np.arange(len(weights)), np.abs(weights).max() or 1
    edges = np.c_[places - 0.4, places + 0.4].ravel()
    heights = np.c_[weights / size, np.zeros_like(weights)].ravel()[:-1]
    axis.stairs(heights, edges, fill=True, color=colour, linewidth=0)
    axis.axhline(0, color="0.6", linewidth=0.5)
    axis.set(xlim=(-0.6, len(weights) - 0.4), ylim=(-1.05, 1.75))
    shown = places[:: -(-len(places) // MAX_TICKS)] if has_ticks else places[:0]
    turn = 90 if len(shown) * max(map(len, labels)) > 40 else 0
    names = [labels[index] for index in shown]
    axis.set_xticks(shown, names, rotation=turn, fontsize=6.5 if turn else 8, parse_math=False)
    strongest = [i for i in np.argsort(-np.abs(weights))[:3] if abs(weights[i]) >= size / 2]
    _write_in_corner(axis, f"most in {', '.join(labels[index] for index in strongest)}")
