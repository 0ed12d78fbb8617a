"""An epoch of `sbn_alpha_vimco` at the paper's size, against a straightforward eager form.

That form has the same networks and the same gradients, which is checked first. It repeats each
image for every sample, uses torch.distributions, and builds each leave-one-out bound in full.
Arguments are overrides, as for run.py: trainer.compile=true, trainer.precision=float32.
"""

import copy
import math
import sys
from collections.abc import Callable
from functools import partial

import torch
from step_timing import seconds_in_loop, seconds_in_trainer
from timing import least, report
from torch import Tensor, nn
from torch.distributions import Bernoulli

from spreadlab.data.modules import BatchStream
from spreadlab.runs.building import build
from spreadlab.runs.config import compose
from spreadlab.runs.train import plan_job
from spreadlab.vimco import Schedule, SigmoidBeliefNet
from spreadlab.vimco.experiment import BeliefNetExperiment

STEPS_PER_EPOCH = 500
PARTS = 10  # the two sides take turns, a tenth of an epoch each
TOLERANCE = 1e-8


def plain_loss(net: SigmoidBeliefNet, images: Tensor) -> Tensor:
    groups, size, power = net.groups, net.group_size, 1 - net.alpha

    def bound(group_bounds: Tensor) -> Tensor:
        return ((power * group_bounds).logsumexp(-1) - math.log(groups)) / power

    x = images.flatten(1)[:, None].repeat(1, groups * size, 1)
    q = Bernoulli(logits=net.proposal[0](x - net.pixel_means), validate_args=False)
    h = (torch.rand_like(q.probs) < q.probs).to(x)
    log_q = q.log_prob(h).sum(-1).view(-1, groups, size)
    likelihood = Bernoulli(logits=net.decoder[0](h), validate_args=False).log_prob(x).sum(-1)
    prior = Bernoulli(logits=net.prior_logits, validate_args=False).log_prob(h).sum(-1)
    log_w = (likelihood + prior).view_as(log_q) - log_q
    group_bounds = log_w.logsumexp(-1) - math.log(size)
    estimate = bound(group_bounds)
    with torch.no_grad():
        others = (log_w.sum(-1, keepdim=True) - log_w) / (size - 1)
        same_sample, same_group = (torch.eye(n, device=x.device).bool() for n in (size, groups))
        replaced = torch.where(same_sample, others[..., None], log_w[..., None, :])
        replaced = replaced.logsumexp(-1, keepdim=True) - math.log(size)
        without = bound(torch.where(same_group[:, None], replaced, group_bounds[:, None, None]))
        signals = estimate[:, None, None] - without
    return -(estimate + (signals * log_q).sum((1, 2))).mean()


def gradient_difference(net: SigmoidBeliefNet, images: Tensor) -> float:
    """Relative, in float64 and from the same draws."""
    net, images = copy.deepcopy(net).cpu().double(), images.cpu().double()
    learned = [parameter for parameter in net.parameters() if parameter.requires_grad]
    gradients = []
    for loss in (lambda: plain_loss(net, images), lambda: net.loss(images).mean()):
        torch.manual_seed(0)
        gradients.append(torch.cat([g.flatten() for g in torch.autograd.grad(loss(), learned)]))
    return ((gradients[0] - gradients[1]).norm() / gradients[0].norm()).item()


def plain_step(
    net: SigmoidBeliefNet, batches: BatchStream, plan: Schedule
) -> Callable[[int], None]:
    optimiser = torch.optim.Adam(net.parameters(), plan.learning_rate)

    def step(number: int) -> None:
        plain_loss(net, batches[number]).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 5)
        nn.utils.clip_grad_value_(net.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()

    return step


def main() -> None:
    torch.set_flush_denormal(True)  # as run.py does
    # The time of a step does not depend on which digits it sees.
    cfg = compose(["experiment=sbn_alpha_vimco", "data.bundled_sample=true", *sys.argv[1:]])
    experiment = BeliefNetExperiment(cfg, hardware := plan_job(cfg).hardware())
    experiment.training()
    module, data, steps = experiment.module, experiment.data, STEPS_PER_EPOCH // PARTS
    net = copy.deepcopy(module.net).to(hardware.device)
    batches = BatchStream(data.splits["train"], cfg.schedule.batch_size, cfg.seed, hardware.device)
    difference = gradient_difference(net, batches[0])
    sides = {
        "plain": partial(seconds_in_loop, plain_step(net, batches, build(cfg.schedule)), steps),
        "ours": partial(seconds_in_trainer, module, data, cfg, steps),
    }
    best = least(sides, PARTS)
    report(
        f"Belief net epoch, {hardware.device.type}, {hardware.precision}",
        f"{PARTS * best['ours']:.2f} s against {PARTS * best['plain']:.2f} s plain, "
        f"gradients equal to {difference:.0e}",
        ratio=best["plain"] / best["ours"],
        at_least=2,
    )
    if difference > TOLERANCE:
        raise SystemExit(f"The gradients differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
