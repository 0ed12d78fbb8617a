import math

import numpy as np
import pytest
import scipy.stats
import torch
from torch.profiler import profile

from spreadlab.errors import InputError
from spreadlab.spread import loss as constants
from spreadlab.spread import sampled_divergence, spread_loss

BOTH_FORMS = pytest.mark.parametrize("noisy", [False, True], ids=["plain", "noisy"])


def value_and_gradients(data, samples, **options):
    """Return the loss and its gradient in each batch, always with the same random draws."""
    data, samples = (batch.detach().requires_grad_() for batch in (data, samples))
    torch.default_generator.manual_seed(1)
    value = spread_loss(data, samples, **options)
    return value.detach(), *torch.autograd.grad(value, (data, samples))


def fitted(data, start, sample, rate, steps=150, **options):
    theta = torch.tensor(start, requires_grad=True)
    adam = torch.optim.Adam([theta], rate, (0.9, 0.99))
    for step in range(steps):
        adam.param_groups[0]["lr"] = rate * min(1, 2 * (1 - step / steps))
        adam.zero_grad()
        spread_loss(data[torch.randperm(len(data))[:48]], sample(theta, 48), **options).backward()
        adam.step()
    return theta.tolist()


def literal_loss(data, samples, offset):
    """Follow the formulas of docs/library.md, one point and one width at a time."""
    n = len(data)
    radius = constants._standardised(torch.cat([data, samples]).detach()[None])[1].item()
    total = 0
    for own, other in ((data, samples), (samples, data)):
        for i, point in enumerate(own):
            distances = [(point - b[torch.arange(n) != i]).norm(dim=1) for b in (own, other)]
            reach = max(d.min().item() for d in distances)
            low = math.hypot(0.1 * reach, 0.003 * radius)
            for k in range(3):
                sigma = low * (math.hypot(low, radius) / low) ** ((k + offset) / 3)
                log_own, log_other = ((-((d / sigma) ** 2) / 2).logsumexp(0) for d in distances)
                weight = radius * (sigma / radius) ** 1.5 * min(1, 2 * radius / reach) ** 4
                total = total + weight * (log_own - log_other) / (3 * n)
    return total


@pytest.mark.parametrize("dimensions", [1, 2, 7])
def test_the_value_and_gradients_match_autograd_on_the_formula(dimensions):
    data, samples = (b.requires_grad_() for b in torch.randn(2, 11, dimensions).double())
    ours = value_and_gradients(data, samples)
    torch.manual_seed(1)
    value = literal_loss(data, samples, offset=torch.rand(()).item())
    expected = value, *torch.autograd.grad(value, (data, samples))
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dimensions", [1, 3])
def test_the_value_and_gradient_cancel_exactly_over_every_way_to_label_the_points(dimensions):
    """At the truth, either point of each pair is as likely as the other to be the sample."""
    pairs = torch.randn(4, 2, dimensions).double().exp()
    value, gradient, size, each = 0, torch.zeros_like(pairs), 0, torch.arange(4)
    for labels in torch.cartesian_prod(*[torch.arange(2)] * 4):
        one, _, of_samples = value_and_gradients(pairs[each, 1 - labels], pairs[each, labels])
        gradient[each, labels] += of_samples
        value, size = value + one, size + of_samples.norm()
    assert size > 1
    assert abs(value) < 1e-9
    assert gradient.abs().max() < 1e-9


@BOTH_FORMS
@pytest.mark.parametrize("sizes", [(8, 8), (5, 23), (23, 5)])
def test_the_expected_value_and_gradient_are_zero_at_the_true_scale(sizes, noisy):
    def draw(loss):
        scale = torch.ones((), requires_grad=True)
        value = loss(torch.randn(sizes[0], 10), scale * torch.randn(sizes[1], 10))
        return value.item(), torch.autograd.grad(value, scale)[0].item()

    def p_values(loss, repeats):
        return scipy.stats.ttest_1samp([draw(loss) for _ in range(repeats)], 0).pvalue

    assert p_values(lambda *batches: spread_loss(*batches, noisy=noisy), 200).min() > 0.001
    assert p_values(lambda *batches: sampled_divergence(*batches, 0.5), 40).max() < 0.001


@BOTH_FORMS
@pytest.mark.parametrize(("unit", "origin"), [(1e-20, 0), (1e20, 0), (1, 1e6), (37, -500)])
def test_the_gradient_does_not_depend_on_the_units_or_origin(unit, origin, noisy):
    data, samples = torch.randn(30, 3).double(), 0.5 * torch.randn(20, 3).double() + 1
    value, *gradients = value_and_gradients(data, samples, noisy=noisy)
    moved = value_and_gradients(unit * data + origin, unit * samples + origin, noisy=noisy)
    torch.testing.assert_close((moved[0] / unit, *moved[1:]), (value, *gradients))


@pytest.mark.parametrize(("unit", "origin"), [(1e-25, 0), (1e25, 0), (1e-3, 0.1)])
def test_a_float32_fit_does_not_depend_on_the_units_or_origin(unit, origin):
    def fit(unit, origin):
        torch.manual_seed(0)
        data = (2 + 3 * torch.randn(500, 2)) * unit + origin
        theta = torch.tensor([0.0, 1], requires_grad=True)
        for _ in range(20):
            samples = (theta[0] + theta[1] * torch.randn(100, 2)) * unit + origin
            theta.data -= torch.autograd.grad(spread_loss(data, samples) / unit, theta)[0] / 2
        return theta.tolist()

    usual = fit(1, 0)
    assert usual == pytest.approx([2, 3], abs=0.5)
    assert fit(unit, origin) == pytest.approx(usual, abs=0.01)


def test_with_noise_it_estimates_the_symmetric_spread_kl(monkeypatch):
    """The spread KL between N(0, 1) and N(1, 1) is 1 / (2 + 2σ²) in each direction."""
    data, samples = torch.randn(1000, 1), torch.randn(1000, 1)
    data, samples = (
        (data - data.mean()) / data.std(),
        (samples - samples.mean()) / samples.std() + 1,
    )

    def fixed_widths(reach, fractions):
        ones = torch.ones_like(reach * fractions)
        return ones * (2 / radius) ** 2, ones / radius

    radius = constants._standardised(torch.cat([data, samples])[None])[1].item()
    monkeypatch.setattr(constants, "_widths", fixed_widths)
    assert spread_loss(data, samples, noisy=True).item() == pytest.approx(1 / 5, rel=0.1)


@BOTH_FORMS
def test_chunks_change_nothing(monkeypatch, noisy):
    data, samples = torch.randn(23, 2, 3), torch.randn(9, 2, 3)
    whole = value_and_gradients(data, samples, noisy=noisy)
    monkeypatch.setattr("spreadlab.spread.batches.MAX_CHUNK", 250)
    torch.testing.assert_close(value_and_gradients(data, samples, noisy=noisy), whole)


@pytest.mark.parametrize(
    "loss",
    [
        spread_loss,
        lambda p, q: sampled_divergence(p, q, 1),
        lambda p, q: sampled_divergence(p, q, torch.distributions.Laplace(0.0, 1.0)),
    ],
    ids=["loss", "gaussian", "laplace"],
)
def test_nothing_as_large_as_all_pairs_is_allocated_or_saved(monkeypatch, loss):
    monkeypatch.setattr("spreadlab.spread.batches.MAX_CHUNK", 2**14)
    data, samples = torch.randn(300, 2), torch.randn(300, 2, requires_grad=True)
    with profile(profile_memory=True) as profiler:
        loss(data, samples).backward()
    events = profiler.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    assert 0 < np.cumsum([size for _, size in changes]).max() < 600 * 600 * 4 / 2


def test_points_may_have_any_shape_and_every_point_of_a_larger_batch_counts():
    data, samples = torch.randn(5, 2, 3, 2), torch.randn(17, 2, 3, 2)
    flat = value_and_gradients(data.flatten(1), samples.flatten(1))
    value, _, gradient = value_and_gradients(data, samples.to(memory_format=torch.channels_last))
    torch.testing.assert_close((value, gradient.flatten(1)), (flat[0], flat[2]))
    assert (gradient != 0).all()
    scalars = data[:, 0, 0, 0], samples[:, 0, 0, 0]
    assert (
        value_and_gradients(*scalars)[0] == value_and_gradients(*(s[:, None] for s in scalars))[0]
    )


def test_sorted_data_are_not_cut_into_sorted_groups():
    data, samples = torch.randn(2000).sort().values, torch.randn(100)
    assert spread_loss(data, samples) < 0.1 * spread_loss(data[:100], samples)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_autocast_and_half_precision_do_not_lower_its_own_precision(half):
    data, samples = torch.randn(20, 4), torch.randn(20, 4).to(half)
    expected = value_and_gradients(data, samples.float())
    with torch.autocast("cpu", half):
        value, _, gradient = value_and_gradients(data, samples)
    assert value == expected[0]
    assert torch.equal(gradient, expected[2].to(half))


def test_a_lower_precision_of_matrix_products_does_not_blur_the_distances():
    data, samples = torch.randn(2, 64, 32)
    expected = value_and_gradients(data, samples)[0]
    matmul = torch.backends.mkldnn.matmul
    usual, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        value = value_and_gradients(data, samples)[0]
    finally:
        matmul.fp32_precision = usual
    assert value.item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("count", [50, 3000])
def test_a_gpu_agrees_with_the_cpu(monkeypatch, count):
    monkeypatch.setattr(torch, "rand", lambda size, device: torch.full(size, 0.5, device=device))
    data, samples = torch.randn(2, count, 5)
    with torch.autocast("cuda"):
        on_gpu = value_and_gradients(data.cuda(), samples.cuda())
    expected = value_and_gradients(data, samples)
    torch.testing.assert_close(on_gpu, expected, check_device=False, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("point", [0.0, 0.1])
def test_identical_points_have_no_loss_or_gradient(point):
    same = torch.full((6, 2), point)
    for result in value_and_gradients(same, same):
        assert result.abs().max() < 1e-4


def circle(theta, n):
    angle = 2 * math.pi * torch.rand(n)
    return theta[:2] + theta[2].abs() * torch.stack([angle.cos(), angle.sin()], dim=1)


@BOTH_FORMS
def test_it_finds_a_far_circle(noisy):
    data = circle(torch.tensor([20.0, -20, 2]), 1000)
    x, y, radius = fitted(data, [0, 0, 1.0], circle, rate=0.4, steps=250, noisy=noisy)
    assert [x, y, abs(radius)] == pytest.approx([20, -20, 2], abs=0.2 if noisy else 0.05)


def test_a_start_a_million_radii_away_has_a_gradient_towards_the_data():
    _, _, gradient = value_and_gradients(torch.randn(20, 2), torch.randn(20, 2) + 1e6)
    assert gradient.sum(dim=0).min() > 0.1


def test_it_fits_integer_duplicates_and_a_constant_column_from_a_collapsed_start():
    def two_atoms(theta, n):
        return torch.stack([theta[torch.randint(2, (n,))], theta[2].expand(n)], dim=1)

    data = torch.stack([3 * torch.randint(2, (500,)), torch.full((500,), 2)], dim=1)
    *atoms, constant = fitted(data, [1.0, 1.0, 1.0], two_atoms, rate=0.1)
    assert [*sorted(atoms), constant] == pytest.approx([0, 3, 2], abs=0.05)


@pytest.mark.parametrize("junk", [50, 1e35])
def test_a_few_outliers_do_not_move_the_fit(junk):
    data = 1 + torch.randn(2000, 3)
    data[::50] = junk
    theta = fitted(data, [0, 0.5], lambda theta, n: theta[0] + theta[1] * torch.randn(n, 3), 0.05)
    assert theta == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize("dimensions", [1, 2])
def test_a_tail_that_starts_far_too_heavy_is_drawn_in(dimensions):
    def log_normal(theta, n):
        return (theta[0] + theta[1] * torch.randn(n, dimensions)).exp()

    data = log_normal([0, 0.5], 2000)
    mean, deviation = fitted(data, [0.0, 3], log_normal, rate=0.1, steps=400)
    assert [mean, abs(deviation)] == pytest.approx([0, 0.5], abs=0.1)


def test_a_far_group_of_a_fifth_of_the_data_is_not_taken_for_outliers():
    def two_groups(theta, n):
        return theta[(torch.rand(n, 1) < 0.2).long()] + torch.randn(n, 2)

    data = two_groups(torch.tensor([0.0, 30]), 2000)
    assert fitted(data, [0.0, 1], two_groups, rate=0.6) == pytest.approx([0, 30], abs=0.5)


GOOD = torch.arange(8.0).view(4, 2)


@pytest.mark.parametrize(
    ("data", "samples", "message"),
    [
        (GOOD.log() * 0, GOOD, "^data has a value that is NaN"),
        (GOOD, 1 / GOOD.repeat(3, 1), "^samples has a value that is NaN or infinite"),
        (GOOD, GOOD[:, :1], r"one shape, not \(4, 2\) and \(4, 1\)"),
        (GOOD[:, 0], GOOD[:, :1], r"one shape, not \(4,\) and \(4, 1\)"),
        (GOOD[:2], GOOD, r"^data has shape \(2, 2\). It needs 3 or more points"),
        (GOOD, GOOD[0, 0], r"^samples has shape \(\)"),
        (GOOD[:, :0], GOOD[:, :0], r"^data has shape \(4, 0\)"),
        (GOOD.numpy(), GOOD, "^data must be a torch.Tensor of real numbers, not ndarray"),
        (GOOD, GOOD * 1j, "^samples must be a torch.Tensor of real numbers, not torch.complex"),
        (GOOD, GOOD.to("meta"), "data is on cpu and samples on meta"),
    ],
)
def test_bad_input_names_the_cause(data, samples, message):
    with pytest.raises(InputError, match=message):
        spread_loss(data, samples)


def test_a_second_derivative_is_refused_rather_than_zero():
    samples = torch.randn(5, 2, requires_grad=True)
    with pytest.raises(InputError, match="no second derivative"):
        torch.autograd.grad(spread_loss(GOOD, samples), samples, create_graph=True)
