import numpy as np
import pandas as pd
import pytest

from spreadlab import SpreadICA
from spreadlab.errors import InputError
from spreadlab.ica.scoring import amari_distance

mne = pytest.importorskip("mne")
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

NAMES = ["Fp1", "Fp2", "C3", "C4", "O1", "O2"]
MIXING = 1e-5 * np.random.default_rng(0).normal(size=(6, 6)) * [[1], [5], [1], [0.3], [1], [2]]


@pytest.fixture
def raw():
    """Six electrodes with offsets, between a trigger and an EOG."""
    rng = np.random.default_rng(1)
    eeg = MIXING @ rng.laplace(size=(6, 4000)) + 1e-4 * rng.normal(size=(6, 1))
    info = mne.create_info(["STI", *NAMES, "EOG"], 100, ["stim", *6 * ["eeg"], "eog"])
    data = np.r_[np.zeros((1, 4000)), eeg, 1e-4 * rng.normal(size=(1, 4000))]
    return mne.io.RawArray(data, info, verbose=False).set_montage("biosemi64")


def assert_agrees(fit, ica, raw):
    """MNE must find the same sources and maps, and remove a source as a subtraction would."""
    sources = fit.transform(raw)
    np.testing.assert_allclose(ica.get_sources(raw).get_data().T, sources, atol=1e-5)
    np.testing.assert_allclose(ica.get_components() * ica.pre_whitener_, fit.mixing_, rtol=1e-6)
    expected = raw.get_data()
    picks = [raw.ch_names.index(name) for name in ica.ch_names]
    expected[picks] -= np.outer(fit.mixing_[:, 1], sources[:, 1])
    cleaned = ica.apply(raw.copy(), exclude=[1]).get_data()
    scales = np.abs(expected).max(axis=1, keepdims=True).clip(min=1e-30)
    np.testing.assert_allclose(cleaned / scales, expected / scales, atol=1e-6)


@pytest.mark.parametrize("case", ["full", "average", "projector", "fewer", "two types"])
def test_mne_applies_saves_and_reads_the_same_separation(raw, case):
    if case in ("average", "projector"):
        raw.set_eeg_reference(projection=case == "projector").apply_proj()
    if case == "two types":
        raw.set_channel_types({"O1": "mag", "O2": "mag"}, on_unit_change="ignore")
        raw.apply_function(lambda values: 1e-8 * values, picks="mag")
    components = 4 if case in ("fewer", "two types") else None
    fit = SpreadICA(components, random_state=0).fit(raw)
    ica = fit.to_mne(raw.info)
    assert (ica.ch_names, ica.n_components_) == (NAMES, components or (6 if case == "full" else 5))
    assert_agrees(fit, ica, raw)
    ica.save("spread-ica.fif")
    assert_agrees(fit, mne.preprocessing.read_ica("spread-ica.fif"), raw)


def test_mne_plots_and_scores_the_components(raw):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    fit = SpreadICA(2, random_state=0).fit(raw)
    ica = fit.to_mne(raw.info)
    figure = ica.plot_components(show=False, res=8)
    assert [axis.get_title() for axis in figure.axes] == ["ICA000", "ICA001"]
    pyplot.close(figure)
    raw["EOG"] = 1e-4 * fit.transform(raw)[:, 1]
    assert np.abs(ica.find_bads_eog(raw)[1]).argmax() == 1
    assert "2 ICA components" in repr(ica)


def test_bad_channels_and_stretches_are_left_out(raw):
    raw.crop(tmin=1)  # annotations then count from a time before the first sample
    expected = SpreadICA(random_state=0).fit(np.delete(raw.get_data(NAMES[1:]).T, range(500), 0))
    raw.info["bads"] = ["Fp1"]
    raw[:, :500] = 2 * raw.get_data()[::-1, :500]
    raw.set_annotations(mne.Annotations([0, 20], [5, 5], ["BAD_movement", "task"]))
    fit = SpreadICA(random_state=0).fit(raw)
    assert (fit.channel_names_, fit.n_samples_) == (NAMES[1:], 3400)
    np.testing.assert_allclose(fit.transform(raw), expected.transform(raw), atol=0.1)
    assert_agrees(fit, fit.to_mne(raw.info), raw)


def test_a_raw_that_drifts_is_fitted_above_one_hertz(raw):
    raw[NAMES] = raw.get_data(NAMES) + 2e-3 * np.sin(np.outer(np.arange(1, 7), raw.times) / 9)
    fit = SpreadICA(random_state=0).fit(raw)
    assert fit.highpass_ == 1
    assert amari_distance(fit.components_, MIXING) < 0.01


def test_epochs_are_fitted_one_after_another(raw):
    epochs = mne.make_fixed_length_epochs(raw, 2)
    fit = SpreadICA(random_state=0).fit(epochs)
    assert amari_distance(fit.components_, MIXING) < 0.01
    sources = fit.to_mne(epochs.info).get_sources(epochs).get_data()
    np.testing.assert_allclose(np.hstack(sources).T, fit.transform(raw), atol=1e-6)


def test_a_fit_of_an_array_converts_if_it_matches_the_channels(raw):
    array = raw.get_data(NAMES).T
    fit = SpreadICA(random_state=0).fit(array)
    assert_agrees(fit, fit.to_mne(raw.info), raw)
    with pytest.raises(InputError, match="The fit has 5 channels"):
        SpreadICA(random_state=0).fit(array[:, 1:]).to_mne(raw.info)
    with pytest.raises(InputError, match="fit the Raw or Epochs itself"):
        SpreadICA(3, random_state=0).fit(array).to_mne(raw.info)


@pytest.mark.parametrize("as_frame", [False, True])
def test_channels_in_another_order_are_matched_by_name(raw, as_frame):
    other = raw.copy().pick(NAMES[::-1])
    fitted = pd.DataFrame(other.get_data().T, columns=other.ch_names) if as_frame else other
    fit = SpreadICA(random_state=0).fit(fitted)
    sources, ica = fit.transform(fitted), fit.to_mne(raw.info)
    np.testing.assert_allclose(fit.transform(raw), sources)
    cleaned = ica.apply(raw.copy(), exclude=[1]).get_data(NAMES[::-1])
    expected = other.get_data() - np.outer(fit.mixing_[:, 1], sources[:, 1])
    np.testing.assert_allclose(cleaned, expected, atol=1e-10)


def test_a_gap_of_nan_under_a_bad_annotation_is_left_out(raw):
    raw[NAMES, 100:200] = np.nan
    raw.set_annotations(mne.Annotations([1], [1], ["BAD_ACQ_SKIP"]))
    fit = SpreadICA(random_state=0).fit(raw)
    assert fit.n_samples_ == 3900
    assert amari_distance(fit.components_, MIXING) < 0.01


def test_missing_channels_are_named(raw):
    with pytest.raises(InputError, match="lacks the fitted channels C3"):
        SpreadICA(random_state=0).fit(raw).transform(raw.copy().drop_channels(["C3"]))
    with pytest.raises(InputError, match="no good channel"):
        SpreadICA().fit(raw.pick(["STI", "EOG"]))
