"""Describing a network, noise or map as plain data, and building it again without running code."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, Self

from torch.optim import Optimizer

from spreadlab.errors import InputError

# A stored description can name only the classes that these packages export.
PACKAGES = (
    "spreadlab.cooldown",
    "spreadlab.muon",
    "spreadlab.spread",
    "spreadlab.delta_vae",
    "spreadlab.ica",
    "spreadlab.vimco",
)
OPTIMISERS = "torch.optim"


class ForeignPart(InputError):
    """A description names a class that is not spreadlab's."""

    def __init__(self, target: str):
        super().__init__(target)
        self.target = target

    def __str__(self) -> str:
        return (
            f"{self.target} is not one of spreadlab's parts, so it cannot be rebuilt from a file."
        )


class Part:
    """An object that remembers its constructor's arguments, so that it can be described."""

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        part = super().__new__(cls)
        vars(part)["_arguments"] = positional, named
        return part


def arguments_of(part: Part) -> dict[str, Any]:
    """Return the arguments that would build `part` as it is now.

    They are those that it was built with, unless an attribute of the same name has been set since,
    as when a callback lowers a noise's `sigma` or replaces the noise.
    """
    positional, named = vars(part)["_arguments"]
    _, *takes = inspect.signature(type(part).__init__).parameters.values()
    arguments = dict(zip((argument.name for argument in takes), positional, strict=False)) | named
    for argument in takes:
        now: Any = getattr(part, argument.name, ...) if _is_setting(part, argument.name) else ...
        now = now.item() if getattr(now, "shape", None) == () else now
        is_plain = now is None or isinstance(now, Part | str | int | float)
        if is_plain and (argument.name in arguments or now != argument.default):
            arguments[argument.name] = now
    return arguments


def _is_setting(part: Any, name: str) -> bool:
    """Return whether `name` is an attribute that can be set, and that the weights do not hold."""
    if isinstance(declared := getattr(type(part), name, None), property):
        return declared.fset is not None
    return name in vars(part) or name in vars(part).get("_modules", {})


def describe(value: Any) -> Any:
    """Convert `value` to plain data, with each class named under `_target_` as in a config.

    >>> from spreadlab.spread import LaplaceNoise
    >>> describe(LaplaceNoise(0.3))
    {'_target_': 'spreadlab.spread.noise.LaplaceNoise', 'sigma': 0.3}
    """
    if hasattr(value, "tolist"):  # an array, or one of NumPy's numbers
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, type):
        value = partial(value)
    if isinstance(value, partial):
        target, arguments = value.func, value.keywords | {"_partial_": True}
    else:
        target, arguments = type(value), arguments_of(value) if isinstance(value, Part) else {}
    described = {name: describe(argument) for name, argument in arguments.items()}
    return {"_target_": f"{target.__module__}.{target.__qualname__}", **described}


def rebuild(description: Any, **more: object) -> Any:
    """Build an object from `describe`'s output or a config. Only spreadlab's parts are allowed."""
    if isinstance(description, list):
        return [rebuild(item) for item in description]
    if not isinstance(description, Mapping) or "_target_" not in description:
        return description
    target = own_class(str(description["_target_"]))
    arguments = {k: rebuild(v) for k, v in description.items() if not k.startswith("_")} | more
    return partial(target, **arguments) if description.get("_partial_") else target(**arguments)


def restore(part: Any, description: dict[str, Any], build: Callable[[Any], Any] = rebuild) -> Any:
    """Give `part` the description's values, or `build` another if they are not its attributes."""
    now = describe(part)
    changes = {name: value for name, value in description.items() if value != now.get(name)}
    if not all(_is_setting(part, name) and not isinstance(changes[name], dict) for name in changes):
        return build(description)
    for name, value in changes.items():
        setattr(part, name, value)
    return part


def own_class(target: str) -> type:
    """Find the part or optimiser called `target`, importing only the allowed packages."""
    name = target.rpartition(".")[2]
    for package in (*PACKAGES, OPTIMISERS):
        if target.startswith(f"{package}.") and name in import_module(package).__all__:
            found = getattr(import_module(package), name)
            if isinstance(found, type) and issubclass(found, Part | Optimizer):
                return found
    raise ForeignPart(target)
