import copy

import pytest
import torch
from torch import nn

from spreadlab.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (16, 16)])
@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_singular_vectors_stay_and_values_come_near_one(shape, scale):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = torch.logspace(0, -1.3, 16)
    found = left.T @ orthogonalised(scale * left * values @ right) @ right.T
    torch.testing.assert_close(found, found.diagonal().diag(), rtol=0, atol=1e-3)
    assert 0.65 < found.diagonal().min() < found.diagonal().max() < 1.25


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_kernels_step_along_the_polar_factor_and_the_rest_as_in_adam(layout):
    ours = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 3)).to(memory_format=layout)
    theirs, before = copy.deepcopy(ours), ours[1].weight.detach().clone()
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        a.grad = b.grad = torch.randn_like(a)
    Muon(ours.parameters(), lr=0.1, matrix_rate=0.2).step()
    torch.optim.Adam(theirs.parameters(), lr=0.1, betas=(0.9, 0.99)).step()
    torch.testing.assert_close([ours[0].weight, ours[1].bias], [theirs[0].weight, theirs[1].bias])
    step = (before - ours[1].weight).detach().flatten()
    left, _, right = torch.linalg.svd(ours[1].weight.grad.flatten(1), full_matrices=False)
    assert torch.cosine_similarity(step, (left @ right).flatten(), dim=0) > 0.97
    assert step.square().mean().sqrt().item() == pytest.approx(0.1 * 0.2, rel=1e-4)


def test_a_zero_gradient_moves_nothing():
    weights = nn.Parameter(torch.ones(16, 16))
    weights.grad = torch.zeros(16, 16)
    Muon([weights]).step()
    assert (weights == 1).all()


@pytest.mark.parametrize("rank", [4, 64])
def test_in_bfloat16_the_step_is_nearly_the_same(rank):
    gradient = torch.randn(64, rank) * torch.logspace(0, -2, rank) @ torch.randn(rank, 300)
    steps = []
    for dtype in (None, torch.bfloat16):
        weights = nn.Parameter(torch.zeros(64, 300))
        weights.grad = gradient
        Muon([weights], product_dtype=dtype).step()
        steps.append(weights.detach().flatten())
    assert torch.cosine_similarity(*steps, dim=0) > 0.98 and not torch.equal(*steps)
