import os
import shutil
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import soundfile
from support import ONE_STAGE, contents, write_noise

import kagglekit as kk
from kagglekit import audio
from kagglekit.recipes.birdclef import recordings
from kagglekit.recipes.birdclef.recordings import Recordings


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KAGGLEKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("level", [1e-3, 1.0, 30.0])
def test_a_crop_is_the_decoded_sound_at_any_level(tmp_path, level):
    wave = np.random.default_rng(0).normal(0, level, (100_000, 2))
    soundfile.write(path := tmp_path / "a.wav", wave, 44100, "FLOAT")
    exact, got = audio.load(path)[5000:50000], Recordings([path]).crop(0, 5000, 45000)
    assert 20 * np.log10(np.linalg.norm(got - exact) / np.linalg.norm(exact)) < -72


def test_a_file_is_decoded_once_and_again_when_it_changes(tmp_path, cache, monkeypatch):
    first = Recordings([path := write_noise(tmp_path / "a.wav", 2)]).crop(0, 0, 99)
    with monkeypatch.context() as patch:
        recordings.check([moved := shutil.copy(path, tmp_path / "moved.wav")])
        patch.setattr(audio, "stream", None)
        np.testing.assert_array_equal(Recordings([moved]).crop(0, 0, 99), first)
    before = path.stat()
    soundfile.write(path, -soundfile.read(path)[0], 32000)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_allclose(Recordings([path]).crop(0, 0, 99), -first, atol=1e-4)


def test_no_file_stays_mapped(tmp_path, cache):
    clips = Recordings([write_noise(tmp_path / f"{n}.wav", 1) for n in range(3)])

    def mapped():
        return sum(str(cache) in each.path for each in psutil.Process().memory_maps())

    crops = [clips.crop(n, 0, 999) for n in range(3)]
    assert mapped() == 3
    del crops
    assert mapped() == 0


def test_a_cache_that_would_not_fit_is_refused_before_anything_is_written(
    data, tmp_path, cache, monkeypatch
):
    monkeypatch.setattr(recordings, "_SMALL_BYTES", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(kk.InputError, match=r"GB is free.*cache=false"):
        kk.train("birdclef", data, out=tmp_path / "run", cache=True, **ONE_STAGE)
    assert contents(tmp_path) == {}
    assert kk.train("birdclef", data, out=tmp_path / "run", cache=False, **ONE_STAGE).finished
    assert not list(cache.rglob("*.f16"))


def test_damage_in_the_middle_of_files_is_listed_and_leaves_no_entry(tmp_path, cache):
    for name, value in (("nan", np.nan), ("huge", 1e9), ("fine", 0.5)):
        soundfile.write(tmp_path / f"{name}.wav", np.r_[value, np.zeros(99999)], 32000, "FLOAT")
    with pytest.raises(kk.InputError, match=r"(?s)2 recordings.*huge.wav.*nan.wav"):
        Recordings(audio.find(tmp_path))
    assert len(contents(cache)) == 1
