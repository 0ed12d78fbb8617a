import numpy as np
import pytest
import torch

from spreadlab.data.images import ImageSet, to_pixels, to_unit_range
from spreadlab.data.modules import BatchStream
from spreadlab.errors import InputError


def stream(count, batch_size, seed=0, device="cpu"):
    pixels = np.arange(count, dtype=np.uint8).reshape(count, 1, 1, 1)
    return BatchStream(pixels, batch_size, seed, torch.device(device))


def numbers(batches, steps):
    return [to_pixels(batches[step]).ravel().tolist() for step in steps]


def test_each_pass_is_a_new_shuffle_without_its_last_batch_of_one():
    batches = stream(13, 4)
    first, second = (np.ravel(numbers(batches, steps)) for steps in (range(3), range(3, 6)))
    assert batches.steps_per_pass == 3
    assert len(set(first)) == len(set(second)) == 12
    assert list(first) != list(second)


def test_a_step_and_a_seed_are_the_whole_position():
    in_order = numbers(stream(13, 4), range(9))
    assert numbers(stream(13, 4), [7, 2]) == [in_order[7], in_order[2]]
    assert numbers(stream(13, 4, seed=1), range(9)) != in_order


def test_fewer_images_than_a_batch_make_one_batch():
    assert sorted(numbers(stream(3, 100), [5])[0]) == [0, 1, 2]


def test_every_byte_survives_the_round_trip():
    pixels = np.arange(256, dtype=np.uint8).reshape(2, 8, 4, 4)
    assert np.array_equal(to_pixels(to_unit_range(pixels)), pixels)


@pytest.mark.gpu
def test_a_gpu_gets_the_same_batches():
    assert numbers(stream(13, 4, device="cuda"), range(7)) == numbers(stream(13, 4), range(7))


def test_floats_are_refused_where_they_would_be_read_as_nearly_black_bytes():
    with pytest.raises(InputError, match="Give bytes"):
        ImageSet("mine", {"train": np.ones((2, 4, 4, 1))}, "", "", True, False)
