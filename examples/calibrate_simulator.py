"""Calibrate a simulator of an epidemic, which can be run but has no likelihood.

    python examples/calibrate_simulator.py    # writes runs/examples/calibrate_simulator.png

The data are synthetic: the share of people who are ill in each of 12 weeks, in 500 towns. Each town
has its own rate of contact and its own first cases. Two random numbers thus decide twelve values,
so the curves lie on a thin surface, and a wrong model gives almost all of them a density of zero.
"""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from spreadlab.spread import spread_loss

PICTURE = Path("runs/examples/calibrate_simulator.png")
NAMES = ("Contacts a week", "Their variation", "Recoveries a week")
TRUTH, START = torch.tensor([1.3, 0.15, 0.5]), torch.tensor([0.7, 0.4, 0.2])
TOWNS, WEEKS, BATCH, STEPS = 500, 12, 128, 300


def simulate(parameters: Tensor, towns: int) -> Tensor:
    """Run a weekly SIR model, and return the share who are ill, (towns, WEEKS).

    The random draws do not depend on the parameters, so gradients pass through to them.
    """
    usual_contacts, variation, recoveries = parameters
    contacts = usual_contacts * (variation * torch.randn(towns)).exp()
    ill = 0.005 + 0.02 * torch.rand(towns)
    susceptible, weeks = 1 - ill, []
    for _ in range(WEEKS):
        infected = susceptible * (1 - (-contacts * ill).exp())
        susceptible, ill = susceptible - infected, ill * (-recoveries).exp() + infected
        weeks.append(ill)
    return torch.stack(weeks, dim=1)


def calibrate(data: Tensor) -> Tensor:
    """Fit the parameters, and return them before and after each step, (STEPS + 1, 3)."""
    logs, path = START.log().requires_grad_(), [START]  # logarithms keep them positive
    optimiser = torch.optim.Adam([logs], lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        batch = data[torch.randperm(len(data))[:BATCH]]
        optimiser.zero_grad()
        spread_loss(batch, simulate(logs.exp(), BATCH)).backward()
        optimiser.step()
        schedule.step()
        path.append(logs.detach().exp())
    return torch.stack(path)


def draw(data: Tensor, path: Tensor) -> Figure:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    before, after, training = figure.subplots(1, 3)
    after.sharey(before)
    weeks = torch.arange(1, WEEKS + 1)
    for axes, title, parameters in ((before, "Before", path[0]), (after, "After", path[-1])):
        axes.set(title=title, xlabel="Week", ylabel="Share who are ill")
        real = axes.plot(weeks, data[:30].T, color="0.4", alpha=0.5, linewidth=1)
        model = axes.plot(weeks, simulate(parameters, 30).T, color="C1", alpha=0.5, linewidth=1)
        axes.legend([real[0], model[0]], ["Data", "Simulator"], frameon=False, loc="upper left")

    training.set(title="The parameters, and their true values", xlabel="Step")
    for name, values, true, colour in zip(NAMES, path.T, TRUTH, ("C0", "C2", "C4"), strict=True):
        training.plot(values, color=colour, label=name)
        training.axhline(true, color=colour, linestyle=":")
    training.legend(frameon=False, loc="center right", fontsize="small")
    return figure


def main() -> Tensor:
    torch.manual_seed(0)
    data = simulate(TRUTH, TOWNS)
    path = calibrate(data)
    print(f"{'':18} Start  Fitted  True")
    for name, start, fitted, true in zip(NAMES, START, path[-1], TRUTH, strict=True):
        print(f"{name:18} {start:.3f}  {fitted:.3f}   {true:.3f}")
    PICTURE.parent.mkdir(parents=True, exist_ok=True)
    draw(data, path).savefig(PICTURE, dpi=80)
    return path[-1]


if __name__ == "__main__":
    main()
