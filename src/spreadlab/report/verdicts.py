"""How measurements become a verdict. The rules themselves are in `claims.py`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from spreadlab.report.estimates import Estimate
from spreadlab.report.records import Record
from spreadlab.report.tables import MISSING
from spreadlab.report.views import Arm, View, views_of

LEAST_SEEDS = 3
MOST_CHECKS_SHOWN = 6
TINY = 1e-300  # stands for 0 under a logarithm


class Verdict(StrEnum):
    FAILS = "does not hold"
    UNDECIDED = "undecided at this scale"
    HOLDS = "holds"


@dataclass(frozen=True)
class Check:
    """A quantity that the claim puts between `above` and `below`; with neither, it is only shown.

    It is `combine` of the `terms`, each an arm's metric, for every seed that has them all. A
    `geometric` one is averaged on a logarithmic scale, as suits errors and ratios.
    """

    label: str
    terms: Sequence[tuple[Arm, str]]
    combine: Callable[..., float] = float
    above: float = -math.inf
    below: float = math.inf
    geometric: bool = False

    @property
    def decides(self) -> bool:
        return (self.above, self.below) != (-math.inf, math.inf)

    def judge(self, view: View) -> tuple[Verdict, str]:
        columns = [view.values(*term) for term in self.terms]
        seeds = sorted(set(columns[0]).intersection(*columns))
        if not seeds:
            return Verdict.UNDECIDED, f"{self.label}: {MISSING}"
        values = [self.combine(*(column[seed] for column in columns)) for seed in seeds]
        estimate = Estimate.of(
            [math.log(max(v, TINY)) for v in values] if self.geometric else values
        )
        restore = math.exp if self.geometric else float
        text = f"{self.label}: {restore(estimate.mean):.3g}"
        if len(seeds) < LEAST_SEEDS:
            return Verdict.UNDECIDED, f"{text} ({len(seeds)} of {LEAST_SEEDS} seeds)"
        low, high = map(restore, estimate.interval())
        text += f" ({low:.3g} to {high:.3g}, {len(seeds)} seeds)"
        if self.above < low and high < self.below:
            return Verdict.HOLDS, text
        return Verdict.FAILS if high <= self.above or low >= self.below else Verdict.UNDECIDED, text


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    scale: str
    evidence: str


@dataclass(frozen=True)
class Claim:
    """It holds if every check does, and does not hold if any one fails."""

    text: str
    rule: str
    checks: Sequence[Check]

    @property
    def arms(self) -> list[Arm]:
        return list(dict.fromkeys(arm for check in self.checks for arm, _ in check.terms))

    def judge(self, records: Sequence[Record]) -> Finding:
        """At the largest scale that has enough seeds for every check, or else the largest run.

        The scale is never chosen by its verdict.
        """
        views = views_of(self.arms, records)
        if not views:
            return Finding(Verdict.UNDECIDED, "none", MISSING)
        view = next(filter(self._is_complete, views), views[0])
        judged = [check.judge(view) for check in self.checks if check.decides]
        judged.sort(key=lambda pair: list(Verdict).index(pair[0]))  # what decides comes first
        texts = [text for _, text in judged[:MOST_CHECKS_SHOWN]]
        if rest := judged[MOST_CHECKS_SHOWN:]:
            held = sum(verdict is Verdict.HOLDS for verdict, _ in rest)
            texts.append(f"{len(rest)} more, of which {held} hold")
        texts += [check.judge(view)[1] for check in self.checks if not check.decides]
        verdict = Verdict.UNDECIDED if view.scale == "demo" else judged[0][0]
        return Finding(verdict, view.scale, "; ".join(texts))

    def _is_complete(self, view: View) -> bool:
        terms = (term for check in self.checks for term in check.terms)
        return all(len(view.values(*term)) >= LEAST_SEEDS for term in terms)
