"""Names that a package imports on first use, so that the mathematics loads no framework."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any


def lazy_names(package: str, **targets: str) -> Callable[[str], Any]:
    """A `__getattr__` for `package`. Each target is "module:" or "module:name"."""

    def get(name: str) -> Any:
        if name not in targets:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return resolve_name(targets[name])

    return get
