import numpy as np
import pytest


def test_the_program_recovers_the_true_eeg(example, capsys):
    eeg, truth = example["simulate"]()
    cleaned = example["main"]()
    assert (eeg - truth).var(axis=0).sum() > 2 * truth.var(axis=0).sum()
    assert (cleaned - truth).var(axis=0).sum() < 0.1 * truth.var(axis=0).sum()
    assert "Removed sources [1, 2] of 8." in capsys.readouterr().out
    assert example["PICTURE"].stat().st_size > 5000


def test_an_eeg_without_artefacts_is_left_alone(example):
    _, truth = example["simulate"](seed=1)
    rate = example["RATE"]
    cleaned, _, removed = example["clean"](truth[:, :6], rate)  # as many channels as rhythms
    assert not removed.any()
    np.testing.assert_array_equal(cleaned, truth[:, :6])


def test_mne_cleans_the_same_recording_as_well(example):
    mne = pytest.importorskip("mne")
    eeg, truth = example["simulate"]()
    info = mne.create_info(example["CHANNELS"], example["RATE"], "eeg")
    cleaned = example["clean_raw"](mne.io.RawArray(1e-6 * eeg.T, info)).get_data(units="uV").T
    assert (cleaned - truth).var(axis=0).sum() < 0.1 * truth.var(axis=0).sum()
