import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from spreadlab.data.cache import cached_images
from spreadlab.errors import InputError

SHAPE = (64, 64, 3)


def flat_image(number):
    return np.full(SHAPE, number % 256, np.uint8)


def test_memory_does_not_grow_with_the_data_set(tmp_path, monkeypatch):
    monkeypatch.setattr("spreadlab.data.cache.CHUNK", 100)

    def peak(count):
        tracemalloc.start()
        pixels, _ = cached_images(tmp_path / f"{count}.bin", range(count), flat_image, SHAPE)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert pixels[-1, -1, -1, -1] == (count - 1) % 256
        return peak_bytes

    assert peak(1200) < 1.2 * peak(300)


def test_a_truncated_cache_is_built_again(tmp_path):
    path = tmp_path / "images.bin"
    _, checksum = cached_images(path, range(3), flat_image, SHAPE)
    path.write_bytes(path.read_bytes()[:-100])
    assert cached_images(path, range(3), flat_image, SHAPE)[1] == checksum


@pytest.mark.parametrize(
    "part", [slice(0, -32), slice(20_000, 20_001), slice(-32, None), slice(None)]
)
def test_a_cache_with_zeros_in_it_is_built_again(tmp_path, part, caplog):
    path = tmp_path / "images.bin"
    cached_images(path, range(1, 4), flat_image, SHAPE)
    whole = path.read_bytes()
    np.memmap(path, np.uint8, "r+")[part] = 0
    pixels, checksum = cached_images(path, range(1, 4), flat_image, SHAPE)
    assert pixels.tobytes() + bytes.fromhex(checksum) == whole == path.read_bytes()
    assert "damaged" in caplog.text


def test_a_read_only_cache_serves_what_it_has(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError("Permission denied")

    _, checksum = cached_images(tmp_path / "images.bin", range(3), flat_image, SHAPE)
    monkeypatch.setattr("spreadlab.data.cache.lock_for", refuse)
    assert cached_images(tmp_path / "images.bin", range(3), flat_image, SHAPE)[1] == checksum
    with pytest.raises(InputError, match=r"other\.bin.*Set cache_dir"):
        cached_images(tmp_path / "other.bin", range(3), flat_image, SHAPE)


def test_jobs_that_start_together_decode_each_image_once(tmp_path):
    decoded = []

    def decode(number):
        decoded.append(number)
        return flat_image(number)

    def job(_):
        return cached_images(tmp_path / "images.bin", range(200), decode, SHAPE)[1]

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(job, range(3)))) == 1
    assert sorted(decoded) == list(range(200))
