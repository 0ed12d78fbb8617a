"""Which of a file's columns are channels: the signals of one kind, and no clocks or markers."""

import re
from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from spreadlab.errors import InputError, is_number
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
LABEL_NAME = re.compile(  # "Id" is left out, because it is a motor's current
    r"(?i:label|class|condition|subject|participant|session|trial|epoch)s?|(.+[ _])?(id|ID)"
)
# OpenBCI's exports have accelerometers and raw bytes beside the electrodes.
OPENBCI_NAME = re.compile(r"EXG Channel \d+")
MAX_MARKER_LEVELS = 10
EXCERPT = 2000  # the values that are enough to judge a signal by
MAX_SCALE_RATIO = 100  # between a signal and the next larger one of its kind
UNIT = re.compile(
    r"([fpnuµμmck]?(V|A|T|S|s|g|G|Hz|Pa|m|N|W)|deg|rad|°)(/c?m|/s\S{0,2})?|[uµμm]v"
    r"|(?i:(micro|milli)?(volt|second|sec)s?|%|(°|deg ?)[CF]|counts?|a\.u\.|bpm|mmHg|dps)"
)
UNIT_IN_NAME = re.compile(r"[(\[]([^(\[]+)[)\]]$|[ _/]([uµμm]V|ms|sec)$|(?i:time|^t)[ _/](s)$")
VOLTAGE = re.compile(r"[num]?v")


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
        kinds = _find_non_signals(channels)
        kinds |= _find_other_signals(file, [c for c in channels if c.number not in kinds])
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
    if is_number(choice, Integral) and 1 <= int(choice) <= len(file.columns):
        return file.columns[int(choice) - 1]
    name = str(choice)
    exact = [column for column in file.columns if name and column.name == name]
    alike = [column for column in file.columns if name and column.name.lower() == name.lower()]
    if len(exact or alike) == 1:
        return (exact or alike)[0]
    names = listed(column.name for column in file.columns if column.name)
    named = f", or a name that is in the header once: {names}" if names else ""
    raise InputError(f"{file.path} has no column {choice!r}. Give 1 to {len(file.columns)}{named}.")


def is_unit(text: str) -> bool:
    return bool(UNIT.fullmatch(text.strip("'()[]")))


def unit_in_name(name: str) -> str:
    """Return the unit at the end of a name like "Fp1 (µV)" or "time_s", or else nothing."""
    match = UNIT_IN_NAME.search(name)
    return unit if match and is_unit(unit := match[match.lastindex or 0]) else ""


def plain_unit(unit: str) -> str:
    """Spell a unit in one way.

    >>> {plain_unit(unit) for unit in ("µV", "uv", "Microvolts")}
    {'uv'}
    """
    unit = unit.lower().replace("milli", "m")
    for pattern, symbol in (("micro|[µμ]", "u"), ("volts?", "v"), ("sec(ond)?s?", "s")):
        unit = re.sub(pattern, symbol, unit)
    return unit


def _find_non_signals(columns: Sequence[Column]) -> dict[int, str]:
    """Find the columns that are not signals, and return each one's kind by its number."""
    is_openbci = any(OPENBCI_NAME.fullmatch(column.name) for column in columns)
    kinds, stepped = {}, set()
    for column in columns:
        # Most columns are plainly signals in an excerpt. The others are judged on all their values.
        values = _finite(column.values[len(column.values) // 2 :][:EXCERPT])
        is_plain = len(values) == EXCERPT and not (_kind_of(column, values) or _is_stepped(values))
        values = values if is_plain else _finite(column.values)
        # A column of numbers that could not be read stays, so that it is refused with the reason.
        is_unread = not is_plain and np.isinf(column.values).sum() > len(values) / 10
        if not (is_plain or is_unread) and (kind := _kind_of(column, values)):
            kinds[column.number] = kind
        elif column.number == 1 and _names_the_rows(columns, values):
            kinds[column.number] = "the rows' names"
        elif is_openbci and not OPENBCI_NAME.fullmatch(column.name):
            kinds[column.number] = "auxiliary"
        elif not (is_plain or is_unread) and _is_stepped(values):
            stepped.add(column.number)

    # The last two kinds can be recognised only by comparison with the other signals.
    filled = {
        column.number: 1 - np.count_nonzero(np.isnan(column.values)) / len(column.values)
        for column in columns
        if column.number not in kinds
    }
    for number, share in filled.items():
        if 2 * share < max(filled.values()):
            kinds[number] = "mostly empty"
        elif number in stepped and len(filled) - len(stepped) > 1:
            kinds[number] = "a marker"
    return kinds


def _find_other_signals(file: RecordingFile, signals: list[Column]) -> dict[int, str]:
    """Choose the kind of signal to separate, and describe the others by their numbers.

    A kind is chosen if it has twice the values of any other, with electrodes counting fourfold.
    Any other winner must be the only kind at its rate that could be separated, with no electrodes.
    """
    groups = _group_by_kind(signals)
    if len(groups) < 2:
        return {}
    is_voltage = {
        kind: bool(VOLTAGE.fullmatch(plain_unit(group[0].unit))) for kind, group in groups.items()
    }
    weights = {
        kind: len(group) * len(group[0].values) * (4 if is_voltage[kind] else 1)
        for kind, group in groups.items()
    }
    best, *others = sorted(groups, key=weights.__getitem__, reverse=True)
    has_rival = not is_voltage[best] and any(
        is_voltage[kind]
        or (len(groups[kind]) > 1 and len(groups[kind][0].values) >= len(groups[best][0].values))
        for kind in others
    )
    if len(groups[best]) > 1 and weights[best] >= 2 * weights[others[0]] and not has_rival:
        return {c.number: f"another kind, {kind}" for kind in others for c in groups[kind]}
    lines = [
        f"  {counted('Column', group)}, {kind}: "
        + (
            f"'data.columns=[{','.join(str(c.number) for c in group)}]'"
            if group[1:]
            else "only one"
        )
        for kind, group in groups.items()
    ]
    raise InputError(
        f"{file.path} holds signals of several kinds. Choose one kind, or list in data.columns "
        "any signals with one rate that belong together.\n" + "\n".join(lines)
    )


def _group_by_kind(signals: list[Column]) -> dict[str, list[Column]]:
    """Group signals by their rate, unit and scale, under a description of each group."""
    stated = [plain_unit(signal.unit) for signal in signals if signal.unit]
    # Beside a single unit, a signal with none may share it, unless that unit marks electrodes.
    is_shared = len(set(stated)) == 1 and not (stated[1:] and VOLTAGE.fullmatch(stated[0]))
    alike: dict[tuple[float | None, str], list[Column]] = {}
    for signal in signals:
        unit = "" if is_shared else plain_unit(signal.unit)
        alike.setdefault((signal.rate, unit), []).append(signal)
    groups = {}
    for (rate, unit), members in alike.items():
        scales = np.array([_scale(signal) for signal in members])
        ordered = np.sort(scales[scales > 0])
        limits = ordered[1:][ordered[1:] > MAX_SCALE_RATIO * ordered[:-1]]
        levels = np.searchsorted(limits, scales, side="right")
        for level in dict.fromkeys(levels.tolist()):
            words = [
                f"in {members[0].unit}"
                if unit
                else "with no unit" * (len(set(stated)) > is_shared),
                f"at {rate:g} Hz" if rate else "",
                f"of size {np.median(scales[levels == level]):.2g}" if len(limits) else "",
            ]
            group = [signal for signal, own in zip(members, levels, strict=True) if own == level]
            groups[" ".join(filter(None, words))] = group
    return groups


def _finite(values: NDArray[np.number]) -> Floats:
    return values[np.isfinite(values)].astype(np.float64)


def _scale(signal: Column) -> float:
    """Return the range of the middle half of the distinct values, or 0 if they are too few.

    Placeholders, padding and silence repeat one value, and so do not affect this.
    """
    values = np.unique(_finite(signal.values[:: 1 + len(signal.values) // EXCERPT]))
    quarter = len(values) // 4
    return float(values[-1 - quarter] - values[quarter]) if quarter >= 5 else 0


def _is_stepped(values: Floats) -> bool:
    """Whether a column is on or off, or holds each of a few values for long stretches."""
    levels = len(np.unique(values))
    if not 0 < levels <= min(MAX_MARKER_LEVELS, len(values) // 10):
        return False
    return levels == 2 or _share_held(values) > (0.9 if (values % 1).any() else 0.6)


def _kind_of(column: Column, values: Floats) -> str | None:
    """Return the kind of a column that is not a signal, such as "a clock", or None.

    A clock's name counts only if the values agree with it: "Index" may be a finger.
    """
    if column.is_text:
        return "text"
    if not len(values):
        return "empty"
    # A dead channel may still begin with a placeholder.
    if np.count_nonzero(values != np.median(values)) <= min(2, len(values) // 50):
        return "constant"
    if MARKER_NAME.fullmatch(column.name):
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
    if LABEL_NAME.fullmatch(column.name) and not (values % 1).any():
        return "a label"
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
