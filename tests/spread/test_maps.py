import pytest
import torch
from torch.nn.functional import conv2d

from spreadlab.errors import InputError
from spreadlab.spread import ResidualMap
from spreadlab.spread.lipschitz import FourierNorm, ReshapedNorm, spectral_norm


def dense_norm(kernel, size):
    shape = (kernel.shape[1], *size)
    basis = torch.eye(shape[0] * size[0] * size[1]).view(-1, *shape)
    return torch.linalg.matrix_norm(conv2d(basis, kernel, padding=1).flatten(1), ord=2)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("shape", [(3, 27), (32, 288), (5, 2), (1, 1)])
def test_the_spectral_norm_and_its_gradient_are_the_svds(shape, dtype):
    matrices = torch.randn(4, *shape, dtype=dtype, requires_grad=True)
    norms = spectral_norm(matrices), torch.linalg.matrix_norm(matrices, ord=2)
    torch.testing.assert_close(*norms)
    torch.testing.assert_close(*(torch.autograd.grad(norm.sum(), matrices) for norm in norms))


def test_the_spectral_norm_stays_close_when_singular_values_nearly_tie():
    values = 1 - torch.logspace(-8, -1, 30)[:, None] * torch.arange(32).clamp(max=1)
    rotation = torch.linalg.qr(torch.randn(32, 32)).Q
    assert (spectral_norm(rotation * values[:, None]) - 1).abs().max() < 3e-5
    assert spectral_norm(torch.zeros(2, 3)) == 0


@pytest.mark.parametrize("norm", [ReshapedNorm(), FourierNorm()], ids=["reshaped", "fourier"])
@pytest.mark.parametrize("seed", range(12))
def test_each_norm_bounds_the_dense_operator(norm, seed):
    torch.manual_seed(seed)
    outputs, inputs, height, width = torch.randint(1, 7, (4,)).tolist()
    kernel = torch.randn(outputs, inputs, 3, 3) + seed % 2
    bound = norm.slack(3) * norm(kernel, (height, width))
    assert dense_norm(kernel, (height, width)) <= bound * (1 + 1e-5)


def test_the_fourier_bound_is_nearly_tight():
    kernel = torch.randn(3, 3, 3, 3)
    assert dense_norm(kernel, (16, 16)) > 0.95 * FourierNorm()(kernel, (16, 16))


def test_the_reshaped_norm_can_be_three_times_too_small():
    blur = torch.ones(1, 1, 3, 3)
    assert dense_norm(blur, (24, 24)) / ReshapedNorm()(blur, (24, 24)) == pytest.approx(3, abs=0.05)


def test_the_fourier_norm_has_the_right_gradient():
    kernel = torch.randn(2, 3, 3, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda k: FourierNorm()(k, (4, 5)), kernel)


@pytest.mark.parametrize(("norm", "c"), [("reshaped", 0.1), ("reshaped", 0.33), ("fourier", 0.95)])
@pytest.mark.parametrize("hidden", [(), (32, 32)])
@pytest.mark.parametrize("blocks", [1, 3])
def test_the_map_inverts_whatever_its_weights_become(norm, c, hidden, blocks):
    f = ResidualMap((3, 6, 7), c, norm, blocks, hidden).double()
    for parameter in f.parameters():
        parameter.data = -50 * parameter.data.abs() if parameter.ndim > 1 else parameter.data
    x = torch.rand(4, 3, 6, 7, dtype=torch.float64)
    assert (f(x) - x).abs().max() > 1e-4
    torch.testing.assert_close(f.inverse(f(x)), x)


def test_the_papers_map_is_linear_with_a_reshaped_norm_of_a_tenth():
    f = ResidualMap((3, 5, 5))
    jacobian = torch.autograd.functional.jacobian(f, torch.rand(1, 3, 5, 5)).view(75, 75)
    x = torch.randn(1, 3, 5, 5)
    torch.testing.assert_close(f(x).flatten(), jacobian @ x.flatten())
    branch = jacobian - torch.eye(75)
    rows_of_the_centre_pixel = branch[12::25]
    assert torch.linalg.matrix_norm(rows_of_the_centre_pixel, ord=2) == pytest.approx(0.1, rel=1e-4)
    assert torch.linalg.matrix_norm(branch, ord=2) <= f.lipschitz_bound == pytest.approx(0.3)


@pytest.mark.parametrize(("norm", "c"), [("reshaped", 1 / 3), ("reshaped", 0.9), ("fourier", 1)])
def test_a_map_that_may_not_be_invertible_is_refused(norm, c):
    with pytest.raises(InputError, match=r"may not be invertible.*Lower it"):
        ResidualMap((3, 8, 8), c, norm)
