import os
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from spreadlab.data import load_folder
from spreadlab.data.image_files import decode_picture, find_pictures
from spreadlab.errors import InputError

SHAPE = (32, 32, 3)
ORIENTATION = 0x0112


def picture(seed=0, size=(96, 64)):
    coarse = np.random.RandomState(seed).randint(256, size=(3, 4, 3)).astype(np.uint8)
    return Image.fromarray(coarse).resize(size)


def decoded(image, name, **options):
    image.save(name, **options)
    return decode_picture(name, SHAPE).astype(int)


@pytest.fixture
def folder(tmp_path):
    for number in range(40):
        path = tmp_path / "my photos" / f"album {number % 3}" / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(number, (20 + number, 40)).save(path)
    return tmp_path / "my photos"


def images_by_split(folder):
    splits = load_folder(folder, "cache", size=32).splits
    return {name: {image.tobytes() for image in pixels} for name, pixels in splits.items()}


def test_the_centre_is_kept_and_not_squeezed():
    wide = Image.new("RGB", (160, 32), "red")
    wide.paste("blue", (60, 0, 100, 32))
    assert (decoded(wide, "wide.png") == [0, 0, 255]).all()


@pytest.mark.parametrize(
    ("mode", "name", "options", "tolerance"),
    [
        ("RGB", "a.JPG", {"quality": 98, "subsampling": 0}, 1.5),
        ("RGB", "a.jpeg", {"quality": 98, "progressive": True}, 2),
        ("CMYK", "a.jpg", {"quality": 98}, 1.5),
        ("RGB", "a.WebP", {"lossless": True}, 0),
        ("RGB", "really_a_png.jpg", {"format": "PNG"}, 0),
        ("RGBA", "a.PNG", {}, 0),
        ("P", "a.png", {}, 4),
        ("P", "a.gif", {}, 4),
        ("RGB", "a.bmp", {}, 0),
        ("CMYK", "a.tif", {}, 0),
    ],
)
def test_every_form_gives_the_clean_picture(mode, name, options, tolerance):
    difference = decoded(picture().convert(mode), name, **options) - decoded(picture(), "clean.png")
    assert np.abs(difference).mean() <= tolerance


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")])
def test_sixteen_bits_are_scaled_and_not_clipped(name, dtype):
    grey = picture().convert("L")
    deep = Image.fromarray((257 * np.asarray(grey, int)).astype(dtype))
    assert np.array_equal(decoded(deep, name), decoded(grey.convert("RGB"), "clean.png"))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_is_white(mode):
    options = {"transparency": 0} if mode == "P" else {}
    assert (decoded(Image.new(mode, (40, 40)), "clear.png", **options) == 255).all()


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.webp", "turned.tif"])
def test_exif_rotation_is_undone(name):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    turned = decoded(picture().rotate(90, expand=True), name, exif=exif, **quality(name))
    assert np.abs(turned - decoded(picture(), "clean.png")).mean() < 3


def quality(name):
    return {"quality": 98} if name.endswith(("jpg", "webp")) else {}


def test_stray_files_and_runs_change_nothing(folder):
    before = load_folder(folder, "cache").fingerprint
    for name in [".DS_Store", "Thumbs.db", "._1.png", "__MACOSX/a.png", "notes.txt", ".git/a.jpg"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("not a picture")
    (folder / "run").mkdir()
    (folder / "run" / "fingerprints.json").write_text("{}")
    picture().save(folder / "run" / "samples.png")
    (folder / "album 0" / "loop").symlink_to(folder)
    assert load_folder(folder, "cache").fingerprint == before


def test_a_linked_folder_is_followed(folder, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "one").symlink_to(folder / "album 1")
    assert len(find_pictures(tmp_path / "links")) == 13


def test_no_image_changes_its_split_when_others_come_or_the_folder_moves(folder, tmp_path):
    before = images_by_split(folder)
    assert sum(map(len, before.values())) == 40
    assert all(before.values())
    moved = shutil.move(folder, tmp_path / "elsewhere")
    for number in range(40, 60):
        picture(number).save(moved / f"{number}.png")
    after = images_by_split(moved)
    assert sum(map(len, after.values())) == 60
    assert all(before[name] <= after[name] for name in before)


def test_only_a_changed_folder_is_decoded_again(folder, monkeypatch):
    first = load_folder(folder, "cache").fingerprint
    with monkeypatch.context() as patched:
        patched.delattr("PIL.Image.open")
        assert load_folder(folder, "cache").fingerprint == first
    path = folder / "album 0" / "0.png"
    stamp = path.stat().st_mtime_ns
    picture(99).save(path)
    os.utime(path, ns=(stamp, stamp))
    assert load_folder(folder, "cache").fingerprint != first


def test_unreadable_images_are_named(folder):
    (folder / "empty.jpg").touch()
    (folder / "page.png").write_text("<html>")
    with pytest.raises(InputError, match="not a readable image") as refusal:
        load_folder(folder, "cache")
    assert all(name in str(refusal.value) for name in ("empty.jpg", "page.png"))


def test_an_image_that_is_cut_short_is_named(folder):
    picture(size=(300, 300)).save(folder / "cut.jpg")
    os.truncate(folder / "cut.jpg", 1500)
    with pytest.raises(InputError, match=r"cut\.jpg is not a readable"):
        load_folder(folder, "cache")


@pytest.mark.parametrize("side", [9000, 12_000, 50_000])
def test_a_huge_image_is_refused_from_its_header(folder, side, monkeypatch, recwarn):
    content = bytearray((folder / "album 0" / "0.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (folder / "huge.png").write_bytes(content)
    monkeypatch.delattr("spreadlab.data.cache._write")
    with pytest.raises(InputError, match=r"huge\.png has more than 80,000,000 pixels"):
        load_folder(folder, "cache")
    assert not recwarn


def test_a_folder_with_nothing_to_train_on_says_what_it_has(tmp_path):
    (tmp_path / "phone").mkdir()
    (tmp_path / "phone" / "a.HEIC").touch()
    with pytest.raises(InputError, match=r"no JPEG.*1 \.heic"):
        load_folder(tmp_path / "phone", "cache")
    picture().save(tmp_path / "phone" / "a.png")
    with pytest.raises(InputError, match="at least 2 images"):
        load_folder(tmp_path / "phone", "cache")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": None}, "data.path=DIR"),
        ({"path": "nowhere"}, "nowhere is not a folder"),
        ({"path": ".", "size": 100}, "32, 64 or 128"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        load_folder(cache_dir="cache", **arguments)
