"""The picture of a run of the paper's ICA experiment."""

from pathlib import Path

from matplotlib.figure import Figure

from spreadlab.files import write_figure


def save_error_curve(errors: list[float], peers: dict[str, float], folder: Path) -> Path:
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axis = figure.subplots()
    axis.semilogy(range(1, len(errors) + 1), errors, label="EM")
    for number, (name, error) in enumerate(peers.items(), start=1):
        axis.axhline(error, color=f"C{number}", linestyle="--", label=name)
    axis.set(xlabel="Iteration", ylabel="Relative error of A")
    axis.legend()
    return write_figure(folder / "error.png", figure)
