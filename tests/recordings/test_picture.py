import numpy as np
import pytest
from scipy.signal import welch

from spreadlab.recordings import picture as source_picture
from spreadlab.recordings.formats import Column
from spreadlab.recordings.picture import SourceSummary, draw_sources, label_channels, save_sources


def summary(number, trace, is_removed=False):
    weights = np.array([0.1, -0.6, 0.4])
    return SourceSummary(number, trace, weights, -1.5, False, is_removed)


@pytest.mark.parametrize("rate", [250, 2000])
def test_a_row_names_the_hum_and_its_channels(rate):
    trace = np.sin(np.arange(16 * rate) * 2 * np.pi * 50 / rate)
    trace += np.random.default_rng(0).normal(scale=0.01, size=len(trace))
    figure = draw_sources([summary(3, trace, is_removed=True)], ["Fp1", "Fp2", "Cz"], rate)
    texts = [text.get_text() for axis in figure.axes for text in axis.texts]
    assert texts[:2] == ["3", "17.7% of variance\nkurtosis -1.5\nremoved"]
    assert texts[2].startswith("peak at 50")
    assert texts[3] == "most in Fp2, Cz"
    assert figure.axes[0].get_xlim() == (0, 16)


def test_the_spectrum_is_welchs():
    trace = np.random.default_rng(0).normal(size=4096).cumsum()
    [line] = draw_sources([summary(1, trace)], ["Fp1", "Fp2", "Cz"], 250).axes[2].lines
    frequencies, power = welch(trace, 250, nperseg=256)
    np.testing.assert_allclose(line.get_xdata(), frequencies)
    assert np.corrcoef(line.get_ydata()[1:-1], np.log(power[1:-1]))[0, 1] > 0.999999


def test_every_source_is_drawn_however_short_or_flat(monkeypatch, tmp_path):
    monkeypatch.setattr(source_picture, "SOURCES_IN_A_PICTURE", 1)
    sources = [summary(1, np.array([1.0, -1.0])), summary(2, np.zeros(3))]
    channels = [Column(number, np.zeros(3)) for number in (1, 2, 3)]
    paths = save_sources(tmp_path, sources, channels, None)
    assert [path.name for path in paths if path.exists()] == ["sources.png", "sources_2.png"]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["EEG Fp1", "EEG Fp2"], ["Fp1", "Fp2"]),
        (["EXG Channel 0", "EXG Channel 1"], ["Channel 0", "Channel 1"]),
        (["", "通道"], ["1", "2"]),
        (["Accelerometer_X", "µ"], ["Accel…eter_X", "µ"]),
    ],
)
def test_labels_are_short_and_can_be_drawn(names, labels):
    channels = [Column(number, np.zeros(3), name) for number, name in enumerate(names, start=1)]
    assert label_channels(channels) == labels
