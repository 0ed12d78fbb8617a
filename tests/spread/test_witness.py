import math

import pytest
import torch
from scipy import integrate, stats

from spreadlab.errors import InputError
from spreadlab.spread import GaussianNoise, LaplaceNoise, WitnessMap


def jensen_shannon(p, q):
    def integrand(x):
        middle = (p.pdf(x) + q.pdf(x)) / 2
        return sum(d.pdf(x) * math.log(d.pdf(x) / middle) for d in (p, q)) / 2

    return integrate.quad(integrand, -1, 2)[0]


def test_the_witness_learns_the_divergence_and_the_density_ratio_of_two_spread_points():
    """Two flat images, spread by σ, differ along one direction: the mean of their four pixels."""
    sigma, greys = 0.2, (0.6, 0.4)
    f = WitnessMap((1, 2, 2), width=8, depth=1, sigma=sigma)
    real, generated = (torch.full((500, 1, 2, 2), grey) for grey in greys)
    optimiser = torch.optim.Adam(f.parameters(), lr=0.02)
    for step in range(300):
        optimiser.param_groups[0]["lr"] = 0.02 * (1 - step / 300)
        optimiser.zero_grad()
        (-f.bound(real, generated)).backward()
        optimiser.step()

    p, q = (stats.norm(grey, sigma / 2) for grey in greys)
    bound = f.bound(real.repeat(100, 1, 1, 1), generated.repeat(100, 1, 1, 1))
    assert bound.item() == pytest.approx(jensen_shannon(p, q), abs=0.01)
    flat = torch.tensor([0.42, 0.5, 0.58])
    odds = f.witness(flat.view(3, 1, 1, 1).expand(3, 1, 2, 2)).flatten().detach()
    assert odds.tolist() == pytest.approx(p.logpdf(flat) - q.logpdf(flat), abs=0.3)


@pytest.mark.parametrize("seed", range(5))
def test_no_witness_finds_a_divergence_between_a_batch_and_itself(seed):
    torch.manual_seed(seed)
    images = torch.rand(4, 3, 8, 8)
    assert WitnessMap((3, 8, 8)).bound(images, images) <= 0


@pytest.mark.parametrize("noise", [LaplaceNoise(0.3), GaussianNoise(0.5)])
@pytest.mark.parametrize("slope", [1e-2, 1e2])
def test_the_channel_comes_to_pull_with_its_strength(noise, slope):
    f = WitnessMap((3, 8, 8), strength=0.3)
    f.layers[-1].weight.data *= slope
    real, generated = torch.rand(2, 4, 3, 8, 8)
    for _ in range(120):
        f.balance(real, generated, noise)
    generated.requires_grad_()
    pixels, channel = (
        torch.autograd.grad(noise.energy((f(real) - f(generated))[:, part]).sum(), generated)[0]
        for part in (slice(3), slice(3, 4))
    )
    assert (channel.norm() / pixels.norm()).item() == pytest.approx(0.3, rel=0.01)


def test_a_witness_with_no_slope_leaves_the_scale_as_it_is():
    f = WitnessMap((1, 8, 8))
    f.layers[-1].weight.data.zero_()
    before = f.scale.value.item()
    f.balance(*torch.rand(2, 4, 1, 8, 8), LaplaceNoise(0.3))
    assert f.scale.value.item() == before


def test_the_map_inverts_whatever_the_witness_says():
    f = WitnessMap((3, 12, 10)).double()
    f.scale.value.fill_(1e6)
    images = torch.rand(3, 3, 12, 10, dtype=torch.float64)
    torch.testing.assert_close(f.inverse(f(images)), images)
    with pytest.raises(InputError, match="depth is 4"):
        WitnessMap((3, 12, 10), depth=4)
