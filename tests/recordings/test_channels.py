"""Only signals of one kind are separated together."""

import json
import re

import edfio
import numpy as np
import pytest

from spreadlab.errors import InputError
from spreadlab.recordings.recording import read_recording

EEG = (128, "uV", 30)


def save(*kinds):
    """Save an EDF file with a signal for each rate, unit and scale."""
    rng = np.random.default_rng(0)
    signals = [
        edfio.EdfSignal(rng.laplace(0, scale, 30 * rate), rate, physical_dimension=unit)
        for rate, unit, scale in kinds
    ]
    edfio.Edf(signals).write("data.edf")
    return "data.edf"


@pytest.mark.parametrize(
    ("kinds", "columns"),
    [
        ([EEG, EEG, (1, "", 9), (1, "", 9), (1, "", 9), (1, "degC", 1)], [1, 2]),
        ([*3 * [(128, "G", 1)], EEG, EEG], [4, 5]),
        ([EEG, (128, "", 30), (128, "uv", 40), (128, "mV", 1)], [1, 3]),
        ([*4 * [EEG], (256, "uV", 500)], [1, 2, 3, 4]),
        ([EEG, (128, "uV", 1e5), EEG], [1, 3]),
        ([(128, "", 1), (128, "", 30), (128, "", 900)], [1, 2, 3]),
    ],
    ids=["slow majority", "accelerometers", "units", "a faster ECG", "scale", "graded gains"],
)
def test_a_clear_choice_is_made_and_the_others_are_named_and_copied(kinds, columns, tmp_path):
    recording = read_recording(save(*kinds))
    assert recording.columns == columns
    assert ("another kind" in str(recording.notices)) == (len(columns) < len(kinds))
    recording.write(tmp_path / "copy.edf", recording.samples / 2)
    pairs = zip(edfio.read_edf("data.edf").signals, edfio.read_edf("copy.edf").signals, strict=True)
    assert [n for n, (a, b) in enumerate(pairs, start=1) if (a.data != b.data).any()] == columns


@pytest.mark.parametrize(
    ("kinds", "groups"),
    [
        (2 * [(50, "G", 1), (50, "deg/s", 9)], [[1, 3], [2, 4]]),
        ([EEG, EEG, EEG, (128, "mV", 1), (128, "mV", 1)], [[1, 2, 3], [4, 5]]),
        ([EEG, EEG, *4 * [(64, "uV", 30)]], [[1, 2], [3, 4, 5, 6]]),
        ([*2 * [(128, "", 30)], *6 * [(128, "", 0.01)]], [[1, 2], [3, 4, 5, 6, 7, 8]]),
        ([EEG, (1, "", 9), (1, "", 9)], [[2, 3]]),
        ([EEG, *9 * [(128, "fT", 200)]], [list(range(2, 11))]),
    ],
    ids=["motion", "EEG and ECG", "two rates", "scale alone", "one electrode", "MEG"],
)
def test_an_unclear_choice_is_refused_with_a_setting_for_each_group(kinds, groups):
    with pytest.raises(InputError, match="several kinds") as refusal:
        read_recording(save(*kinds))
    advised = map(json.loads, re.findall(r"'data\.columns=(\S+)'", str(refusal.value)))
    assert [read_recording("data.edf", columns).columns for columns in advised] == groups


def test_signals_that_are_listed_together_are_separated_together():
    assert read_recording(save(EEG, (128, "G", 0.01)), [1, 2]).units == ["uV", "G"]


def test_placeholders_and_silence_do_not_change_a_signal_s_kind():
    values = np.random.default_rng(0).laplace(scale=1e-5, size=(3000, 3))
    values[::10, 0], values[:2500, 1] = -9999, 0
    np.save("data.npy", values)
    assert read_recording("data.npy").columns == [1, 2, 3]
