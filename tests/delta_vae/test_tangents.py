import pytest
import torch

from spreadlab.delta_vae.evaluation import tangent_share


class Circle:
    """The unit circle in the first two of four pixels. The second latent barely counts."""

    def decode(self, codes):
        angle, idle = codes.T
        return torch.stack([angle.cos(), angle.sin(), 1e-3 * idle, 0 * idle], dim=1)


def test_the_share_is_the_squared_cosine_to_the_tangent():
    angles = torch.tensor([0.3, 1.0, 2.5])
    codes = torch.stack([angles, torch.randn(3)], dim=1)
    each_pixel = 7 * torch.eye(4)[..., None]
    expected = [angles.sin().square().mean().item(), angles.cos().square().mean().item(), 0, 0]
    assert tangent_share(Circle(), codes, each_pixel).tolist() == pytest.approx(expected, abs=1e-6)
