import zipfile

import numpy as np
import pytest
from PIL import Image
from torchvision.transforms.functional import InterpolationMode, center_crop, resize

from spreadlab.data import load_celeba
from spreadlab.errors import InputError

# Where the images are under the root: a folder, or a zip file and the folder within it.
LAYOUTS = {
    "torchvision": ("celeba/img_align_celeba", None),
    "unzipped": ("img_align_celeba", None),
    "kaggle": ("img_align_celeba/img_align_celeba", None),
    "kagglehub": ("celeba-dataset/img_align_celeba/img_align_celeba", None),
    "drive": ("CelebA/Img/img_align_celeba", None),
    "zip": ("img_align_celeba.zip", "img_align_celeba"),
    "torchvision zip": ("celeba/img_align_celeba.zip", "img_align_celeba"),
    "drive zip": ("Img/img_align_celeba.zip", "img_align_celeba"),
    "kaggle zip": ("archive.zip", "img_align_celeba/img_align_celeba"),
}
LITTER = {".DS_Store": b"x", "Thumbs.db": b"x", "._000001.jpg": b"x", "000001 (1).jpg": b"x"}


def lay_out(root, files, place, inside=None):
    path = root / place
    (path.parent if inside else path).mkdir(parents=True, exist_ok=True)
    if inside:
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(f"{inside}/{name}", content)
    else:
        for name, content in files.items():
            (path / name).write_bytes(content)
    return path


@pytest.mark.parametrize("options", [{}, {"resize": "bilinear"}])
def test_images_are_cropped_resized_and_split_by_id(celeba_root, options):
    data = load_celeba(celeba_root, "cache", **options)
    mode = InterpolationMode(options.get("resize", "lanczos"))
    assert data.describe()["counts"] == {"train": 12, "validation": 3, "test": 3}
    assert not data.complete
    boundaries = [("train", -1, 162770), ("validation", 0, 162771), ("test", 0, 182638)]
    for split, index, number in boundaries:
        with Image.open(celeba_root / f"{number}.jpg") as image:
            expected = resize(center_crop(image, [140, 140]), [64, 64], mode)
        assert np.array_equal(data.splits[split][index], expected)
        assert isinstance(data.splits[split], np.memmap)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_images(tmp_path, celeba_root, celeba_jpegs, layout):
    root = tmp_path / "données [2024]"
    path = lay_out(root, celeba_jpegs | LITTER, *LAYOUTS[layout])
    lay_out(root, {"list_eval_partition.csv": b"image_id,partition\r\n"}, "Eval")
    expected = load_celeba(celeba_root, "cache").fingerprint
    assert load_celeba(root, "cache").fingerprint == expected
    assert load_celeba(path, "cache").fingerprint == expected


def test_a_half_unpacked_folder_does_not_hide_the_archive(tmp_path, celeba_jpegs):
    lay_out(tmp_path, dict(list(celeba_jpegs.items())[:3]), *LAYOUTS["unzipped"])
    lay_out(tmp_path, celeba_jpegs, *LAYOUTS["zip"])
    assert len(load_celeba(tmp_path, "cache").splits["train"]) == 12


def test_images_are_decoded_once_until_one_changes(celeba_root, celeba_jpegs, monkeypatch):
    first = load_celeba(celeba_root, "cache")
    with monkeypatch.context() as patched:
        patched.delattr(Image, "open")
        assert load_celeba(celeba_root, "cache").fingerprint == first.fingerprint
    (celeba_root / "000001.jpg").write_bytes(celeba_jpegs["000002.jpg"])
    second = load_celeba(celeba_root, "cache")
    assert second.fingerprint != first.fingerprint
    assert np.array_equal(second.splits["train"][0], first.splits["train"][1])


@pytest.mark.parametrize("layout", ["unzipped", "zip"])
@pytest.mark.parametrize("length", [0, 20, 1500])
def test_a_corrupt_image_is_named_and_leaves_no_cache(tmp_path, celeba_jpegs, layout, length):
    cut = {"000007.jpg": celeba_jpegs["000007.jpg"][:length]}
    lay_out(tmp_path, celeba_jpegs | cut, *LAYOUTS[layout])
    with pytest.raises(InputError, match=r"000007\.jpg is not a readable image\. Replace"):
        load_celeba(tmp_path, "cache")
    assert [path for path in (tmp_path / "cache").iterdir() if path.suffix != ".lock"] == []


def test_unaligned_images_are_refused(celeba_root):
    Image.new("RGB", (409, 687)).save(celeba_root / "000003.jpg")
    with pytest.raises(InputError, match=r"000003\.jpg is 409x687"):
        load_celeba(celeba_root, "cache")


def test_a_cut_download_is_named(tmp_path, celeba_jpegs):
    path = lay_out(tmp_path, celeba_jpegs, *LAYOUTS["zip"])
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"img_align_celeba\.zip is not a whole zip"):
        load_celeba(tmp_path, "cache")


@pytest.mark.parametrize(("download", "cause"), [(False, "no CelebA images"), (True, "quota")])
def test_missing_images_name_the_remedy(tmp_path, download, cause):
    with pytest.raises(InputError, match=rf"{cause}.*set data\.root"):
        load_celeba(tmp_path / "empty", "cache", download)


def test_it_downloads_through_torchvision(tmp_path, celeba_jpegs, monkeypatch):
    monkeypatch.setattr(
        "torchvision.datasets.CelebA",
        lambda root, download: lay_out(root, celeba_jpegs, *LAYOUTS["torchvision"]),
    )
    assert len(load_celeba(tmp_path / "new", "cache").splits["test"]) == 3
