"""The papers' claims and our own questions, with the rule that decides each.

A rule never changes to suit a result.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import sub, truediv
from typing import Any

from spreadlab.report.papers import rows
from spreadlab.report.papers.rows import BY_ALPHA, BY_GAMMA, SPREAD_EM, STANDARD_EM, Row

Term = tuple[Row, str]  # a row, and a metric of its runs


@dataclass(frozen=True)
class Check:
    """One part of a claim: a quantity that should lie between `above` and `below`.

    With neither limit, the quantity is only shown. `combine` computes it from the `terms`, for each
    seed that has them all. The `sentence` has the terms' means as its fields, and the quantity
    follows it, in the format `shown`. A `geometric` one is averaged on a logarithmic scale, as
    suits errors and ratios.
    """

    sentence: str
    terms: Sequence[Term]
    combine: Callable[..., Any] = lambda values: values
    above: float = -math.inf
    below: float = math.inf
    geometric: bool = False
    shown: str = ".3g"

    @property
    def rule(self) -> str:
        limits = {"above": self.above, "below": self.below}
        sides = (f"{side} {at:{self.shown}}" for side, at in limits.items() if math.isfinite(at))
        return " and ".join(sides)


@dataclass(frozen=True)
class Claim:
    """A statement that holds if every check does, and does not hold if any one fails.

    `source` is its place in a paper; our own questions have none. One with `ours` is in the
    report's opening, beside the `paper`'s figure. That text has the means of `terms` as its fields.
    """

    text: str
    checks: Sequence[Check]
    source: str = ""
    paper: str = ""
    ours: str = ""

    @property
    def terms(self) -> list[Term]:
        return list(dict.fromkeys(term for check in self.checks for term in check.terms))


def _exceeds(sentence: str, metric: str, higher: Row, lower: Row, shown: str = ".2f") -> Check:
    return Check(sentence, [(higher, metric), (lower, metric)], sub, above=0, shown=shown)


def _ratio(sentence: str, row: Row, top: str, bottom: str, **fields: Any) -> Check:
    return Check(sentence, [(row, top), (row, bottom)], truediv, geometric=True, **fields)


def _error(method: str, row: Row, metric: str, **limit: Any) -> Check:
    noise = f"With sensor noise of {row.overrides['data.gamma']}"
    sentence = f"{noise}, {method} finds a mixing matrix with a relative error of"
    return Check(sentence, [(row, metric)], geometric=True, **limit)


def _lower_error(setting: str, grid: rows.Grid, x: float) -> Check:
    sentence = (
        f"With {setting}, EM finds a mixing matrix with a relative error of {{:.3g}} with a spread "
        "and {:.3g} without, a ratio of"
    )
    terms = [(grid[form][x], "relative_error") for form in (SPREAD_EM, STANDARD_EM)]
    return Check(sentence, terms, truediv, below=1, geometric=True)


def _sharper(rival: str, row: Row) -> Check:
    sentence = (
        "Fine detail holds {:.1%} of the energy of digits generated with Laplace noise, and {:.1%} "
        f"with {rival}, a gain of"
    )
    return _exceeds(sentence, "sharpness", rows.MNIST_LAPLACE, row, ".1%")


def _lower_fid(model: str, row: Row, rival: str, other: Row, metric: str = "fid") -> Check:
    sentence = f"{model} has an FID of {{1:.1f}}, against {{0:.1f}} {rival}, a saving of"
    return _exceeds(sentence, metric, other, row, ".1f")


def _noise_helps(model: str, noisy: Row, plain: Row, metric: str = "fid") -> Claim:
    check = _lower_fid(model, noisy, "with the same loss and no noise", plain, metric)
    ours = f"{model} has an FID of {{1:.1f}} with the noise and {{0:.1f}} without"
    return Claim(f"{model} gains from the noise itself.", [check], ours=ours)


def _leads(metric: str, higher: Row, lower: Row) -> Check:
    first, second = (BASELINES.get(row, row.label) for row in (higher, lower))
    measure = "a log-likelihood" if metric == LIKELIHOOD else "a final bound"
    sentence = (
        f"A belief net trained with {first} gives a test digit {measure} of {{:.2f}} nats, against "
        f"{{:.2f}} with {second}, a lead of"
    )
    return _exceeds(sentence, metric, higher, lower)


def _beats_vimco(alpha: float, metric: str, measure: str, **fields: str) -> Claim:
    text = f"α = {alpha} beats both forms of VIMCO, by {measure}."
    checks = [_leads(metric, BY_ALPHA[alpha], baseline) for baseline in BASELINES]
    return Claim(text, checks, ours="{:.2f} nats, against {:.2f} and {:.2f}", **fields)


def _gains_more(change: str, pair: tuple[Row, Row]) -> Check:
    sentence = (
        f"With {change}, α = 0.75's lead over VIMCO in test log-likelihood, in nats, grows by"
    )
    terms = [(row, LIKELIHOOD) for row in (*pair, BY_ALPHA[0.75], rows.VIMCO_5X5)]
    return Check(sentence, terms, lambda a, b, c, d: (a - b) - (c - d), above=0, shown=".2f")


# The α-VIMCO paper's measure is the end of each run's curve of its own test bound on test data.
LIKELIHOOD, BOUND = "log_likelihood", "final_test_bound"
BASELINES = {
    rows.VIMCO_5X5: "VIMCO on 5 groups of 5 samples",
    rows.VIMCO_1X25: "VIMCO on one group of 25 samples",
}
EXACT, LEARNED = rows.EXACT_CASES, rows.MNIST_LEARNED
FIXED, LAPLACE = "On faces, a δ-VAE with a fixed spread", "On digits, a δ-VAE with Laplace noise"
MAPPED, WIDE = "On faces, a δ-VAE with a learned spread", "Gaussian noise of the same variance"
PAPERS_CLAIMS = [
    Claim(
        "With no sensor noise, EM cannot unmix signals, and with a spread it can.",
        [
            _error(method, BY_GAMMA[form][gamma], "relative_error", **limit)
            for gamma in (0, 0.001)
            for method, form, limit in [
                ("standard EM", STANDARD_EM, {"above": 0.5}),
                ("EM with a spread", SPREAD_EM, {"below": 0.1}),
            ]
        ],
        "Spread Divergence, Figure 1(a)",
        paper="A plot",
        ours="Error {1:.3f}, against {0:.1f} without",
    ),
    Claim(
        "Spread EM has a lower error than standard EM, except on very few points.",
        [_lower_error(f"{n:,} points", rows.BY_POINTS, n) for n in rows.POINTS if n >= 1000],
        "Spread Divergence, Figure 1(b)",
    ),
    Claim(
        "FastICA fails when there are more sensors than sources, and no noise.",
        [_error("FastICA after PCA", BY_GAMMA[SPREAD_EM][0], "fastica_relative_error", above=0.1)],
        "Spread Divergence, section 5.2.1",
        paper="None given",
        ours="Error {:.3f}",
    ),
    Claim(
        "The δ-VAE's objective is a bound on the spread likelihood.",
        [
            _ratio(
                "On Gaussian data, the δ-VAE's objective learns a variance of {:.2f}, where the "
                "true bound learns {:.2f}, a share of",
                *(EXACT, "paper_variance", "elbo_variance"),
                above=0.98,
                below=1.02,
                shown=".1%",
            )
        ],
        "Spread Divergence, eq. 55 and 56",
        paper="A derivation",
        ours="Learns a variance of {:.1f}, and the bound {:.1f}",
    ),
    Claim(
        "Spread maximum likelihood is consistent and efficient, and recovers PCA.",
        [
            _ratio(
                "From 10 points to 1,000, the error of a fitted variance is multiplied by",
                *(EXACT, "variance_rmse_n1000_s1", "variance_rmse_n10_s1"),
                below=0.2,
            ),
            _ratio(
                "An estimate's variance is the least that noisy data allow, multiplied by",
                *(EXACT, "scaled_variance_n1000_s1", "scaled_variance_exact_n1000_s1"),
                above=0.9,
                below=1.1,
            ),
            _ratio(
                "An estimate's variance is the least that clean data allow, multiplied by",
                *(EXACT, "scaled_variance_n1000_s1", "elbo_variance_exact"),
            ),
            Check(
                "A linear model fitted with a spread matches PCA to a relative error of",
                [(EXACT, "pca_relative_error")],
                below=1e-3,
                geometric=True,
            ),
        ],
        "Spread Divergence, section 5.1 and appendix K",
    ),
    Claim(
        "Laplace noise gives sharper digits than Gaussian noise.",
        [_sharper("Gaussian noise", rows.MNIST_GAUSSIAN)],
        "Spread Divergence, Figure 2",
        paper="Pictures",
        ours="Fine detail {:.1%}, against {:.1%}",
    ),
    Claim(
        "The cause is the Laplace noise, and not the L1 loss that comes with it.",
        [_sharper("the same loss and no noise", rows.MNIST_NOISELESS)],
        "Spread Divergence, a conjecture in section 5.2.2",
        paper="A conjecture",
        ours="Fine detail {:.1%}, against {:.1%} with no noise",
    ),
    Claim(
        "A learned covariance is largely orthogonal to the data manifold.",
        [
            _ratio(
                "On digits, {:.1%} of the learned noise lies along the decoder's manifold, against "
                "{:.1%} of a random noise, a ratio of",
                *(LEARNED, "tangent_share", "tangent_share_random"),
                below=0.5,
            ),
            _ratio(
                "Training multiplies the size of the noise's learned part by",
                *(LEARNED, "covariance_norm", "covariance_norm_initial"),
            ),
        ],
        "Spread Divergence, Figure 2(d)",
    ),
    Claim(
        "On faces, a δ-VAE beats a VAE.",
        [_lower_fid(FIXED, rows.CELEBA_FIXED, "for a VAE", rows.CELEBA_VAE)],
        "Spread Divergence, Table 1",
        paper="FID 52.7, against 63.0",
        ours="FID {1:.1f}, against {0:.1f}",
    ),
    Claim(
        "On faces, a learned spread beats a fixed one.",
        [_lower_fid(MAPPED, rows.CELEBA_LEARNED, "with a fixed one", rows.CELEBA_FIXED)],
        "Spread Divergence, Table 1",
        paper="FID 46.5, against 52.7",
        ours="FID {1:.1f}, against {0:.1f}",
    ),
    *(
        _beats_vimco(alpha, BOUND, "its own test bound", source="α-VIMCO, Figure 1", paper="A plot")
        for alpha in (0.9, 0.75)
    ),
    Claim(
        "α = 0.1 does worse than both forms of VIMCO, by its own test bound.",
        [_leads(BOUND, baseline, BY_ALPHA[0.1]) for baseline in BASELINES],
        "α-VIMCO, Figure 1",
    ),
    Claim(
        "α-VIMCO gains more with deeper nets and more samples.",
        [
            _gains_more("a second stochastic layer", rows.LARGER["two stochastic layers"]),
            _gains_more("50 samples in place of 25", rows.LARGER["10 × 5"]),
        ],
        "α-VIMCO, a conjecture in section 3",
    ),
]

DIGITS, FACES = (rows.SHORT_DIGITS, rows.NOISELESS_DIGITS), (rows.SHORT_FACES, rows.NOISELESS_FACES)
NOISE_QUESTIONS = [
    _noise_helps("On digits, a δ-VAE with Gaussian noise", rows.MNIST_GAUSSIAN, rows.MNIST_VAE),
    _noise_helps(LAPLACE, rows.MNIST_LAPLACE, rows.MNIST_NOISELESS),
    _noise_helps(FIXED, rows.CELEBA_FIXED, rows.CELEBA_MATCHED),
    _noise_helps("On digits, our best recipe", *DIGITS),
    _noise_helps("On digits, our best recipe without its fitted sampler", *DIGITS, "fid_prior"),
    _noise_helps("On faces, our best recipe", *FACES),
]
OTHER_QUESTIONS = [
    Claim(
        "Spread EM has a lower error than standard EM at every level of sensor noise.",
        [_lower_error(f"sensor noise of {gamma}", BY_GAMMA, gamma) for gamma in rows.GAMMAS],
    ),
    Claim(
        "Laplace noise gives better digits than Gaussian noise, also at the same variance.",
        [
            _lower_fid(LAPLACE, rows.MNIST_LAPLACE, "with Gaussian noise", rows.MNIST_GAUSSIAN),
            _lower_fid(LAPLACE, rows.MNIST_LAPLACE, f"with {WIDE}", rows.MNIST_MATCHED),
            _sharper(WIDE, rows.MNIST_MATCHED),
        ],
    ),
    Claim(
        "A learned spread does more than shrink the noise by its map's gain.",
        [_lower_fid(MAPPED, rows.CELEBA_LEARNED, "with a fixed one so shrunk", rows.CELEBA_SCALED)],
    ),
    *(_beats_vimco(alpha, LIKELIHOOD, "test log-likelihood") for alpha in (0.9, 0.75)),
    Claim(
        "α = 0.1 does worse than both forms of VIMCO, by test log-likelihood.",
        [_leads(LIKELIHOOD, baseline, BY_ALPHA[0.1]) for baseline in BASELINES],
    ),
    Claim(
        "α-VIMCO at α = ½ beats the Helmholtz machine, which ascends the same bound.",
        [
            _exceeds(
                f"On {name}, α-VIMCO at α = ½ gives a test digit a log-likelihood of {{:.2f}} "
                "nats, against {:.2f} for the Helmholtz machine, a lead of",
                *(LIKELIHOOD, net["half"], net["helmholtz"]),
            )
            for name, net in [("a linear net", rows.LINEAR_NET), ("a deep net", rows.PAPERS_NET)]
        ],
    ),
]
CLAIMS = [*PAPERS_CLAIMS, *NOISE_QUESTIONS, *OTHER_QUESTIONS]
CLAIMS_ROWS = [row for claim in CLAIMS for row, _ in claim.terms]
