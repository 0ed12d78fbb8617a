"""α-VIMCO beside the other gradient estimators, at equal samples, steps and networks."""

from dataclasses import dataclass
from functools import cached_property

from spreadlab.report.tables import Cell, Table, measured
from spreadlab.report.views import Arm, Overrides, View

SMALL = ("small",)
ANNEALED, VIMCO, OVIS = "Annealed α-VIMCO", "VIMCO", "Annealed OVIS"
HALF, HELMHOLTZ, WAKE_SLEEP = "α-VIMCO at α = ½", "Helmholtz machine", "Reweighted wake-sleep"
ONE_TIMED_EPOCH = {
    "schedule.epochs": 1,
    "schedule.cooldown_epochs": 0,
    "schedule.curve_images": 10,
    "likelihood.test": False,
    "likelihood.validation_images": 10,
    "noise_study.repeats": 2,
}


@dataclass(frozen=True)
class Comparison:
    """The estimators on one net. `changes` holds each one's overrides of `experiment`."""

    title: str
    experiment: str
    changes: dict[str, Overrides]

    @cached_property
    def trained(self) -> dict[str, Arm]:
        return {
            label: Arm(label, self.experiment, change, scales=SMALL)
            for label, change in self.changes.items()
        }

    @cached_property
    def timed(self) -> dict[str, Arm]:
        """Short runs on a CPU, whose time includes no compiling and next to no validation."""
        return {
            label: Arm(
                label,
                self.experiment,
                {**change, **ONE_TIMED_EPOCH},
                scales=SMALL,
                most_seeds=1,
                options=["trainer.accelerator=cpu"],
            )
            for label, change in self.changes.items()
        }

    @property
    def arms(self) -> list[Arm]:
        return [*self.trained.values(), *self.timed.values()]


def _searched(samples: int, annealed_alpha_vimco: Overrides) -> dict[str, Overrides]:
    """Give each estimator's best settings, from the search in docs/estimators.md.

    Only annealed α-VIMCO's differ between the two nets, so the caller completes those.
    """
    training = {
        "schedule.epochs": 10,
        "schedule.learning_rate": 4e-3,
        "schedule.decay": 1,
        "schedule.cooldown_epochs": 5,
    }
    half = {"model.alpha": 0.5}
    annealed = {"schedule.alpha_start": 0.997, "schedule.alpha_epochs": 10}
    groups_of_one = {"model.groups": samples, "model.group_size": 1}
    changes: dict[str, Overrides] = {
        ANNEALED: {**groups_of_one, **annealed, **annealed_alpha_vimco},
        OVIS: {"estimator": "ovis", **half, **annealed},
        VIMCO: {},
        HELMHOLTZ: {"estimator": "helmholtz", **half, "schedule.cooldown_epochs": 2.5},
        HALF: groups_of_one | half,
        WAKE_SLEEP: {"estimator": "wake_sleep"},
    }
    return {label: {**training, **change} for label, change in changes.items()}


LINEAR = Comparison(
    "Estimators on three linear layers, with 5 samples",
    "sbn_linear",
    _searched(5, {"model.alpha": 0.5}),
)
PAPERS_NET = Comparison(
    "Estimators on the paper's net, with 25 samples",
    "sbn_vimco",
    _searched(25, {"model.alpha": 0, "estimator.centre_weights": True}),
)
COMPARISONS = [LINEAR, PAPERS_NET]


def estimator_tables(view: View) -> list[Table]:
    headings = ["Estimator", "Test log-likelihood", "Lead over VIMCO", "Step, ms"]
    headings += ["Proposal's SNR", "Decoder's SNR"]
    return [
        Table(
            comparison.title,
            view.caption(_note(view, comparison)),
            headings,
            [_row(view, comparison, label) for label in comparison.changes],
        )
        for comparison in COMPARISONS
        if any(map(view.expects, comparison.arms))
    ]


def _row(view: View, comparison: Comparison, label: str) -> list[Cell]:
    arm, timed = comparison.trained[label], view.runs.get(comparison.timed[label], {})
    pairs = view.pairs(arm, comparison.trained[VIMCO], "log_likelihood")
    return [
        label,
        view.cell(arm, "log_likelihood", 2),
        "" if label == VIMCO else measured([own - vimco for own, vimco in pairs], 2),
        measured([1000 * run.step_seconds for run in timed.values()], 1),
        view.cell(arm, "proposal_snr", 3),
        view.cell(arm, "decoder_snr", 2),
    ]


def _note(view: View, comparison: Comparison) -> str:
    timed = (run for arm in comparison.timed.values() for run in view.runs.get(arm, {}).values())
    hardware = " and ".join(sorted({run.hardware for run in timed})) or "a CPU"
    return (
        "Log-likelihoods are in nats an image, and a lead pairs seeds. Every run takes 5,000 "
        "steps. Each estimator's settings were chosen on validation images. SNR is the "
        "signal-to-noise ratio of a network's gradient at the end of training. A step is timed in "
        f"a separate run of one epoch, on {hardware}."
    )
