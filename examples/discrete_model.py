"""Train a discrete model of your own with five gradient estimators, and draw what they learn.

    python examples/discrete_model.py    # writes runs/examples/discrete_model.png

Each synthetic image is a few horizontal and vertical bars. The model is a noisy-OR network: each
binary cause, when it is on, lights each pixel with some probability. It is not told about bars.
"""

import itertools
from collections.abc import Callable
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.distributions import Bernoulli

from spreadlab import vimco

PICTURE = Path("runs/examples/discrete_model.png")
SIDE = 4
PIXELS, BARS = SIDE**2, 2 * SIDE
CAUSES = 12  # more than there are bars, since training may leave some unused
SAMPLES, BATCH_SIZE, STEPS, RATE = 5, 64, 600, 0.1

Loss = Callable[[Tensor, Tensor, float], Tensor]
Curve = dict[int, float]


class NoisyOr(nn.Module):
    def __init__(self, causes: int):
        super().__init__()
        self.prior_logits = nn.Parameter(torch.full((causes,), -1.0))
        self.effect_logits = nn.Parameter(0.5 * torch.randn(causes, PIXELS) - 2)

    def log_dark(self, h: Tensor) -> Tensor:
        """The log-probability that each pixel stays dark. About 1% light up with no cause."""
        return h @ nn.functional.logsigmoid(-self.effect_logits) - 0.01

    def sample(self, n: int) -> Tensor:
        h = Bernoulli(logits=self.prior_logits).sample((n,))
        return torch.bernoulli(1 - self.log_dark(h).exp())

    def log_joint(self, x: Tensor, h: Tensor) -> Tensor:
        """log p(x, h), (N, K), for images (N, PIXELS) and K sets of causes (N, K, causes)."""
        log_dark = self.log_dark(h)
        log_lit = (-log_dark.expm1()).log()
        log_likelihood = (log_lit @ x[..., None] + log_dark @ (1 - x[..., None])).squeeze(-1)
        return Bernoulli(logits=self.prior_logits).log_prob(h).sum(-1) + log_likelihood

    @torch.no_grad()
    def log_likelihood(self, x: Tensor) -> float:
        """The mean of log p(x). The model is small enough to sum over every h."""
        every_h = torch.tensor([*itertools.product([0.0, 1.0], repeat=len(self.prior_logits))])
        return self.log_joint(x, every_h).logsumexp(-1).mean().item()


def true_model() -> NoisyOr:
    rows = torch.eye(SIDE)[:, :, None].expand(-1, -1, SIDE)
    model = NoisyOr(BARS).requires_grad_(False)
    model.prior_logits.fill_(-1.4)
    model.effect_logits.copy_(torch.cat([rows, rows.mT]).flatten(1).logit(eps=0.01))
    return model


# Each loss takes log p(x, h) and log q(h|x), both (N, K), and α.
LOSSES: dict[str, Loss] = {
    "Helmholtz": lambda p, q, _: vimco.helmholtz_loss(p, q, dim=1),
    "Wake-sleep": lambda p, q, _: vimco.wake_sleep_loss(p, q, dim=1),
    "VIMCO": lambda p, q, _: vimco.vimco_loss(p, q, dim=1),
    "α-VIMCO, annealed": lambda p, q, alpha: vimco.surrogate_loss(p, q, alpha, dim=1),
    "OVIS, annealed": lambda p, q, alpha: vimco.ovis_loss(p, q, alpha, dim=1),
}


def train(
    loss: Loss, images: Tensor, held_out: Tensor, steps: int = STEPS
) -> tuple[NoisyOr, Curve]:
    """Return the model, and its held-out log-likelihood by step."""
    torch.manual_seed(0)
    model, proposal = NoisyOr(CAUSES), nn.Linear(PIXELS, CAUSES)
    optimiser = torch.optim.Adam([*model.parameters(), *proposal.parameters()])
    annealing = vimco.Annealing(start=0.99, steps=steps)
    cooldown, curve = vimco.Cooldown(start=steps // 2, end=steps), {}
    for step in range(1, steps + 1):
        optimiser.param_groups[0]["lr"] = RATE * cooldown.at(step - 1)
        x = images[torch.randint(len(images), (BATCH_SIZE,))]
        q = Bernoulli(logits=proposal(x - 0.5)[:, None].expand(-1, SAMPLES, -1))
        h = q.sample()  # no gradient flows through the draw
        losses = loss(model.log_joint(x, h), q.log_prob(h).sum(-1), annealing.at(step, end=0))
        optimiser.zero_grad()
        losses.mean().backward()
        optimiser.step()
        if step % 25 == 0:
            curve[step] = model.log_likelihood(held_out)
    return model, curve


def draw(results: dict[str, tuple[NoisyOr, Curve]], best_possible: float) -> Figure:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    left, right = figure.subfigures(1, 2)
    axis = left.subplots(subplot_kw={"xlabel": "Step", "ylabel": "Held-out log p(x) (nats)"})
    axis.axhline(best_possible, color="grey", linestyle="--", label="The true model")
    right.suptitle("The pixels that each learned cause lights", fontsize="medium")
    rows = right.subplots(len(results), CAUSES, subplot_kw={"xticks": [], "yticks": []})
    for row, (name, (model, curve)) in zip(rows, results.items(), strict=True):
        axis.plot(list(curve), list(curve.values()), label=name)
        row[0].set_ylabel(name.replace(", ", ",\n"), rotation=0, ha="right", va="center")
        for cell, effect in zip(row, model.effect_logits.detach().sigmoid(), strict=True):
            cell.imshow(effect.view(SIDE, SIDE), cmap="gray", vmin=0, vmax=1)
    axis.legend()
    return figure


def main(steps: int = STEPS) -> None:
    torch.manual_seed(0)
    truth = true_model()
    images, held_out = truth.sample(5000), truth.sample(500)
    best_possible, results = truth.log_likelihood(held_out), {}
    print(f"{'The true model':18} {best_possible:.2f} nats")
    for name, loss in LOSSES.items():
        model, _ = results[name] = train(loss, images, held_out, steps)
        print(f"{name:18} {model.log_likelihood(held_out):.2f}")
    PICTURE.parent.mkdir(parents=True, exist_ok=True)
    draw(results, best_possible).savefig(PICTURE, dpi=80)


if __name__ == "__main__":
    main()
