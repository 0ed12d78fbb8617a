"""Fingerprints of a user's own classes, so that a run is not reused after an edit to one."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from spreadlab.files import digest
from spreadlab.runs.building import locate
from spreadlab.runs.record import flatten

# The record has these packages' versions, so a run is not compared by their source.
VERSIONED_PACKAGES = ("spreadlab", "torch", "torchvision", "pytorch_lightning")

_parsed = lru_cache(ast.parse)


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
    home, followed = sys.modules[definition.__module__], set()
    variables = list(_variables_in(tree, home))
    for module, name in variables:
        used = vars(module)[name]
        if isinstance(used, int | float | str):
            found[definition] += f" {used!r}"
        elif isinstance(used, type | FunctionType):
            if used not in found and _is_users(inspect.getmodule(used), home):
                _sources(used, found)
        elif (module, name) not in followed and _is_users(module, home):
            # A list or an object can change as the program runs, so take the lines that made it.
            followed.add((module, name))
            for statement in _statements_in(module):
                if name in _assigned_by(statement):
                    found[definition] += f" {ast.unparse(statement)}"
                    variables += _variables_in(statement, module)
                elif isinstance(statement, ast.ImportFrom):
                    variables += _imported_as(name, statement, module)
    return found


def _variables_in(tree: ast.AST, module: ModuleType) -> Iterator[tuple[ModuleType, str]]:
    """Yield each global that `tree` names, as its module and its name there."""
    return filter(None, (_variable(node, module) for node in ast.walk(tree)))


def _variable(node: ast.AST, module: ModuleType) -> tuple[ModuleType, str] | None:
    if isinstance(node, ast.Name):
        owner, name = module, node.id
    elif isinstance(node, ast.Attribute) and (outer := _variable(node.value, module)):
        owner, name = vars(outer[0])[outer[1]], node.attr
    else:
        return None
    is_global = inspect.ismodule(owner) and name in vars(owner)
    return (owner, name) if is_global and not name.startswith("__") else None  # not __file__


def _statements_in(module: ModuleType) -> list[ast.stmt]:
    with suppress(OSError, TypeError):  # a notebook has no file
        return _parsed(inspect.getsource(module)).body
    return []


def _assigned_by(statement: ast.stmt) -> set[str]:
    """Return the names that a statement sets or changes."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return set()
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return {node.id for part in targets for node in ast.walk(part) if isinstance(node, ast.Name)}


def _imported_as(
    name: str, statement: ast.ImportFrom, module: ModuleType
) -> list[tuple[ModuleType, str]]:
    """Return the variable, if any, that the statement imports into `module` as `name`."""
    relative = "." * statement.level + (statement.module or "")
    source = import_module(relative, module.__package__)
    originals = {alias.asname or alias.name: alias.name for alias in statement.names}
    original = name if "*" in originals else originals.get(name)
    return [(source, original)] if original and original in vars(source) else []


def _is_users(module: ModuleType | None, home: ModuleType) -> bool:
    """Return whether `module` is in the same package as `home`, or is in no installed package."""
    if module is None:
        return False
    package, home_package = (each.__name__.partition(".")[0] for each in (module, home))
    file = getattr(module, "__file__", None) or sys.prefix
    is_installed = file.startswith((sys.prefix, sys.base_prefix)) or "site-packages" in file
    return package == home_package or not (is_installed or package in VERSIONED_PACKAGES)
