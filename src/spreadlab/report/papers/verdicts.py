"""How measurements become verdicts, the page that lists them, and the report's opening."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from spreadlab.report.papers.claims import (
    NOISE_QUESTIONS,
    OTHER_QUESTIONS,
    PAPERS_CLAIMS,
    Check,
    Claim,
    Term,
)
from spreadlab.report.papers.pages import comparable_runs, is_full_scale, scale_of
from spreadlab.report.records import Record
from spreadlab.report.scores import describe_scoring, scores
from spreadlab.report.tables import (
    MIN_SEEDS,
    Table,
    as_latex,
    as_markdown,
    interval,
    markdown,
    markdown_grid,
    text_columns,
    tidy_csv,
)

TINY = 1e-300  # stands for 0 under a logarithm
TITLE = "The claims"
METHOD = (
    "A claim has one or more parts, each a quantity that is paired by seed. A part holds if its "
    "95% interval, which is Student's, lies inside its rule, and does not hold if that lies "
    f"outside. Otherwise, with fewer than {MIN_SEEDS} seeds or in a demo, it is undecided. The "
    "belief nets at the paper's scale are the exception: like the paper we run each once, which "
    "gives no interval, so the value itself decides. A claim holds if every part does, and does "
    "not hold if any part fails. It is incomplete until every part has been run. Errors and "
    "ratios have geometric means, and so differ from the arithmetic means in the other tables."
)
SHORT_RUNS = "Such runs say nothing of the papers' scale."
CSV_COLUMNS = [
    *("claim", "statement", "source", "claim_verdict", "scale", "part", "verdict", "rule"),
    *("averaging", "mean", "low", "high", "seeds"),
]


class Verdict(StrEnum):
    """A claim takes the first of these that any of its parts has."""

    INCOMPLETE = "incomplete"
    FAILS = "does not hold"
    UNDECIDED = "undecided"
    HOLDS = "holds"


@dataclass(frozen=True)
class Part:
    """The result of one check. A check that is only shown has no verdict."""

    check: Check
    verdict: Verdict | None
    evidence: str
    seeds: int = 0
    mean: float | None = None
    interval: tuple[float, float] | None = None
    means: Mapping[Term, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Finding:
    """What the runs of one scale say of a claim."""

    claim: Claim
    runs: pd.DataFrame
    parts: Sequence[Part]

    @property
    def deciding(self) -> Part:
        return next(part for verdict in Verdict for part in self.parts if part.verdict is verdict)

    @property
    def verdict(self) -> Verdict:
        return self.deciding.verdict or Verdict.UNDECIDED

    @property
    def seeds(self) -> int:
        return min(part.seeds for part in self.parts if part.verdict)

    @property
    def is_measured(self) -> bool:
        return any(part.seeds for part in self.parts)

    @property
    def is_short(self) -> bool:
        return self.is_measured and not is_full_scale(self.runs)

    @property
    def scale(self) -> str:
        subset = " on a subset" if self.is_short and scale_of(self.runs) == "paper" else ""
        seeds = f", {_count(self.seeds)}" if self.seeds else ""
        return f"{scale_of(self.runs)}{subset}{seeds}" if self.is_measured else ""

    @property
    def wording(self) -> str:
        """The verdict, with what limits it."""
        if self.verdict is Verdict.INCOMPLETE:
            return self.verdict if self.is_measured else "not run yet"
        if self.is_short:
            return f"{self.verdict} in short runs"
        few = f" in {_count(self.seeds)}, with no interval" if self.seeds < MIN_SEEDS else ""
        return self.verdict + few

    @property
    def ours(self) -> str:
        means = {term: mean for part in self.parts for term, mean in part.means.items()}
        return _fill(self.claim.ours, *map(means.get, self.claim.terms)) if self.seeds else ""


def judge(claim: Claim, records: Sequence[Record]) -> list[Finding]:
    """Judge a claim at the paper's scale and, unless that has enough seeds, in short runs.

    Of several groups of runs, take the first that has enough seeds, or else the first that has
    every part. A group is never chosen by its verdict.
    """
    wanted, metrics = zip(*claim.terms, strict=True)
    groups = comparable_runs(wanted, records, alike_in=metrics)
    found = [Finding(claim, runs, [_judge_part(c, runs) for c in claim.checks]) for runs in groups]
    measured = [finding for finding in found if finding.is_measured]
    measured.sort(key=lambda finding: (finding.seeds < MIN_SEEDS, not finding.seeds))
    full, short = ([f for f in measured if f.is_short == kind][:1] for kind in (False, True))
    return full if full and full[0].seeds >= MIN_SEEDS else full + short or found[:1]


def _judge_part(check: Check, runs: pd.DataFrame) -> Part:
    columns = [scores(runs, metric)[row] for row, metric in check.terms]
    paired = pd.concat(columns, axis=1, ignore_index=True).dropna()
    if paired.empty:
        absent = [
            row.label for (row, _), c in zip(check.terms, columns, strict=True) if not c.count()
        ]
        evidence = (
            f"No score yet for “{'” or “'.join(absent)}”." if absent else "No seed is shared."
        )
        return Part(check, Verdict.INCOMPLETE if check.rule else None, evidence)
    paired["quantity"] = check.combine(*(paired[column] for column in paired))
    paired = paired.clip(TINY).apply(np.log) if check.geometric else paired
    restore = np.exp if check.geometric else float
    *means, mean = map(restore, paired.mean())
    low, high, bounds, certainty = mean, mean, None, "no interval"
    if len(paired) >= MIN_SEEDS:
        low, high = map(restore, interval(paired["quantity"]))
        bounds, certainty = (low, high), f"95% interval {low:{check.shown}} to {high:{check.shown}}"
    is_run_once = is_full_scale(runs) and all(row.paper_seeds == 1 for row, _ in check.terms)
    verdict = Verdict.UNDECIDED if check.rule else None
    if check.rule and scale_of(runs) != "demo" and (bounds or is_run_once):
        if check.above < low and high < check.below:
            verdict = Verdict.HOLDS
        elif high <= check.above or low >= check.below:
            verdict = Verdict.FAILS
    averaging = "geometric mean of " if check.geometric and len(paired) > 1 else ""
    ending = f" {mean:{check.shown}} ({averaging}{_count(len(paired))}, {certainty})."
    by_term = dict(zip(check.terms, means, strict=True))
    evidence = _fill(check.sentence + ending, *means)
    return Part(check, verdict, evidence, len(paired), mean, bounds, by_term)


def opening(findings: Mapping[int, Sequence[Finding]]) -> str:
    """Answer "do the papers reproduce?" in Markdown, with no links, so that it can be quoted."""
    # The last word goes to the paper's scale as soon as every part has been run there.
    last_word = [next((f for f in found if f.seeds), found[0]) for found in findings.values()]
    papers = [finding for finding in last_word if finding.claim.source]
    shown = sorted((f for f in papers if f.claim.ours), key=lambda finding: finding.is_short)
    lines = [[f.claim.text, f.claim.paper, f.ours, f.scale, f.wording] for f in shown]
    table = Table("", "", text_columns(["Result", "The paper", "Ours", "Scale", "Verdict"], lines))
    noise = [f for f in last_word if f.claim in NOISE_QUESTIONS and f.seeds]
    others = [f for f in last_word if f.claim in OTHER_QUESTIONS and f.claim.ours and f.seeds]
    own = [_noise_finding(noise)] if any(finding.seeds >= MIN_SEEDS for finding in noise) else []
    own += [markdown(f"{f.claim.text} Verdict: {f.wording} ({f.ours}).") for f in others]
    blocks = [_answer(papers), markdown_grid(table)]
    blocks += ["Our own questions:", "\n".join(f"- {line}" for line in own)] if own else []
    return "\n\n".join([*blocks, markdown(_key([*shown, *_quoted(noise)]))])


def _answer(papers: Sequence[Finding]) -> str:
    full = [finding for finding in papers if finding.seeds and not finding.is_short]
    short = sum(finding.is_short for finding in papers if finding.seeds)
    verdicts = Counter(finding.verdict for finding in full)
    held, failed = verdicts[Verdict.HOLDS], verdicts[Verdict.FAILS]
    answers = {"Yes": held == len(papers), "In part": held, "No": failed, "Not known yet": True}
    text = (
        f"**{next(filter(answers.get, answers))}.** Of the papers' {len(papers)} claims, runs at "
        f"the papers' own scale confirm {held}, contradict {failed} and leave "
        f"{verdicts[Verdict.UNDECIDED]} undecided."
    )
    if once := sum(finding.seeds == 1 for finding in full):
        text += f" For {once} of these we have one seed, which gives no interval."
    text += f" Only short runs have tested {short}. {SHORT_RUNS}" if short else ""
    untested = len(papers) - len(full) - short
    return text + (f" We have not yet tested {untested}." if untested else "")


def _noise_finding(noise: Sequence[Finding]) -> str:
    decided = Counter(finding.verdict for finding in noise if finding.seeds >= MIN_SEEDS)
    helps, harms = decided[Verdict.HOLDS], decided[Verdict.FAILS]
    gains = {0: "gives images nothing measurable", 1: "helps images in only one setting"}
    gain = gains.get(helps, "helps images in some settings")
    figures = [f"{f.ours} (scale: {f.scale})." for f in _quoted(noise)]
    counts = (
        f"In {decided.total()} comparisons with the same loss and no noise, it lowers the FID in "
        f"{helps or 'none'} and raises it in {harms or 'none'}."
    )
    if few := len(noise) - decided.total():
        counts += f" In {few} more there are too few seeds to tell."
    return " ".join([f"**The spread's noise {gain}.**", counts, *map(markdown, figures)])


def _quoted(noise: Sequence[Finding]) -> list[Finding]:
    """Select the comparisons whose figures the opening gives: at full scale, or with a gain."""
    return [f for f in noise if not f.is_short or f.verdict is Verdict.HOLDS]


def _key(findings: Sequence[Finding]) -> str:
    """Explain the opening's figures, and how our FIDs differ from the paper's."""
    ours = {
        f"On {'a subset of ' if run.is_subset else ''}{run.data_name} (scale: {run.scale}), ours "
        f"are of {text}.": None
        for finding in findings
        if finding.seeds and any(metric.startswith("fid") for _, metric in finding.claim.terms)
        for run in finding.runs["record"]
        if (text := run.protocols.get("FID"))
    }
    papers = (
        "Errors are relative. Fine detail is the share of an image's energy at high frequencies. "
        "In nats, higher is better. FID is a distance from generated images to real ones, and "
        "depends on how it is measured. The paper's are of 10,000 samples, with the official "
        "Inception weights."
    )
    return " ".join([papers, *ours])


def claim_files(findings: Mapping[int, Sequence[Finding]]) -> dict[str, str]:
    """Make the page of verdicts, from the findings by the number of their claim."""
    numbered = [(number, finding) for number, found in findings.items() for finding in found]

    def table(title: str, caption: str, claims: Sequence[Claim], *short: bool) -> Table:
        lines = [
            [f"{number}. {f.claim.text}", f.wording, f.scale, f.deciding.evidence]
            for number, f in numbered
            if f.claim in claims and f.is_short in short
        ]
        return Table(title, caption, text_columns(["Claim", "Verdict", "Scale", "Evidence"], lines))

    deciding = "The evidence is the part that decides. Every part is listed further down."
    protocols = "The lines differ in how FID was measured, so compare only figures within one."
    summaries = [
        table("The papers' claims, at their scale", deciding, PAPERS_CLAIMS, False),
        table("The papers' claims, in short runs", SHORT_RUNS, PAPERS_CLAIMS, True),
        table(
            "Our own question: does the noise help images?", protocols, NOISE_QUESTIONS, False, True
        ),
        table(
            "Our other questions",
            "The papers make none of these claims.",
            OTHER_QUESTIONS,
            False,
            True,
        ),
    ]
    summaries = [summary for summary in summaries if summary.columns[0].cells]
    details = [_details(*each) for each in numbered]
    page = [f"# {TITLE}\n", as_markdown(summaries), f"## How they are decided\n\n{METHOD}\n"]
    summaries[0] = replace(summaries[0], caption=f"{summaries[0].caption} {METHOD}")
    return {
        "claims.md": "\n".join([*page, as_markdown(details)]),
        "claims.tex": as_latex([*summaries, *details]),
        "claims.csv": tidy_csv(CSV_COLUMNS, (line for each in numbered for line in _lines(*each))),
    }


def _details(number: int, found: Finding) -> Table:
    claim = found.claim
    lines = [[p.evidence, p.check.rule, p.verdict or "for context"] for p in found.parts]
    notes = [
        f"From {claim.source}." if claim.source else "Our own question.",
        f"Verdict: {found.wording}.",
    ]
    if found.is_measured:
        notes += [
            f"Scale: {found.scale}.",
            describe_scoring(found.runs, [m for _, m in claim.terms]),
        ]
    columns = text_columns(["Evidence", "Rule", "Verdict"], lines)
    return Table(f"{number}. {claim.text}", " ".join(notes), columns)


def _lines(number: int, found: Finding) -> list[dict[str, object]]:
    claim, lines = found.claim, []
    for part in found.parts:
        fields = [number, claim.text, claim.source, found.verdict, scale_of(found.runs)]
        fields += [part.evidence, part.verdict, part.check.rule]
        fields += ["geometric" if part.check.geometric else "arithmetic", part.mean]
        fields += [*(part.interval or (None, None)), part.seeds]
        lines.append(dict(zip(CSV_COLUMNS, fields, strict=True)))
    return lines


def _count(seeds: int) -> str:
    return "one seed" if seeds == 1 else f"{seeds} seeds"


def _fill(template: str, *numbers: float | None) -> str:
    return re.sub(r"-(?=\d)", "−", template.format(*numbers))
