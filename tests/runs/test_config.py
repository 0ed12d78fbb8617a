"""The merge of the config files and the command line."""

import pytest

from spreadlab.errors import InputError
from spreadlab.runs.config import PRESET_GROUPS, compose, options_of, select

SCALES = options_of("scale")


def shipped_keys(group):
    """Collect the keys that any of a group's files has."""
    chosen = [select("experiment=mnist_vae", f"{group}={name}") for name in options_of(group)]
    files = [file for selection in chosen for file in selection.files if file.group == group]
    return {key for file in files for key in file.settings_at("paper")}


@pytest.mark.parametrize("experiment", options_of("experiment"))
def test_a_shipped_recipe_has_no_key_that_nothing_reads(experiment):
    """A key for a part that is not chosen is dropped, and so a mistyped one would be."""
    files = select(f"experiment={experiment}").files
    parts = {file.group for file in files} - {*PRESET_GROUPS}
    plain = {key for file in files for key in file.settings_at("paper") if key[0] not in parts}
    known = plain | {k for f in files if f.group in parts for k in f.settings_at("paper")}
    for file in (file for file in files if file.group in PRESET_GROUPS):
        assert file.content.get("scales", {}).keys() <= {*SCALES}
        for key in {key for scale in SCALES for key in file.settings_at(scale)} - known:
            assert key[0] in parts and key in shipped_keys(key[0]), key


def test_a_section_that_refers_to_another_can_be_changed_alone():
    cfg = compose(["experiment=celeba_vae", "first_stage.spread.sigma=0.1"])
    assert (cfg.first_stage.spread.sigma, cfg.spread.sigma) == (0.1, pytest.approx(0.5**0.5))
    assert compose(["experiment=celeba_vae", "spread.sigma=0.2"]).first_stage.spread.sigma == 0.2


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("spread.sgima=1", r"Did you mean spread\.sigma"),
        ("model={widht:1}", r"Did you mean model\.width"),
        ("seed=0,1", "Add -m"),
    ],
)
def test_a_mistake_is_named(argument, message):
    with pytest.raises(InputError, match=message):
        compose(["experiment=mnist_vae", argument])
