import numpy as np
import pytest
import scipy.ndimage
import torch

from spreadlab.errors import InputError
from spreadlab.spread import DetailMap


@pytest.mark.parametrize("seed", range(6))
def test_the_filter_is_symmetric_with_eigenvalues_of_at_least_one(seed):
    torch.manual_seed(seed)
    rows, columns = torch.randint(1, 7, (2,)).tolist()
    sharpening = 10 * torch.rand(()).item()
    basis = torch.eye(rows * columns).double().view(-1, 1, rows, columns)
    dense = DetailMap((1, rows, columns), sharpening)(basis).flatten(1)
    torch.testing.assert_close(dense, dense.T)
    eigenvalues = torch.linalg.eigvalsh(dense)
    assert 1 - 1e-9 < eigenvalues.min() <= eigenvalues.max() < 1 + sharpening + 1e-9


def test_the_filter_is_an_unsharp_mask():
    image = np.random.RandomState(0).rand(6, 9)
    blurred = scipy.ndimage.convolve(image, np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="nearest")
    mapped = DetailMap((1, 6, 9), sharpening=3)(torch.from_numpy(image)[None, None])
    np.testing.assert_allclose(mapped[0, 0], image + 3 * (image - blurred))


@pytest.mark.parametrize("sharpening", [0, 0.5, 20])
@pytest.mark.parametrize("window", [2, 4, 6])
def test_the_inverse_undoes_it(sharpening, window):
    points = torch.rand(3, 3, 8, 12).double()
    f = DetailMap((3, 8, 12), sharpening, [2, 1], window)
    assert f(points).shape == (3, 5, 8, 12)
    torch.testing.assert_close(f.inverse(f(points)), points)


def test_contrast_prefers_shifted_stripes_to_their_blur_and_pixels_do_not():
    stripes = (torch.arange(16) % 2).float().expand(1, 1, 16, 16)
    shifted, grey = 1 - stripes, torch.full_like(stripes, 0.5)
    for contrast, prefers_stripes in [([], False), ([4], True)]:
        f = DetailMap((1, 16, 16), contrast=contrast)
        to_shifted, to_grey = ((f(stripes) - f(other)).abs().sum() for other in (shifted, grey))
        assert (to_shifted < to_grey) == prefers_stripes


def test_a_flat_image_has_a_finite_gradient():
    flat = torch.zeros(1, 1, 8, 8, requires_grad=True)
    DetailMap((1, 8, 8), 1, [1, 1])(flat).sum().backward()
    assert flat.grad.isfinite().all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sharpening": -1}, "sharpening is -1"),
        ({"contrast": ["much"]}, "contrast"),
        ({"contrast": [1, 1, 1]}, "cannot be halved"),
        ({"window": 3}, "even"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        DetailMap((1, 28, 28), **settings)


@pytest.mark.parametrize("window", [2, 4, 6, 8])
def test_a_contrast_is_the_mean_step_in_its_window(window):
    image = np.random.RandomState(0).rand(12, 16)
    steps = np.hypot(np.diff(image, axis=1, append=image[:, -1:]), 1 / 255)
    cells, size = steps.reshape(6, 2, 8, 2).mean(axis=(1, 3)), window // 2
    expected = scipy.ndimage.uniform_filter(cells, size, mode="nearest", origin=size % 2 - 1)
    mapped = DetailMap((1, 12, 16), 0, [3], window)(torch.from_numpy(image)[None, None])
    np.testing.assert_allclose(mapped[0, 1, ::2, ::2], 3 * expected, rtol=1e-6)
