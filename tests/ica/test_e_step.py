import math
import subprocess
import sys

import pytest
import torch

from spreadlab.ica import fused_e_step, literal_e_step, torch_e_step

FAST = [fused_e_step, torch_e_step]


def by_quadrature(means, factor):
    axis = torch.linspace(-7, 7, 501, dtype=torch.float64)
    standard = torch.cartesian_prod(*len(factor) * [axis]).view(-1, len(factor))
    z = means[:, None] + standard @ factor.T
    weights = (-standard.square().sum(1) / 2 - math.sqrt(2) * z.abs().sum(2)).softmax(1)
    second = torch.einsum("ns,nsi,nsj->ij", weights, z, z) / len(means)
    return torch.einsum("ns,nsi->ni", weights, z), second


@pytest.mark.parametrize("e_step", [literal_e_step, *FAST])
@pytest.mark.parametrize("factor", [[[0.6]], [[0.5, -0.3], [0.0, 0.4]]], ids=["1d", "2d"])
def test_every_form_matches_quadrature(e_step, factor):
    factor = torch.tensor(factor, dtype=torch.float64)
    means = torch.randn(6, len(factor), dtype=torch.float64)
    moments = e_step(means, factor, 200_000)
    torch.testing.assert_close(moments, by_quadrature(means, factor), atol=0.01, rtol=0)


@pytest.mark.parametrize("e_step", FAST)
def test_the_fast_forms_match_the_literal_one_in_ten_dimensions(e_step):
    means, factor = torch.randn(20, 10).double(), 0.07 * torch.randn(10, 10).double()
    expected = literal_e_step(means, factor, 40_000)
    torch.testing.assert_close(e_step(means, factor, 40_000), expected, atol=0.015, rtol=0)


@pytest.mark.parametrize("sources", [1, 2, 5, 10, 70])
@pytest.mark.parametrize("width", [1e-4, 0.3, 3, 100], ids=lambda width: f"width{width}")
@pytest.mark.parametrize("e_step", FAST)
def test_shared_draws_are_weighed_exactly_despite_outliers_and_ill_conditioning(
    e_step, width, sources
):
    means = torch.randn(301, sources).double()
    means[::7] *= 1e4
    factor = width * torch.logspace(0, -3, sources).diag().double()
    torch.manual_seed(1)
    first, second = e_step(means, factor, 37)

    torch.manual_seed(1)
    half = torch.randn(19, sources).double() @ factor.T
    z = means[:, None] + torch.cat([half, -half])
    weights = (-math.sqrt(2) * z.abs().sum(2)).softmax(1)
    expected = torch.einsum("ns,nsi->ni", weights, z)
    torch.testing.assert_close(first, expected, atol=2e-3 * width, rtol=0)
    expected = torch.einsum("ns,nsi,nsj->ij", weights, z, z) / len(means)
    torch.testing.assert_close(second, expected, atol=1e-5 * expected.abs().max().item(), rtol=0)


@pytest.mark.processes
def test_the_fused_form_keeps_to_the_threads_that_a_job_was_given(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    program = (
        "import numba, torch; from spreadlab.ica.fused import weigh; torch.set_num_threads(1); "
        "[weigh(torch.zeros(4, 2), torch.randn(8, 2)) for _ in range(2)]; "
        "print(torch.get_num_threads(), numba.get_num_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["1", "1"]


@pytest.mark.gpu
def test_the_torch_form_on_a_gpu():
    means, factor = torch.randn(6, 2).double(), 0.5 * torch.eye(2).double()
    moments = [part.cpu() for part in torch_e_step(means.cuda(), factor.cuda(), 200_000)]
    torch.testing.assert_close(moments, list(by_quadrature(means, factor)), atol=0.01, rtol=0)
