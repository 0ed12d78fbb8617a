import pytest
import yaml

from spreadlab.errors import InputError
from spreadlab.runs.config import compose, compose_choices
from spreadlab.runs.identity import overrides_of, run_name
from spreadlab.runs.train import train


def name(*overrides):
    cfg = compose(["experiment=celeba_learned_spread", *overrides])
    return run_name(
        cfg.experiment, cfg.scale, cfg.seed, overrides_of(cfg, compose_choices(cfg.choices))
    )


def test_paths_devices_and_restated_defaults_do_not_rename_a_run():
    paths = "data.root=/x data.download=false cache_dir=/y fid.weights=/z logger=csv"
    machinery = "trainer.compile=true trainer.accelerator=cpu checkpoint.every_seconds=1"
    defaults = "spread=gaussian spread.sigma=0.50 schedule.learning_rate=0.0001 seed=0"
    arguments = f"{paths} {machinery} {defaults}".split()
    assert name(*arguments) == "celeba_learned_spread-paper-seed0"


def test_each_setting_gives_its_own_plain_name():
    changes = [
        "seed=1",
        "scale=small",
        "spread=laplace",
        "objective=elbo",
        "spread.sigma=0.4",
        "first_stage.epochs=10",
        "map.hidden_channels=[32,32]",
        "fid.split=validation",
        "trainer.precision=float32",
    ]
    names = {name(), *map(name, changes)}
    assert len(names) == len(changes) + 1
    assert all(n.replace("-", "_").isidentifier() for n in names)


def test_spelling_and_order_do_not_matter():
    assert name("spread.sigma=1", "map.blocks=2") == name("map.blocks=2", "spread.sigma=1.0")


def test_a_finished_run_is_returned_untouched(tiny):
    first = train(tiny("mnist_gaussian"))
    stamps = {path: path.stat().st_mtime_ns for path in first.folder.glob("[!.]*")}
    assert train(tiny("mnist_gaussian", "data.root=moved")) == first
    assert {path: path.stat().st_mtime_ns for path in first.folder.glob("[!.]*")} == stamps


def test_other_settings_aimed_at_a_run_are_refused(tiny):
    train(tiny("mnist_gaussian", "run_dir=mine"))
    with pytest.raises(InputError, match=r"spread\.sigma was 0\.3 and is now 0\.2.*run_dir"):
        train(tiny("mnist_gaussian", "run_dir=mine", "spread.sigma=0.2"))


def test_other_data_is_refused(tiny, celeba_root):
    train(tiny("celeba_vae"))
    (celeba_root / "000004.jpg").unlink()
    with pytest.raises(InputError, match=r"fingerprint of the data was \w+ and is now \w+"):
        train(tiny("celeba_vae"))


def test_a_key_from_a_later_release_counts_only_when_it_is_changed(tiny):
    run = train(tiny("mnist_gaussian", "run_dir=old"))
    stored = yaml.safe_load((run.folder / "config.yaml").read_text())
    del stored["optimiser"]
    (run.folder / "config.yaml").write_text(yaml.safe_dump(stored))
    assert train(tiny("mnist_gaussian", "run_dir=old")) == run
    with pytest.raises(InputError, match=r"optimiser\.eps was 1e-08 and is now 0\.1"):
        train(tiny("mnist_gaussian", "run_dir=old", "optimiser.eps=0.1"))


@pytest.mark.parametrize(
    "file",
    ["history.csv", "samples.png", "result.json", "config.yaml", "sampler.pt", "fingerprints.json"],
)
def test_somebody_elses_files_are_not_overwritten(tiny, tmp_path, file):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / file).write_text("mine: 1")
    with pytest.raises(InputError, match="run_dir") as refusal:
        train(tiny("mnist_gaussian", "run_dir=thesis"))
    assert "delete" not in str(refusal.value).lower()
    assert (tmp_path / "thesis" / file).read_text() == "mine: 1"
