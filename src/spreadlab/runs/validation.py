"""Checks that hold for any configuration. Ranges are checked by the classes that use them."""

import difflib
from collections.abc import Iterable

from omegaconf import DictConfig

from spreadlab.errors import InputError, require_count, require_positive
from spreadlab.runs.config import as_dict, flatten

MAX_SEED = 2**32 - 1
KINDS = {bool: "true or false", int: "a number", float: "a number", list: "a list"}


def validate(cfg: DictConfig, defaults: DictConfig) -> None:
    """Refuse keys that nothing would read, and values of another kind than their default's."""
    given, expected = flatten(as_dict(cfg)), flatten(as_dict(defaults))
    for key, value in given.items():
        if key not in expected:
            raise unknown_key(key, expected)
        kind = KINDS.get(type(expected[key]))
        may_be_unlimited = value is None and kind == KINDS[int]
        if kind and KINDS.get(type(value)) != kind and not may_be_unlimited:
            raise InputError(f"{key} is {value!r}. Set it to {kind}.")
    for key in expected.keys() - given.keys():
        raise InputError(f"{key} has been removed, but the experiment needs it. Give it a value.")

    require_count("seed", cfg.seed, at_least=0)
    if cfg.seed > MAX_SEED:
        raise InputError(f"seed is {cfg.seed}. Set it to at most {MAX_SEED}.")
    require_positive("checkpoint.every_seconds", cfg.checkpoint.every_seconds)
    require_count("checkpoint.every_epochs", cfg.checkpoint.every_epochs)


def unknown_key(key: str, known: Iterable[str]) -> InputError:
    known = list(known)
    same_ending = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    nearest = difflib.get_close_matches(key, same_ending, 1, 0) or difflib.get_close_matches(
        key, known, 1
    )
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    return InputError(f"There is no setting {key}.{hint} Add --cfg job to list the settings.")
