import signal

import pytest
import torch
from pytorch_lightning import Trainer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

from spreadlab.errors import InputError
from spreadlab.runs.train import train
from spreadlab.training.signals import Interrupted
from spreadlab.vimco import OVIS, AlphaVIMCO, Annealing, BeliefNetModule, Cooldown, SigmoidBeliefNet

ANNEALED = (
    "sbn_alpha_vimco",
    "model.alpha=0",
    "schedule.alpha_start=0.99",
    "schedule.alpha_epochs=3",
)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pytorch_lightning")


def small_module(estimator):
    net = SigmoidBeliefNet((1, 2, 2), [3], [], alpha=0.2, groups=2, group_size=2)
    schedules = {"annealing": Annealing(1, 4, "linear"), "cooldown": Cooldown(2, 6, "cosine")}
    return BeliefNetModule(net, 0.1, estimator=estimator, **schedules)


def fit(module, epochs, ckpt_path=None):
    """Two steps an epoch, in a stock Trainer."""
    trainer = Trainer(accelerator="cpu", logger=False, max_epochs=epochs)
    trainer.fit(module, DataLoader(torch.eye(4).view(4, 1, 2, 2), 2), ckpt_path=ckpt_path)
    return trainer.checkpoint_callback.best_model_path


def test_each_step_gets_its_alpha_in_one_tensor_and_its_rate():
    module, seen = small_module(OVIS()), []

    def note(_, arguments):
        rate = module.trainer.optimizers[0].param_groups[0]["lr"]
        seen.append((arguments[2], arguments[2].item(), rate))

    module.estimator.register_forward_pre_hook(note)
    fit(module, epochs=4)
    tensors, alphas, rates = zip(*seen, strict=True)
    assert all(tensor is tensors[0] for tensor in tensors)  # as a replayed graph needs
    assert alphas == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 0.2, 0.2, 0.2])
    assert rates == pytest.approx([0.1, 0.1, 0.1, 0.085355, 0.05, 0.014645, 0, 0], abs=1e-6)


def test_a_checkpoint_rebuilds_the_estimator_and_the_schedules():
    unbroken = small_module(AlphaVIMCO("arithmetic"))
    fit(unbroken, epochs=3)
    torch.manual_seed(0)
    path = fit(small_module(AlphaVIMCO("arithmetic")), epochs=1)
    fit(loaded := BeliefNetModule.load_from_checkpoint(path), epochs=3, ckpt_path=path)
    torch.testing.assert_close(loaded.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("estimator", [AlphaVIMCO("arithmetic"), OVIS()])
def test_an_annealed_step_reads_no_value_and_repeats_the_same_operations(estimator, monkeypatch):
    """What a CUDA graph needs of a step, checked where there is no GPU."""
    steps = []

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if "adam" not in function.__name__:  # on a CPU, its rate is a number
                numbers = [value for value in args if isinstance(value, float)]
                steps[-1].append((function.__name__.partition(".")[0], *numbers))
            return function(*args, **(kwargs or {}))

    def captured(_, step, *watched):
        def noted(images):
            steps.append([])
            with Noting():
                return step(images)

        return noted

    monkeypatch.setattr(BeliefNetModule, "captured", captured)
    fit(small_module(estimator), epochs=2)
    assert steps[1] == steps[2] == steps[3]  # the first also makes Adam's moments
    assert not {"_local_scalar_dense", "nonzero", "equal"} & {name for name, *_ in steps[1]}


def test_an_annealed_run_resumes_and_extends_as_an_unbroken_one(
    tiny, before_step, assert_same_run, history_of
):
    unbroken = train(tiny(*ANNEALED))
    alphas = [float(row["alpha"]) for row in history_of(unbroken)]
    assert alphas == pytest.approx([*(1 - 0.01 * 100 ** (step / 9) for step in (2, 5, 8)), 0])
    shorter = tiny(*ANNEALED, "schedule.epochs=2", "run_dir=mine")
    before_step[3] = lambda _: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(Interrupted):
        train(shorter)
    train(shorter)
    assert_same_run(train(tiny(*ANNEALED, "run_dir=mine")), unbroken)


def test_a_cooldown_ends_with_the_run_which_then_cannot_be_extended(tiny, history_of):
    settings = "sbn_vimco", "schedule.cooldown_epochs=2", "run_dir=mine"
    run = train(tiny(*settings))
    rates = [float(row["learning_rate"]) for row in history_of(run)]
    assert rates == pytest.approx([0.01, 0.01, 0.01 * 4 / 6, 0.01 / 6])
    with pytest.raises(InputError, match=r"schedule\.epochs was 4 and is now 6"):
        train(tiny(*settings, "schedule.epochs=6"))
    assert train(tiny(*settings)) == run
