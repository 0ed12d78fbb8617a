"""Compare the gradient estimators on small models: the figures of docs/estimators.md.

    python scripts/compare_estimators.py bars
    python scripts/compare_estimators.py relu --root FOLDER_WITH_MNIST
    python scripts/compare_estimators.py tanh --root FOLDER_WITH_MNIST
    python scripts/compare_estimators.py mixed --root FOLDER_WITH_MNIST

Each row's learning rate is the one with the best mean log-likelihood of the validation images. Only
then are the test images scored. A latent is in use if, by the proposal, it shares over 0.05 nats of
information with the image. `mixed` measures the variance that `rsample` saves.
"""

import argparse
import copy
import math
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Distribution, Normal
from torch.func import functional_call, stack_module_state
from torch.nn.functional import avg_pool2d, softplus

from spreadlab import vimco
from spreadlab.data import load_mnist

TUTORIAL = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "discrete_model.py"))
SAMPLES, BATCH_SIZE = 5, 64
HELD_OUT = {"validation": 500, "test": 1000}
SCORING_SAMPLES = 200
MIN_INFORMATION = 0.05

# Of log p and log q, each (runs, batch, samples), and the step and the length of the run.
Loss = Callable[[Tensor, Tensor, int, int], Tensor]


class Bars(nn.Module):
    """The tutorial's noisy-OR network, with its linear proposal."""

    def __init__(self, mean: Tensor):
        super().__init__()
        self.model = TUTORIAL["NoisyOr"](TUTORIAL["CAUSES"])
        self.proposal = nn.Linear(len(mean), TUTORIAL["CAUSES"])

    def forward(self, x: Tensor, samples: int) -> tuple[Tensor, Tensor]:
        q = Bernoulli(logits=self.proposal(x - 0.5)[:, None].expand(-1, samples, -1))
        h = q.sample()
        return self.model.log_joint(x, h), q.log_prob(h).sum(-1)

    def probabilities(self, x: Tensor) -> Tensor:
        on = self.proposal(x - 0.5).sigmoid()
        return torch.stack([on, 1 - on], dim=1)

    def log_likelihood(self, x: Tensor) -> float:
        return self.model.log_likelihood(x)


class CategoricalVAE(nn.Module):
    """Ten latents of eight values, with a uniform prior. It starts at the mean image."""

    VALUES, LATENTS, HIDDEN = 8, 10, 64

    def __init__(self, mean: Tensor, activation: nn.Module):
        super().__init__()
        self.mean, code = mean, self.VALUES * self.LATENTS
        self.proposal, self.decoder = (
            nn.Sequential(
                nn.Linear(fan_in, self.HIDDEN), activation, nn.Linear(self.HIDDEN, fan_out)
            )
            for fan_in, fan_out in [(len(mean), code), (code, len(mean))]
        )
        self.get_parameter("decoder.2.bias").data.copy_(mean.logit(1e-3))

    def forward(self, x: Tensor, samples: int) -> tuple[Tensor, Tensor]:
        log_q = self._logits(x).log_softmax(dim=1)
        edges = log_q.detach().exp().cumsum(dim=1)[:, None, :-1]
        drawn = (torch.rand(len(x), samples, 1, self.LATENTS) > edges).sum(dim=2, keepdim=True)
        h = (drawn == torch.arange(self.VALUES)[:, None]).flatten(2).float()
        logits = self.decoder(h)
        log_p = (logits * x[:, None] - softplus(logits)).sum(-1)
        return log_p - self.LATENTS * math.log(self.VALUES), (h * log_q.flatten(1)[:, None]).sum(-1)

    def probabilities(self, x: Tensor) -> Tensor:
        return self._logits(x).softmax(dim=1)

    def log_likelihood(self, x: Tensor) -> float:
        log_w = torch.cat([torch.sub(*self(part, SCORING_SAMPLES)) for part in x.split(10)])
        return vimco.alpha_bound(log_w, 0, dim=1).mean().item()

    def live_units(self) -> int:
        """Count the decoder's hidden units that some code moves."""
        h = torch.eye(self.VALUES)[torch.randint(self.VALUES, (1000, self.LATENTS))].mT.flatten(1)
        return int((self.decoder[:2](h).std(dim=0) > 0).sum())

    def _logits(self, x: Tensor) -> Tensor:
        return self.proposal(x - self.mean).view(-1, self.VALUES, self.LATENTS)


class MixedVAE(nn.Module):
    """Ten binary latents and ten Gaussian ones, with a linear decoder and proposal."""

    LATENTS = 10

    def __init__(self, mean: Tensor):
        super().__init__()
        self.mean = mean
        self.proposal = nn.Linear(len(mean), 3 * self.LATENTS)
        self.decoder = nn.Linear(2 * self.LATENTS, len(mean))
        self.decoder.bias.data.copy_(mean.logit(1e-3))

    def forward(self, x: Tensor, rsample: bool) -> Tensor:
        """Return VIMCO's loss."""
        logits, mean, log_scale = self.proposal(x - self.mean).chunk(3, dim=-1)
        q_d, q_z = Bernoulli(logits=logits), Normal(mean, log_scale.exp())
        d, z = q_d.sample((SAMPLES,)), (q_z.rsample if rsample else q_z.sample)((SAMPLES,))
        log_prior = (Normal(0.0, 1.0).log_prob(z) - math.log(2)).sum(-1)
        pixels = Bernoulli(logits=self.decoder(torch.cat([d, z], -1)))
        log_p = log_prior + pixels.log_prob(x).sum(-1)
        log_q_d = q_d.log_prob(d).sum(-1)
        log_q = log_q_d + q_z.log_prob(z).sum(-1)
        return vimco.vimco_loss(
            log_p, log_q, dim=0, log_q_discrete=log_q_d if rsample else None
        ).mean()


Model = Bars | CategoricalVAE


@dataclass
class Problem:
    model: Callable[[Tensor], Model]  # of the mean image
    images: dict[str, Tensor]
    rates: tuple[float, ...]
    steps: int
    seeds: int


def bars() -> Problem:
    torch.manual_seed(0)
    truth = TUTORIAL["true_model"]()
    counts = {"train": 5000, **HELD_OUT}
    images = {split: truth.sample(count) for split, count in counts.items()}
    print(f"The true model scores {truth.log_likelihood(images['test']):.2f}.\n")
    return Problem(Bars, images, rates=(0.03, 0.1, 0.3), steps=600, seeds=20)


def small_mnist(root: str) -> dict[str, Tensor]:
    """MNIST at 14 × 14, with a threshold of ½."""
    images = {}
    for split, pixels in load_mnist(root).splits.items():
        grey = torch.tensor(pixels[: HELD_OUT.get(split)]).squeeze(-1) / 255
        images[split] = avg_pool2d(grey, 2).round().flatten(1)
    return images


def digits(root: str, activation: nn.Module) -> Problem:
    model = partial(CategoricalVAE, activation=activation)
    return Problem(model, small_mnist(root), rates=(0.003, 0.01, 0.03), steps=1500, seeds=3)


def plain(loss: Callable[..., Tensor]) -> Loss:
    return lambda log_p, log_q, step, steps: loss(log_p, log_q, dim=-1)


def annealed(loss: Callable[..., Tensor], share: float = 1) -> Loss:
    """α falls from 0.99 to 0 in the first `share` of the run."""

    def at(log_p: Tensor, log_q: Tensor, step: int, steps: int) -> Tensor:
        alpha = vimco.Annealing(0.99, math.ceil(share * steps)).at(step, end=0)
        return loss(log_p, log_q, alpha, dim=-1)

    return at


LOSSES = {
    "helmholtz": plain(vimco.helmholtz_loss),
    "wake-sleep": plain(vimco.wake_sleep_loss),
    "vimco": plain(vimco.vimco_loss),
    "annealed": annealed(vimco.surrogate_loss),
    "annealed-quickly": annealed(vimco.surrogate_loss, share=0.1),
    "annealed-ovis": annealed(vimco.ovis_loss),
}


def train(problem: Problem, loss: Loss) -> dict[float, list[Model]]:
    """Train a model for each rate and seed. They are stacked for speed, but share nothing."""
    torch.manual_seed(0)
    images = problem.images["train"]
    starts = [problem.model(images.mean(dim=0)) for _ in range(problem.seeds)]
    stacks = {rate: stack_module_state(starts)[0] for rate in problem.rates}
    log_probs: Callable[..., tuple[Tensor, Tensor]] = torch.vmap(
        lambda own, x: functional_call(starts[0], own, (x, SAMPLES)), randomness="different"
    )
    optimiser = torch.optim.Adam([{"params": [*s.values()]} for s in stacks.values()], fused=True)
    cooldown = vimco.Cooldown(problem.steps // 2, problem.steps)
    for step in range(problem.steps):
        for group, rate in zip(optimiser.param_groups, stacks, strict=True):
            group["lr"] = rate * cooldown.at(step)
        weights = {
            name: torch.cat([stack[name] for stack in stacks.values()])
            for name, _ in starts[0].named_parameters()
        }
        x = images[torch.randint(len(images), (len(stacks) * problem.seeds, BATCH_SIZE))]
        optimiser.zero_grad()
        log_p, log_q = log_probs(weights, x)
        loss(log_p, log_q, step, problem.steps).mean(dim=1).sum().backward()
        optimiser.step()
    trained = {rate: copy.deepcopy(starts) for rate in stacks}
    for rate, models in trained.items():
        for seed, model in enumerate(models):
            model.load_state_dict({name: values[seed] for name, values in stacks[rate].items()})
    return trained


def latents_in_use(model: Model, x: Tensor) -> int:
    q = model.probabilities(x)  # (N, values, latents)
    information = (torch.special.entr(q.mean(dim=0)) - torch.special.entr(q).mean(dim=0)).sum(dim=0)
    return int((information > MIN_INFORMATION).sum())


@torch.no_grad()
def describe(problem: Problem, trained: dict[float, list[Model]]) -> str:
    def scores(rate: float, split: str) -> Tensor:
        return torch.tensor(
            [model.log_likelihood(problem.images[split]) for model in trained[rate]]
        )

    validation = {rate: scores(rate, "validation").mean().item() for rate in trained}
    best = max(validation, key=lambda rate: validation[rate])
    test = scores(best, "test")
    lines = [f"test {test.mean():.2f} ± {test.std() / len(test) ** 0.5:.2f} at rate {best}"]
    for rate, models in trained.items():
        used = [latents_in_use(model, problem.images["validation"]) for model in models]
        live = [model.live_units() for model in models if isinstance(model, CategoricalVAE)]
        lines.append(f"rate {rate}: validation {validation[rate]:.2f}, latents in use {used}")
        lines[-1] += f", live units in the decoder {live}" if live else ""
    return "\n    ".join(lines)


def compare_draws(images: dict[str, Tensor], steps: int, repeats: int = 200) -> None:
    """Train a `MixedVAE`, and print how much noisier `sample` is than `rsample` on one batch."""
    training, x = images["train"], images["validation"][:BATCH_SIZE]
    for seed in range(3):
        torch.manual_seed(seed)
        model = MixedVAE(training.mean(dim=0))
        optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
        for _ in range(steps):
            optimiser.zero_grad()
            model(training[torch.randint(len(training), (BATCH_SIZE,))], rsample=True).backward()
            optimiser.step()
        gradients = [
            [
                torch.autograd.grad(model(x, rsample), model.proposal.weight)[0]
                for _ in range(repeats)
            ]
            for rsample in (False, True)
        ]
        noisy, quiet = (torch.stack(each).var(dim=0).view(3, -1).sum(dim=1) for each in gradients)
        logits, means, scales = noisy / quiet
        print(
            f"seed {seed}: the variance with sample is {noisy.sum() / quiet.sum():.1f} times that "
            f"with rsample (logits {logits:.1f}, means {means:.1f}, scales {scales:.1f})"
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", choices=["bars", "relu", "tanh", "mixed"])
    parser.add_argument("--root", default="data", help="the folder of MNIST")
    parser.add_argument("--estimators", nargs="+", choices=LOSSES, default=LOSSES)
    parser.add_argument("--steps", type=int, help="by default 600 for bars, and otherwise 1500")
    args = parser.parse_args(arguments)
    Distribution.set_default_validate_args(False)  # the checks read values, which vmap forbids
    if args.model == "mixed":
        compare_draws(small_mnist(args.root), args.steps or 1500)
        return
    activations = {"relu": nn.ReLU(), "tanh": nn.Tanh()}
    problem = bars() if args.model == "bars" else digits(args.root, activations[args.model])
    problem.steps = args.steps or problem.steps
    for name in args.estimators:
        print(f"{name}: {describe(problem, train(problem, LOSSES[name]))}", flush=True)


if __name__ == "__main__":
    main()
