import numpy as np
import pytest
from scipy.io import wavfile

from spreadlab.data.recordings import read_recording
from spreadlab.errors import InputError

VALUES = [[1.5, -2, 3e-3], [0.25, 4, -1], [7, 0.5, 2], [-3, 1, 8.5]]
CLEAN = "1.5,-2,3e-3\n0.25,4,-1\n7,0.5,2\n-3,1,8.5\n"
FORMS = {
    "clean": CLEAN,
    "header": "Fp1,Fp2,Cz\n" + CLEAN,
    "quoted header": '"lead 1, mV","lead 2","3"\n' + CLEAN,
    "numbered header": "0,1,2\n" + CLEAN,
    "savetxt header": "# a b c\n" + CLEAN.replace(",", " "),
    "title": "Recording 7, bed 2\n\na,b,c\n" + CLEAN,
    "semicolons": "a;b;c\n" + CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": "left arm\tright arm\tleg\n" + CLEAN.replace(",", "\t"),
    "spaces": "  " + CLEAN.replace(",", "    ").replace("\n", " \n  "),
    "comma and space": CLEAN.replace(",", ", "),
    "excel": "\ufeffa,b,c\r\n" + CLEAN.replace("\n", "\r\n") + ",,\r\n",
    "byte-order mark": "\ufeff" + CLEAN.rstrip(),
    "old mac": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
}


def write(tmp_path, text):
    (tmp_path / "data.csv").write_bytes(text.encode())
    return tmp_path / "data.csv"


@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it_reads_the_same(tmp_path, form):
    assert read_recording(write(tmp_path, FORMS[form])).samples.tolist() == VALUES


@pytest.mark.parametrize(
    "choice",
    [{"exclude": [1]}, {"exclude": ["time"]}, {"columns": [2, 3, 4]}, {"columns": ["a", "b", 4]}],
)
@pytest.mark.parametrize("stamp", ["0.{}", "2024-05-01 10:00:0{}"])
def test_a_time_column_must_be_left_out_and_can_be(tmp_path, choice, stamp):
    rows = [f"{stamp.format(n)},{row}\n" for n, row in enumerate(CLEAN.splitlines())]
    path = write(tmp_path, "time,a,b,c\n" + "".join(rows))
    assert read_recording(path, **choice).samples.tolist() == VALUES
    with pytest.raises(InputError, match=r"column 1 .*data\.exclude=\[1\]"):
        read_recording(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n\n" + CLEAN.replace("0.5", ""), "line 5, column 2 has a missing value"),
        (CLEAN.replace("1.5,-2", "NaN,NA"), "line 1, column 1 has a missing value"),
        ("a,b,c,d\n" + CLEAN.replace("\n", ",\n"), "line 2, column 4 has a missing value"),
        ("nan,nan,nan\n" + CLEAN, "line 1, column 1 has a missing value"),
        (CLEAN.replace("1.5,-2", "oops,oops"), "line 1, column 1 holds 'oops'"),
        (CLEAN.replace("0.5,", "").replace(",", " "), "line 3 has 2 values, but line 1 has 3"),
        ("1,234;2\n3;5\n2;1\n", "line 1, column 1 holds '1,234'"),
        ("5,7\n2,7\n3,7\n", "column 2 is constant"),
        ("1,5,3,4\n4,2,6,1\n", "2 rows and 4 columns, so it looks transposed"),
        ("1\n5\n2\n", "needs 2 to 512 channels"),
        ("a,b\n", "no rows of numbers"),
        ("", "no rows of numbers"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_recording(write(tmp_path, text))


def test_an_unknown_column_another_encoding_and_a_huge_file_are_refused(tmp_path):
    path = write(tmp_path, FORMS["header"])
    with pytest.raises(InputError, match=r"no column 0\. Give 1 to 3, or .*Fp1, Fp2, Cz"):
        read_recording(path, exclude=[0])
    path.write_text(CLEAN, encoding="utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        read_recording(path)
    with path.open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(InputError, match="over the limit of 256 MiB"):
        read_recording(path)


def test_npy(tmp_path):
    np.save("data.npy", np.asfortranarray(VALUES))
    assert read_recording("data.npy").samples.tolist() == VALUES
    for array, message in [
        (np.where(np.array(VALUES) == 4, np.nan, VALUES), "row 2, column 2 has a missing"),
        (np.array(VALUES).T, "transposed"),
        (np.array(VALUES) * 1j, "complex128"),
        (np.array(VALUES, dtype=object), r"not a whole \.npy file of numbers"),
    ]:
        np.save("data.npy", array)
        with pytest.raises(InputError, match=message):
            read_recording("data.npy")


@pytest.mark.parametrize(
    ("dtype", "scale", "zero"), [("u1", 128, 128), ("i2", 2**15, 0), ("i4", 2**31, 0), ("f4", 1, 0)]
)
def test_wav_of_any_depth_reads_the_same(tmp_path, dtype, scale, zero):
    sound = np.random.RandomState(0).randint(-128, 128, (50, 2)) / 128
    path = tmp_path / "SOUND.WAV"
    wavfile.write(path, 8000, (sound * scale + zero).astype(dtype))
    recording = read_recording(path)
    assert (recording.rate, recording.samples.tolist()) == (8000, sound.tolist())
    for length in (0, 20, 100):
        (tmp_path / "cut.wav").write_bytes(path.read_bytes()[:length])
        with pytest.raises(InputError, match="not a whole"):
            read_recording(tmp_path / "cut.wav")
