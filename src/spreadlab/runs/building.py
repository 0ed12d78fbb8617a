"""Building the objects that a configuration names."""

import ast
import inspect
import pkgutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from types import FunctionType
from typing import TYPE_CHECKING, Any

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig

from spreadlab.errors import ArgumentError, InputError
from spreadlab.files import digest
from spreadlab.runs.record import flatten

if TYPE_CHECKING:
    from spreadlab.data import ImageSet

# The record has these packages' versions, so a run is not compared by their source.
VERSIONED_PACKAGES = ("spreadlab", "torch", "torchvision", "pytorch_lightning")


def make_importable(folders: Iterable[str]) -> None:
    """Let a user's classes be found in or beside the folder of their config files."""
    sys.path.extend(folder for folder in folders if folder not in sys.path)


def locate(target: str) -> Any:
    """Import the class or function with that full name."""
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{target} cannot be imported: {error}. Put its module in the working "
            "directory or the folder of --config-dir, or install it."
        ) from None


def build(section: DictConfig | dict[str, Any], **offered: object) -> Any:
    """Call a section's `_target_` with its keys, and with those of `offered` that it takes."""
    target = locate(section["_target_"])
    takes = inspect.signature(target).parameters
    arguments = {k: v for k, v in offered.items() if k in takes or k == "_partial_"}
    name = section._get_full_key(None) if isinstance(section, DictConfig) else ""
    given = [str(key) for key in section if not str(key).startswith("_")]
    if not any(argument.kind is argument.VAR_KEYWORD for argument in takes.values()):
        for key in set(given) - takes.keys():
            raise InputError(f"{target.__name__} has no argument {key}. Remove {name}.{key}.")
    if not {"_partial_", "_args_"} & {*section, *offered}:
        for key in _required(takes.values()) - {*given, *arguments}:
            raise InputError(f"{target.__name__} needs {key}. Add it to the file for {name}.")
    try:
        return hydra.utils.instantiate(section, _convert_="all", **arguments)
    except InstantiationException as error:
        cause = error.__cause__ or error
    with naming_keys(name, given):
        raise cause


def build_optimiser(section: DictConfig) -> Callable[..., Any]:
    """Return a function that builds the section's optimiser from parameters and `lr`.

    It is tried once here, so that wrong settings fail early.
    """
    import torch  # --help need not wait for this

    factory = build(section, _partial_=True)
    try:
        factory([torch.zeros(1, 1, requires_grad=True)], lr=1e-3)
    except (TypeError, ValueError) as error:
        raise InputError(f"The optimiser's settings are wrong: {error}.") from None
    return factory


def load_images(cfg: DictConfig) -> "ImageSet":
    """Build `cfg.data`, and fill in `cfg.image_shape` if the data's file leaves it open."""
    data: ImageSet = build(cfg.data)
    if cfg.image_shape is None:
        cfg.image_shape = list(data.image_shape)
    if cfg.image_shape != list(data.image_shape):
        raise InputError(
            f"image_shape is {cfg.image_shape}, but the images are {data.image_shape}. "
            "Leave it as the data set has it."
        )
    return data


@contextmanager
def naming_keys(section: str, keys: Iterable[Any]) -> Iterator[None]:
    """Add the config section to an argument in an error: "sigma is 0" to "spread.sigma is 0"."""
    try:
        yield
    except ArgumentError as error:
        if not section or error.name not in keys:
            raise
        raise ArgumentError(f"{section}.{error.name}", error.problem) from None


def source_fingerprints(settings: dict[str, Any]) -> dict[str, str]:
    """Hash the source of each class or function of the user's that the settings name.

    The hash covers the user's other classes, functions and constants that it refers to, and leaves
    out comments and layout.
    """
    names = [name for key, name in flatten(settings).items() if key.endswith("_target_") and name]
    return {
        f"source of {name}": digest(sorted(_sources(locate(name), {}).values()))
        for name in names
        if name.partition(".")[0] not in VERSIONED_PACKAGES
    }


def _sources(definition: Any, found: dict[Any, str]) -> dict[Any, str]:
    """Add to `found` the source of a class or function, and of what it uses of the user's code."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(definition)))
    except (OSError, TypeError):  # it is compiled, or was typed at a prompt
        return found
    found[definition] = ast.unparse(tree)
    module = inspect.getmodule(definition)
    nodes, assignments = list(ast.walk(tree)), _assignments_in(module)
    for node in nodes:
        used = _value_of(node, module)
        if isinstance(used, int | float | str):
            found[definition] += f" {used!r}"
        elif isinstance(used, type | FunctionType):
            if used not in found and _is_users(used, definition):
                _sources(used, found)
        elif isinstance(node, ast.Name):
            # A list or an object can change as the program runs, so take the lines that made it.
            for statement in assignments.pop(node.id, []):
                found[definition] += f" {ast.unparse(statement)}"
                nodes += ast.walk(statement)
    return found


def _assignments_in(module: Any) -> dict[str, list[ast.stmt]]:
    """List a module's top-level assignments, under each name that they set or change."""
    found: dict[str, list[ast.stmt]] = {}
    with suppress(OSError, TypeError):  # a notebook has no file
        for statement in ast.parse(inspect.getsource(module)).body:
            if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
                targets = getattr(statement, "targets", None) or [statement.target]  # type: ignore[union-attr]
                for node in chain(*map(ast.walk, targets)):
                    if isinstance(node, ast.Name):
                        found.setdefault(node.id, []).append(statement)
    return found


def _value_of(node: ast.AST, module: Any) -> Any:
    """Return what a global name, or an attribute of an imported module, stands for."""
    if isinstance(node, ast.Attribute) and inspect.ismodule(owner := _value_of(node.value, module)):
        return vars(owner).get(node.attr)
    is_global = isinstance(node, ast.Name) and not node.id.startswith("__")  # not __file__
    return vars(module).get(node.id) if is_global else None  # type: ignore[attr-defined]


def _is_users(used: Any, user: Any) -> bool:
    """Return whether `used` is in the same package as `user`, or is in no installed package."""
    package, users_package = (thing.__module__.partition(".")[0] for thing in (used, user))
    file = getattr(inspect.getmodule(used), "__file__", None) or sys.prefix
    is_installed = file.startswith((sys.prefix, sys.base_prefix)) or "site-packages" in file
    return package == users_package or not (is_installed or package in VERSIONED_PACKAGES)


def _required(arguments: Iterable[inspect.Parameter]) -> set[str]:
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return {a.name for a in arguments if a.default is a.empty and a.kind not in variadic}
