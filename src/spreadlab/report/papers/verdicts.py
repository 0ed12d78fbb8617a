"""How measurements become a verdict on each claim, and the page that lists them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from spreadlab.report.papers.claims import CLAIMS, Check, Claim
from spreadlab.report.papers.pages import comparable_runs, expected, scale_of
from spreadlab.report.records import Record
from spreadlab.report.scores import records_of, scores
from spreadlab.report.tables import (
    MIN_SEEDS,
    MISSING,
    NOT_MEASURED,
    Table,
    as_latex,
    as_markdown,
    interval,
    text_columns,
    tidy_csv,
)

TINY = 1e-300  # stands for 0 under a logarithm


class Verdict(StrEnum):
    FAILS = "does not hold"
    UNDECIDED = "undecided at this scale"
    HOLDS = "holds"


TITLE = "The claims"
METHOD = (
    "A claim has one or more parts, each a quantity that is paired by seed. A part holds if its "
    "95% interval lies inside its rule, and does not hold if that lies outside. Otherwise, with "
    f"fewer than {MIN_SEEDS} seeds or in a demo, it is undecided. A claim holds if every part "
    "does, and does not hold if any part fails. Errors and ratios have geometric means, and so "
    "differ from the arithmetic means in the other tables. The intervals are Student's; a share's "
    "is on the logit scale. The other tables give the data and protocols."
)
TALLY = {Verdict.HOLDS: "held", Verdict.FAILS: "failed", Verdict.UNDECIDED: "undecided"}
CSV_COLUMNS = [
    *("claim", "statement", "claim_verdict", "scale", "part", "verdict", "rule"),
    *("averaging", "mean", "low", "high", "seeds"),
]


@dataclass(frozen=True)
class Part:
    """The result of one check. A check that is only shown has no verdict; without runs, no mean."""

    check: Check
    verdict: Verdict | None
    mean: float | None = None
    interval: tuple[float, float] | None = None
    seeds: int = 0
    absence: str = ""


@dataclass(frozen=True)
class Finding:
    scale: str
    parts: Sequence[Part]

    @property
    def deciding(self) -> Part:
        """The first part that fails, or else the first that is undecided, or else the first."""
        return next(part for verdict in Verdict for part in self.parts if part.verdict is verdict)

    @property
    def verdict(self) -> Verdict:
        return self.deciding.verdict or Verdict.UNDECIDED


def judge(claim: Claim, records: Sequence[Record]) -> Finding:
    """Judge the claim at the largest scale that has enough seeds for every check.

    If none has, use the largest scale that was run. The scale is never chosen by its verdict.
    """

    def is_complete(runs: pd.DataFrame) -> bool:
        return all(scores(runs, metric)[row].count() >= MIN_SEEDS for row, metric in claim.terms)

    wanted, metrics = zip(*claim.terms, strict=True)
    groups = comparable_runs(wanted, records, alike_in=metrics)
    runs = next(filter(is_complete, groups), groups[0])
    return Finding(scale_of(runs), [_judge_part(check, runs) for check in claim.checks])


def _judge_part(check: Check, runs: pd.DataFrame) -> Part:
    values = check.combine(*(scores(runs, metric)[row] for row, metric in check.terms)).dropna()
    verdict = Verdict.UNDECIDED if check.rule else None
    if values.empty:
        return Part(check, verdict, absence=_absence(check, runs))
    values = np.log(values.clip(TINY)) if check.geometric else values
    restore = math.exp if check.geometric else float
    if len(values) < MIN_SEEDS:
        return Part(check, verdict, restore(values.mean()), None, len(values))
    low, high = map(restore, share_interval(values) if check.share else interval(values))
    if check.rule and scale_of(runs) != "demo":
        if check.above < low and high < check.below:
            verdict = Verdict.HOLDS
        elif high <= check.above or low >= check.below:
            verdict = Verdict.FAILS
    return Part(check, verdict, restore(values.mean()), (low, high), len(values))


def share_interval(values: pd.Series) -> tuple[float, float]:
    """Return the interval for a share, kept in [0, 1] by the delta method on its logit."""
    if not 0 < (mean := values.mean()) < 1:
        return mean, mean
    reach = (interval(values)[1] - mean) / (mean * (1 - mean))
    return expit(logit(mean) - reach), expit(logit(mean) + reach)


def _absence(check: Check, runs: pd.DataFrame) -> str:
    if not all(expected(runs, [row]) for row, _ in check.terms):
        return "not run at this scale"
    lacking = any(records_of(runs, r) and not scores(runs, m)[r].count() for r, m in check.terms)
    return NOT_MEASURED if lacking else MISSING


def claim_files(records: Sequence[Record]) -> dict[str, str]:
    judged = [
        (number, claim, judge(claim, records)) for number, claim in enumerate(CLAIMS, start=1)
    ]
    lines = [[f"{n}. {c.text}", f.verdict, f.scale, _evidence(f)] for n, c, f in judged]
    summary = Table(
        "Verdicts",
        "The evidence is the part that decides, with its 95% interval. A verdict at a reduced "
        "scale says nothing of the paper's.",
        text_columns(["Claim", "Verdict", "Scale", "Evidence"], lines),
    )
    details = [_details(*each) for each in judged]
    page = [f"# {TITLE}\n", as_markdown([summary]), f"## How they are decided\n\n{METHOD}\n"]
    return {
        "claims.md": "\n".join([*page, as_markdown(details)]),
        "claims.tex": as_latex([replace(summary, caption=f"{summary.caption} {METHOD}"), *details]),
        "claims.csv": tidy_csv(CSV_COLUMNS, (line for each in judged for line in _lines(*each))),
    }


def _evidence(found: Finding) -> str:
    part, verdicts = found.deciding, [part.verdict for part in found.parts if part.verdict]
    text = f"{part.check.label}: {_mean(part)}"
    if part.mean is not None:
        geometric = "geometric mean; " if part.check.geometric else ""
        text += f" ({geometric}{_interval(part)})"
    tally = ", ".join(f"{verdicts.count(v)} {word}" for v, word in TALLY.items() if v in verdicts)
    return f"Parts: {tally}. {text}" if len(verdicts) > 1 else text


def _details(number: int, claim: Claim, found: Finding) -> Table:
    rows = [
        [
            part.check.label,
            part.verdict or "for context",
            part.check.rule,
            _mean(part) + (" (geometric)" if part.check.geometric and part.seeds else ""),
            _interval(part) if part.seeds else "",
            str(part.seeds),
        ]
        for part in found.parts
    ]
    caption = f"Verdict: {found.verdict}. Scale: {found.scale}. {claim.rule}"
    columns = ["Part", "Verdict", "Rule", "Mean", "95% interval", "Seeds"]
    return Table(f"{number}. {claim.text}", caption, text_columns(columns, rows))


def _lines(number: int, claim: Claim, found: Finding) -> list[dict[str, object]]:
    lines = []
    for part in found.parts:
        check, averaging = part.check, "geometric" if part.check.geometric else "arithmetic"
        fields = [number, claim.text, found.verdict, found.scale, check.label, part.verdict]
        fields += [check.rule, averaging, part.mean, *(part.interval or (None, None)), part.seeds]
        lines.append(dict(zip(CSV_COLUMNS, fields, strict=True)))
    return lines


def _mean(part: Part) -> str:
    return part.absence if part.mean is None else _number(part.mean)


def _interval(part: Part) -> str:
    return " to ".join(map(_number, part.interval)) if part.interval else "too few seeds"


def _number(value: float) -> str:
    return f"{value:.3g}".replace("-", "−")
