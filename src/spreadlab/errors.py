"""Errors that a user can fix. The command line prints them without a traceback."""

import logging
import math
import sys
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TextIO


class SpreadlabError(Exception):
    """A failure whose message names the cause and the remedy."""


class InputError(SpreadlabError, ValueError):
    """An argument, a setting or a file cannot be used. The message says why, and what to do."""


class ArgumentError(InputError):
    """The argument called `name` cannot be used. A run adds the config's section to that name.

    >>> str(ArgumentError("sigma", "is 0. Set it above 0."))
    'sigma is 0. Set it above 0.'
    """

    def __init__(self, name: str, problem: str):
        super().__init__(name, problem)
        self.name, self.problem = name, problem

    def __str__(self) -> str:
        return f"{self.name} {self.problem}"


def missing_extra(feature: str, extra: str) -> InputError:
    return InputError(f"{feature} needs the extra {extra}. In a clone: pip install '.[{extra}]'.")


def show_progress(stream: TextIO | None = None) -> None:
    """Print spreadlab's messages as plain lines, by default to standard output."""
    logging.basicConfig(format="%(message)s", stream=stream or sys.stdout)
    logging.getLogger("spreadlab").setLevel(logging.INFO)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def is_number(value: Any, kind: type = Real) -> bool:
    """Whether `value` is a number of this kind, from Python or NumPy. True and False are not."""
    return isinstance(value, kind) and not isinstance(value, bool)


def require_positive(name: str, value: Any) -> None:
    if not (is_number(value) and 0 < value < math.inf):
        raise ArgumentError(name, f"is {value!r}. Set it to a finite number above 0.")


def require_non_negative(name: str, value: Any) -> None:
    if not (is_number(value) and 0 <= value < math.inf):
        raise ArgumentError(name, f"is {value!r}. Set it to a finite number of at least 0.")


def require_count(name: str, value: Any, at_least: int = 1) -> None:
    if not (is_number(value, Integral) and value >= at_least):
        raise ArgumentError(name, f"is {value!r}. Set it to a whole number of at least {at_least}.")


def require_fraction(name: str, value: Any) -> None:
    if not (is_number(value) and 0 <= value <= 1):
        raise ArgumentError(name, f"is {value!r}. Set it to a number from 0 to 1.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in list(choices):
        raise ArgumentError(name, f"is {value!r}. Set it to one of: {', '.join(choices)}.")
