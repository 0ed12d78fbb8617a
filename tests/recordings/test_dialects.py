"""Tables written in random dialects give exactly their values, or a refusal whose advice does."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from spreadlab.errors import InputError
from spreadlab.recordings.recording import read_recording

NUMBER = re.compile(r"[-+\d.,eE]+")
FORMS = [".0f", ".1f", ".2f", ".3f", ".3f", ".6f", ",.0f", ",.2f", ".6g", ".3e", ".3E", "+.2f", ""]
PREAMBLES = [
    [],
    [],
    ["Recording of subject", ""],
    ["Bed 7, night 2"],
    ["Device: ACME 3000", "Sample rate: 250 Hz", "Gain: 24", ""],
    ["# exported 2024-05-01", "# filter = 0.5 to 40 Hz"],
    ["Rate{d}250", "Channels{d}4"],
    ["Analog{d}{d}", "1000{d}{d}"],
]


@dataclass
class Table:
    text: str
    encoding: str
    values: np.ndarray
    names: list[str]
    decimal: str
    skip_rows: int


def make_table(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    delimiter, mark = pick(",", ",", ", ", ";", "\t", "|", " ", "   "), pick(".", ".", ",")
    form, count = pick(*FORMS), pick(2, 3, 5)
    values = rng.laplace(scale=pick(30, 30, 2000), size=(pick(30, 60, 300), count))
    values += pick(0, 0, 500, 5e4)
    if form in (".6g", ".3e", ""):
        values *= pick(1, 1e-3, 1e-13)
    plain = [[format(value, form) for value in row] for row in values.tolist()]
    values = np.array([[float(cell.replace(",", "")) for cell in row] for row in plain])
    swap = str.maketrans(".,", ".," if mark == "." else ",.")
    quote = '"' if "," in delimiter and ("," in form or mark == ",") else pick("", "", "", '"')
    columns = [[f"{quote}{row[i].translate(swap)}{quote}" for row in plain] for i in range(count)]
    names = [pick("Fp", "ch_", "µ") + str(index + 1) for index in range(count)]

    steps = range(len(values))
    dotted = [f"{step / 4:.2f}" for step in steps]
    firsts = {
        "Time": pick(dotted, [f"{quote}{time.translate(swap)}{quote}" for time in dotted]),
        "Index": [str(step % 64) for step in steps],
        "Stamp": [f"10:{step // 60:02}:{step % 60:02}" for step in steps],
        "cond": [pick("#go", "stop", "%max") for _ in steps],
    }
    lasts = {
        "trigger": [str(int(step % 7 == 5)) for step in steps],
        "dose": ['"1,5"' if step == 3 else "low" for step in steps],
        "note": ['"a, b; c"' if step % 40 == 9 else '""' for step in steps],
    }
    first, last = pick(None, None, *firsts), pick(None, None, *lasts)
    columns = [firsts[first], *columns] if first else columns
    columns += [lasts[last]] if last else []
    header = [name for name in (first, *names, last) if name]

    preamble = [line.format(d=delimiter) for line in pick(*PREAMBLES)]
    has_header = pick(True, True, bool(preamble))
    lines = [pick("", "", "", "# ") + delimiter.join(header)] if has_header else []
    if has_header and pick(False, False, True) and not lines[0].startswith("#"):
        lines.append(delimiter.join("uV" if name in names else "-" for name in header))
    end = pick("", "", delimiter.strip(" "))
    rows = [delimiter.join(row) + end for row in zip(*columns, strict=True)]
    rows[20:20] = pick([], [], [""], ["# paused for 5 s"], lines)
    footer = pick([], [], [""], ["End of file"], [f"Samples{delimiter}{len(values)}"] * (count > 2))
    ending = pick("\n", "\n", "\r\n", "\r")
    return Table(
        ending.join(preamble + lines + rows + footer) + pick(ending, ""),
        pick("utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"),
        values,
        names if has_header else count * [""],
        "point" if mark == "." else "comma",
        len(preamble),
    )


def read_as_advised(table):
    """Read the table, with any setting that a refusal names. Also return those settings."""
    settings = {}
    while True:
        try:
            return read_recording("data.txt", **settings), settings
        except InputError as error:
            named = [key for key in ("decimal", "skip_rows") if f"data.{key}=" in str(error)]
            if not set(named) - set(settings):
                raise
            settings |= {key: getattr(table, key) for key in named}


def check(seed):
    table = make_table(seed)
    Path("data.txt").write_bytes(table.text.encode(table.encoding))
    recording, settings = read_as_advised(table)
    # Where every number is like 1.040, the point is taken for a decimal one, with this notice.
    if any("set data.decimal=comma" in notice for notice in recording.notices):
        recording = read_recording("data.txt", **(settings := {"decimal": table.decimal}))
    assert recording.samples.tolist() == table.values.tolist()
    assert [channel.name for channel in recording.channels] == table.names

    # Every value moves to another row, so that the copy must have all of its digits.
    cleaned = np.r_[table.values[:5], table.values[:4:-1]]
    recording.write(Path("copy.txt"), cleaned)
    assert read_recording("copy.txt", **settings).samples.tolist() == cleaned.tolist()
    copy = Path("copy.txt").read_bytes().decode(table.encoding)
    assert NUMBER.sub("0", copy) == NUMBER.sub("0", table.text)
    kept = table.skip_rows + 5
    assert copy.splitlines()[:kept] == table.text.splitlines()[:kept]
    return bool(settings)


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_any_dialect_gives_its_values_and_few_need_a_setting(first):
    assert sum(map(check, range(first, first + 50))) <= 8
