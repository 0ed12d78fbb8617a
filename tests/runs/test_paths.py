import random
from pathlib import Path

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

import spreadlab
from spreadlab.errors import InputError
from spreadlab.runs.config import compose, quote_paths
from spreadlab.runs.train import train

NAMES = ["données.csv", "rec,v2.csv", "scan (1)", "2024_01", "1.10", "1e3", "true", "Ann's", "a=b"]


def read(text, sweep=False):
    (word,) = quote_paths(quote_paths([f"data.path={text}"], sweep), sweep)
    (override,) = OverridesParser.create().parse_overrides([word])
    values = override.sweep_string_iterator() if override.is_sweep_override() else None
    if values:
        return [read(value) for value in values]
    return OmegaConf.create({"path": override.value(), "root": "data"}).path


@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_taken_as_it_is_written_even_before_it_exists(name):
    assert read(name) == name


def test_any_name_of_a_file_is_taken_as_it_is_written():
    draw = random.Random(0)
    pieces = [*"a1_. ,'\"\\()[]{}=:~é#", "${", "???"]
    for name in {"".join(draw.choices(pieces, k=draw.randint(2, 5))) for _ in range(150)}:
        Path(name).touch()
        assert (str(read(name)), str(read(name, sweep=True))) == (name, name)
        Path(name).unlink()


def test_hydras_own_forms_keep_their_meaning():
    assert read('"my data (1)"') == read(r"my\ data\ \(1\)") == "my data (1)"
    assert (read("null"), read("[a.wav,b.wav]")) == (None, ["a.wav", "b.wav"])
    assert (read("~/photos"), read("~$draft.csv")) == ("~/photos", "~$draft.csv")
    assert read("${root}/x") == "data/x"
    assert read("2024_01,scan (1)", sweep=True) == ["2024_01", "scan (1)"]
    assert read("choice(a,b)", sweep=True) == read("'a','b'", sweep=True) == ["a", "b"]


def test_a_tilde_that_names_no_home_folder_is_part_of_the_name():
    arguments = "experiment=sbn_vimco scale=demo schedule.epochs=1 schedule.steps_per_epoch=1"
    cfg = compose([*arguments.split(), "data=npy", "data.path=~$digits.npy", "run_dir=~run"])
    with pytest.raises(InputError, match=r"There is no file or folder ~\$digits.npy"):
        train(cfg)
    np.save("~$digits.npy", np.eye(25, dtype=bool))
    train(cfg)
    assert spreadlab.load("~run").checkpoint.parent == Path("~run")


def test_every_key_that_names_a_file_does_so():
    keys = "data.path", "run_dir", "stages_dir", "cache_dir", "fid.weights"
    cfg = compose(["experiment=image_folder", *(f"{key}=2024_01" for key in keys)])
    assert {OmegaConf.select(cfg, key) for key in keys} == {"2024_01"}
