"""The papers' claims, and the rule that decides each. A rule never changes to suit a result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import sub, truediv
from typing import Any

from spreadlab.report.papers import rows
from spreadlab.report.papers.rows import LINEAR_NET, PAPERS_NET, SPREAD_EM, STANDARD_EM, Row

ERROR, LIKELIHOOD = "relative_error", "log_likelihood"
MIN_ORDINARY_POINTS = 1000


@dataclass(frozen=True)
class Check:
    """One part of a claim: a quantity that should lie between `above` and `below`.

    With neither limit, the quantity is only shown. Each of the `terms` is a row and a metric, and
    `combine` computes the quantity from them for every seed that has them all. A `geometric`
    quantity is averaged on a logarithmic scale, as suits errors and ratios. A `share` lies between
    0 and 1, and so does its interval.
    """

    label: str
    terms: Sequence[tuple[Row, str]]
    combine: Callable[..., Any] = lambda values: values
    above: float = -math.inf
    below: float = math.inf
    geometric: bool = False
    share: bool = False

    @property
    def rule(self) -> str:
        limits = {"above": self.above, "below": self.below}
        return " and ".join(f"{side} {at:g}" for side, at in limits.items() if math.isfinite(at))


@dataclass(frozen=True)
class Claim:
    """A paper's claim. It holds if every check does, and does not hold if any one fails."""

    text: str
    rule: str
    checks: Sequence[Check]

    @property
    def terms(self) -> list[tuple[Row, str]]:
        return [term for check in self.checks for term in check.terms]


def _exceeds(label: str, metric: str, higher: Row, lower: Row) -> Check:
    return Check(label, [(higher, metric), (lower, metric)], sub, above=0)


def _ratio(label: str, row: Row, top: str, bottom: str, **limits: float) -> Check:
    return Check(label, [(row, top), (row, bottom)], truediv, geometric=True, share=False, **limits)


def _lower_error(label: str, spread: Row, standard: Row) -> Check:
    return Check(label, [(spread, ERROR), (standard, ERROR)], truediv, below=1, geometric=True)


def _freezing(gamma: float) -> list[Check]:
    standard, spread = (rows.BY_GAMMA[form][gamma] for form in (STANDARD_EM, SPREAD_EM))
    return [
        Check(f"Error of {standard.label}", [(standard, ERROR)], above=0.5, geometric=True),
        Check(f"Error of {spread.label}", [(spread, ERROR)], below=0.1, geometric=True),
    ]


def _gains_more(label: str, pair: tuple[Row, Row]) -> Check:
    terms = [(row, LIKELIHOOD) for row in (*pair, rows.BY_ALPHA[0.75], rows.VIMCO_5X5)]
    return Check(label, terms, lambda a, b, c, d: (a - b) - (c - d), above=0)


EXACT, LEARNED = rows.EXACT_CASES, rows.MNIST_LEARNED
GAUSSIANS = {"σ = 0.3": rows.MNIST_GAUSSIAN, "σ = 0.42": rows.MNIST_MATCHED}
CLAIMS = [
    Claim(
        "Standard EM freezes as γ → 0, and spread EM does not.",
        "At γ = 0 and 0.001, the relative error is above 0.5 without a spread and below 0.1 with.",
        [*_freezing(0), *_freezing(0.001)],
    ),
    Claim(
        "Spread EM has the lower error, except at very small N.",
        "Its error over standard EM's is below 1 at every γ, and at every N from 1,000.",
        [
            _lower_error(
                f"Error ratio at {symbol} = {value:,}",
                grid[SPREAD_EM][value],
                grid[STANDARD_EM][value],
            )
            for symbol, grid, values in [
                ("γ", rows.BY_GAMMA, rows.GAMMAS),
                ("N", rows.BY_POINTS, [n for n in rows.POINTS if n >= MIN_ORDINARY_POINTS]),
            ]
            for value in values
        ],
    ),
    Claim(
        "FastICA fails on deterministic, non-square mixing.",
        "At γ = 0, with its usual PCA step, its relative error is above 0.1.",
        [
            Check(
                "FastICA's error",
                [(rows.BY_GAMMA[SPREAD_EM][0], f"fastica_{ERROR}")],
                above=0.1,
                geometric=True,
            )
        ],
    ),
    Claim(
        "Eq. 56 is a bound on the spread likelihood: eq. 55's cross term is zero.",
        "Then it would differ from eq. 27 by a constant, so both fit the same variance to Gaussian "
        "data, within 2%.",
        [
            _ratio(
                "Its variance over eq. 27's",
                EXACT,
                "paper_variance",
                "elbo_variance",
                above=0.98,
                below=1.02,
            )
        ],
    ),
    Claim(
        "Spread maximum likelihood is consistent and efficient, and recovers PCA.",
        "100 times the data cut the error at least fivefold; the estimator's variance is within "
        "10% of the spread model's Cramér-Rao bound; and PCA's relative error is below 0.001.",
        [
            _ratio(
                "Error at N = 1,000 over N = 10",
                EXACT,
                "variance_rmse_n1000_s1",
                "variance_rmse_n10_s1",
                below=0.2,
            ),
            _ratio(
                "Variance over that bound",
                EXACT,
                "scaled_variance_n1000_s1",
                "scaled_variance_exact_n1000_s1",
                above=0.9,
                below=1.1,
            ),
            Check("PCA's error", [(EXACT, "pca_relative_error")], below=1e-3, geometric=True),
            _ratio(
                "Variance over the clean data's bound",
                EXACT,
                "scaled_variance_n1000_s1",
                "elbo_variance_exact",
            ),
        ],
    ),
    Claim(
        "Laplace spread gives better and sharper MNIST samples than Gaussian, also at a matched "
        "variance.",
        "Its FID is lower and its sharpness higher than with σ = 0.3 and with σ = 0.42.",
        [
            *(
                _exceeds(f"FID saved on {name}", "fid", row, rows.MNIST_LAPLACE)
                for name, row in GAUSSIANS.items()
            ),
            *(
                _exceeds(f"Sharpness gained on {name}", "sharpness", rows.MNIST_LAPLACE, row)
                for name, row in GAUSSIANS.items()
            ),
            Check("Its sharpness", [(rows.MNIST_LAPLACE, "sharpness")], share=True),
            Check("Real digits' sharpness", [(rows.MNIST_LAPLACE, "sharpness_real")], share=True),
        ],
    ),
    Claim(
        "The learned covariance is largely orthogonal to the data manifold.",
        "The share of L in the decoder's tangent space is below half that of a random L.",
        [
            _ratio(
                "L's share of the tangent space over a random L's",
                LEARNED,
                "tangent_share",
                "tangent_share_random",
                below=0.5,
            ),
            Check("L's share of the tangent space", [(LEARNED, "tangent_share")], share=True),
            _ratio(
                "L's norm over its initial norm",
                LEARNED,
                "covariance_norm",
                "covariance_norm_initial",
            ),
        ],
    ),
    Claim(
        "A fixed spread beats the VAE on CelebA, also at a matched variance.",
        "Its FID is lower than that of both VAEs.",
        [
            _exceeds("FID saved on the VAE", "fid", rows.CELEBA_VAE, rows.CELEBA_FIXED),
            _exceeds("FID saved on the matched VAE", "fid", rows.CELEBA_MATCHED, rows.CELEBA_FIXED),
        ],
    ),
    Claim(
        "A learned spread beats a fixed one, also one that is scaled by the map's gain.",
        "Its FID is lower than that of both fixed spreads.",
        [
            _exceeds(
                "FID saved on the fixed spread", "fid", rows.CELEBA_FIXED, rows.CELEBA_LEARNED
            ),
            _exceeds("FID saved on the scaled one", "fid", rows.CELEBA_SCALED, rows.CELEBA_LEARNED),
        ],
    ),
    Claim(
        "α = 0.75 and 0.9 beat VIMCO on test data, and small α does worse.",
        "By the common test log-likelihood, both are above both baselines, and α = 0.1 is below "
        "both.",
        [
            _exceeds(f"Lead of {higher.label} over {lower.label}", LIKELIHOOD, higher, lower)
            for baseline in (rows.VIMCO_5X5, rows.VIMCO_1X25)
            for higher, lower in [
                (rows.BY_ALPHA[0.75], baseline),
                (rows.BY_ALPHA[0.9], baseline),
                (baseline, rows.BY_ALPHA[0.1]),
            ]
        ],
    ),
    Claim(
        "α-VIMCO gains more with deeper nets and more samples.",
        "α = 0.75's lead in log-likelihood over VIMCO is larger with two stochastic layers than "
        "with one, and at 10 × 5 than at 5 × 5.",
        [_gains_more(f"Further lead with {name}", pair) for name, pair in rows.LARGER.items()],
    ),
    Claim(
        "α-VIMCO at α = ½ beats the Helmholtz machine, a comparison that the paper leaves open.",
        "With groups of one sample, both ascend the same bound. α-VIMCO's test log-likelihood is "
        "higher on the linear net and on the paper's.",
        [
            _exceeds(f"Lead on {name}", LIKELIHOOD, net["half"], net["helmholtz"])
            for name, net in {"the linear net": LINEAR_NET, "the paper's net": PAPERS_NET}.items()
        ],
    ),
]
CLAIMS_ROWS = [row for claim in CLAIMS for row, _ in claim.terms]
