"""A cleaned copy is right, or it is refused with advice that works."""

import json
import re
import shlex
import tempfile
from functools import cache
from pathlib import Path

import edfio
import numpy as np
import pytest
from omegaconf import OmegaConf
from scipy.signal import butter, sosfiltfilt

from spreadlab.errors import InputError
from spreadlab.recordings import experiment as file_experiment
from spreadlab.recordings.recording import read_recording
from spreadlab.runs.config import compose

RATE, COUNT = 100, 2000
NAMES = ["Fp1", "Fp2", "C3", "C4"]
TIME = np.arange(COUNT) / RATE
MIXING = np.array([[12, 5, -8, 2], [3, 12, 7, -4], [-5, 2, 9, 11]])
HUM = np.outer(np.sin(2 * np.pi * 21.3 * TIME), [80, 45, -20, 30])  # the strongest, so source 1
DRIFT = 400 * np.sin(np.outer(TIME, [0.21, 0.33, 0.47, 0.6]) + np.arange(4))


@pytest.fixture(autouse=True)
def no_picture(monkeypatch):
    monkeypatch.setattr("spreadlab.recordings.picture.save_sources", lambda *arguments: [])


def brain(seed=0):
    sources = np.random.default_rng(seed).laplace(size=(COUNT, 3))
    return sources @ MIXING + [600, -300, 50, 0]


def save_csv(values, header=NAMES, name="data.csv"):
    np.savetxt(name, values, fmt="%.4f", delimiter=",", header=",".join(header), comments="")
    return f"data.path={name}"


def save_edf(values, annotations=None):
    signals = [
        edfio.EdfSignal(x, RATE, label=name, physical_dimension="uV", physical_range=(-4e3, 4e3))
        for x, name in zip(values.T, NAMES, strict=True)
    ]
    edfio.Edf(signals, annotations=annotations).write("data.edf")
    return "data.path=data.edf"


@cache
def defaults():
    return compose(["experiment=ica_file"])


class Run:
    def __init__(self, *settings):
        cfg = OmegaConf.merge(defaults(), OmegaConf.from_dotlist(settings))
        experiment = file_experiment.FileExperiment(cfg, None)
        self.folder = Path(tempfile.mkdtemp(dir="."))
        outcome = experiment.evaluate(self.folder)
        self.notices, self.tables = " ".join(outcome.notices), outcome.tables
        self.original = experiment.recording.samples
        for path in self.folder.glob("cleaned.*"):
            self.cleaned = read_recording(path, experiment.recording.columns).samples


def clean(*settings):
    return Run("model.remove=[1]", *settings)


def advice_in(message):
    """The settings that a message offers for pasting into the command."""
    return shlex.split(" ".join(re.findall(r"'\w+\.\w+=[^']+'|\b\w+\.\w+=\d+", str(message))))


def assert_is_clean(cleaned, truth):
    assert np.mean(np.square(cleaned - truth)) < 3e-3 * HUM.var()


def settle(values):
    ringing = np.cos(np.outer(np.arange(100), [0.2, 0.3, 0.45, 0.6]) + np.arange(4))
    values[:100] += 3000 * np.exp(-np.arange(100) / 8)[:, None] * ringing
    return np.arange(40)


def pad(values):
    values[1500:] = 0
    return np.arange(1500, COUNT)


def hold(values):
    values[700:760, 2] = values[700, 2]
    return np.arange(700, 760)


def fill_in(values):
    values[::25, 1] = -3999
    return np.arange(0, COUNT, 25)


@pytest.mark.parametrize("drift", [0, 1])
@pytest.mark.parametrize("spoil", [settle, pad, hold, fill_in])
def test_a_bad_stretch_is_named_and_copied_and_the_rest_is_cleaned(spoil, drift):
    truth = brain() + drift * DRIFT
    values = truth + HUM
    bad = spoil(values)
    run = clean(save_edf(values))
    found = [row["sample"] - 1 for row in run.tables["outliers"]]
    assert set(bad) <= set(found)
    assert len(found) < len(bad) + 1.5 * RATE
    assert f"Left samples {bad[0] + 1}" in run.notices
    np.testing.assert_array_equal(run.cleaned[found], run.original[found])
    assert_is_clean(np.delete(run.cleaned, found, axis=0), np.delete(truth, found, axis=0))


def test_stretches_that_the_file_or_the_user_marks_are_left_out_and_copied():
    values, bad = brain() + HUM, np.r_[200:700, 1000:1500]
    values[bad] = values[bad, ::-1]
    notes = [edfio.EdfAnnotation(2, 5, "BAD_lead"), edfio.EdfAnnotation(16, 2, "eyes closed")]
    run = clean(save_edf(values, notes), "data.bad_times=[[10,15]]")
    assert "Left samples 201–700 and 1001–1500 out of the fit" in run.notices.replace(",", "")
    np.testing.assert_array_equal(run.cleaned[bad], run.original[bad])
    assert_is_clean(np.delete(run.cleaned, bad, axis=0), np.delete(brain(), bad, axis=0))


def test_a_blink_goes_with_its_slow_part_and_the_drift_stays():
    times = np.array([1.3, 3.1, 4.2, 7.7, 9.0, 12.4, 13.1, 16.6, 18.2])
    blinks = np.exp(-np.square((TIME[:, None] - times) / 0.1)).sum(axis=1)
    eyes = np.outer(blinks - blinks.mean(), [500, 450, 100, 80])
    run = clean(save_edf(brain() + DRIFT + eyes))
    assert "with its drift" in run.notices
    slow_part = sosfiltfilt(butter(4, 1, fs=RATE, output="sos"), eyes, axis=0)
    assert np.var(run.cleaned - brain() - DRIFT) < slow_part.var() / 2


def test_a_slow_source_is_removed_whole_and_can_be_fitted_as_the_notice_says():
    slow = np.outer(np.sin(2 * np.pi * 3.1 * TIME) + 3 * np.sin(0.4 * np.pi * TIME), HUM[1])
    path = save_edf(brain() + slow)
    run = clean(path)
    assert_is_clean(run.cleaned, brain())
    assert_is_clean(clean(path, *advice_in(run.notices)).cleaned, brain())
    assert advice_in(run.notices) == ["model.highpass=0"]


def test_a_channel_that_dies_is_named_with_the_setting_that_leaves_it_out():
    values = np.c_[brain() + HUM, (brain() + HUM).mean(axis=1)]
    values[800:, 4] = 0
    path = save_csv(values, [*NAMES, "Oz"])
    run = clean(path)
    assert "60% of the samples are stuck or placeholders in column 5 (Oz)" in run.notices
    assert_is_clean(clean(path, *advice_in(run.notices)).cleaned, brain())


def test_a_fit_that_was_cut_short_converges_as_the_notice_says():
    path = save_csv(brain() + HUM)
    notices = Run(path, "model.max_iter=1").notices
    assert "did not converge" in notices
    assert "did not converge" not in Run(path, *advice_in(notices)).notices


@pytest.mark.parametrize("rate", [[], ["data.rate=100"]])
def test_a_removal_that_would_add_a_spike_is_refused_with_the_stretch_to_leave_out(rate):
    """A smooth bump in one channel passes for a blink, and the first fit has no source for it."""
    fitted = f"model.fitted={Run(save_csv(brain() + HUM)).folder}"
    truth = np.vstack([brain(seed) for seed in range(1, 11)])
    values = truth + np.tile(HUM, (10, 1))
    values[:COUNT, 2] += 150 * np.exp(-np.square((TIME - 10.03) / 0.05))
    with pytest.raises(InputError, match=r"a peak .* at line 100\d") as refusal:
        clean(save_csv(values), fitted, *rate)
    run = clean("data.path=data.csv", fitted, *rate, *advice_in(refusal.value))
    assert_is_clean(run.cleaned[:950], truth[:950])
    np.testing.assert_array_equal(run.cleaned[995:1010], run.original[995:1010])


def test_a_removal_that_enlarges_a_channel_is_refused_whatever_the_cause():
    path = save_csv(brain() + HUM)
    saved = Run(path).folder / "separation.json"
    content = json.loads(saved.read_text())
    saved.write_text(json.dumps(content | {"mixing": np.negative(content["mixing"]).tolist()}))
    with pytest.raises(InputError, match=r"make column 1 \(Fp1\) 1.9 times as large"):
        clean(path, f"model.fitted={saved.parent}")


def test_a_reference_channel_that_is_always_flat_stays_as_it_is():
    values = np.insert(brain() + HUM, 2, 0.25, axis=1)
    settings = save_csv(values, [*NAMES, "Oz"]), "data.columns=[1,2,3,4,5]"
    run = clean(*settings, f"model.fitted={Run(*settings).folder}")
    assert_is_clean(run.cleaned, np.insert(brain(), 2, 0.25, axis=1))
    assert set(run.cleaned[:, 2]) == {0.25}


def test_lines_above_the_header_are_skipped_on_request():
    save_csv(brain() + HUM)
    Path("data.csv").write_text("9,9,9,9\n" * 30 + Path("data.csv").read_text())
    assert Run("data.path=data.csv", "data.skip_rows=30").original.shape == (COUNT, 4)


class TestAnotherRecording:
    @staticmethod
    def apply(first, second, *settings):
        fitted = Run(save_csv(*first, name="monday.csv")).folder
        return clean(save_csv(*second), f"model.fitted={fitted}", *settings)

    @pytest.mark.parametrize("change", [[5000, -12_000, 0, 800], DRIFT], ids=["offset", "drift"])
    def test_its_own_offsets_and_drift_are_kept(self, change):
        run = self.apply([brain() + HUM], [brain(1) + HUM + change], "data.rate=100")
        assert_is_clean(run.cleaned, brain(1) + change)

    @pytest.mark.parametrize("strength", [0, 5])
    def test_the_artefact_may_be_absent_or_stronger(self, strength):
        run = self.apply([brain() + HUM], [brain(1) + strength * HUM])
        assert np.var(run.cleaned - brain(1)) < 0.02 * HUM.var()

    @pytest.mark.parametrize(
        ("names", "order", "header", "settings"),
        [
            (NAMES, [3, 2, 1, 0], ["C4", "C3", "FP2", "FP1"], ["data.columns=[1,2,3,4]"]),
            (["F", "T", "C", "T"], [2, 1, 0, 3], ["C", "T", "F", "T"], []),
        ],
    )
    def test_channels_are_matched_by_name(self, names, order, header, settings):
        run = self.apply([brain() + HUM, names], [(brain(1) + HUM)[:, order], header], *settings)
        assert_is_clean(run.cleaned, brain(1))

    def test_a_clock_without_a_name_may_move(self):
        run = self.apply([np.c_[TIME, brain() + HUM], []], [np.c_[brain(1) + HUM, TIME], []])
        assert_is_clean(run.cleaned, brain(1))

    @pytest.mark.parametrize(
        ("change", "cause"),
        [
            (np.diag([1, 0, 1, 1]), r"flat in column 2 \(Fp2\)"),
            (np.eye(4) / 1000, "other units"),
            (np.eye(4)[[1, 0, 2, 3]], "swapped"),
            (np.diag([1, 1, 10, 1]), "another gain"),
        ],
    )
    def test_one_that_the_fit_does_not_suit_is_refused(self, change, cause):
        with pytest.raises(InputError, match=cause):
            self.apply([brain() + HUM], [(brain(1) + HUM) @ change])
