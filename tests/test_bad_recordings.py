"""Odd and damaged recordings, in the helpers and in every sound recipe."""

import hashlib
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from scipy.io import wavfile
from support import CRNN, EVENTS, ONE_STAGE, SHIPS, write_noise

import kagglekit as kk
from kagglekit.recipes.birdclef import recordings

# Each recipe's data and run among the fixtures, and its tiny settings.
RECIPES = {
    "birdclef": ("data", "run", ONE_STAGE),
    "ship-noise": ("ships", "ship_run", SHIPS),
    "infrasound": ("events", "event_run", EVENTS),
    "sound-events": ("sounds", "sound_run", CRNN),
}
every_recipe = pytest.mark.parametrize("recipe", RECIPES)
REFUSED = ["22 - 12 bit per sample.flac", "empty_2c.wav"]


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path


def hollow(path):
    content = bytearray(path.read_bytes())
    start = len(content) // 2
    content[start : start + 2000] = bytes(2000)
    path.write_bytes(content)
    return path


def patched(path, place, number):
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, place, number)
    path.write_bytes(content)
    return path


def write_data(recipe, folder, paths):
    """A folder that lists `paths`, which are in its train_audio, in the recipe's own way."""
    names, labels = [path.name for path in paths], [("NA", "007")[n % 2] for n in range(len(paths))]
    if recipe == "birdclef":
        name, table = "train.csv", pd.DataFrame({"primary_label": labels, "filename": names})
    else:
        table = pd.DataFrame({"path": [f"train_audio/{x}" for x in names], "label": labels})
        name = "labels.csv"
        if recipe == "sound-events":
            table = table.assign(onset=0, offset=0.5)
    table.to_csv(folder / name, index=False)
    return folder


def listed(error):
    return sorted(re.findall(r"train_audio/(.+?\.\w{3,4})\b[: ]", str(error.value)))


@pytest.mark.parametrize("suffix", ["wav", "aiff", "au", "w64", "rf64", "flac", "ogg", "mp3"])
def test_a_file_cut_short_is_refused(tmp_path, suffix):
    path = write_noise(tmp_path / f"a.{suffix}", 4)
    assert len(kk.audio.load(path)) == 128000
    for read in (kk.audio.load, kk.audio.channels):
        with pytest.raises(kk.InputError, match=rf"a\.{suffix}.*Copy it again"):
            read(cut(shutil.copy(path, tmp_path / f"aa.{suffix}")))


def test_a_hole_in_an_ogg_does_not_shift_what_follows(tmp_path):
    with pytest.raises(kk.InputError, match="s are lost"):
        kk.audio.load(hollow(write_noise(tmp_path / "a.ogg", 6)))


@pytest.mark.parametrize("claimed", [2**32 - 1, 2**31 - 4096, 64000 + 44])
def test_a_wav_from_a_pipe_or_a_recorder_that_miscounts_is_whole(tmp_path, claimed):
    wave = kk.audio.load(path := write_noise(tmp_path / "a.wav", 1))
    np.testing.assert_array_equal(kk.audio.load(patched(path, 40, claimed)), wave)


@pytest.mark.parametrize(("rate", "message"), [(2**30, "samples a second"), (1, "samples to read")])
def test_an_absurd_rate_is_refused_from_the_header(tmp_path, rate, message):
    with pytest.raises(kk.InputError, match=message):
        kk.audio.load(patched(write_noise(tmp_path / "a.wav", 3), 24, rate))


@pytest.mark.parametrize(("rate", "channels"), [(20, 1), (11025, 64), (384000, 2)])
def test_any_rate_and_channel_count(tmp_path, rate, channels):
    path = write_noise(tmp_path / "a.Wav", 1, rate, channels)
    expected = soxr.resample(soundfile.read(path, always_2d=True)[0].mean(1), rate, 32000)
    np.testing.assert_allclose(kk.audio.load(path), expected, atol=1e-5)


def test_one_sample_does_not_vanish(tmp_path):
    soundfile.write(tmp_path / "a.wav", [0.5], 96000)
    assert list(kk.audio.load(tmp_path / "a.wav", 4000)) == [0.5]


def test_links_are_followed_but_not_in_circles(tmp_path):
    for name in ("data/a/x.wav", "data/__MACOSX/a/x.wav", "disk/y.wav", "beside/z.wav"):
        write_noise(tmp_path / name, 0.01)
    for name, target in {"a/up": "..", "out": "..", "b": "../disk", "self": "self"}.items():
        (tmp_path / "data" / name).symlink_to(target)
    (tmp_path / "disk/back").symlink_to("../data")
    assert kk.audio.find(tmp_path / "data") == [
        tmp_path / "data/a/x.wav",
        tmp_path / "data/b/y.wav",
    ]


@every_recipe
def test_missing_empty_and_damaged_files_come_in_one_list(recipe, tmp_path):
    names = ["cut.wav", "empty.flac", "hollow.ogg", "missing.wav", "text.m4a", "a.wav", "b.wav"]
    paths = [tmp_path / "train_audio" / name for name in names]
    for path in (paths[0], paths[2], *paths[5:]):
        write_noise(path, 30, 8000)
    cut(paths[0]), paths[1].touch(), hollow(paths[2]), paths[4].write_text("text")
    folder = write_data(recipe, tmp_path, paths)
    with pytest.raises(kk.InputError, match=r"^5 recordings cannot be used") as error:
        kk.train(recipe, folder, out=tmp_path / "run", **RECIPES[recipe][2])
    assert listed(error) == names[:5] and not (tmp_path / "run").exists()


def test_damage_is_found_before_training_without_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "_SMALL_BYTES", 0)
    paths = [write_noise(tmp_path / f"train_audio/{n}.ogg", 8) for n in range(4)]
    hollow(paths[1])
    with pytest.raises(kk.InputError, match=r"1\.ogg is cut short or damaged"):
        folder = write_data("birdclef", tmp_path, paths)
        kk.train("birdclef", folder, out=tmp_path / "run", cache=False, **ONE_STAGE)
    assert not (tmp_path / "run").exists()


def test_a_long_list_is_written_out_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    paths = [tmp_path / f"train_audio/{n}.wav" for n in range(200)]
    with pytest.raises(kk.InputError, match="200 recordings") as error:
        kk.train("ship-noise", write_data("ship-noise", tmp_path, paths), out=tmp_path / "run")
    lines = Path(str(error.value).rpartition("list is in ")[2]).read_text().splitlines()
    assert sorted(line.split()[0] for line in lines) == sorted(map(str, paths))


def test_every_bad_annotation_file_is_listed(tmp_path):
    for name, text in {"a": "2\t1\tcar", "b": "1\t2", "c": "1\t2\tcar"}.items():
        write_noise(tmp_path / f"{name}.wav", 0.1).with_suffix(".ann").write_text(text)
    with pytest.raises(kk.InputError, match=r"(?s)2 annotation files.*a\.ann.*b\.ann"):
        kk.train("sound-events", tmp_path, out=tmp_path / "run")


@every_recipe
def test_predict_lists_every_bad_file(recipe, request, tmp_path):
    run, folder = request.getfixturevalue(RECIPES[recipe][1]), tmp_path / "train_audio"
    cut(write_noise(folder / "cut.wav", 30, 8000))
    (folder / "text.m4a").write_text("text")
    with pytest.raises(kk.InputError) as error:
        kk.predict(run, folder, backend="torch")
    assert listed(error) == ["cut.wav", "text.m4a"]


def test_an_array_that_claims_terabytes_is_refused(event_run, tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(kk.InputError, match=r"Cannot read .*a\.npy"):
        kk.predict(event_run, tmp_path, array_rate=20)


@pytest.mark.filterwarnings("ignore::scipy.io.wavfile.WavFileWarning")
def test_real_wavs_have_scipys_values(real_data):
    paths = [p for p in real_data.glob("audio-formats/*.wav") if p.name not in REFUSED]
    for path in (path for path in paths if "ulaw" not in path.name):
        rate, stored = wavfile.read(path)
        values = stored.reshape(len(stored), -1).astype(float)
        if stored.dtype.kind != "f":
            full = 2 ** (8 * stored.itemsize - 1)
            values = values / full - (stored.dtype.kind == "u")
        np.testing.assert_allclose(kk.audio.load(path, rate), values.mean(1), atol=1e-6)
    assert len(paths) == 10


def test_real_flacs_have_the_checksum_that_their_encoder_stored(real_data):
    paths = [p for p in real_data.glob("audio-formats/*.flac") if p.name not in REFUSED]
    for path in paths:
        header, values = path.read_bytes()[:42], kk.audio.channels(path)[0]
        bits = (int.from_bytes(header[20:22]) >> 4 & 31) + 1
        samples = (values.T * 2 ** (bits - 1)).astype(f"<i{bits // 8}")
        assert hashlib.md5(samples.tobytes()).digest() == header[26:]
        np.testing.assert_allclose(kk.audio.load(path, None), values.mean(0), atol=1e-6)
    assert len(paths) == 3


@pytest.mark.slow
@every_recipe
def test_real_formats_silence_and_strays_train_and_predict(recipe, real_data, tmp_path):
    folder = shutil.copytree(
        real_data / "audio-formats", tmp_path / "train_audio", copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    soundfile.write(folder / "silent.WAV", np.zeros(80000), 8000)
    soundfile.write(folder / "one.Flac", [0.5], 96000)
    for name in ("._a.wav", ".DS_Store", "Thumbs.db", "desktop.ini"):
        (folder / name).write_bytes(b"\0\xff")
    (folder / "loop").symlink_to(".")
    settings = RECIPES[recipe][2] | {"epochs": 1}
    if recipe == "infrasound":
        settings |= {"n_fft": 16}

    def train():
        data = write_data(recipe, tmp_path, kk.audio.find(folder))
        return kk.train(recipe, data, out=tmp_path / "run", **settings)

    with pytest.raises(kk.InputError) as error:
        train()
    # Infrasound has nothing to say of less than one FFT.
    assert set(REFUSED) <= set(listed(error)) and (
        recipe == "infrasound" or listed(error) == REFUSED
    )
    for name in listed(error):
        (folder / name).unlink()
    run = train()
    table, paths = kk.predict(run, folder, out=tmp_path / "out.csv"), kk.audio.find(folder)
    if recipe == "birdclef":
        assert {row.rpartition("_")[0] for row in table["row_id"]} == {p.stem for p in paths}
    else:
        names = table["path"] if "path" in table else table["file"].cat.categories
        assert list(names) == [path.name for path in paths]
    assert run.classes == ["007", "NA"] and np.isfinite(table.select_dtypes("number")).all(
        axis=None
    )
    assert "<img" in kk.report.write(run).read_text()
