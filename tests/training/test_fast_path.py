"""Compiled and replayed steps against plain ones. `make test-compiled` runs those for a CPU."""

import signal

import pytest
import torch

import spreadlab
from spreadlab.errors import SpreadlabError
from spreadlab.runs.config import compose, options_of
from spreadlab.runs.train import train
from spreadlab.training.signals import Interrupted

WITH_GRADIENTS = [
    e for e in options_of("experiment") if "optimiser" in compose([f"experiment={e}"])
]
ANNEALED = "model.alpha=0 schedule.alpha_start=0.99 schedule.alpha_epochs=3"
SHORT = {
    "celeba_flow": "model.halvings=4 sampler.epochs=1 sampler.steps_per_epoch=6",
    "sbn_best": "schedule.alpha_epochs=3 schedule.cooldown_epochs=2",
    "sbn_best_linear": "schedule.alpha_epochs=3 schedule.cooldown_epochs=2",
}


@pytest.fixture
def run(tiny_arguments, moves):
    """Train a tiny run in a folder of its own, and return it with its optimisers' moves."""

    def trained(command, *overrides):
        name, *words = command.split()
        words = [*SHORT.get(name, "").split(), *words, *overrides]
        arguments = tiny_arguments(
            name, *words, f"run_dir={'-'.join(overrides).replace('=', '')}/run"
        )
        if name == "celeba_flow":  # its code's size follows from the image's
            arguments.remove("model.latent_dim=4")
        moves.clear()
        return train(compose(arguments)), list(moves)

    return trained


@pytest.fixture
def assert_same_training(history_of):
    def compare(fast, plain, tolerance):
        for move, expected in zip(fast[1], plain[1], strict=True):
            assert (move - expected).norm() < tolerance * expected.norm()
        losses = [[float(row["train_loss"]) for row in history_of(r)] for r, _ in (fast, plain)]
        assert losses[0] == pytest.approx(losses[1], rel=tolerance / 20)

    return compare


@pytest.mark.compiled
@pytest.mark.parametrize(
    "command",
    [*WITH_GRADIENTS, "mnist_gaussian map=residual", f"sbn_vimco {ANNEALED} estimator=ovis"],
)
def test_compiled_steps_move_each_optimisers_weights_as_eager_ones_do(
    command, run, assert_same_training
):
    # At a larger rate, rounding errors soon cross the kinks of an L1 loss, and the runs part.
    # With its usual ε, Adam takes whole steps along gradients that are only rounding error.
    command += " schedule.learning_rate=1e-4 ++optimiser.eps=1e-4"
    with torch._inductor.config.patch(fallback_random=True):  # for the same draws
        fast, plain = run(command, "trainer.compile=true"), run(command, "trainer.compile=false")
    assert_same_training(fast, plain, tolerance=0.05)
    provenance = fast[0].record["provenance"]
    first_stage = 3 * fast[0].record["settings"].get("first_stage", {}).get("epochs", 0)
    assert provenance["fast_steps"] == {
        "compiled": provenance["steps"] - first_stage,
        "captured": 0,
    }
    assert (
        provenance["hardware"]["compiled"]
        and not plain[0].record["provenance"]["hardware"]["compiled"]
    )


@pytest.fixture
def backend(monkeypatch):
    """Give it a backend for `torch.compile` to use. Inductor takes too long for these tests."""
    monkeypatch.setattr("spreadlab.training.module.compiler_works", lambda _: True)
    compile = torch.compile

    def use(name):
        monkeypatch.setattr(
            torch, "compile", lambda f, **options: compile(f, backend=name, **options)
        )

    return use


def test_each_job_compiles_afresh_and_records_only_what_was_compiled(run, backend):
    backend("eager")
    settings = "mnist_learned_covariance first_stage.epochs=0 schedule.epochs=2 model.depth=1"
    with torch._dynamo.config.patch(recompile_limit=1):  # so the spread's phase runs eagerly
        runs = [run(settings, "trainer.compile=true", f"seed={seed}")[0] for seed in (0, 1)]
    assert [one.record["provenance"]["fast_steps"]["compiled"] for one in runs] == [6, 6]


def test_an_objective_that_cannot_be_compiled_is_recorded_as_eager(run, backend):
    settings = "mnist_gaussian objective=perturbation first_stage.epochs=0"
    assert not run(settings, "trainer.compile=true")[0].record["provenance"]["hardware"]["compiled"]


def test_a_failure_to_compile_names_the_key(run, backend):
    backend(lambda *_: 1 / 0)
    with pytest.raises(SpreadlabError, match=r"could not be compiled.*trainer\.compile=false"):
        run("mnist_vae model.depth=1", "trainer.compile=true")


ON_GPU = "trainer.accelerator=cuda schedule.steps_per_epoch=6"


@pytest.mark.gpu
@pytest.mark.parametrize(
    "command",
    [
        "mnist_learned_covariance schedule.decay_steps=9 schedule.decay=0.5",
        "celeba_learned_spread",
        "celeba_best model.width=8",
        "celeba_flow",
        "sbn_alpha_vimco schedule.decay_after=1 schedule.decay=0.3",
        "sbn_best",
        f"sbn_alpha_vimco {ANNEALED} estimator=ovis",
    ],
)
def test_a_replayed_graph_trains_as_eager_steps_do(command, run, assert_same_training):
    fast, plain = (run(f"{command} {ON_GPU}", f"trainer.capture={on}") for on in (True, False))
    replayed = [one.record["provenance"]["fast_steps"]["captured"] for one, _ in (fast, plain)]
    assert replayed[0] >= 9 and replayed[1] == 0
    assert_same_training(fast, plain, tolerance=0.2)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "command", ["celeba_best model.width=8", "mnist_best", "sbn_best", "mnist_learned_covariance"]
)
def test_a_gpus_defaults_compile_replay_resume_and_agree_with_the_cpu(command, run, before_step):
    command = f"{command} schedule.steps_per_epoch=12"
    on_cpu, _ = run(command, "trainer.accelerator=cpu")
    defaults = "trainer.accelerator=cuda", "trainer.precision=auto", "trainer.compile=auto"
    before_step[18] = lambda _: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(Interrupted):
        run(command, *defaults)
    resumed, moves = run(command, *defaults)
    provenance, bound = (
        resumed.record["provenance"],
        "test_bound" if "sbn" in command else "spread_bound",
    )
    assert provenance["steps"] == on_cpu.record["provenance"]["steps"]
    assert min(provenance["fast_steps"].values()) >= 12
    assert moves and all(move.any() for move in moves)
    assert resumed.record["metrics"][bound] == pytest.approx(
        on_cpu.record["metrics"][bound], rel=0.1
    )
    assert spreadlab.load(resumed.folder).sample(2).isfinite().all()
