"""Reading and writing `.npy`, WAV, EDF and BDF recordings."""

import re
from pathlib import Path

import edfio
import numpy as np
import pytest
import soundfile
from scipy.io import wavfile

from spreadlab.errors import InputError
from spreadlab.recordings.recording import read_recording

SOUND = np.random.default_rng(0).integers(-100, 100, (64, 3)) / 128


def test_npy():
    np.save("data.npy", np.asfortranarray(SOUND))
    assert read_recording("data.npy").samples.tolist() == SOUND.tolist()
    gap = SOUND.copy()
    gap[1, 1] = np.nan
    for array, message in [
        (gap, "row 2, column 2 has a missing"),
        (SOUND.T, "transposed"),
        (SOUND[:0], "transposed"),
        (SOUND * 1j, "complex128"),
        (SOUND.astype(object), r"not a whole \.npy file of numbers"),
    ]:
        np.save("data.npy", array)
        with pytest.raises(InputError, match=message):
            read_recording("data.npy")
    np.lib.format.open_memmap("data.npy", "w+", np.int8, (2**26 + 1, 2))
    with pytest.raises(InputError, match="over the limit of 134,217,728 values"):
        read_recording("data.npy")


@pytest.mark.parametrize(
    ("dtype", "factor", "saved"), [("f4", 0.5, "f4"), ("i2", 0.5, "i2"), ("i2", 500, "i8")]
)
def test_a_copy_of_an_array_keeps_its_type_unless_that_would_overflow(dtype, factor, saved):
    array = np.c_[np.arange(64), 256 * SOUND].astype(dtype)
    np.save("data.npy", array)
    recording = read_recording("data.npy")
    notices = recording.write(Path("copy.npy"), factor * recording.samples)
    copy = np.load("copy.npy")
    assert (copy.dtype, bool(notices)) == (saved, saved != dtype)
    assert copy.tolist() == (array * [1.0, factor, factor, factor]).tolist()


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_wav_of_any_depth_reads_the_same_and_a_copy_keeps_its_depth(subtype):
    data = (SOUND * 2**31).astype(np.int32) if "PCM" in subtype else SOUND
    soundfile.write("SOUND.WAV", data, 8000, subtype)
    recording = read_recording("SOUND.WAV", exclude=[2])
    assert (recording.rate, recording.samples.tolist()) == (8000, SOUND[:, ::2].tolist())
    assert recording.write(Path("copy.wav"), -recording.samples) == []
    assert soundfile.info("copy.wav").subtype == subtype
    assert soundfile.read("copy.wav")[0].tolist() == (SOUND * [-1, 1, -1]).tolist()


def test_a_copy_that_would_clip_is_in_floating_point():
    soundfile.write("sound.wav", SOUND, 8000, "PCM_16")
    recording = read_recording("sound.wav")
    assert "floating point" in recording.write(Path("copy.wav"), 2 * recording.samples)[0]
    assert soundfile.read("copy.wav")[0].tolist() == (2 * recording.samples).tolist()


def test_a_streamed_wav_is_read_and_one_cut_short_is_refused():
    wavfile.write("sound.wav", 8000, (SOUND * 2**15).astype(np.int16))
    content = Path("sound.wav").read_bytes()
    for size in (b"\xff\xff\xff\xff", b"\x00\xf0\xff\x7f"):
        Path("streamed.wav").write_bytes(content[:4] + size + content[8:40] + size + content[44:])
        assert read_recording("streamed.wav").samples.tolist() == SOUND.tolist()
    for length in (0, 20, 100):
        Path("cut.wav").write_bytes(content[:length])
        with pytest.raises(InputError, match="not a whole"):
            read_recording("cut.wav")


def test_several_wav_files_are_one_recording():
    Path("mics").mkdir()
    with pytest.raises(InputError, match="no WAV files"):
        read_recording("mics")
    for name, track in zip(["mic1", "mic2", "mic10"], SOUND.T, strict=True):
        wavfile.write(f"mics/{name}.wav", 8000, track.astype(np.float32))
    Path("mics/._mic1.wav").write_text("macOS leaves these")
    recording = read_recording("mics")
    assert [channel.name for channel in recording.channels] == ["mic1", "mic2", "mic10"]
    assert recording.samples.tolist() == SOUND.tolist()
    recording.write(Path("copy"), -recording.samples)
    listed = read_recording(["copy/mic10.wav", "copy/mic2.wav"])
    assert listed.samples.tolist() == (-SOUND[:, :0:-1]).tolist()

    namesakes = read_recording(["mics/mic1.wav", "copy/mic1.wav"])
    namesakes.write(Path("both"), namesakes.samples)
    assert read_recording("both").samples.tolist() == namesakes.samples.tolist()

    for rate, length in [(16_000, 64), (8000, 63)]:
        wavfile.write("mics/mic3.wav", rate, SOUND[:length, 0])
        with pytest.raises(InputError, match=f"mic3.wav has {length} samples at {rate} Hz"):
            read_recording("mics")


def save_edf(path, physical_range=(-1, 1)):
    """Three electrodes, a slower signal, a trigger and an annotation, in two data records."""
    is_bdf = path.endswith("bdf")
    file, signal = (edfio.Bdf, edfio.BdfSignal) if is_bdf else (edfio.Edf, edfio.EdfSignal)
    signals = [
        signal(values, 32, label=label, physical_dimension="uV", physical_range=physical_range)
        for label, values in zip(["Fp1", "Fp2", "Cz"], SOUND.T, strict=True)
    ]
    signals.insert(1, signal(SOUND[::4, 0].copy(), 8, label="Resp"))
    signals.append(signal(np.arange(64.0) % 9 // 8, 32, label="Status"))
    annotations = [edfio.EdfAnnotation(0.5, None, "blink")]
    file(signals, patient=edfio.Patient(code="P7"), annotations=annotations).write(path)
    return edfio.read_bdf if is_bdf else edfio.read_edf


@pytest.mark.parametrize("path", ["data.edf", "data.bdf"])
@pytest.mark.parametrize("factor", [0.5, 3])
def test_a_copy_of_an_edf_file_keeps_all_but_the_channels(path, factor):
    read = save_edf(path)
    recording = read_recording(path)
    assert (recording.columns, recording.rate) == ([1, 3, 4], 32)
    notice = "(Resp) as another kind, with no unit at 8 Hz; column 5 (Status) as a marker"
    assert notice in recording.notices[0]
    np.testing.assert_allclose(recording.samples, SOUND, atol=1e-4)

    notices = recording.write(Path(f"copy-{path}"), factor * recording.samples)
    original, copy = read(path), read(f"copy-{path}")
    np.testing.assert_allclose(read_recording(f"copy-{path}").samples, factor * SOUND, atol=2e-4)
    assert (copy.annotations, copy.patient.code) == (original.annotations, "P7")
    for label in ("Resp", "Status"):
        assert copy.get_signal(label).data.tolist() == original.get_signal(label).data.tolist()
    keeps_range = copy.signals[0].physical_range == (-1, 1)
    assert keeps_range == (factor < 1) == (not notices)


def test_an_edf_signal_may_have_a_negative_gain():
    save_edf("data.edf", physical_range=(-7, 7))
    content = Path("data.edf").read_bytes()
    for old, new in [
        (b"-7      ", b"@@@@@@@@"),
        (b"7       ", b"-7      "),
        (8 * b"@", b"7       "),
    ]:
        content = content[:256] + content[256:1792].replace(old, new) + content[1792:]
    Path("data.edf").write_bytes(content)
    recording = read_recording("data.edf")
    np.testing.assert_allclose(recording.samples, -SOUND, atol=1e-3)
    assert recording.write(Path("copy.edf"), recording.samples) == []
    assert Path("copy.edf").read_bytes() == content


def test_faults_of_an_edf_file_are_named():
    save_edf("data.edf")
    with pytest.raises(InputError, match=r"column 1 \(Fp1\) has 32 Hz and column 2 \(Resp\) has 8"):
        read_recording("data.edf", ["Fp1", "Resp"])
    content = Path("data.edf").read_bytes()
    Path("cut.edf").write_bytes(content[:-10])
    recording = read_recording("cut.edf")
    assert len(recording.samples) == 32
    assert "promises 2 data records. Read the 1 whole" in recording.notices[0]
    for damaged in (b"", content[:300], content[:1792], b"a,b\n1,2\n" * 99):
        Path("cut.edf").write_bytes(damaged)
        with pytest.raises(InputError, match="not a whole EDF or BDF file"):
            read_recording("cut.edf")


def test_a_wav_is_judged_by_the_size_of_its_samples():
    soundfile.write("sound.wav", SOUND, 8000, "PCM_16")
    content = Path("sound.wav").read_bytes()
    Path("sound.wav").write_bytes(content[:4] + (0x30000000).to_bytes(4, "little") + content[8:])
    assert read_recording("sound.wav").samples.tolist() == SOUND.tolist()
    for container in ({"format": "RF64"}, {"format": "WAVEX"}, {"endian": "BIG"}):
        soundfile.write("sound.wav", SOUND, 8000, "PCM_16", **container)
        assert read_recording("sound.wav").samples.tolist() == SOUND.tolist()
        Path("cut.wav").write_bytes(Path("sound.wav").read_bytes()[:-6])
        with pytest.raises(InputError, match="not a whole WAV"):
            read_recording("cut.wav")


@pytest.mark.parametrize("path", ["data.edf", "data.bdf"])
def test_an_edf_file_reads_as_in_edfio_whatever_its_name_marks_and_padding(path):
    read = save_edf(path, physical_range=(-1.5, 2.5))
    expected = np.transpose([read(path).signals[index].data for index in (0, 2, 3)]).tolist()
    content = Path(path).read_bytes()
    header, data = content[:1792], content[1792:]
    for changed in (
        content,
        header[:256] + header[256:].replace(b".5 ", b",5 ") + data,
        re.sub(rb" (?= )|(?<= ) ", b"\0", header) + data,
        content + bytes(1000),
    ):
        Path("night.rec").write_bytes(changed)
        recording = read_recording("night.rec")
        assert (recording.samples.tolist(), recording.units) == (expected, 3 * ["uV"])
        cleaned = np.r_[recording.samples[:32], recording.samples[32:] / 2]
        recording.write(Path("copy.rec"), cleaned)
        np.testing.assert_allclose(read_recording("copy.rec").samples, cleaned, atol=4e-5)
        assert Path("copy.rec").read_bytes()[:1900] == changed[:1900]


def test_a_signal_without_a_range_is_not_read_as_counts():
    save_edf("data.edf", physical_range=(-7, 7))
    Path("data.edf").write_bytes(Path("data.edf").read_bytes().replace(b"-7  ", b"n/a ", 1))
    recording = read_recording("data.edf")
    assert recording.columns == [3, 4]
    assert "signal 1 (Fp1) no valid range" in recording.notices[0]
    with pytest.raises(InputError, match="no valid physical and digital range"):
        read_recording("data.edf", [1, 3])


def test_bad_stretches_are_found_in_samples_also_after_a_gap():
    notes = [(0.5, 0.25, "BAD_move"), (1, 1, "blink"), (2.5, 0.5, "bad"), (3, None, "BAD boundary")]
    signals = [edfio.EdfSignal(values.copy(), 16) for values in SOUND.T]
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(*note) for note in notes]).write("data.edf")
    recording = read_recording("data.edf")
    assert (recording.bad_stretches, recording.notices) == ([range(8, 12), range(40, 48)], [])

    content = Path("data.edf").read_bytes().replace(b"EDF+C", b"EDF+D")
    for old, new in [(b"+2\x14", b"+7\x14"), (b"+2.5\x15", b"+7.5\x15"), (b"+3\x14", b"+8\x14")]:
        content = content.replace(old, new)
    Path("data.edf").write_bytes(content)
    recording = read_recording("data.edf")
    assert recording.bad_stretches == [range(8, 12), range(40, 48)]
    assert "has a gap after 2 s" in recording.notices[0]
    recording.write(Path("copy.edf"), recording.samples)
    assert Path("copy.edf").read_bytes() == content


def test_any_damage_to_an_edf_header_is_read_or_refused():
    save_edf("data.edf")
    content, rng, refused = Path("data.edf").read_bytes(), np.random.default_rng(0), 0
    fields = [*range(232, 256, 4), *range(256 + 6 * 96, 256 + 6 * 136, 8), *range(1552, 1600, 8)]
    for start in 3 * fields:
        damage = rng.choice([b"0   ", b"-1  ", b"1e99", b"    ", b"nan ", b"9999", b"0.01"])
        Path("data.edf").write_bytes(content[:start] + damage + content[start + 4 :])
        try:
            assert np.isfinite(read_recording("data.edf").samples).all()
        except InputError:
            refused += 1
    assert 0 < refused < 3 * len(fields)


@pytest.mark.parametrize("name", ["eeg.set", "eeg_raw.fif", "eeg_raw.fif.gz", "EEG.VHDR"])
def test_a_format_of_mne_points_to_the_tutorial(name):
    Path(name).write_bytes(b"MATLAB 5.0\0")
    with pytest.raises(InputError, match=r"SpreadICA\(\)\.fit\(raw\).*Cleaning an EEG"):
        read_recording(name)
