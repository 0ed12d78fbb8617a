"""Reading delimited text, and choosing its channels."""

import re
from pathlib import Path

import numpy as np
import pytest

from spreadlab.errors import InputError
from spreadlab.recordings.formats import delimited
from spreadlab.recordings.formats.numbers import format_rows
from spreadlab.recordings.recording import read_recording

FILES = Path(__file__).parent / "files"
VALUES = [[1.5, -2, 3e-3], [0.25, 4, -1], [7, 0.5, 2], [-3, 1, 8.5]]
CLEAN = "1.5,-2,3e-3\n0.25,4,-1\n7,0.5,2\n-3,1,8.5\n"
SPACED = CLEAN.replace(",", " ")
ABC = ["a", "b", "c"]
UNNAMED = ["", "", ""]
SIGNALS = np.random.default_rng(0).laplace(scale=30, size=(200, 3)).round(1)


def framed(before="", after="", text=CLEAN):
    """`text` with something around each line, in which {} is the line's number from 1."""
    lines = enumerate(text.splitlines(), start=1)
    return "".join(f"{before.format(n)}{line}{after.format(n)}\n" for n, line in lines)


FORMS = {
    "clean": (CLEAN, UNNAMED),
    "header": ("Fp1,Fp2,Cz\n" + CLEAN, ["Fp1", "Fp2", "Cz"]),
    "quoted header": ('"lead 1, mV","lead 2","3"\n' + CLEAN, ["lead 1, mV", "lead 2", "3"]),
    "header on two lines": ('"a\n(mV)",b,c\n' + CLEAN, ["a (mV)", "b", "c"]),
    "numbered header": ("0,1,2\n" + CLEAN, ["0", "1", "2"]),
    "pandas' index": (",0,1,2\n" + framed("{},"), ["0", "1", "2"]),
    "wavelengths": ("Time,450,550,650\n" + framed("0.{},"), ["450", "550", "650"]),
    "savetxt header": ("# a b c\n" + SPACED, ABC),
    "commented header": ("%Rate = 5 Hz\n%a,b,c\n" + CLEAN, ABC),
    "comments": ("# one, two\n" + CLEAN.replace("\n7", "\n# 1,2,3\n7"), UNNAMED),
    "title": ("Recording 7, bed 2\n\na,b,c\n" + CLEAN, ABC),
    "title and no header": ("Recording of Monday\n" + CLEAN, UNNAMED),
    "settings and no header": ("Rate: 250, Gain: 2\nChannels,3\n" + CLEAN, UNNAMED),
    "settings as numbers": ("rate,gain,bits\n250,2,16\na,b,c\n" + CLEAN, ABC),
    "settings below the header": ("t,a,b,c\nGain,1,2,3\n" + framed("0.{},"), ABC),
    "groups and units": ("Legs,,Arms\na,b,c\nmV,mV,(mV)\n" + CLEAN, ABC),
    "separator for Excel": ("sep=;\na;b;c\n" + CLEAN.replace(",", ";"), ABC),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), UNNAMED),
    "decimal commas and spaces": (SPACED.replace(".", ","), UNNAMED),
    "tabs": ("left arm\tb\tc\n" + CLEAN.replace(",", "\t"), ["left arm", "b", "c"]),
    "bars": ("a|b|c\n" + CLEAN.replace(",", "|"), ABC),
    "spaces": ("  " + CLEAN.replace(",", "    ").replace("\n", " \n  "), UNNAMED),
    "aligned names": ("lead 1   lead 2   c\n" + SPACED, ["lead 1", "lead 2", "c"]),
    "date and time": ("time a b c\n" + framed("2024-05-01 10:00:0{} ", text=SPACED), ABC),
    "row names": ("a b c\n" + framed('"row {}" ', text=SPACED), ABC),
    "numbered row names": ("a b c\n" + framed('"{}" ', text=SPACED).replace('"2"', '"9"'), ABC),
    "names in apostrophes": ("'a','b','c'\n" + CLEAN, ABC),
    "ranges": ("Title=,a,b,c\nRange=,10.0 V,5.0 V,2.0 mV\n" + framed("0.{},"), ABC),
    "counts below the header": ("t,a,b,c\n,4,4,4\n" + framed("0.{},"), ABC),
    "short events": (framed("0.{},").replace("\n0.3", "\n0.25,blink\nMARK,3\n0.3"), UNNAMED),
    "begun in mid-line": ("5,1\n" + CLEAN, UNNAMED),
    "comma and space": (CLEAN.replace(",", ", "), UNNAMED),
    "excel": ("\ufeffa,b,c\r\n" + CLEAN.replace("\n", "\r\n") + ",,\r\n", ABC),
    "byte-order mark": ("\ufeff" + CLEAN.rstrip(), UNNAMED),
    "old mac": (CLEAN.replace("\n", "\r"), UNNAMED),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n\n"), UNNAMED),
    "trailing delimiter": (CLEAN.replace("\n", ",\n"), UNNAMED),
    "empty column": ("a,b,c,d\n" + CLEAN.replace("\n", ",\n"), ABC),
    "events left off": ("a,b,c,Elements\n" + CLEAN, ABC),
    "notes left off": ("a,b,c,why\n" + CLEAN.replace("-1\n", "-1,moved\n"), ABC),
    "note on two lines": ("a,b,c,d\n" + framed(after=',"one, {}\ntwo"'), ABC),
    "stray quotation marks": (framed(after=',"'), UNNAMED),
    "inches": ("a,b,c,d\n" + framed(after=',{}" pad'), ABC),
    "marker codes left off": ("a,b,c,why\n" + CLEAN.replace("-1\n", "-1,7\n"), ABC),
    "first time missing": ("t,a,b,c\n" + framed("0.{},").replace("0.1,", "n/a,"), ABC),
    "title above a commented header": ("Recording of Monday\n\n# a b c\n" + SPACED, ABC),
    "comment below the header": ("a,b,c\n# eyes were closed\n" + CLEAN, ABC),
    "commented header and no notes": ("# a,b,c,note\n" + framed(after=","), ABC),
    "numbered header after settings": ("Board: X 3\nSleep lab two\n\n0 1 2\n" + SPACED, [*"012"]),
    "labelled names and no times": ("Title=,a,b,c\nRange=,2 V,2 V,2 V\n" + CLEAN, ABC),
    "labelled names and dates": ("Title=,a,b,c\n" + framed("1/5/24,0.{},"), ABC),
    "padded rate": ("Analog,,,\n1000,,,\nn,1,b,c\n,mV,mV,mV\n" + framed("{},"), ["1", "b", "c"]),
    "labels like comments": ("k,a,b,c\n" + framed("%x,").replace("%x,7", "# go,7"), ABC),
    "commented row": (framed("0.{},").replace("0.3,", "#0.25,1,2,3\n0.3,"), UNNAMED),
    "labels": (framed("#{},"), UNNAMED),
    "lost samples": ("nan,nan,nan\n" + CLEAN.replace("\n7", "\n,NA,\npaused\n7"), UNNAMED),
    "header again": ("a,b,c\n" + CLEAN.replace("\n7", "\na,b,c\n7"), ABC),
    "footer": ("```\n" + CLEAN + "Samples,4\n```\n", UNNAMED),
    "totals": (framed("s{},") + "Total,5.75,3.5,9.503\nMean,1.4,0.9,2.4\n", UNNAMED),
    "cut off": (CLEAN + "2.5,1", UNNAMED),
    "cut off at a comma": (CLEAN + "2.5,1,", UNNAMED),
    "full width": (CLEAN.replace("0.25", "０．２５"), UNNAMED),
    "other minus signs": (CLEAN.replace("-2", "−2").replace("-1", "(1)"), UNNAMED),
}


def write(text, encoding="utf-8"):
    Path("data.csv").write_bytes(text.encode(encoding))
    return "data.csv"


def write_table(**columns):
    rows = zip(*columns.values(), strict=True)
    return write("".join(",".join(map(str, row)) + "\n" for row in [columns, *rows]))


def names_of(recording):
    return [channel.name for channel in recording.channels]


@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it_reads_the_same(form):
    text, names = FORMS[form]
    recording = read_recording(write(text))
    assert recording.samples.tolist() == VALUES
    assert names_of(recording) == names


@pytest.mark.parametrize("form", FORMS)
def test_a_copy_reads_back_with_its_new_samples(form):
    recording = read_recording(write(FORMS[form][0]))
    recording.write(Path("copy.csv"), recording.samples - 0.125)
    copy = read_recording("copy.csv")
    assert copy.samples.tolist() == (recording.samples - 0.125).tolist()
    assert (names_of(copy), copy.notices) == (names_of(recording), recording.notices)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_any_usual_encoding_is_read_and_kept(encoding):
    recording = read_recording(write("a (µV),é – €,c\n" + CLEAN, encoding))
    assert (names_of(recording), recording.samples.tolist()) == (["a (µV)", "é – €", "c"], VALUES)
    recording.write(Path("copy.csv"), recording.samples + 1e-9)
    assert Path("copy.csv").read_bytes().startswith("a (µV),é – €,c\n1.50".encode(encoding))


@pytest.mark.parametrize(
    ("name", "columns", "shape", "first", "notice"),
    [
        ("r_write_table.txt", ["b", "c"], (30, 2), [14.5, -3.1], ""),
        ("numeric_header.csv", None, (300, 3), [10.4, 14.5, -3.1], "row 1 for the header"),
        ("numeric_header.csv", [550, "650"], (300, 2), [14.5, -3.1], "row 1 for the header"),
        ("dot_thousands.csv", None, (30, 3), [1040, 1450, -310], "as thousands"),
        ("counter.csv", None, (300, 3), [10.4, 14.5, -3.1], "column 1 (Sample Index) as a counter"),
        ("event_row_first.csv", None, (120, 3), [810, 773.9, 760.7], "Skipped line 2,"),
        ("event_row_later.csv", None, (120, 3), [810, 773.9, 760.7], "Skipped line 7,"),
        ("integers_with_labels.csv", None, (30, 3), [510, 514, 497], "and 4 (cond) as text"),
        ("metadata_lines.csv", None, (30, 3), [10.4, 14.5, -3.1], "Skipped lines 1 and 2,"),
        ("units_row.csv", ["a", "b"], (30, 2), [10.4, 14.5], ""),
        ("short_and_wide.csv", [1, 2], (20, 2), [4.99, -3.66], ""),
        ("cp1252.csv", None, (30, 3), [10.4, 14.5, -3.1], ""),
        ("two_channels.edf", None, (256, 2), [-139, 289], ""),
    ],
)
def test_exports_of_real_kinds(name, columns, shape, first, notice):
    recording = read_recording(FILES / name, columns)
    assert (recording.samples.shape, recording.samples[0].tolist()) == (shape, first)
    assert notice in " ".join(recording.notices)
    assert bool(notice) == bool(recording.notices)


def test_one_notice_names_every_column_that_was_left_out():
    recording = read_recording(FILES / "counter_and_clock.txt")
    assert (recording.columns, recording.rate) == ([2, 3, 4], 250)
    assert recording.notices == [
        "Left out column 1 (Index) as a counter; columns 5 (Spare 1), 6 (Spare 2) and 7 (Spare 3) "
        "as constant; column 8 (Clock) as a clock. To choose for yourself, set data.columns."
    ]


STEPS = np.arange(200)


def test_a_pause_does_not_lower_the_rate_of_rounded_times():
    times = (STEPS / 240 + 60 * (STEPS > 70)).round(3)
    path = write_table(**{"Time (s)": times, "a": SIGNALS[:, 0], "b": SIGNALS[:, 1]})
    assert read_recording(path).rate == pytest.approx(240, rel=2e-3)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("x", STEPS % 16, "a counter"),
        ("x", 2 * STEPS % 256, "a counter"),
        ("x", np.delete(np.arange(203) % 64, [9, 70, 71]), "a counter"),
        ("x", STEPS // 12 * 47.5, "a clock"),
        ("x", (STEPS % 50 / 250).round(3), "a clock"),
        ("Timestamp", 1.7e9 + STEPS - 1.5 * (STEPS % 6 == 0), "a clock"),
        ("x", 99.5 - STEPS // 10, "a countdown"),
        ("x", np.where(STEPS, -187500.02, 0), "constant"),
        ("x", STEPS // 30 % 3 * 5, "a marker"),
        ("x", (STEPS**2 % 7 == 1) * 1, "a marker"),
        ("Trigger", STEPS**3 % 7, "a marker"),
        ("Label", STEPS**3 % 7, "a label"),
        ("subject_id", STEPS * 73 % 200, "a label"),
        ("x", ["" if n % 10 else n * 37 % 11 for n in STEPS], "mostly empty"),
        ("x", ["7" if n == 3 else "rest" for n in STEPS], "text"),
        ("x", 200 * ["NaN"], "empty"),
    ],
)
def test_a_column_that_is_no_signal_is_left_out(name, values, kind):
    path = write_table(a=SIGNALS[:, 0], **{name: values}, b=SIGNALS[:, 1])
    recording = read_recording(path)
    assert recording.samples.tolist() == SIGNALS[:, :2].tolist()
    assert recording.notices[0].startswith(f"Left out column 2 ({name}) as {kind}.")
    assert read_recording(path, exclude=[name]).notices == []


@pytest.mark.parametrize(
    "values",
    [
        SIGNALS[:, 2],
        SIGNALS[:, 2].cumsum().round(1),
        np.where(STEPS % 17 == 3, SIGNALS[:, 2], 0),
        np.sin(STEPS / 20).round(3),
        (20 * np.sin(STEPS / 20)).round(),
        (20 * 0.9 ** (STEPS % 40)).round(4),
    ],
    ids=["noise", "drift", "spikes", "slow", "slow counts", "decays"],
)
def test_a_signal_is_kept_whatever_its_shape_or_name(values):
    recording = read_recording(write_table(Thumb=SIGNALS[:, 0], Index=values, Ring=SIGNALS[:, 1]))
    assert (recording.columns, recording.notices) == ([1, 2, 3], [])


def test_a_column_that_is_asked_for_is_kept():
    path = write_table(Time=STEPS, Dead=0 * STEPS, Fp1=SIGNALS[:, 0])
    assert read_recording(path, ["fp1", 2, "Time", 1]).columns == [3, 2, 1]


def test_an_openbci_export_gives_its_electrodes():
    columns = {"Sample Index": STEPS % 64}
    columns |= {f"EXG Channel {index}": SIGNALS[:, index] for index in range(3)}
    columns |= {"Accel Channel 0": SIGNALS[::-1, 0], "Other": STEPS**2 % 256, "Timestamp": STEPS}
    assert read_recording(write_table(**columns)).samples.tolist() == SIGNALS.tolist()


@pytest.mark.parametrize(
    ("preamble", "clock", "rate"),
    [
        ("%Sample Rate = 250.0 Hz\n", "t", 250),
        ("Sampling frequency (Hz),128,,\r\n", "t", 128),
        ("# fs: 2 kHz\n", "t", 2000),
        ("# Heart rate: 60\n# Notch frequency: 50 Hz\n", "t", None),
        ("# Sample_Frequency_(Hz) =,240,,\r\n", "t", 240),
        ("SamplingRate=512, Gain=2\n", "t", 512),
        ("Sample rate: 62,5 Hz\n", "t", 62.5),
        ("Sampling interval [ms]: 4\n", "t", 250),
        ("Sample rate: 1,000 Hz\n", "t", None),
        ("Frequency: 10 Hz\nStimulus interval: 2 s\n", "t", None),
        ("", "t (s)", 0.5),
        ("", "Time (ms)", 500),
        ("", "time_s", 0.5),
        ("", "Time", None),
    ],
)
def test_the_rate_is_known_only_where_the_file_says(preamble, clock, rate):
    text = f"{preamble}{clock},a,b,c\n" + framed("{},").replace("1,1.5", "0,1.5", 1)
    text = text.replace("\n3,", "\n4.0,").replace("\n4,", "\n6,")
    assert read_recording(write(text)).rate == pytest.approx(rate)


@pytest.mark.parametrize("delimiter", [",", " "])
def test_whole_numbers_are_not_read_as_thousands_and_may_have_a_round_header(delimiter):
    counts = (500 + 2 * SIGNALS).astype(int)
    np.savetxt("data.txt", np.r_[[[450, 550, 650]], counts], "%d", delimiter, newline="\t\n")
    assert read_recording("data.txt").samples.tolist() == counts.tolist()


def test_a_sentence_among_the_first_samples_is_no_header():
    recording = read_recording(write("a b c\n" + SPACED + "eyes were closed\n" + 9 * SPACED))
    assert (names_of(recording), recording.samples.tolist()) == (ABC, 10 * VALUES)


def test_row_names_may_come_before_a_named_clock():
    recording = read_recording(write("time a b c\n" + framed("{0}0 0.{0} ", text=2 * SPACED)))
    assert (names_of(recording), recording.samples.tolist()) == (ABC, 2 * VALUES)


def test_an_unlabelled_row_of_sums_is_no_sample():
    table = np.r_[SIGNALS, [SIGNALS.sum(axis=0).round(1)]]
    recording = read_recording(write_table(**dict(zip(ABC, table.T, strict=True))))
    assert recording.samples.tolist() == SIGNALS.tolist()
    assert "line 202" in recording.notices[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n\n" + CLEAN.replace("0.5", ""), "line 5, column 2 has a missing value"),
        (CLEAN.replace("1.5,-2", "NaN,NA"), "line 1, column 1 has a missing value"),
        (CLEAN.replace("1.5,-2", "oops,oops"), "line 1, column 1 holds 'oops'"),
        (CLEAN.replace("7", "#DIV/0!"), "line 3, column 1 holds '#DIV/0!'"),
        (CLEAN.replace("7", "#N/A"), "line 3, column 1 has a missing value"),
        (CLEAN.replace("7", "inf"), "line 3, column 1 holds 'inf'"),
        (CLEAN.replace("8.5", "8.5 mV"), "line 4, column 3 holds '8.5 mV'"),
        (CLEAN.replace(",", ";").replace("7", "7,5"), "line 3, column 1 .* decimal point"),
        (SPACED.replace("0.5 ", ""), "line 3 has 2 values, but most lines have 3"),
        (CLEAN.replace("7,", "1,007,"), "line 3 has 4 values, but most lines have 3"),
        (CLEAN + "1,2\n3,1\n", "line 5 has 2 values, but most lines have 3"),
        pytest.param(21 * "1,2\n" + 9 * CLEAN, "line 1 has 2 values", id="a column begins late"),
        (CLEAN.replace("7,0.5,2", "7"), "line 3 has 1 values"),
        ("a,b,c\n" + CLEAN + "c,b,a\n" + CLEAN, "line 6 begins a second table"),
        ("a,b\n" + CLEAN, "line 1 has 2 names, but line 2 has 3 values"),
        ("a,b,c,d\n" + CLEAN, "line 1 has 4 names, but line 2 has 3 values"),
        ("index,a,b\n" + framed("{},"), "line 1 has 3 names, but line 2 has 4 values"),
        ("1,234;2\n3;5\n2;1\n", "line 1, column 1 holds '1,234'.*data.decimal=comma"),
        ("2;1.040\n5;980\n1;970\n", "line 1, column 2 holds '1.040'.*decimals or thousands"),
        ("5,7\n2,7\n3,7\n", "gives 1. Left out column 2 as constant"),
        ("1,5,3,4\n4,2,6,1\n", "2 rows and 4 columns, so it looks transposed"),
        ("1\n5\n2\n", "needs 2 to 512 channels"),
        ("a,b\n", "no rows of numbers"),
        ("", "no rows of numbers"),
        ("PK\3\4\0\0\10\0", "is not delimited text: line 1 has a NUL"),
    ],
)
def test_a_fault_is_named_with_its_place(text, message):
    with pytest.raises(InputError, match=message):
        read_recording(write(text))


@pytest.mark.parametrize(
    ("rows", "first"),
    [
        (["1,600E+01;-3,085E+01", "2,500E+01;1,000E+02", "1,250E+01;4,125E+00"], [16, -30.85]),
        (
            ["516.005;4.125;x", "329.521;9.247;1,5", "611.994;3.716;y", "1.125;8.125;z"],
            [516.005, 4.125],
        ),
        (["1.040,5;2", "1.250;7", "980,25;1"], [1040.5, 2]),
    ],
)
def test_a_mark_sets_off_thousands_only_where_its_own_column_shows_that(rows, first):
    assert read_recording(write("\n".join(rows)), [1, 2]).samples[0].tolist() == first


THREE_PLACES = [f"{value:.3f}" for value in 500 + 3.217 * SIGNALS[:, 0]]
COUNTS = [f"{value:.0f}" for value in 500 + SIGNALS[:, 1]]


@pytest.mark.parametrize(
    ("cells", "decimal", "value"),
    [
        ([cell.replace(".", ",") for cell in THREE_PLACES], "comma", float(THREE_PLACES[-7])),
        ([*COUNTS[:193], "1,040", *COUNTS[194:]], "point", 1040),
        ([*COUNTS[:150], "1,040", *COUNTS[151:193], "7", *COUNTS[194:]], "point", 7),
        ([*20 * ["999"], *THREE_PLACES[20:]], "point", float(THREE_PLACES[-7])),
    ],
    ids=["commas", "one of thousands", "one that is not looked at first", "placeholders"],
)
def test_dotted_times_do_not_settle_a_mark_and_the_advice_works(cells, decimal, value):
    rows = zip(STEPS / 4, cells, COUNTS, strict=True)
    path = write("".join(f"{time:.3f}\t{cell}\t{count}\n" for time, cell, count in rows))
    with pytest.raises(InputError, match=f"column 2 holds .*data.decimal={decimal}"):
        read_recording(path)
    assert read_recording(path, decimal=decimal).samples[-7, 0] == value


def test_a_stray_cell_does_not_make_its_column_thousands():
    path = write(
        "".join(f"{x};{y}\n" for x, y in zip([*THREE_PLACES[1:], "1,5"], COUNTS, strict=True))
    )
    with pytest.raises(InputError, match="line 200, column 1 holds '1,5'"):
        read_recording(path)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Monday,bed two\n" + CLEAN, UNNAMED),
        ("x y z\n# a b c\n" + SPACED, ABC),
        ("gain,2,2\n" + CLEAN, UNNAMED),
        ("250,2,16,8,1\n" + CLEAN, UNNAMED),
        (5 * "250\n" + 2 * CLEAN, UNNAMED),
        ("x,y,z\n" + 2 * CLEAN + "a,b,c\n" + CLEAN, ABC),
    ],
)
def test_an_unclear_preamble_is_refused_with_the_rows_to_skip(text, names):
    with pytest.raises(InputError, match=r"data\.skip_rows=") as refusal:
        read_recording(write(text))
    advised = int(re.findall(r"skip_rows=(\d+)", str(refusal.value))[-1])
    recording = read_recording("data.csv", skip_rows=advised)
    assert (names_of(recording), recording.samples[:4].tolist()) == (names, VALUES)


def test_settings_for_reading_are_checked():
    for settings in ({"skip_rows": -1}, {"skip_rows": "2"}, {"decimal": "dot"}):
        with pytest.raises(InputError, match=f"data.{next(iter(settings))} is"):
            read_recording(write(CLEAN), **settings)
    with pytest.raises(InputError, match="no rows of numbers from line 10 on"):
        read_recording("data.csv", skip_rows=9)


def blocks_of(*preambles):
    rows = "".join(f"{n / 200:.3f}\t{a}\t{b}\t{c}\r\n" for n, (a, b, c) in enumerate(SIGNALS))
    return "".join(text.replace(" ", "\t") + rows for text in preambles)


def test_a_repeated_preamble_is_skipped_unless_it_changes_the_columns():
    preamble = (
        "Interval= 0.005s\nTitle= a b c\nUnit= * N N\nTop= * 250.5 250.5\nLow= -1.5 -2.5 -3\n"
    )
    recording = read_recording(write(blocks_of(preamble, preamble.replace("250", "125"))))
    assert recording.samples.tolist() == 2 * SIGNALS.tolist()
    assert (names_of(recording), recording.units, recording.rate) == (ABC, [None, "N", "N"], 200)
    assert "206–210" in recording.notices[0]
    for changed in (preamble.replace("a b", "b a"), preamble.replace("N N", "mN mN")):
        with pytest.raises(InputError, match="begins a second table"):
            read_recording(write(blocks_of(preamble, changed)))


@pytest.mark.parametrize(
    ("header", "units"),
    [
        ("a,b,c\n[µV],[µV],[µV]", 3 * ["µV"]),
        ("'a','b','c'\n'mV','mV','mV'", 3 * ["mV"]),
        ("mV,mV,mV\na,b,c", 3 * ["mV"]),
        ("a (mV),b [mV],c_mV", 3 * ["mV"]),
        ("a (left),b (right),lead_V", 3 * [None]),
    ],
)
def test_units_come_from_their_own_row_or_from_the_names(header, units):
    assert read_recording(write(f"{header}\n{CLEAN}")).units == units


@pytest.mark.parametrize("form", ["%g", "%.3e", "%.18e", "%.17g"])
@pytest.mark.parametrize("scale", [1e-13, 1e-3, 1e4, 1e20])
def test_a_copy_loses_no_digit_and_keeps_unchanged_rows(form, scale):
    values = scale * np.random.default_rng(0).laplace(size=(3000, 3))
    values[::3] = 0
    np.savetxt("data.csv", values, form, ",")
    recording = read_recording("data.csv")
    assert recording.samples.tolist() == np.loadtxt("data.csv", delimiter=",").tolist()
    cleaned = recording.samples * np.where(np.arange(3000) % 5, -1, 1)[:, None]
    recording.write(Path("copy.csv"), cleaned)
    assert np.loadtxt("copy.csv", delimiter=",").tolist() == cleaned.tolist()
    copy, original = (Path(name).read_text().splitlines() for name in ("copy.csv", "data.csv"))
    assert copy[::5] == original[::5]


@pytest.mark.parametrize("form", ["excel", "note on two lines", "footer", "lost samples"])
def test_the_size_of_the_pieces_changes_nothing(form, monkeypatch):
    recording = read_recording(write(FORMS[form][0]))
    recording.write(Path("whole.csv"), recording.samples + 1)
    monkeypatch.setattr(delimited, "CHUNK", 1)
    monkeypatch.setattr(delimited, "BYTES_AT_ONCE", 1)
    recording = read_recording("data.csv")
    recording.write(Path("pieces.csv"), recording.samples + 1)
    assert Path("pieces.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_rows_are_formatted_as_python_formats_them():
    rng = np.random.default_rng(0)
    decimals = np.arange(1, 10)
    values = rng.laplace(size=(300, 9)) * 10.0 ** rng.integers(-6, 13 - decimals, (300, 9))
    values[0], values[1] = 0, 9999.99999999996
    values = np.transpose([column.round(d) for column, d in zip(values.T, decimals, strict=True)])
    expected = [
        ",".join(f"{x:.{d}f}" for x, d in zip(row, decimals, strict=True)) for row in values
    ]
    assert format_rows(values, decimals).decode().splitlines() == expected


def test_a_file_that_changes_before_its_copy_is_written_is_refused():
    recording = read_recording(write(CLEAN))
    write(CLEAN + CLEAN)
    with pytest.raises(InputError, match="changed during the run"):
        recording.write(Path("copy.csv"), recording.samples)


def test_a_doubtful_mark_can_be_named_and_matters_only_in_a_channel():
    path = write("1,234;2;4\n7;5;1\n3;1;3\n")
    assert read_recording(path, decimal="point").samples[0, 0] == 1234
    assert read_recording(path, decimal="comma").samples[0, 0] == 1.234
    assert read_recording(path, exclude=[1]).columns == [2, 3]


def test_an_unknown_column_and_input_past_the_limits_are_refused():
    path = write(FORMS["header"][0])
    with pytest.raises(InputError, match=r"no column 0\. Give 1 to 3, or .*Fp1, Fp2 and Cz"):
        read_recording(path, exclude=[0])
    with Path(path).open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(InputError, match="over the limit of 1 GiB"):
        read_recording(path)
    with pytest.raises(InputError, match="2 rows and 20000 columns, so it looks transposed"):
        read_recording(write(2 * (",".join(20_000 * "7") + "\n")))


@pytest.mark.parametrize("seed", range(60))
def test_any_dialect_reads_the_same_and_a_copy_changes_only_the_channels(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    delimiter, mark, ending = pick(",", ", ", ";", "\t", "  "), pick(".", ","), pick("\n", "\r\n")
    quote = '"' if mark in delimiter else pick("", '"')
    group = pick("", ",") if quote or "," not in delimiter else ""
    encoding, decimals = pick("utf-8", "utf-16", "cp1252"), pick(2, 4)
    values = rng.laplace(scale=pick(1, 2000), size=(40, pick(2, 5))).round(decimals)
    names = [f"µ{index}" for index in range(values.shape[1])]
    extras = {"Time": "10:00:{:02}", "n": "{}", "note": '"a, b; {}"', "gain": "2"}
    extras = {name: form for name, form in extras.items() if pick(True, False)}
    order, title = rng.permutation(len(names) + len(extras)), pick([], ["Bed 7", ""])

    def render(table, places, group):
        marks = str.maketrans(".,", ".," if mark == "." else ",.")
        rows = [[*names, *extras]] + [
            [f"{quote}{f'{value:{group}.{places}f}'.translate(marks)}{quote}" for value in row]
            + [form.format(number) for form in extras.values()]
            for number, row in enumerate(table)
        ]
        lines = [delimiter.join(row[index] for index in order) for row in rows]
        return "".join(line + ending for line in title + lines)

    recording = read_recording(write(render(values, decimals, group), encoding))
    channels = order[order < len(names)]
    assert names_of(recording) == [names[index] for index in channels]
    assert recording.samples.tolist() == values[:, channels].tolist()
    recording.write(Path("copy.csv"), recording.samples / 3)
    assert Path("copy.csv").read_bytes().decode(encoding) == render(values / 3, decimals + 2, "")
