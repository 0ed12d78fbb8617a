"""`dim` says where the samples are, and a shape that could mean two things is refused."""

import itertools
from functools import partial

import pytest
import torch

from spreadlab import vimco
from spreadlab.errors import InputError

GROUPED = {
    "alpha_bound": lambda p, q, **dim: vimco.alpha_bound(p - q, 0.5, **dim),
    "learning_signals": lambda p, q, **dim: vimco.learning_signals(p - q, 0.5, **dim),
    "surrogate_loss": partial(vimco.surrogate_loss, alpha=0.5),
}
# Each with the power of the weights in its bound.
POOLED = {vimco.wake_sleep_loss: 1, vimco.helmholtz_loss: 0.5, vimco.ovis_loss: 1}
UNGROUPED = {vimco.vimco_loss: 1, **POOLED}
EVERY = [*GROUPED.values(), *UNGROUPED]
ESTIMATORS = [vimco.AlphaVIMCO(), vimco.WakeSleep(), vimco.Helmholtz(), vimco.OVIS()]


@pytest.mark.parametrize("function", [*EVERY, *(partial(each, alpha=0.5) for each in ESTIMATORS)])
@pytest.mark.parametrize("shape", [(8, 5), (1, 5), (5, 1)])
def test_two_axes_are_refused_without_dim(function, shape):
    with pytest.raises(InputError, match=r"does not say which ax.*dim=0"):
        function(*torch.zeros(2, *shape))


@pytest.mark.parametrize("loss", UNGROUPED)
def test_a_loss_without_groups_does_not_guess_among_three_axes(loss):
    with pytest.raises(InputError, match="dim=-1"):
        loss(*torch.zeros(2, 5, 8, 3))


def test_vimco_does_not_guess_whether_to_pool_groups():
    with pytest.raises(InputError, match="alpha=0 pools them"):
        vimco.vimco_loss(*torch.zeros(2, 8, 5, 5), dim=(1, 2))


@pytest.mark.parametrize("function", EVERY)
@pytest.mark.parametrize("dim", [2, -3, (1, -1), (), (0, 1, 0), 1.0, True, "1"])
def test_a_dim_that_names_no_axes_is_refused(function, dim):
    with pytest.raises(InputError, match="dim is"):
        function(*torch.zeros(2, 8, 5), dim=dim)


@pytest.mark.parametrize(("loss", "power"), [*UNGROUPED.items(), (GROUPED["surrogate_loss"], 0.5)])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_one_axis_gives_the_renyi_bound_of_each_example(loss, power, dim):
    log_p, log_q = torch.randn(2, 3, 4, 5)
    expected = ((log_p - log_q).exp() ** power).mean(dim).log() / power
    torch.testing.assert_close(loss(log_p, log_q, dim=dim), -expected)


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
@pytest.mark.parametrize("loss", [GROUPED["surrogate_loss"], *POOLED])
def test_the_layout_changes_neither_a_loss_nor_its_gradient(loss, order):
    given = [values.requires_grad_() for values in torch.randn(2, 3, 4, 5)]
    moved = [values.permute(order) for values in given]
    results = [
        (losses, torch.autograd.grad(losses.sum(), given))
        for losses in (loss(*given, dim=(1, 2)), loss(*moved, dim=(order.index(1), order.index(2))))
    ]
    torch.testing.assert_close(*results)


def test_the_signals_have_the_layout_of_the_log_weights():
    signals, log_w = partial(vimco.learning_signals, alpha=0.5), torch.randn(3, 4, 5)
    moved = signals(log_w.permute(2, 0, 1), dim=(2, 0))
    torch.testing.assert_close(moved, signals(log_w).permute(2, 0, 1))
    torch.testing.assert_close(signals(log_w[0].T, dim=0), signals(log_w[0, ..., None])[..., 0].T)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_no_check_reads_a_value(estimator):
    """Reading one would make a GPU wait. On the meta device it is an error."""
    log_p, log_q = torch.empty(2, 8, 5, 4, device="meta")
    assert estimator(log_p, log_q, torch.empty((), device="meta")).shape == (8,)
