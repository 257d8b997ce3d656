import librosa
import numpy as np
import pytest
import soundfile
from support import write_noise

import kagglekit as kk


@pytest.mark.parametrize(
    ("name", "rate", "channels"),
    [("a.wav", 32000, 1), ("a.FLAC", 44100, 2), ("a.ogg", 48000, 1), ("a.wav", 8000, 3)],
)
def test_load_equals_librosa(tmp_path, name, rate, channels):
    path = write_noise(tmp_path / name, 7.3, rate, channels)
    wave, expected = kk.audio.load(path, sample_rate=32000), librosa.load(path, sr=32000)[0]
    assert wave.dtype == np.float32
    np.testing.assert_allclose(wave, expected, atol=1e-5)
    assert kk.audio.duration(path) == pytest.approx(7.3)


def test_offset_and_duration(tmp_path):
    path = write_noise(tmp_path / "a.wav", 3)
    part = kk.audio.load(path, offset=1, duration=0.5)
    np.testing.assert_array_equal(part, kk.audio.load(path)[32000:48000])
    with pytest.raises(kk.InputError, match="no audio after 4 s"):
        kk.audio.load(path, offset=4)


def test_bad_files_are_named(tmp_path):
    (tmp_path / "text.ogg").write_text("not audio")
    write_noise(tmp_path / "empty.wav", 0)
    soundfile.write(tmp_path / "nan.wav", [0.0, np.nan], 32000, "FLOAT")
    for name in ("text.ogg", "empty.wav", "nan.wav", "missing.wav"):
        with pytest.raises(kk.InputError, match=name):
            kk.audio.load(tmp_path / name)


def test_find_skips_stray_files(tmp_path):
    for name in ("b.WAV", "sub/a.ogg", "._b.wav", ".hidden/c.wav", "readme.txt", "d.m4a"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in kk.audio.find(tmp_path)] == ["b.WAV", "d.m4a", "a.ogg"]


def test_real_formats_load_or_are_refused_by_name(real_data):
    refused = []
    for path in kk.audio.find(real_data / "audio-formats"):
        try:
            wave = kk.audio.load(path)
        except kk.InputError as error:
            assert path.name in str(error)
            refused.append(path.name)
        else:
            assert len(wave) == pytest.approx(kk.audio.duration(path) * 32000, abs=1)
    assert refused == ["22 - 12 bit per sample.flac", "empty_2c.wav"]
