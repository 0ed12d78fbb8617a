import numpy as np
import pytest
from scipy.io import wavfile

from spreadlab.errors import InputError
from spreadlab.ica import make_problem
from spreadlab.runs.config import compose
from spreadlab.runs.train import train

OBSERVATIONS, MIXING = make_problem(5, 2, 4000, gamma=0, seed=0)


def separate(*overrides):
    return train(compose(["experiment=ica_file", *overrides]))


def read_table(path):
    assert path.read_text().startswith("source_1,source_2\n")
    return np.loadtxt(path, delimiter=",", skiprows=1)


def test_the_tables_rebuild_the_recording_and_nothing_is_uploaded():
    np.savetxt("data.txt", np.c_[np.arange(4000), OBSERVATIONS])
    run = separate("data.path=data.txt", "data.exclude=[1]", "model.components=2")
    mixing, sources = (read_table(run.folder / name) for name in ("mixing.csv", "sources.csv"))
    np.testing.assert_allclose(sources @ mixing.T, OBSERVATIONS - OBSERVATIONS.mean(0), atol=1e-6)
    np.testing.assert_allclose(np.abs(mixing), 1, atol=0.08)
    assert run.record["provenance"]["data"]["columns"] == [2, 3, 4, 5, 6]
    assert (run.folder / "sources.png").exists()
    assert not list(run.folder.glob("*wa[vn]*"))


def test_a_wav_file_gives_wav_sources():
    wavfile.write("room.wav", 16_000, (OBSERVATIONS * 2000).astype(np.int16))
    run = separate("data.path=room.wav", "model.components=2")
    for number, source in enumerate(read_table(run.folder / "sources.csv").T, start=1):
        rate, sound = wavfile.read(run.folder / f"source_{number}.wav")
        assert rate == 16_000
        assert np.corrcoef(sound, source)[0, 1] > 0.9999


def test_refusals_leave_nothing_behind_and_an_edited_file_is_not_the_same_run(tmp_path):
    np.save("data.npy", OBSERVATIONS)
    with pytest.raises(InputError, match=r"data\.path=FILE"):
        separate()
    with pytest.raises(InputError, match="have rank 2"):
        separate("data.path=data.npy", "model.components=3")
    assert not (tmp_path / "runs").exists()
    separate("data.path=data.npy")
    np.save("data.npy", OBSERVATIONS[:-1])
    with pytest.raises(InputError, match="fingerprint of the data"):
        separate("data.path=data.npy")
