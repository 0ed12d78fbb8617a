"""Reporting an error that a user can fix as one line, with a failing exit code."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from spreadlab.errors import SpreadlabError, first_line, show_progress
from spreadlab.runs.checks import unknown_key
from spreadlab.runs.config import as_dict, compose
from spreadlab.runs.record import flatten

OUT_OF_MEMORY = re.compile("can't allocate memory|out of memory")  # PyTorch's words: CPU and CUDA


@contextmanager
def reporting_errors(
    interrupted: str = "Interrupted. Give the same command again to resume.",
    progress: TextIO | None = None,
) -> Iterator[None]:
    """Wrap a command: log progress as plain lines, and exit with one line on a fixable error."""
    show_progress(progress)
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(f"Error: {_explain(error)}")
    except (SpreadlabError, OSError) as error:
        sys.exit("Error: " + re.sub(r"^\[Errno \d+\] ", "", str(error)))
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        sys.exit(
            "Error: There is not enough memory. Lower the batch size, the model's width or the "
            "number of samples or points, or ask for more memory."
        )
    except KeyboardInterrupt:
        sys.exit(interrupted)


def _explain(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return f"There is no {group} called {name}. Choose one of: {', '.join(error.options)}."
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read the argument {error.override}. Write KEY=VALUE, and quote a value that "
            """has special characters twice: 'logger.project="a (1)"'."""
        )
    # Hydra's advice here is to add the key with a plus sign, after which nothing would read it.
    if isinstance(cause := error.__cause__, ConfigAttributeError | ConfigKeyError):
        typed = (word.partition("=")[0] for word in sys.argv)
        key = next((key for key in typed if key.startswith(str(cause.full_key))), cause.full_key)
        return str(unknown_key(str(key), _known_keys()))
    return first_line(error)


def _known_keys() -> list[str]:
    """List the config keys of the experiment and the parts that the command line names."""
    groups = "experiment|callbacks|logger|map|model|optimiser|sampler|spread|trainer"
    chosen = [word for word in sys.argv if re.match(rf"({groups})=", word)]
    with suppress(SpreadlabError, HydraException):
        return list(flatten(as_dict(compose(chosen))))
    return list(flatten(as_dict(compose(["experiment=mnist_gaussian"]))))
