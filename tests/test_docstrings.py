"""Every public function, class and method documents its arguments and its result."""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from pkgutil import resolve_name

import pytest

PACKAGES = ["", ".data", ".delta_vae", ".ica", ".muon", ".spread", ".vimco"]
# Public, though in no `__all__`: the docs name them, or a public function returns them.
OTHERS = [
    "errors:InputError",
    "ica.estimator:count_components",
    "ica.mixture:Problem",
    "runs.config:compose",
    "runs.loading:Run",
    "runs.train:FinishedRun",
    "runs.train:train",
]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("spreadlab")


def exported():
    for package in PACKAGES:
        module = import_module(f"spreadlab{package}")
        yield from (getattr(module, name) for name in module.__all__)
    yield from (resolve_name(f"spreadlab.{name}") for name in OTHERS)


def inherits_docstring(cls, name):
    """Return whether a base class documents the method. PyTorch's `forward` gives no shapes."""
    bases = [base for base in cls.__mro__[1:] if is_ours(base) or name != "forward"]
    return any(vars(base)[name].__doc__ for base in bases if name in vars(base))


def methods_of(cls):
    """Yield the public methods and properties that need a docstring, inherited ones included."""
    for owner in filter(is_ours, cls.__mro__):
        for name, member in vars(owner).items():
            function = member.fget if isinstance(member, property) else inspect.unwrap(member)
            is_public = name == "__call__" or not name.startswith("_")
            is_own = inspect.isfunction(function) and is_ours(function)
            if is_public and is_own and not inherits_docstring(owner, name):
                yield f"{function.__module__}.{function.__qualname__}", member


def public_objects():
    found = {}
    for thing in filter(callable, exported()):
        found[f"{thing.__module__}.{thing.__qualname__}"] = thing
        if inspect.isclass(thing):
            found.update(methods_of(thing))
    return {name: getattr(thing, "__func__", thing) for name, thing in sorted(found.items())}


def parameters_of(thing):
    if inspect.isclass(thing):
        thing = thing.__new__ if issubclass(thing, tuple) else thing.__init__
        if not is_ours(thing) and not thing.__qualname__.endswith(".__new__"):
            return []
    names = inspect.signature(thing).parameters
    return [name for name in names if name not in ("self", "cls", "_cls")]


def entries(docstring, heading):
    section = re.search(rf"^{heading}:\n((?: +.*\n?)+)", docstring, re.M)
    return re.findall(r"^ {4}\**(\w+): ", section[1], re.M) if section else []


def is_trivial(thing):
    """Return whether it is a method of one statement, which may have a short docstring or none."""
    function = thing.fget if isinstance(thing, property) else thing
    if not inspect.isfunction(function) or "." not in function.__qualname__:
        return False
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    return len(definition.body) - bool(ast.get_docstring(definition)) == 1


PUBLIC = public_objects()


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_gives_the_arguments_and_the_result(name):
    thing = PUBLIC[name]
    docstring = inspect.cleandoc(thing.__doc__ or "")
    if is_trivial(thing) and "Arguments:" not in docstring:
        return
    # A dataclass or a named tuple without a docstring is given its signature as one.
    assert docstring.partition("\n")[0].endswith("."), "Begin with a summary on one line."
    if isinstance(thing, property):
        return
    documented = entries(docstring, "Arguments") or entries(docstring, "Attributes")
    assert documented == parameters_of(thing)
    if not inspect.isclass(thing) and inspect.signature(thing).return_annotation is not None:
        assert re.search(r"\AReturn |^(Returns|Yields):$", docstring, re.M), "Give the result."
