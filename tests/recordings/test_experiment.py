import csv
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import edfio
import numpy as np
import pytest
from omegaconf import OmegaConf
from scipy.io import wavfile

from spreadlab.errors import InputError
from spreadlab.files import digest
from spreadlab.ica import make_problem
from spreadlab.ica.estimator import SpreadICA
from spreadlab.recordings.experiment import FileExperiment
from spreadlab.runs.config import compose
from spreadlab.runs.train import FinishedRun, train

FILES = Path(__file__).parent / "files"
OBSERVATIONS, MIXING = make_problem(5, 2, 4000, gamma=0, seed=0)

RNG = np.random.default_rng(0)
HUM = np.outer(np.sin(np.arange(2000) * 2 * np.pi * 50.1 / 250), [9, -4, 6])
BRAIN = RNG.laplace(size=(2000, 2)) @ [[10, 5, -8], [3, 12, 7]] + [100, -50, 0]


@pytest.fixture(autouse=True)
def no_picture(request, monkeypatch):
    """Drawing takes most of a small run's time."""
    if "picture" not in request.node.name:
        monkeypatch.setattr("spreadlab.recordings.picture.save_sources", lambda *arguments: [])


def separate(*overrides):
    return train(compose(["experiment=ica_file", *overrides]))


@cache
def defaults():
    return compose(["experiment=ica_file"])


def build(*overrides):
    """The experiment alone, which saves composing its configuration three more times."""
    return FileExperiment(OmegaConf.merge(defaults(), OmegaConf.from_dotlist(overrides)), None)


def evaluate(*overrides):
    folder = Path(tempfile.mkdtemp(dir="."))
    outcome = build(*overrides).evaluate(folder)
    return FinishedRun(folder, {"notices": outcome.notices, "metrics": outcome.metrics})


def read_table(path):
    assert path.read_text().startswith("source_1,source_2")
    return np.loadtxt(path, delimiter=",", skiprows=1)


def save_csv(path, values, header="Time,Fp1,Fp2,Cz"):
    table = np.c_[np.arange(len(values)) / 250, values]
    np.savetxt(path, table, fmt="%.3f", delimiter=",", header=header, comments="")


def find_hum(run):
    """Its number. A sine has a kurtosis of −1.5."""
    return min((1, 2, 3), key=lambda number: run.record["metrics"][f"source_{number}_kurtosis"])


def assert_has_no_hum(cleaned, brain=BRAIN):
    assert np.var(cleaned - brain) < 5e-3 * HUM.var()
    np.testing.assert_allclose(cleaned.mean(axis=0), brain.mean(axis=0), atol=0.1)


def test_the_tables_rebuild_the_recording_and_the_picture_stays_private():
    np.savetxt("data.txt", np.c_[np.arange(4000), OBSERVATIONS])
    run = separate("data.path=data.txt", "data.exclude=[1]", "model.components=2")
    mixing, sources = (read_table(run.folder / name) for name in ("mixing.csv", "sources.csv"))
    np.testing.assert_allclose(sources @ mixing.T, OBSERVATIONS - OBSERVATIONS.mean(0), atol=1e-6)
    np.testing.assert_allclose(np.abs(mixing), 1, atol=0.08)
    table = np.loadtxt(run.folder / "unmixing.csv", delimiter=",", skiprows=1)
    assert table[:, 0].tolist() == run.record["provenance"]["data"]["columns"] == [2, 3, 4, 5, 6]
    np.testing.assert_allclose((OBSERVATIONS - table[:, 1]) @ table[:, 2:], sources, atol=1e-6)
    assert (run.folder / "sources.png").exists()
    assert run.record["pictures"] == []
    assert not list(run.folder.glob("*wa[vn]*"))


@pytest.mark.parametrize(
    ("name", "notice"),
    [("numeric_header.csv", "row 1"), ("counter.csv", "column 1"), ("one_glitch.csv", "line 302")],
)
def test_a_fault_in_a_file_does_not_steer_the_fit_and_is_named(name, notice):
    run = evaluate(f"data.path={FILES / name}")
    truth = np.loadtxt(FILES / "true_sources.csv", delimiter=",", skiprows=1)
    found = read_table(run.folder / "sources.csv")[:300]
    assert np.abs(np.corrcoef(truth.T, found.T)[:3, 3:]).max(axis=1).min() > 0.95
    clean = np.loadtxt(FILES / "clean.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(found, SpreadICA(random_state=0).fit_transform(clean), atol=1e-3)
    assert notice in run.record["notices"][0]


@pytest.mark.parametrize(
    ("name", "count"),
    [("derived_leads.csv", 2), ("average_reference.csv", 3), ("counter_and_clock.txt", 3)],
)
def test_the_number_of_sources_follows_from_the_file(name, count):
    run = evaluate(f"data.path={FILES / name}")
    assert read_table(run.folder / "sources.csv").shape[1] == count


def test_findings_are_recorded_by_their_line_in_the_file():
    values = np.c_[RNG.normal(size=(2000, 2)), RNG.laplace(size=2000)] @ RNG.normal(size=(3, 3))
    values += 1000
    values[[0, 700]], values[5] = 0, np.nan
    save_csv("data.csv", values, header="A title\n\nTime,a,b,c")
    record = separate("data.path=data.csv").record
    assert record["tables"]["outliers"] == [{"line": 4}, {"line": 704}]
    first, second = (row["source"] for row in record["tables"]["gaussian_sources"])
    notices = " ".join(record["notices"])
    assert "Skipped line 9," in notices
    assert "Left lines 4 and 704 out of the fit" in notices
    assert f"Sources {first} and {second} are too near Gaussian" in notices
    assert abs(record["metrics"][f"source_{first}_kurtosis"]) < 0.5
    assert separate("data.path=data.csv").record == record


def test_the_source_that_was_shown_is_the_one_removed(monkeypatch):
    save_csv("data.csv", BRAIN + HUM)
    original = Path("data.csv").read_text()
    shown = separate("data.path=data.csv")
    monkeypatch.delattr(SpreadICA, "fit")  # a second fit could number the sources differently
    run = separate("data.path=data.csv", f"model.remove=[{find_hum(shown)}]", "run_dir=out/clean")
    assert_has_no_hum(np.loadtxt("out/clean/cleaned.csv", delimiter=",", skiprows=1)[:, 1:])
    cleaned = (run.folder / "cleaned.csv").read_text().splitlines()
    assert cleaned[0] == "Time,Fp1,Fp2,Cz"
    assert [x.split(",")[0] for x in cleaned] == [x.split(",")[0] for x in original.splitlines()]
    assert Path("data.csv").read_text() == original
    assert "afresh" not in str(run.record["notices"])

    # As a run that was made before separations were saved.
    shutil.rmtree("out")
    (shown.folder / "separation.json").unlink()
    fingerprint = shown.record["provenance"]["data"]["fingerprint"]
    (shown.folder / "fingerprints.json").write_text(json.dumps({"data": fingerprint}))
    assert separate("data.path=data.csv", f"run_dir={shown.folder}").record == shown.record
    with pytest.raises(InputError, match="may number the sources differently"):
        build("data.path=data.csv", "model.remove=[1]")


def test_what_no_source_explains_stays_in_the_cleaned_file():
    np.save("data.npy", BRAIN + HUM)
    settings = "model.components=2", "model.remove=[2]", "model.max_iter=1", "model.tol=1e-12"
    run = evaluate("data.path=data.npy", *settings)
    mixing, sources = (read_table(run.folder / name) for name in ("mixing.csv", "sources.csv"))
    expected = BRAIN + HUM - np.outer(sources[:, 1], mixing[:, 1])
    np.testing.assert_allclose(np.load(run.folder / "cleaned.npy"), expected, atol=1e-5)
    assert "numbered afresh" in run.record["notices"][0]
    assert "did not converge" in str(run.record["notices"])


def test_a_fit_cleans_another_file_whose_channels_are_in_another_order():
    def save_edf(path, values, labels, unit="uV"):
        signals = zip(values.T, labels, strict=True)
        edfio.Edf(
            [edfio.EdfSignal(x, 250, label=name, physical_dimension=unit) for x, name in signals]
        ).write(path)

    save_edf("first.edf", BRAIN + HUM, ["Fp1", "Fp2", "Cz"])
    fit = evaluate("data.path=first.edf")
    clean = [f"model.fitted={fit.folder}", f"model.remove=[{find_hum(fit)}]"]
    brain = BRAIN[::-1]
    save_edf("second.edf", np.c_[brain + HUM, BRAIN[:, 0]][:, ::-1], ["ECG", "Cz", "FP2", "FP1"])
    run = separate("data.path=second.edf", *clean)
    signals = edfio.read_edf(run.folder / "cleaned.edf").signals
    assert_has_no_hum(np.transpose([signal.data for signal in signals[:0:-1]]), brain)
    assert signals[0].data.tolist() == edfio.read_edf("second.edf").signals[0].data.tolist()

    np.save("unnamed.npy", brain + HUM)
    assert_has_no_hum(
        np.load(evaluate("data.path=unnamed.npy", *clean).folder / "cleaned.npy"), brain
    )

    save_edf("renamed.edf", brain, ["Fp1", "Fp2", "Pz"])
    save_edf("millivolts.edf", brain, ["Fp1", "Fp2", "Cz"], "mV")
    for overrides, message in [
        (["data.path=renamed.edf"], "lacks the channel Cz"),
        (
            ["data.path=renamed.edf", "data.columns=[1,2]"],
            "has 3 channels, but renamed.edf gives 2",
        ),
        (["data.path=millivolts.edf"], "is in mV, but model.fitted has it in uV"),
        (["data.path=second.edf", "model.components=2"], "model.fitted has 3 sources"),
    ]:
        with pytest.raises(InputError, match=message):
            build(*overrides, *clean)

    saved = fit.folder / "separation.json"
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"mean": [0, 0, 0]}))
    with pytest.raises(InputError, match="fingerprint of the fitted run"):
        separate("data.path=second.edf", *clean)
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"mean": [0]}))
    with pytest.raises(InputError, match="is damaged"):
        build("data.path=second.edf", *clean)


def test_wav_files_give_wav_sources_and_cleaned_wav_files():
    run = evaluate(f"data.path={FILES / 'mics'}", "model.remove=[1]")
    sources = read_table(run.folder / "sources.csv")
    for number, source in enumerate(sources.T, start=1):
        rate, sound = wavfile.read(run.folder / f"source_{number}.wav")
        assert (rate, sound.dtype) == (8000, np.int16)
        assert np.corrcoef(sound, source)[0, 1] > 0.9999
        _, cleaned = wavfile.read(run.folder / "cleaned" / f"mic{number}.wav")
        assert abs(np.corrcoef(cleaned, sources[:, 1])[0, 1]) > 0.9999


def test_names_stay_text_in_the_table_and_the_picture():
    save_csv("data.csv", BRAIN + HUM, header='t,$\\no{$,"=1+1, ""x""",通道\x1b[2J')
    run = evaluate("data.path=data.csv")
    with (run.folder / "unmixing.csv").open(encoding="utf-8") as file:
        names = [row[0] for row in csv.reader(file)]
    assert names == ["channel", "$\\no{$", '\'=1+1, "x"', "通道 [2J"]
    assert (run.folder / "sources.png").exists()


def test_refusals_come_before_the_run_begins(tmp_path):
    np.save("data.npy", OBSERVATIONS)
    Path("out").mkdir()
    np.save("out/cleaned.npy", OBSERVATIONS)
    for overrides, message in [
        ([], r"data\.path=FILE"),
        (["data.path=data.npy", "model.components=3"], "rank 2"),
        (["data.path=data.npy", "model.remove=[3]"], "no more than 2 sources"),
        (["data.path=data.npy", "model.remove=[0]"], "model.remove is 0"),
        (["data.path=data.npy", "model.fitted=out"], "out has no separation.json"),
        (["data.path=data.npy", "model.highpass=1"], "set data.rate"),
        (["data.path=data.npy", "data.bad_times=[[0,1]]"], "set data.rate"),
        (["data.path=data.npy", "data.rate=100", "model.highpass=50"], "below 50 Hz"),
        (["data.path=data.npy", "data.rate=100", "model.highpass=-1"], "at least 0"),
        (["data.path=data.npy", "data.rate=100", "data.bad_times=[0,1]"], "Give pairs"),
        (["data.path=data.npy", "data.rate=100", "data.bad_times=[[2,1]]"], "Give pairs"),
        (["data.path=data.npy", "data.rate=100", "data.bad_times=[[41,42]]"], "40 seconds"),
        (["data.path=data.npy", "data.rate=100", "data.bad_times=[[0,99]]"], "Only 0 of"),
        (["data.path=out/cleaned.npy", "model.remove=[1]", "run_dir=out"], "could overwrite"),
    ]:
        with pytest.raises(InputError, match=message):
            build(*overrides)
    with pytest.raises(InputError, match="no more than 2 sources"):
        separate("data.path=data.npy", "model.remove=[1,4]")
    assert not (tmp_path / "runs").exists()
    assert [path.name for path in Path("out").iterdir()] == ["cleaned.npy"]


def test_an_edited_file_is_not_the_same_run():
    save_csv("data.csv", BRAIN + HUM)
    separate("data.path=data.csv", "model.remove=[1]")
    save_csv("data.csv", BRAIN + HUM, header="Seconds,Fp1,Fp2,Cz")
    with pytest.raises(InputError, match="fingerprint of the file"):
        separate("data.path=data.csv", "model.remove=[1]")
    save_csv("data.csv", BRAIN - HUM)
    with pytest.raises(InputError, match="fingerprint of the data"):
        separate("data.path=data.csv", "model.remove=[1]")


def test_a_run_of_the_last_release_opens_and_its_separation_cleans_as_it_did(monkeypatch):
    shutil.copytree(FILES.with_name("stored_d37e33f"), ".", dirs_exist_ok=True)
    settings = "data.path=monday.csv", "model.remove=[3]"
    stored = json.loads(Path("run/result.json").read_text())
    assert separate(*settings, "run_dir=run").record == stored
    again = evaluate(*settings, "model.fitted=run/separation.json").folder
    then, now = (
        np.loadtxt(folder / "cleaned.csv", delimiter=",", skiprows=1)
        for folder in (Path("run"), again)
    )
    np.testing.assert_allclose(np.delete(now, 60, 0), np.delete(then, 60, 0), atol=2e-5)
    saved = json.loads(Path("run/separation.json").read_text())
    assert build(*settings, "model.fitted=run").fingerprints()["fitted run"] == digest(saved)

    # The numbers in its picture still hold.
    monkeypatch.delattr(SpreadICA, "fit")
    assert build(*settings, "run_dir=beside").separation.unmixing.tolist() == saved["unmixing"]
