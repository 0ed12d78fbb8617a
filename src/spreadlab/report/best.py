"""The best recipes against the paper's models, and what each of their ingredients gives."""

from dataclasses import dataclass, field
from functools import cached_property

from spreadlab.report import arms
from spreadlab.report.items import Columns, Item, caption_of, row_of
from spreadlab.report.tables import Cell, Table, measured
from spreadlab.report.views import Arm, Overrides, View

SMALL = ("small",)
SCORES: Columns = {
    "FID": ("fid", 1),
    "KID": ("kid", 4),
    "Precision": ("precision", 2),
    "Recall": ("recall", 2),
    "Copied": ("copied_share", 3),
    "Nearer to training": ("nearer_to_training", 2),
}
BOTH_SAMPLERS: Columns = {
    "FID, prior": ("fid_prior", 1),
    "FID, fitted sampler": ("fid", 1),
    **{name: SCORES[name] for name in ("KID", "Precision", "Recall")},
}
SHORT_RUN = {
    "schedule.epochs": 10,
    "sampler.images": 10_000,
    "fid.split": "validation",
    "fid.samples": 600,
    "fid.exact": False,
    "inspection.samples": 100,
}
PLAIN_VAE = {"objective": "vae", "spread": "gaussian", "map": "identity"}
PLAIN_SIGMAS = (0.05, 0.1, 0.2, 0.4)
CHANGES: dict[str, Overrides] = {
    "The whole recipe": {},
    "No map": {"map": "identity"},
    "A learned map of two blocks": {
        "map": "residual",
        "map.blocks": 2,
        "map.hidden_channels": [8],
    },
    "Scale 0.6 for the first half": {
        "first_stage.epochs": 5,
        "first_stage.spread.sigma": 0.6,
        "schedule.epochs": 5,
    },
    "Gaussian noise": {"spread": "gaussian", "spread.sigma": 0.25},
    "The elbo objective": {"objective": "elbo"},
    "No noise added": {"objective": "vae"},
    "No averaged weights": {"averaging.power": None},
    **{f"Plain VAE, σ = {sigma}": PLAIN_VAE | {"spread.sigma": sigma} for sigma in PLAIN_SIGMAS},
}


@dataclass(frozen=True)
class Contest:
    """One data set's arms. The `baseline` is the paper's model, trained for as long as `best`."""

    baseline: Arm
    best: Arm
    own_changes: dict[str, Overrides] = field(default_factory=dict)

    @property
    def rivals(self) -> list[Arm]:
        return [self.baseline, self.best]

    @cached_property
    def ablations(self) -> list[Arm]:
        return [
            Arm(label, self.best.experiment, {**SHORT_RUN, **change}, scales=SMALL)
            for label, change in (CHANGES | self.own_changes).items()
        ]


# The epochs give two rivals the same time on the cores that docs/best.md names.
MNIST = Contest(
    Arm("Gaussian spread, 150 epochs", "mnist_gaussian", {"schedule.epochs": 150}, scales=SMALL),
    arms.MNIST_BEST_TIMED,
)
CELEBA = Contest(
    Arm("Fixed spread, 50 epochs", "celeba_fixed_spread", scales=SMALL),
    arms.CELEBA_BEST_TIMED,
    {"No contrast in the map": {"map.contrast": []}},
)
CONTESTS = {"MNIST": MNIST, "CelebA": CELEBA}


def _contests_in(view: View) -> dict[str, Contest]:
    """A view has one data set, or none if nothing has been run."""
    return {
        name: contest
        for name, contest in CONTESTS.items()
        if not view.runs or view.runs.keys() & {*contest.rivals, *contest.ablations}
    }


def _minutes(view: View, arm: Arm) -> Cell:
    return measured([run.training_minutes for run in view.runs.get(arm, {}).values()], 1)


def _saving(view: View, arm: Arm, baseline: Arm) -> Cell:
    own, other = view.values(arm, "fid"), view.values(baseline, "fid")
    return measured([100 * (1 - own[seed] / other[seed]) for seed in own if seed in other], 0)


def _comparison_tables(view: View) -> list[Table]:
    note = "Minutes are those of training and of fitting the sampler. The last column pairs seeds."
    return [
        Table(
            name,
            caption_of(view, note),
            ["Model", *SCORES, "Minutes", "FID saved, %"],
            [
                [
                    *row_of(view, arm, SCORES),
                    _minutes(view, arm),
                    "" if arm is contest.baseline else _saving(view, arm, contest.baseline),
                ]
                for arm in contest.rivals
            ],
        )
        for name, contest in _contests_in(view).items()
    ]


def _ablation_tables(view: View) -> list[Table]:
    note = (
        "Each row changes one thing in a shortened run, and has the same number of steps. A plain "
        "VAE has the same networks and sampler, and neither noise nor a map. KID, precision and "
        "recall are the fitted sampler's."
    )
    return [
        Table(
            name,
            caption_of(view, note),
            ["Change", *BOTH_SAMPLERS, "Minutes"],
            [[*row_of(view, a, BOTH_SAMPLERS), _minutes(view, a)] for a in contest.ablations],
        )
        for name, contest in _contests_in(view).items()
    ]


BEST_ITEMS = {
    "best": Item("The best recipes", [*MNIST.rivals, *CELEBA.rivals], _comparison_tables),
    "ablation": Item(
        "What each ingredient gives", [*MNIST.ablations, *CELEBA.ablations], _ablation_tables
    ),
}
