import os
import shutil
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from spreadlab.data import load_folder
from spreadlab.data.decoding import decode_as_stored, decode_picture
from spreadlab.data.pictures import Pictures, find_pictures
from spreadlab.errors import InputError

pillow_heif.register_heif_opener()  # for saving

SHAPE = (32, 32, 3)
ORIENTATION = 0x0112


def picture(seed=0, size=(96, 64)):
    coarse = np.random.RandomState(seed).randint(256, size=(3, 4, 3)).astype(np.uint8)
    return Image.fromarray(coarse).resize(size)


def decoded(image, name, **options):
    image.save(name, **options)
    return decode_picture(Path(name), SHAPE).astype(int)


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
        ("RGB", "a.ppm", {}, 0),
        ("RGB", "a.HEIC", {"quality": 98}, 2),
        ("RGB", "a.avif", {"quality": 98}, 2),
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


def write_tiff(path, values, order, photometric, deflate):
    """Write 16-bit grey, in layouts that Pillow cannot."""
    strip = values.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if deflate else strip
    rows, columns = values.shape
    tags = {256: columns, 257: rows, 258: 16, 259: 8 if deflate else 1, 262: photometric}
    tags |= {273: 110, 278: rows, 279: len(strip)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, v, 0) for tag, v in tags.items())
    header = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIH", 42, 8, len(tags))
    Path(path).write_bytes(header + entries + bytes(4) + strip)


def read_alone(name):
    """Read a folder's only picture, for training and for scoring."""
    both = [
        next(Pictures(Path(name), shape, None, 0).batches())[0] for shape in [(3, 32, 32), None]
    ]
    assert np.array_equal(*both)
    return both[0][..., 0]


RAMP = np.tile(np.linspace(0.1, 0.9, 32), (32, 1))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize(("photometric", "white"), [(0, 65535), (0, 4095), (1, 65535)])
def test_a_tiff_in_which_zero_is_white_is_not_a_negative(order, deflate, photometric, white):
    values = (white * (RAMP if photometric else 1 - RAMP)).round()
    write_tiff("a.tif", values, order, photometric, deflate)
    assert np.abs(read_alone(".") - 255 * RAMP).max() < 0.6


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(("declared", "white"), [(65535, 65535), (1000, 1000), (65535, 4095)])
def test_a_pgm_of_more_than_eight_bits_is_scaled(declared, white, as_text):
    values = (white * RAMP).round().astype(">u2")
    body = " ".join(map(str, values.ravel())).encode() if as_text else values.tobytes()
    Path("a.pgm").write_bytes(f"P{2 if as_text else 5} 32 32 {declared}\n".encode() + body)
    assert np.abs(read_alone(".") - 255 * RAMP).max() < 0.7


def test_a_ppm_that_fills_ten_of_its_bits_is_refused_and_not_read_as_black():
    Path("a.ppm").write_bytes(b"P6 1 1 65535\n" + struct.pack(">3H", 1023, 500, 0))
    with pytest.raises(InputError, match="only the darkest part"):
        read_alone(".")


@pytest.mark.parametrize("kind", ["iTXt", "zTXt", "iCCP"])
def test_megabytes_of_metadata_change_nothing(kind, monkeypatch):
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 2**20)  # Pillow's default
    text, history = PngImagePlugin.PngInfo(), 3_000_000 * "a"
    (text.add_itxt if kind == "iTXt" else text.add_text)("history", history, zip=True)
    options = {"icc_profile": history.encode()} if kind == "iCCP" else {"pnginfo": text}
    assert np.array_equal(decoded(picture(), "a.png", **options), decoded(picture(), "b.png"))


@pytest.mark.parametrize("name", ["a.heic", "a.jpg"])
def test_only_a_heic_file_needs_the_extra(folder, name, monkeypatch):
    picture().save("a.heic")
    with monkeypatch.context() as patched:
        patched.setitem(sys.modules, "pillow_heif", None)
        load_folder(folder, "cache")
        shutil.move("a.heic", folder / name)
        with pytest.raises(InputError, match=rf"{name} is a HEIC image.*the extra heif"):
            load_folder(folder, "cache")
    assert sum(map(len, load_folder(folder, "cache").splits.values())) == 41


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_is_white(mode):
    options = {"transparency": 0} if mode == "P" else {}
    assert (decoded(Image.new(mode, (40, 40)), "clear.png", **options) == 255).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "a.heic", "a.avif"])
def test_exif_rotation_is_undone(name):
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    turned = decoded(picture().rotate(90, expand=True), name, exif=exif.tobytes(), **quality(name))
    assert np.abs(turned - decoded(picture(), "clean.png")).mean() < 3


def quality(name):
    return {"quality": 98} if name.endswith(("jpg", "webp", "heic", "avif")) else {}


@pytest.mark.parametrize("orientation", range(10))
def test_each_orientation_is_read_as_pillow_reads_it(orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    found = decoded(picture(), "turned.png", exif=exif)
    assert np.array_equal(
        found, decoded(ImageOps.exif_transpose(Image.open("turned.png")), "b.bmp")
    )


def test_a_tag_of_the_wrong_type_does_not_hide_the_orientation():
    orientation = struct.pack("<HHII", ORIENTATION, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    turned = decoded(picture().rotate(90, expand=True), "odd.jpg", exif=exif, quality=98)
    assert np.abs(turned - decoded(picture(), "clean.png")).mean() < 3
    assert np.array_equal(
        decoded(picture(), "a.png", exif=b"junk" * 9), decoded(picture(), "b.png")
    )


def srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.heic", "a.avif"])
def test_a_colour_profile_is_applied(name):
    swapped = srgb_profile().replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ")
    swapped = swapped.replace(b"????", b"bXYZ")  # its first channel is blue, and its last red
    found = decoded(picture(), name, icc_profile=swapped, **quality(name))
    assert np.abs(found - decoded(picture(), "clean.png")[..., ::-1]).mean() < 2


def test_a_linear_grey_profile_gives_the_srgb_curve():
    header = srgb_profile()[4:128].replace(b"RGB ", b"GRAY")
    tags = struct.pack(">I4sII", 1, b"kTRC", 144, 12) + b"curv" + bytes(8)  # no points: linear
    found = decoded(
        Image.new("L", (32, 32), 64), "a.png", icc_profile=b"\0\0\0\x9c" + header + tags
    )
    assert found == pytest.approx(255 * (1.055 * (64 / 255) ** (1 / 2.4) - 0.055), abs=1)


@pytest.mark.parametrize("profile", [srgb_profile(), b"damaged"], ids=["sRGB", "damaged"])
def test_a_profile_with_nothing_to_say_changes_nothing(profile):
    found = decoded(picture(), "a.png", icc_profile=profile)
    assert np.array_equal(found, decoded(picture(), "clean.png"))


@pytest.mark.parametrize(("ink", "ground"), [(255, 0), (240, 0), (0, 255), (150, 255)])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_an_icon_stands_out_from_its_ground(mode, ink, ground):
    icon = Image.new("LA", (32, 32), (255, 0))
    icon.paste((ink, 255), (8, 8, 24, 24))
    found = decoded(icon.convert(mode), "icon.png")
    assert (found[16, 16, 0], found[0, 0, 0]) == (ink, ground)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_one_scale_serves_a_folder_of_sixteen_bit_files(bits, caplog):
    Path("scans").mkdir()
    levels = np.linspace(0.1, 1, 12)
    for number, level in enumerate(levels):
        values = np.full((32, 32), round(level * (2**bits - 1)), np.uint16)
        Image.fromarray(values).save(f"scans/{number}.png")

    def greys(**options):
        splits = load_folder("scans", "cache", 32, **options).splits
        return sorted(image.max() for pixels in splits.values() for image in pixels)

    assert greys() == pytest.approx(255 * levels, abs=1)
    assert set(greys(max_per_split=2)) < set(greys())
    assert (f"read as {bits}-bit" in caplog.text) == (bits < 16)


def test_ten_bit_colour_is_refused_and_not_read_as_black():
    def chunk(content):
        return struct.pack(f">I{len(content)}sI", len(content) - 4, content, zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    pixel = b"IDAT" + zlib.compress(struct.pack(">BHHH", 0, 1023, 500, 0))
    Path("scans").mkdir()
    Path("scans/a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, pixel, b"IEND"]))
    )
    with pytest.raises(InputError, match=r"a\.png, use only the darkest part"):
        load_folder("scans", "cache")


@pytest.mark.parametrize("size", [(12_000, 9_000), (16_320, 12_240)])
def test_a_phones_largest_jpegs_are_decoded_small(size, recwarn):
    Image.new("L", size, 90).save("phone.jpg")
    assert (decode_picture(Path("phone.jpg"), SHAPE) == 90).all()
    assert not recwarn


def test_a_jpeg_past_the_limit_is_halved_for_scoring(monkeypatch):
    monkeypatch.setattr("spreadlab.data.decoding.MAX_PIXELS", 5000)
    picture(size=(96, 64)).save("large.jpg")
    assert decode_as_stored(Path("large.jpg")).shape == (32, 48, 3)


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


def test_duplicates_join_their_originals_split(folder):
    before = images_by_split(folder)
    shutil.copytree(folder, folder.parent / "backup")
    shutil.move(folder.parent / "backup", folder)
    for path in list(folder.glob("album */*.png")):
        Image.open(path).save(path.with_name(f"{path.stem} (1).bmp"))
    assert images_by_split(folder) == before
    data = load_folder(folder, "cache", size=32)
    assert data.describe()["counts"] == {name: 3 * len(images) for name, images in before.items()}


def test_a_plain_folder_keeps_the_fingerprint_that_stored_runs_have():
    Path("plain").mkdir()
    for number in range(30):
        pixels = np.random.RandomState(number).randint(256, size=SHAPE).astype(np.uint8)
        Image.fromarray(pixels).save(f"plain/{number}.png")
    assert load_folder("plain", "cache", 32).fingerprint == "8d74b19f62a3c525"


def test_folders_that_may_not_be_read_are_left_out(folder, monkeypatch, caplog):
    def scandir(path, scandir=os.scandir):
        if Path(path).name in ("lost+found", "private"):
            raise PermissionError
        return scandir(path)

    (folder / "lost+found").mkdir()
    (folder / "private").mkdir()
    with monkeypatch.context() as patched:
        patched.setattr(os, "scandir", scandir)
        assert len(find_pictures(folder)) == 40
    assert "private" in caplog.text
    assert "lost+found" not in caplog.text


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


def test_every_unreadable_image_is_named_at_once(folder):
    empty = [f"empty {number}.jpg" for number in range(7)]
    for name in empty:
        (folder / name).touch()
    (folder / "page.png").write_text("<html>")
    (folder / "link.png").symlink_to("nowhere")
    cut = [f"cut.{suffix}" for suffix in ("jpg", "png", "heic", "avif", "webp")]
    for name in cut:
        picture(size=(200, 200)).save(folder / name)
        os.truncate(folder / name, (folder / name).stat().st_size * 2 // 3)
    with pytest.raises(InputError) as refusal:
        load_folder(folder, "cache")
    named = [Path(line.partition(" is ")[0]).name for line in str(refusal.value).splitlines()]
    assert sorted(named) == sorted([*empty, *cut, "page.png", "link.png"])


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
    (tmp_path / "phone" / "a.DNG").touch()
    with pytest.raises(InputError, match=r"no JPEG.*1 \.dng"):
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
