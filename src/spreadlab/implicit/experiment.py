"""`experiment=loss_comparison`: one loss on every problem, at the rate that suits it best."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

import torch
from omegaconf import DictConfig

from spreadlab.errors import InputError, require_choice, require_count, require_positive
from spreadlab.implicit import peers
from spreadlab.implicit.fitting import Fit, fit, search_rates
from spreadlab.implicit.problems import PROBLEMS
from spreadlab.runs.experiment import Experiment, Outcome
from spreadlab.spread import spread_loss
from spreadlab.training.devices import Hardware

log = logging.getLogger(__name__)

LOSSES: dict[str, Callable[[], peers.Loss]] = {
    "spread": lambda: spread_loss,
    "spread_noisy": lambda: partial(spread_loss, noisy=True),
    "energy": lambda: peers.energy_distance,
    "mmd": lambda: peers.mmd,
    "sliced": lambda: peers.sliced_wasserstein,
    "sinkhorn": peers.sinkhorn,
}
SEEDS_A_RUN = 1000
MAX_BATCH_SIZE = 1300  # the smallest problem's data


class LossComparison(Experiment):
    def __init__(self, cfg: DictConfig, hardware: Hardware):
        super().__init__(cfg, hardware)
        require_choice("loss", cfg.loss, LOSSES)
        for name in cfg.problems or [None]:
            require_choice("An entry of problems", name, PROBLEMS)
            require_count(f"steps.{name}", cfg.steps[name])
            require_positive(f"rates.{name}", cfg.rates[name])
        require_count("batch_size", cfg.batch_size, at_least=3)
        require_count("repeats", cfg.repeats)
        require_count("search.max_rates", cfg.search.max_rates)
        require_positive("search.factor", cfg.search.factor)
        for key, limit in {"batch_size": MAX_BATCH_SIZE, "repeats": SEEDS_A_RUN - 1}.items():
            if cfg[key] > limit:
                raise InputError(f"{key} is {cfg[key]}. Set it to at most {limit}.")
        self.loss = LOSSES[cfg.loss]()

    def fingerprints(self) -> dict[str, str]:
        return {}

    def evaluate(self, folder: Path) -> Outcome:
        metrics: dict[str, float] = {}
        tables = {}
        # The first seed chooses the rate, and only the others are reported.
        first = SEEDS_A_RUN * (self.cfg.seed + 1)
        seeds = range(first + 1, first + 1 + self.cfg.repeats)
        for name in self.cfg.problems:
            tried = self._search(name, first)
            rate = min(tried, key=tried.__getitem__)
            fits = {seed: self._fit(name, seed, rate) for seed in seeds}
            tables[name] = [{"seed": seed, **fits[seed]._asdict()} for seed in seeds]
            tables[f"{name}_search"] = [{"rate": r, "error": e} for r, e in tried.items()]
            error = fmean(result.error for result in fits.values())
            metrics |= {f"{name}_error": error, f"{name}_rate": rate}
            log.info("%s: an error of %.3g, at a rate of %.3g.", name, error, rate)
        names = self.cfg.problems
        metrics["geometric_mean_error"] = geometric_mean(metrics[f"{n}_error"] for n in names)
        metrics["step_ms"] = fmean(row["step_ms"] for n in names for row in tables[n])
        provenance = {"precision": "float32", "data": {"name": "implicit_problems"}}
        return Outcome(metrics, [], provenance, tables=tables)

    def _search(self, name: str, seed: int) -> dict[float, float]:
        return search_rates(
            lambda rate: self._fit(name, seed, rate).error, self.cfg.rates[name], **self.cfg.search
        )

    def _fit(self, name: str, seed: int, rate: float) -> Fit:
        torch.manual_seed(seed)
        return fit(PROBLEMS[name](), self.loss, rate, self.cfg.steps[name], self.cfg.batch_size)
