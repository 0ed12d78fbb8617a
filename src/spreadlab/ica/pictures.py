"""The pictures of an ICA run."""

from pathlib import Path

from matplotlib.figure import Figure

from spreadlab.files import write_figure
from spreadlab.ica.mixture import Matrix

MAX_TRACES = 32


def save_error_curve(errors: list[float], peers: dict[str, float], folder: Path) -> Path:
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axis = figure.subplots()
    axis.semilogy(range(1, len(errors) + 1), errors, label="EM")
    for number, (name, error) in enumerate(peers.items(), start=1):
        axis.axhline(error, color=f"C{number}", linestyle="--", label=name)
    axis.set(xlabel="Iteration", ylabel="Relative error of A")
    axis.legend()
    return write_figure(folder / "error.png", figure)


def save_sources(sources: Matrix, folder: Path) -> Path:
    traces = sources.T[:MAX_TRACES]
    figure = Figure(figsize=(10, 0.6 + 0.8 * len(traces)), layout="constrained")
    axes = figure.subplots(len(traces), sharex=True, squeeze=False)[:, 0]
    for number, (axis, trace) in enumerate(zip(axes, traces, strict=True), start=1):
        axis.plot(trace, linewidth=0.6)
        axis.set(ylabel=str(number), yticks=[], xlim=(0, len(trace)))
    figure.supxlabel("Sample")
    figure.supylabel("Source")
    return write_figure(folder / "sources.png", figure)
