"""The rows of the papers' tables: each is an experiment and its overrides, run for some seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import yaml

if TYPE_CHECKING:  # so that the commands can list the items without loading pandas
    from spreadlab.report.records import Record

Overrides = Mapping[str, Any]
Grid = dict[str, dict[float, "Row"]]  # by the form of EM, and then by γ or N

SCALES = ("paper", "medium", "small", "demo")  # largest first
FULL_SCALES = ("paper", "medium", "small")  # for rows that would only lengthen a demo
CPU_SCALES = ("paper", "small")  # for rows that need no GPU, and so no medium scale


@dataclass(frozen=True, eq=False)
class Row:
    """A row to run.

    `follows` gives further overrides from another row's finished run of the same scale and seed.
    `pictures` are those of its runs that the report shows, and so the only ones that are kept.
    `options` are further command-line arguments that change no result, such as the accelerator.
    """

    label: str
    experiment: str
    overrides: Overrides = field(default_factory=dict)
    follows: tuple["Row", Callable[["Record"], Overrides]] | None = None
    scales: Sequence[str] = SCALES
    paper_seeds: int = 3
    max_seeds: int | None = None
    pictures: Sequence[str] = ()
    options: Sequence[str] = ()

    def overrides_in(self, records: Sequence["Record"], scale: str, seed: int) -> Overrides | None:
        """Return the row's overrides, or None if the run that they depend on is not kept yet."""
        if not self.follows:
            return self.overrides
        leader, derive = self.follows
        found = [r for r in leader.runs_in(records) if (r.scale, r.seed) == (scale, seed)]
        return {**self.overrides, **derive(found[0])} if found else None

    def runs_in(self, records: Sequence["Record"]) -> list["Record"]:
        return [
            record
            for record in records
            if record.experiment == self.experiment
            and record.scale in SCALES
            and record.has_overrides(self.overrides_in(records, record.scale, record.seed))
        ]


def _row(label: str, command: str, **fields: Any) -> Row:
    """Make a row from an experiment's name and its overrides, as they would be typed."""
    experiment, *words = command.split()
    overrides = {key: yaml.safe_load(text) for key, text in (word.split("=") for word in words)}
    return Row(label, experiment, overrides, **fields)


def _grid(name: str, key: str, values: Sequence[float], demo: Sequence[float], seeds: int) -> Grid:
    def row(form: str, x: float) -> Row:
        scales = (*CPU_SCALES, "demo") if x in demo else CPU_SCALES
        command = f"{EM_FORMS[form]} {key}={x}"
        return _row(f"{form}, {name} = {x:,}", command, scales=scales, paper_seeds=seeds)

    return {form: {x: row(form, x) for x in values} for form in EM_FORMS}


STANDARD_EM, SPREAD_EM = "Standard EM", "Spread EM"
EM_FORMS = {STANDARD_EM: "ica_standard_em", SPREAD_EM: "ica_spread_em"}
GAMMAS = (0, 0.001, 0.01, 0.05, 0.1, 0.2, 0.5)
POINTS = (100, 300, 1000, 3000, 10_000, 20_000)
BY_GAMMA = _grid("γ", "data.gamma", GAMMAS, demo=(0, 0.2), seeds=10)
BY_POINTS = _grid("N", "data=figure_1b data.points", POINTS, demo=(100, 1000), seeds=50)

EXACT_CASES = _row("The exact cases", "linear_gaussian", scales=(*CPU_SCALES, "demo"))

_pictured = partial(_row, pictures=["samples.png"])
MNIST_VAE = _pictured("VAE", "mnist_vae")
MNIST_GAUSSIAN = _pictured("Gaussian spread", "mnist_gaussian")
MNIST_LAPLACE = _pictured("Laplace spread", "mnist_laplace")
MNIST_LEARNED = _row(
    "Learned covariance", "mnist_learned_covariance", pictures=["samples.png", "spread.png"]
)
MNIST_MATCHED = _row(
    "Control: Gaussian spread with Laplace's variance", "mnist_gaussian spread.sigma=0.42"
)
MNIST_NOISELESS = _row("Control: Laplace's L1 loss, with no noise", "mnist_laplace objective=vae")


def _sigma_over_gain(run: "Record") -> Overrides:
    return {"spread.sigma": round(run.settings["spread.sigma"] / run.metrics["map_gain"], 3)}


CELEBA_VAE = _pictured("VAE", "celeba_vae")
CELEBA_FIXED = _pictured("δ-VAE, fixed spread", "celeba_fixed_spread")
CELEBA_LEARNED = _pictured("δ-VAE, learned spread", "celeba_learned_spread")
CELEBA_MATCHED = _row("Control: VAE with the δ-VAE's variance", "celeba_vae spread.sigma=0.5")
CELEBA_SCALED = _row(
    "Control: fixed spread over the learned map's gain",
    "celeba_fixed_spread",
    follows=(CELEBA_LEARNED, _sigma_over_gain),
)
CELEBA_AUTHORS = _row(
    "Control: learned spread, with the authors' decoder and map",
    "celeba_learned_spread model.decoder=authors map.hidden_channels=[32,32]",
)
CELEBA_BEST = _pictured("Best recipe", "celeba_best fid.prior=false")

_net = partial(_row, paper_seeds=1)  # as in the paper: a run takes hours
VIMCO_5X5 = _net("VIMCO, 5 × 5", "sbn_vimco")
VIMCO_1X25 = _net("VIMCO, 1 × 25", "sbn_vimco model.groups=1 model.group_size=25")
BY_ALPHA = {a: _net(f"α = {a}", f"sbn_alpha_vimco model.alpha={a}") for a in (0.1, 0.5, 0.75, 0.9)}
# α = 0.75 and standard VIMCO, on each net that the paper's conjecture is about.
ENLARGEMENTS = {"two stochastic layers": "model.latents=[200,200]", "10 × 5": "model.groups=10"}
LARGER = {
    label: (
        _net(f"α = 0.75, {label}", f"sbn_alpha_vimco {change}", scales=FULL_SCALES),
        _net(f"VIMCO, {label}", f"sbn_vimco {change}", scales=FULL_SCALES),
    )
    for label, change in ENLARGEMENTS.items()
}

# The best recipe on each data set, after a rival whose epochs give it the same time.
_small = partial(_row, scales=["small"])
TEXTURE = (
    "celeba_best map=texture optimiser=adam model.upsampling=transposed first_stage.epochs=0 "
    "schedule.epochs=50 schedule.cooldown_epochs=0 schedule.mirror=false sampler.images=null "
    "fid.prior=false"
)
RIVALS = {
    "MNIST": [
        _small("Gaussian spread, 150 epochs", "mnist_gaussian schedule.epochs=150"),
        _small("Best recipe, 80 epochs", "mnist_best schedule.epochs=80 fid.prior=false"),
    ],
    "CelebA": [_pictured("Strong contrast and no witness", TEXTURE, scales=["small"]), CELEBA_BEST],
}

SHORT = (
    "schedule.epochs=10 sampler.images=10000 fid.split=validation fid.samples=600 fid.exact=false "
    "inspection.samples=100"
)
DIGITS = f"mnist_best {SHORT}"
FACES = f"celeba_best {SHORT} schedule.epochs=8 schedule.cooldown_epochs=6 fid.prior=false"
PLAIN_VAE = "objective=vae spread=gaussian map=identity"
ABLATIONS = {
    "MNIST": [
        SHORT_DIGITS := _small("The whole recipe", DIGITS),
        _small("No map", f"{DIGITS} map=identity"),
        _small("Gaussian noise", f"{DIGITS} spread=gaussian spread.sigma=0.25"),
        _small("The elbo objective", f"{DIGITS} objective=elbo"),
        NOISELESS_DIGITS := _small("No noise added", f"{DIGITS} objective=vae"),
        _small("Plain VAE, σ = 0.05", f"{DIGITS} {PLAIN_VAE} spread.sigma=0.05"),
    ],
    "CelebA": [
        SHORT_FACES := _small("The whole recipe", FACES),
        _small("No witness", f"{FACES} map=detail"),
        _small("Adam", f"{FACES} optimiser=adam"),
        _small("Transposed convolutions", f"{FACES} model.upsampling=transposed"),
        NOISELESS_FACES := _small("No noise added", f"{FACES} objective=vae"),
        _small(
            "Plain VAE, σ = 0.1",
            f"{FACES} {PLAIN_VAE} spread.sigma=0.1 first_stage.epochs=0 schedule.epochs=16",
        ),
    ],
}


def _estimators(experiment: str, samples: int, best: str) -> dict[str, Row]:
    """Give each estimator with its best settings. Only annealed α-VIMCO's, `best`, vary by net."""
    net = f"{experiment} schedule.epochs=10 schedule.learning_rate=0.004 schedule.decay=1"
    net += " schedule.cooldown_epochs=5"
    half, singly = "model.alpha=0.5", f"model.groups={samples} model.group_size=1"
    annealed = "schedule.alpha_start=0.997 schedule.alpha_epochs=10"
    helmholtz = f"estimator=helmholtz {half} schedule.cooldown_epochs=2.5"
    return {
        "annealed": _small("Annealed α-VIMCO", f"{net} {singly} {annealed} {best}"),
        "ovis": _small("Annealed OVIS", f"{net} estimator=ovis {half} {annealed}"),
        "vimco": _small("VIMCO", net),
        "helmholtz": _small("Helmholtz machine", f"{net} {helmholtz}"),
        "half": _small("α-VIMCO at α = ½", f"{net} {singly} {half}"),
        "wake_sleep": _small("Reweighted wake-sleep", f"{net} estimator=wake_sleep"),
    }


def _timed(row: Row) -> Row:
    """Time a row's step in one run on a CPU, with no compiling and next to no validation."""
    overrides = {**row.overrides, "schedule.epochs": 1, "schedule.cooldown_epochs": 0}
    overrides |= {"schedule.curve_images": 10, "likelihood.test": False}
    overrides |= {"likelihood.validation_images": 10, "noise_study.repeats": 2}
    return replace(row, overrides=overrides, max_seeds=1, options=["trainer.accelerator=cpu"])


LINEAR_NET = _estimators("sbn_linear", 5, "model.alpha=0.5")
PAPERS_NET = _estimators("sbn_vimco", 25, "model.alpha=0 estimator.centre_weights=true")
TIMED = {row: _timed(row) for row in [*LINEAR_NET.values(), *PAPERS_NET.values()]}

# The seeds are inside a run, and every scale but the demo is the same.
_loss = partial(_row, scales=("paper", "demo"), paper_seeds=1)
SPREAD_LOSS = _loss("spread_loss", "loss_comparison")
PEERS = {
    "Energy distance": "energy",
    "MMD": "mmd",
    "Sliced Wasserstein": "sliced",
    "Sinkhorn": "sinkhorn",
}
PEER_LOSSES = [_loss(label, f"loss_comparison loss={name}") for label, name in PEERS.items()]
NOISY_LOSS = _loss("spread_loss(noisy=True)", "loss_comparison loss=spread_noisy", scales=())

MNIST_MODELS = [MNIST_VAE, MNIST_LAPLACE, MNIST_GAUSSIAN, MNIST_LEARNED]
CELEBA_MODELS = [CELEBA_VAE, CELEBA_FIXED, CELEBA_LEARNED]
VIMCO_FIGURE = [*BY_ALPHA.values(), VIMCO_5X5, VIMCO_1X25]
VIMCO_TABLE = [*VIMCO_FIGURE, *chain(*LARGER.values())]
# The rows of each page of the report, by the name of its `make` target.
ITEMS = {
    "ica": [row for grid in [*BY_GAMMA.values(), *BY_POINTS.values()] for row in grid.values()],
    "mnist": [*MNIST_MODELS, MNIST_MATCHED, MNIST_NOISELESS],
    "celeba": [*CELEBA_MODELS, CELEBA_MATCHED, CELEBA_SCALED, CELEBA_AUTHORS, CELEBA_BEST],
    "faces": CELEBA_MODELS,
    "vimco": [*VIMCO_TABLE, *TIMED, *TIMED.values()],
    "best": [*chain(*RIVALS.values())],
    "ablation": [*chain(*ABLATIONS.values())],
    "losses": [SPREAD_LOSS, *PEER_LOSSES, NOISY_LOSS],
}
# What `make gpu-check` trains, shortest first. With the GPU's tests it must fit in 20 minutes.
GPU_CHECK = [
    _row("Best recipe", "sbn_best"),
    _pictured("Best recipe", "mnist_best fid.prior=false"),
    CELEBA_BEST,
]
