"""Which of a file's columns are channels, and which are text, clocks, counters or markers."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from spreadlab.errors import InputError
from spreadlab.recordings.formats import (
    Column,
    Floats,
    RecordingFile,
    counted,
    listed,
    require_upright,
)

MAX_CHANNELS = 512
Choice = int | str  # a column's number from 1, or its name

CLOCK_NAME = re.compile(
    r"((unix|lsl|elapsed|system)[ _]?)?(time([ _]?stamps?)?|clock|(sample[ _]?)?(index|counter))"
    r"([ _]?(\(.*\)|\[.*\]|[mun]?s|sec))?",
    re.I,
)
MARKER_NAME = re.compile(
    r"(status|trig(ger)?|marker|event|stim?|annotation|comment)s?([ _]?(channel|code|id))?"
    r"|elements|notes?|STI ?\d+",
    re.I,
)
# OpenBCI's exports have accelerometers and raw bytes beside the electrodes.
OPENBCI_NAME = re.compile(r"EXG Channel \d+")
MARKER_LEVELS = 10


def choose_channels(
    file: RecordingFile, columns: Sequence[Choice] | None, exclude: Sequence[Choice]
) -> tuple[list[Column], list[str]]:
    """Return the columns to separate, and a notice of any that were left out automatically."""
    excluded = {find_column(file, choice).number for choice in exclude}
    wanted = file.columns if columns is None else [find_column(file, c) for c in columns]
    channels = list({c.number: c for c in wanted if c.number not in excluded}.values())
    left_out = ""
    if columns is None and channels:
        numeric = [column for column in channels if not column.is_text]
        require_upright(file.path, max(len(column.values) for column in channels), len(numeric))
        kinds = _find_other_kinds(channels)
        left_out = "; ".join(
            f"{counted('column', (c for c in channels if kinds.get(c.number) == kind))} as {kind}"
            for kind in dict.fromkeys(kinds[number] for number in sorted(kinds))
        )
        channels = [column for column in channels if column.number not in kinds]
    notices = [f"Left out {left_out}. To choose for yourself, set data.columns."] * bool(left_out)
    if not 2 <= len(channels) <= MAX_CHANNELS:
        count = f"needs 2 to {MAX_CHANNELS} channels, and {file.path} gives {len(channels)}"
        raise InputError(" ".join([f"Separation {count}.", *notices]))
    if len({len(column.values) for column in channels}) > 1:
        rates = {column.rate: column for column in channels}
        raise InputError(
            f"The channels of {file.path} must have one sampling rate, but "
            f"{listed(f'column {column} has {rate:g} Hz' for rate, column in rates.items())}."
        )
    return channels, notices


def find_column(file: RecordingFile, choice: Choice) -> Column:
    """Find a column by its name or number. The name's case may differ if that is unambiguous."""
    is_number = isinstance(choice, int) and not isinstance(choice, bool)
    if is_number and 1 <= int(choice) <= len(file.columns):
        return file.columns[int(choice) - 1]
    name = str(choice)
    exact = [column for column in file.columns if name and column.name == name]
    alike = [column for column in file.columns if name and column.name.lower() == name.lower()]
    if len(exact or alike) == 1:
        return (exact or alike)[0]
    names = listed(column.name for column in file.columns if column.name)
    named = f", or a name that is in the header once: {names}" if names else ""
    raise InputError(f"{file.path} has no column {choice!r}. Give 1 to {len(file.columns)}{named}.")


def _find_other_kinds(columns: Sequence[Column]) -> dict[int, str]:
    """Find the columns that are not signals, and return each one's kind by its number."""
    is_openbci = any(OPENBCI_NAME.fullmatch(column.name) for column in columns)
    kinds, filled, stepped = {}, {}, set()
    for column in columns:
        values = column.values[np.isfinite(column.values)].astype(np.float64)
        if kind := _kind_of(column, values):
            kinds[column.number] = kind
        elif column.number == 1 and _names_the_rows(columns, values):
            kinds[column.number] = "the rows' names"
        elif is_openbci and not OPENBCI_NAME.fullmatch(column.name):
            kinds[column.number] = "auxiliary"
        else:
            filled[column.number] = len(values)
            if _share_held(values) > 0.9 and len(np.unique(values)) <= MARKER_LEVELS:
                stepped.add(column.number)

    # The last three kinds can be recognised only by comparison with the other signals.
    signals = [column for column in columns if column.number in filled]
    rates = Counter(column.rate for column in signals)
    usual_rate = max(rates, key=lambda rate: (rates[rate], rate or 0), default=None)
    most = max((filled[c.number] for c in signals if c.rate == usual_rate), default=0)
    for column in signals:
        if column.rate != usual_rate:
            kinds[column.number] = f"not sampled at {usual_rate:g} Hz"
        elif 2 * filled[column.number] < most:
            kinds[column.number] = "mostly empty"
        elif column.number in stepped and len(signals) - len(stepped) > 1:
            kinds[column.number] = "a marker"
    return kinds


def _kind_of(column: Column, values: Floats) -> str | None:
    """Return the kind of a column that is not a signal, such as "a clock", or None.

    A name counts only if the values agree with it: "Index" may be a finger.
    """
    if column.is_text:
        return "text"
    if not len(values):
        return "empty"
    # A dead channel may still begin with a placeholder.
    if np.count_nonzero(values != np.median(values)) <= min(2, len(values) // 50):
        return "constant"
    if MARKER_NAME.fullmatch(column.name) and (_share_held(values) > 0.5 or not (values % 1).any()):
        return "a marker"
    steps = np.diff(values)
    rises, falls = steps[steps > 0], steps[steps < 0]
    if _is_counter(values, rises, falls):
        return "a counter"
    # A clock may repeat itself, jitter or start again, but it nearly always moves forwards.
    if len(rises) >= max(2, (2 if CLOCK_NAME.fullmatch(column.name) else 19) * len(falls)):
        return "a clock"
    if not len(rises) and len(falls) >= 10:
        return "a countdown"
    return None


def _names_the_rows(columns: Sequence[Column], values: Floats) -> bool:
    """Whether the first column is an index, which R and pandas write with no name."""
    is_unnamed = [not column.name for column in columns] == [True] + (len(columns) - 1) * [False]
    return is_unnamed and not (values % 1).any() and len(np.unique(values)) == len(values)


def _share_held(values: Floats) -> float:
    return float(np.mean(values[1:] == values[:-1]))


def _is_counter(values: Floats, rises: Floats, falls: Floats) -> bool:
    """Whether a column counts up by ones, or by twos as on some boards, perhaps wrapping around."""
    if len(rises) < max(3, 2 * len(falls)) or (values % 1).any():
        return False
    step = np.median(rises)
    wraps = not len(falls) or np.median(falls) <= -np.ptp(values) / 2
    return bool(step <= 2 and np.mean(rises == step) >= 0.8 and wraps)
