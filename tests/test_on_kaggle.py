"""Finding inputs, and predicting in the commit run and the hidden rerun."""

import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import contents, write_noise

import kagglekit as kk
from kagglekit.recipes.birdclef import saved


@pytest.fixture
def kaggle(tmp_path, monkeypatch):
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
    monkeypatch.setenv("COLAB_RELEASE_TAG", "inherited")
    monkeypatch.setenv("KAGGLEKIT_ROOT", str(tmp_path))
    return tmp_path / "kaggle"


@pytest.fixture
def drive(tmp_path, monkeypatch):
    monkeypatch.setenv("COLAB_RELEASE_TAG", "release")
    monkeypatch.setenv("KAGGLEKIT_ROOT", str(tmp_path))
    (folder := tmp_path / "content/drive/MyDrive/kagglekit").mkdir(parents=True)
    return folder


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("birds", "birds"),
        ("birds", "competitions/birds"),
        ("birds", "datasets/me/birds"),
        ("me/birds", "birds"),
        ("me/birds", "datasets/me/birds"),
        ("me/qwen/transformers/32b/1", "qwen/transformers/32b/1"),
        ("me/qwen/transformers/32b/1", "models/me/qwen/transformers/32b/1"),
    ],
)
def test_an_input_is_found_under_either_layout(kaggle, name, place):
    with pytest.raises(kk.InputError, match="Add Input"):
        kk.kaggle.input(name)
    (kaggle / "input" / place).mkdir(parents=True)
    assert (kk.kaggle.where(), kk.kaggle.input(name)) == ("kaggle", kaggle / "input" / place)
    assert kk.kaggle.output("runs") == kaggle / "working/runs"


def test_two_owners_of_one_slug_are_not_guessed_between(kaggle):
    for owner in ("me", "you"):
        (kaggle / f"input/datasets/{owner}/birds").mkdir(parents=True)
    with pytest.raises(kk.InputError, match="OWNER/birds"):
        kk.kaggle.input("birds")


@pytest.mark.parametrize("form", ["folder", "zip", "zip of a folder"])
def test_colab_reads_from_its_own_disk_and_writes_to_drive(drive, data, form):
    if form == "folder":
        shutil.copytree(data, drive / "birds")
    else:
        inside = (data,) if form == "zip" else (data.parent, data.name)
        shutil.make_archive(drive / "birds", "zip", *inside)
    local = kk.kaggle.input("birds")
    assert "drive" not in local.parts and contents(local) == contents(data)
    (local / "mark").touch()
    assert (kk.kaggle.input("birds") / "mark").exists()
    assert kk.kaggle.output("runs") == drive / "runs"


@pytest.mark.parametrize("zipped", [False, True])
def test_colab_input_follows_changes_on_drive(drive, tmp_path, zipped):
    source = (tmp_path if zipped else drive) / "birds"

    def update(texts):
        for name, text in texts.items():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_text(text)
        if zipped:
            shutil.make_archive(drive / "birds", "zip", source)
        local = kk.kaggle.input("birds")
        assert contents(local) == contents(source)
        return local

    local = update({"train.csv": "wrong", "audio/a.ogg": "a", "old/b.ogg": "b"})
    copied_at = (local / "audio/a.ogg").stat().st_mtime_ns
    shutil.rmtree(source / "old")
    assert update({"train.csv": "right", "audio/c.ogg": "c"}) == local
    assert (local / "audio/a.ogg").stat().st_mtime_ns == copied_at
    assert not (local / "old").exists()


def test_colab_asks_kagglehub_for_what_drive_lacks(drive, monkeypatch):
    hub = SimpleNamespace(competition_download="/c/{}".format, dataset_download="/d/{}".format)
    monkeypatch.setitem(sys.modules, "kagglehub", hub)
    assert [str(kk.kaggle.input(name)) for name in ("a", "me/b")] == ["/c/a", "/d/me/b"]
    (drive / "half.zip").write_bytes(b"PK")
    with pytest.raises(kk.InputError, match="Upload it again"):
        kk.kaggle.input("half")
    assert not list(drive.parents[2].glob("kagglekit-input/*"))


def test_the_commit_run_scores_training_soundscapes(run, own_data, kaggle, monkeypatch):
    expected = kk.predict(run, own_data / "train_soundscapes")
    shutil.rmtree(own_data / "test_soundscapes")
    pd.testing.assert_frame_equal(kk.predict(run, own_data), expected)
    (own_data / "train_soundscapes/H00_20250101_060000.ogg").write_text("broken")
    with pytest.raises(kk.InputError, match="Cannot decode"):
        kk.predict(run, own_data)
    for name, value in (("KAGGLE_IS_COMPETITION_RERUN", "1"), ("KAGGLE_KERNEL_RUN_TYPE", "")):
        with monkeypatch.context() as patch, pytest.raises(kk.InputError, match="no recordings"):
            patch.setenv(name, value)
            kk.predict(run, own_data)
    shutil.rmtree(own_data / "train_soundscapes")
    with pytest.raises(kk.InputError, match="needs a few in train_soundscapes"):
        kk.predict(run, own_data)


def spoil_late(path):
    import soundfile

    path.unlink()
    wave = np.r_[np.zeros(32000 * 100), np.nan].astype(np.float32)
    soundfile.write(path.with_suffix(".wav"), wave, 32000, "FLOAT")


@pytest.mark.parametrize("spoil", [lambda p: p.write_text("?"), lambda p: p.unlink(), spoil_late])
@pytest.mark.parametrize("budget", [None, 60])
def test_in_the_rerun_a_bad_recording_costs_only_its_rows(
    run, own_data, kaggle, tmp_path, spoil, budget
):
    whole = kk.predict(run, own_data)
    spoil(own_data / "test_soundscapes/soundscape_0.ogg")
    table = kk.predict(run, own_data, out=tmp_path / "out.csv", budget=budget)
    kk.kaggle.check(tmp_path / "out.csv", own_data)
    pd.testing.assert_frame_equal(table[4:], whole[4:])
    assert (table.iloc[:4, 1:] == whole.iloc[4:, 1:].median()).all(axis=None)


def test_the_rerun_follows_its_sample_unless_that_is_a_placeholder(run, own_data, kaggle):
    sample = pd.read_csv(own_data / "sample_submission.csv")
    write_noise(own_data / "test_soundscapes/unlisted.wav", 20)
    assert list(kk.predict(run, own_data)["row_id"]) == list(sample["row_id"])
    sample[:3].to_csv(own_data / "sample_submission.csv", index=False)
    (own_data / "test_soundscapes/soundscape_1.ogg").write_text("broken")
    rows = [*sample["row_id"], *(f"unlisted_{end}" for end in (5, 10, 15, 20))]
    assert list(kk.predict(run, own_data)["row_id"]) == rows


def test_an_interactive_session_forgives_nothing(run, own_data, kaggle, monkeypatch):
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    (own_data / "test_soundscapes/soundscape_1.ogg").write_text("broken")
    with pytest.raises(kk.InputError, match="Cannot decode"):
        kk.predict(run, own_data)


def test_a_valid_file_is_there_before_any_model_loads(run, data, kaggle, tmp_path, monkeypatch):
    def killed(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(saved.Model, "engine", killed)
    with pytest.raises(KeyboardInterrupt):
        kk.predict(run, data, out=tmp_path / "out.csv")
    assert kk.kaggle.check(tmp_path / "out.csv", data) is None


@pytest.mark.parametrize("fault", ["weights", "NaN", "decoder"])
def test_no_file_hides_a_broken_model(own_run, own_data, kaggle, tmp_path, monkeypatch, fault):
    if fault == "weights":
        (own_run / "models/model/fold-1/weights.safetensors").write_bytes(b"x")
    elif fault == "NaN":
        engine = saved.Model.engine
        monkeypatch.setattr(saved.Model, "engine", lambda *a: lambda x: engine(*a)(x) * np.nan)
    else:
        for path in (own_data / "test_soundscapes").iterdir():
            path.write_text("broken")
    with pytest.raises(kk.InputError, match=r"training wrote|NaN|None of the 2"):
        kk.predict(own_run, own_data, out=tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


SAMPLE = "id,p,label\n007,0.5,NA b\n8,0.5,NA b\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,p,label\n007,1e-3,NA\n8,0,a\n", None),
        ('\ufeffid,p,label\r\n"007",1,a\r\n8,0,a\r\n', None),
        ("id,p,label\n007,1,a\n", "rows are missing: '8'"),
        ("id,p,label\n7,1,a\n8,0,a\n", "rows are missing: '007'"),
        ("id,p,label\n8,1,a\n007,0,a\n", "rows are not in the sample's order"),
        ("id,p,label\n007,1,a\n8,0,a\n8,0,a\n", "rows repeat: '8'"),
        ("id,label,p\n007,a,1\n8,a,0\n", "columns are not in the sample's order"),
        (",id,p,label\n0,007,1,a\n1,8,0,a\n", "columns are not in the sample: ''"),
        ("id;p;label\n007;1;a\n8;0;a\n", "columns are missing"),
        ("id,p,label\n007,1,a\n8,,a\n", "first '' in row '8', column 'p'"),
        ("id,p,label\n007,inf,a\n8,nan,a\n", "2 values"),
        ("id,p,label\n007,1,a\n8,0\n", "column 'label'"),
        ("id,p,label\n", "no rows"),
        ("", "Cannot read"),
    ],
)
def test_a_submission_is_checked_against_the_sample(tmp_path, text, message):
    (tmp_path / "sample_submission.csv").write_text(SAMPLE)
    (tmp_path / "out.csv").write_text(text, encoding="utf-8", newline="")
    if message is None:
        assert kk.kaggle.check(tmp_path / "out.csv", tmp_path) is None
    else:
        with pytest.raises(kk.InputError, match=message):
            kk.kaggle.check(tmp_path / "out.csv", tmp_path)


@pytest.mark.parametrize("change", [(",", ";"), (",", ", "), ("\n", ",\n"), ("\n8", "\n,,\n8")])
def test_a_sample_that_a_spreadsheet_changed_is_blamed_not_the_submission(tmp_path, change):
    (tmp_path / "sample_submission.csv").write_text(SAMPLE.replace(*change))
    (tmp_path / "out.csv").write_text(SAMPLE)
    with pytest.raises(kk.InputError, match=r"sample_submission\.csv is not as Kaggle wrote it"):
        kk.kaggle.check(tmp_path / "out.csv", tmp_path)
