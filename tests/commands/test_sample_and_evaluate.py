import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from torchvision.utils import save_image

import spreadlab
from spreadlab.commands import evaluate, sample
from spreadlab.data.images import to_pixels
from spreadlab.delta_vae.experiment import DeltaVAEExperiment
from spreadlab.grids import save_grid
from spreadlab.runs import images as sources
from spreadlab.runs.config import compose
from spreadlab.runs.train import train


@pytest.fixture(autouse=True)
def quick_features(row_sums_for_inception):
    sources.usual_paths.cache_clear()


@pytest.fixture
def digits_run(tiny):
    return train(tiny("mnist_best", "seed=3", "fid.enabled=true", "fid.samples=12"))


@pytest.fixture
def folder_run(tiny, celeba_root):
    for number, path in enumerate(sorted(celeba_root.iterdir())):
        Image.open(path).rotate(180).save(
            celeba_root / f"copy {number}.jpg"
        )  # so no split is empty
    return train(tiny("image_folder", "data.size=32"))


@pytest.fixture
def scores(capsys):
    def run(*arguments):
        capsys.readouterr()
        evaluate.main([str(argument) for argument in arguments])
        return json.loads(capsys.readouterr().out)

    return run


def draw(*arguments):
    sample.main([str(argument) for argument in arguments])


def tile(path, row, column, side):
    top, left = (2 + index * (side + 2) for index in (row, column))
    return np.asarray(Image.open(path))[top : top + side, left : left + side].astype(int)


def test_the_grid_the_files_and_the_interpolations_show_the_same_samples(digits_run):
    expected = to_pixels(spreadlab.load(digits_run.folder).sample(4, seed=5))[..., 0]
    draw(digits_run.folder, "-n", 4, "--seed", 5)
    draw(digits_run.folder, "-n", 4, "--seed", 5, "--kind", "files", "-o", "new/files")
    draw(digits_run.folder, "-n", 2, "--seed", 5, "--kind", "interpolations", "-o", "rows.png")
    files = sorted(Path("new/files").iterdir())
    assert np.array_equal([np.asarray(Image.open(path)) for path in files], expected)
    grid = f"{digits_run.folder.name}-grid-5.png"
    for found, image in [
        (tile(grid, 1, 0, 28), expected[2]),
        (tile("rows.png", 1, 0, 28), expected[2]),
        (tile("rows.png", 1, 9, 28), expected[3]),
    ]:
        assert np.abs(found[..., 0] - image).max() <= 1


def test_reconstructions_use_the_learned_map_and_the_given_pictures(tiny, celeba_root):
    run = train(tiny("celeba_learned_spread"))
    vae = DeltaVAEExperiment.reopen(spreadlab.load(run.folder)).vae
    stored = torch.load(run.folder / run.record["checkpoint"])["state_dict"]
    torch.testing.assert_close({f"vae.{k}": v for k, v in vae.state_dict().items()}, dict(stored))
    Path("mine").mkdir()
    Image.new("RGB", (90, 70), "blue").save("mine/blue.png")
    draw(run.folder, "--kind", "reconstructions", "--images", "mine", "-o", "pairs.png")
    assert (tile("pairs.png", 0, 0, 64) == [0, 0, 255]).all()
    assert Image.open("pairs.png").size == (68, 134)


def test_a_second_picture_does_not_replace_the_first(digits_run):
    draw(digits_run.folder, "-n", 1)
    draw(digits_run.folder, "-n", 4)
    sizes = {path.stem[-4:]: Image.open(path).size for path in Path().glob("*.png")}
    assert sizes == {"id-0": (28, 28), "-0-2": (62, 62)}


@pytest.mark.parametrize(("count", "channels"), [(1, 1), (3, 3), (11, 1)])
def test_a_grid_is_torchvisions(count, channels):
    images = 1.2 * torch.rand(count, channels, 5, 7) - 0.1
    save_image(images, "theirs.png", nrow=4)
    ours = save_grid(images, Path("ours.png"), 4)
    np.testing.assert_array_equal(*(np.asarray(Image.open(path)) for path in (ours, "theirs.png")))


def test_moved_data_are_asked_for(folder_run, celeba_root):
    shutil.move(celeba_root, "moved")
    with pytest.raises(SystemExit, match="Give --data PATH"):
        draw(folder_run.folder, "--kind", "reconstructions")
    draw(folder_run.folder, "--kind", "reconstructions", "--data", "moved", "-o", "pairs.png")
    test = sources.data_of(folder_run.folder, Path("moved")).splits["test"]
    assert any(np.array_equal(tile("pairs.png", 0, 0, 32), image) for image in test)


def test_a_belief_net_is_sampled_but_not_interpolated(tiny):
    run = train(tiny("sbn_vimco"))
    draw(run.folder, "-o", "grid.png")
    assert Path("grid.png").read_bytes() == (run.folder / "samples.png").read_bytes()
    with pytest.raises(SystemExit, match="Only a δ-VAE"):
        draw(run.folder, "--kind", "interpolations")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--kind files -o faces", "not an empty folder"),
        ("-o grid.jpg", "ends in .png"),
        ("-o mine.png", "exists already"),
        ("-n 5000", "at most 4096"),
        ("--images faces", "--kind reconstructions"),
        ("", "not a run directory"),
    ],
)
def test_a_bad_request_is_refused(celeba_root, arguments, message):
    Path("mine.png").touch()
    with pytest.raises(SystemExit, match=message):
        draw("nowhere", *arguments.split())


def test_a_run_scores_as_its_record_says(digits_run, scores):
    recorded = digits_run.record["metrics"]
    for options, suffix in [([], ""), (["--prior"], "_prior")]:
        found = scores(digits_run.folder, *options)
        for name in ("fid", "kid", "precision", "recall"):
            assert found[name] == pytest.approx(recorded[name + suffix])
    assert recorded["fid"] != recorded["fid_prior"]


def test_its_files_score_as_the_run_does(digits_run, scores):
    draw(digits_run.folder, "--kind", "files", "-n", 12, "--seed", 3, "-o", "files")
    found = scores("files", "--reference", digits_run.folder)
    assert found["fid"] == pytest.approx(digits_run.record["metrics"]["fid"])


def test_a_folder_scores_perfectly_against_itself(celeba_root, scores):
    found = scores(celeba_root, "--reference", celeba_root, "--size", 32)
    assert (found["fid"], found["precision"], found["recall"]) == pytest.approx((0, 1, 1), abs=1e-4)
    assert (found["protocol"]["samples"], found["protocol"]["image_shape"]) == (18, [3, 32, 32])


def test_a_run_on_an_array_is_reconstructed_scored_and_opened(tiny_arguments, scores):
    images = np.random.RandomState(0).rand(40, 3, 8, 10)
    np.save("secret.npy", images)
    arguments = [a for a in tiny_arguments("mnist_laplace") if not a.startswith("data.root")]
    cfg = compose(
        [*arguments, "data=npy", "data.path=secret.npy", "fid.enabled=true", "fid.samples=9"]
    )
    run = train(cfg)
    assert train(cfg) == run
    assert (cfg.choices.logger, run.record["pictures"]) == ("csv", ["samples.png", "spread.png"])
    assert "secret" not in json.dumps(run.record["provenance"])
    assert spreadlab.load(run.folder).reconstruct(images[:2]).shape == (2, 3, 8, 10)
    assert scores(run.folder)["fid"] == pytest.approx(run.record["metrics"]["fid"])
    draw(run.folder, "--kind", "reconstructions", "-n", 1, "-o", "pairs.png")
    shown = np.asarray(Image.open("pairs.png"))[2:10, 2:12]
    assert np.abs(255 * images.transpose(0, 2, 3, 1) - shown).max(axis=(1, 2, 3)).min() < 0.51
    (run.folder / "result.json").unlink()
    assert spreadlab.load(run.folder).encode(images).shape == (40, 4)


def test_scoring_refuses_what_it_cannot_compare(digits_run, folder_run, celeba_root, scores):
    with pytest.raises(SystemExit, match="needs --reference"):
        scores(celeba_root)
    with pytest.raises(SystemExit, match=r"\[1, 28, 28\], but the reference's are \[3, 32, 32\]"):
        scores(digits_run.folder, "--reference", folder_run.folder)


@pytest.mark.parametrize(
    "change",
    [
        {"_target_": "os.mkdir", "path": "made"},
        {"_target_": "spreadlab.data.load_folder.__globals__.get"},
        {"size": {"_target_": "os.mkdir", "path": "made"}},
    ],
)
def test_a_runs_config_can_name_only_the_projects_loaders(folder_run, scores, change):
    config = yaml.safe_load((folder_run.folder / "config.yaml").read_text())
    config["data"] |= change
    (folder_run.folder / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(SystemExit, match="not trained on images that spreadlab reads"):
        scores(folder_run.folder)
    assert not Path("made").exists()


@pytest.mark.gpu
def test_a_run_from_a_gpu_draws_the_same_images_without_one(tiny):
    run = train(tiny("celeba_best", "trainer.accelerator=cuda"))
    for device in ("cpu", "cuda"):
        draw(run.folder, "--device", device, "-o", f"{device}.png")
    assert np.abs(tile("cpu.png", 0, 0, 64) - tile("cuda.png", 0, 0, 64)).max() <= 2
