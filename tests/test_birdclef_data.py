import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from support import TINY, UNTRAINED, write_noise

import kagglekit as kk
from kagglekit.recipes import birdclef
from kagglekit.recipes.birdclef import labelled, recordings, speech, submission
from kagglekit.recipes.birdclef.batches import Batches
from kagglekit.recipes.birdclef.examples import prepare
from kagglekit.recipes.birdclef.rows import Rows


def edit_table(folder, **columns):
    table = pd.read_csv(folder / "train.csv", dtype=str).assign(**columns)
    table.to_csv(folder / "train.csv", index=False)
    return table


def examples_of(folder, **changes):
    return prepare(birdclef.load(folder), birdclef.preset(**TINY | changes, soundscape_noise=True))


def test_2024_layout(own_data, data):
    table = pd.read_csv(own_data / "train.csv", dtype=str).drop(columns="collection")
    table.to_csv(own_data / "train_metadata.csv", index=False)
    (own_data / "train.csv").unlink()
    (own_data / "train_soundscapes").rename(own_data / "unlabeled_soundscapes")
    old, new = birdclef.load(own_data), birdclef.load(data)
    pd.testing.assert_frame_equal(old.clips.drop(columns="path"), new.clips.drop(columns="path"))
    assert (old.classes, len(old.unlabelled)) == (new.classes, 3)


def test_2026_layout(own_data):
    edit_table(own_data, secondary_labels=["[]"] * 23 + ["['lowhoo', 'other']"])
    sample = pd.read_csv(own_data / "sample_submission.csv").assign(noclip=0.1)
    sample.to_csv(own_data / "sample_submission.csv", index=False)
    row = "H00_20250101_060000.ogg,00:00:05,00:00:10,1139490;noclip\n"
    labels = own_data / "train_soundscapes_labels.csv"
    labels.write_text("filename,start,end,primary_label\n" + row * 2)
    loaded = birdclef.load(own_data)
    assert list(loaded.soundscape_labels.index) == ["H00_20250101_060000_10"]
    assert list(loaded.soundscape_labels.iloc[0]) == [1, 0, 0, 0, 0, 0, 1]
    assert [path.name[:3] for path in loaded.unlabelled] == ["H01", "H02"]
    assert list(examples_of(own_data, secondary_weight=0.5).targets[-1]) == [0, 0, 0.5, 0, 0, 1, 0]


def test_real_tables(real_data, tmp_path):
    source = real_data / "birdclef-files"
    shutil.copy(source / "2025/train_three_columns.csv", tmp_path / "train.csv")
    shutil.copy(source / "2025/sample_submission.csv", tmp_path)
    loaded = birdclef.load(tmp_path)
    assert (len(loaded.clips), len(loaded.classes)) == (28542, 206)
    assert set(loaded.clips["primary_label"]) == set(loaded.classes)
    assert set(loaded.clips["collection"]) == {"CSA", "XC", "iNat"}
    shutil.copytree(source / "2026", later := tmp_path / "2026", copy_function=shutil.copyfile)
    later.chmod(0o755)
    shutil.copy(tmp_path / "train.csv", later)
    assert birdclef.load(later).soundscape_labels.shape == (739, 234)


def test_extra_classes_are_earlier_years_rare_ones(data, tmp_path):
    labels = ["rare"] * 2 + ["common"] * 3 + ["lowhoo"]
    names = [f"{label}/XC9{number}.wav" for number, label in enumerate(labels)]
    for name in names:
        write_noise(tmp_path / "train_audio" / name, 1)
    table = pd.DataFrame({"primary_label": labels, "filename": names})
    table.to_csv(tmp_path / "train_metadata.csv")
    examples = examples_of(data, extra_data=[tmp_path, tmp_path], extra_below=3)
    assert (examples.extra, examples.targets.shape) == (["rare"], (26, 7))


def test_authors_and_copies_stay_in_one_fold(own_data):
    table = edit_table(own_data, author=["Ana", "Bo", "Unknown", "Unknown"] * 6)
    first, second = (own_data / "train_audio" / table["filename"][row] for row in (2, 3))
    shutil.copy(first, second)
    fold = examples_of(own_data).table["fold"].to_numpy()
    assert np.ptp(fold[0::4]) == np.ptp(fold[1::4]) == 0 and fold[2] == fold[3]
    assert set(fold[table["author"] == "Unknown"]) == {0, 1}


def test_one_recording_under_two_species_stays_in_one_fold(own_data):
    table = pd.read_csv(own_data / "train.csv", dtype=str)
    names = [f"{label}/XC{n % 12}.wav" for n, label in enumerate(table["primary_label"])]
    for number, name in enumerate(names):
        write_noise(own_data / "train_audio" / name, 1 + number / 100)
    edit_table(own_data, filename=names)
    folds = list(examples_of(own_data, folds=4).table["fold"])
    assert folds[:12] == folds[12:] and len(set(folds)) == 4


@pytest.mark.parametrize(("authors", "folds"), [(["A"], 4), (["A", "B"], 2)])
def test_few_authors_give_as_many_folds_as_are_honest(own_data, authors, folds):
    edit_table(own_data, author=authors * (24 // len(authors)))
    assert set(examples_of(own_data, folds=4).table["fold"]) == set(range(folds))


def test_every_unusable_recording_is_listed(own_data):
    paths = list(birdclef.load(own_data).clips["path"][:3])
    paths[0].unlink()
    paths[1].write_bytes(b"")
    paths[2].write_bytes(paths[2].read_bytes()[:200])
    with pytest.raises(kk.InputError, match="3 recordings") as caught:
        examples_of(own_data)
    assert all(path.name in str(caught.value) for path in paths)


def test_batches_hold_out_the_fold_even_when_classes_are_repeated(data):
    examples = examples_of(data, floor=10, batch_size=96, pseudo_batch_size=16, clip_seconds=5)
    pseudo = Rows(examples.noise, np.array([[1, 2]]), np.full((1, 6), 0.25, np.float32))
    batches = Batches(examples, examples.config.members[0], 0, pseudo, seed=0)
    rows = batches.get_epoch_rows(0)
    assert len(rows) == 60 and set(rows) == set(examples.trained_on(0))
    batch = batches(3)
    assert (len(batch["waves"]), len(batch["pseudo_waves"])) == (96, 16)
    scape = kk.audio.load(examples.noise.paths[1])
    np.testing.assert_array_equal(batch["pseudo_waves"][0], scape[320000:480000].astype("f2"))
    np.testing.assert_array_equal(batch["waves"], batches(3)["waves"])
    assert not np.array_equal(batch["waves"], batches(4)["waves"])


def test_cap_draws_a_new_sample_each_epoch(data):
    examples = examples_of(data, cap=1)
    batches = Batches(examples, examples.config.members[0], "all", None, seed=0)
    epochs = [batches.get_epoch_rows(epoch) for epoch in range(40)]
    for rows in epochs:
        assert sorted(examples.table["primary_label"][rows]) == sorted(examples.scored)
    assert batches.omitted_count == 18 and len(np.unique(epochs)) == 24


def test_resume_does_not_decode_again(data, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "kagglekit")
    decoded_counts, damage = [], recordings.damage
    monkeypatch.setattr(recordings, "_SMALL_BYTES", 0)
    monkeypatch.setattr(recordings, "damage", lambda s: decoded_counts.append(len(s)) or damage(s))
    monkeypatch.setattr("kagglekit.training.loop.fit", lambda *_, **__: 1 / 0)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            kk.train("birdclef", data, out=tmp_path, **TINY | {"cap": 1, "train_folds": ["all"]})
    assert decoded_counts == [27]
    assert "cap=1 leaves out 18 of 24 training clips" in caplog.text


def test_author_spellings_share_a_fold(own_data):
    authors = [f"{name}{number}" for number in range(8) for name in ("A b", "a_B", "A-b")]
    edit_table(own_data, author=authors)
    assert np.ptp(examples_of(own_data).table["fold"].to_numpy().reshape(8, 3), axis=1).max() == 0


@pytest.fixture
def sonotype_data(own_data):
    """`sonotype` is in one soundscape, `secondary` in one clip, and `absent` nowhere."""
    sample = pd.read_csv(own_data / "sample_submission.csv")
    sample = sample.assign(sonotype=0, secondary=0, absent=0)
    sample.to_csv(own_data / "sample_submission.csv", index=False)
    edit_table(own_data, secondary_labels=["['secondary']"] + ["[]"] * 23)
    lines = ["filename,start,end,primary_label"]
    for index, labels in enumerate(["lowhoo;sonotype", "lowhoo", "warthr", "lowhoo"]):
        write_noise(own_data / f"train_soundscapes/labelled{index}.wav", 5)
        lines.append(f"labelled{index}.wav,00:00:00,00:00:05,{labels}")
    (own_data / "train_soundscapes_labels.csv").write_text("\n".join(lines))
    return own_data


def test_every_fold_trains_on_every_class(sonotype_data, tmp_path, caplog):
    run = kk.train("birdclef", sonotype_data, out=tmp_path / "run", **UNTRAINED)
    soundscape_folds = pd.read_csv(run.path / "soundscape-folds.csv")["fold"]
    assert list(soundscape_folds == -1) == [True, False, False, False]
    assert pd.read_csv(run.path / "folds.csv")["fold"][0] == -1
    assert run.metrics["classes_without_examples"] == ["absent"]
    assert "no training example, and cannot be learnt: absent." in caplog.text


def test_first_release_run_keeps_its_folds(sonotype_data, tmp_path, monkeypatch):
    settings = TINY | {"epochs": 1, "out": tmp_path / "run"}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(kk.runs, "__version__", kk.runs.FIRST_RELEASE)
        patch.setattr(kk.folds, "keep_classes_in_training", lambda fold, *_: fold)
        patch.setattr("kagglekit.training.loop.fit", lambda *_, **__: 1 / 0)
        kk.train("birdclef", sonotype_data, **settings)
    run = kk.train("birdclef", sonotype_data, **settings)
    assert run.finished and pd.read_csv(run.path / "soundscape-folds.csv")["fold"].min() == 0


def test_changed_folds_raise(own_data, tmp_path):
    kk.train("birdclef", own_data, out=tmp_path / "run", **UNTRAINED)
    edit_table(own_data, author=["A", "B"] * 12)
    with pytest.raises(kk.InputError, match=r"data\.table changed"):
        kk.train("birdclef", own_data, out=tmp_path / "run", **UNTRAINED)


@pytest.mark.parametrize("fold_count", [5, 10])
def test_2026_folds_train_on_every_sonotype(real_data, fold_count):
    directory = real_data / "birdclef-files/2026"
    classes = submission.read_sample(directory).classes
    truth = submission.read_soundscape_labels(directory / "train_soundscapes_labels.csv", classes)
    names = list(dict.fromkeys(row.rpartition("_")[0] for row in truth.index))
    paths = [directory / f"{name}.ogg" for name in names]
    checked = pd.DataFrame({"path": paths, "digest": names, "seconds": 60.0})
    sonotypes = [name for name in classes if "son" in name and name[0].isdigit()]
    data = birdclef.Data(directory, pd.DataFrame(), classes, [], paths, truth)
    config = birdclef.preset(folds=fold_count)
    known = labelled.prepare(data, checked, set(classes) - set(sonotypes), config)
    assert len(sonotypes) == 25 and (known.table["fold"] >= 0).sum() > len(names) / 2
    for fold in range(fold_count):
        assert truth.loc[~known.held_out(fold), sonotypes].any().all()


def test_a_pseudo_labelled_background_brings_its_labels(data):
    examples = examples_of(data, batch_size=32, pseudo_mix_chance=0.5, clip_seconds=5)
    pseudo = Rows(examples.noise, np.array([[1, 2]]), np.full((1, 6), 0.25, np.float32))
    batch = Batches(examples, examples.config.members[0], 0, pseudo, seed=0)(0)
    is_the_row = (batch["noise"] == examples.noise.crop(1, 320000, 160000)).all(1)
    assert 8 < is_the_row.sum() < 24
    np.testing.assert_array_equal(batch["noise_targets"][:, 0], 0.25 * is_the_row)


@pytest.mark.parametrize("held", [0, 2**30])
def test_crops_skip_what_was_cut(tmp_path, monkeypatch, held):
    monkeypatch.setattr(recordings, "_SMALL_BYTES", held)
    wave = kk.audio.load(path := write_noise(tmp_path / "a.wav", 8)).astype("f2")
    clips = recordings.Recordings([path], {0: speech.without([(2, 5), (7.5, 7.9)], 8)})
    kept = np.concatenate([wave[:64000], wave[160000:240000]])
    np.testing.assert_array_equal(clips.crop(0, 60000, 9000), kept[60000:69000])
    np.testing.assert_array_equal(clips.crop(0, 10**6, 9000), kept[-9000:])
    np.testing.assert_array_equal(clips.crop(0, 0, 320000), np.resize(kept, 320000))


def test_speech_is_cut_only_from_the_chosen_clips(own_data, monkeypatch):
    monkeypatch.setattr(speech, "find_speech", lambda path: [(0, 1)])
    edit_table(own_data, collection=["CSA"] * 3 + ["XC"] * 21, author=["A", "B", "A"] * 8)
    whole = np.array(examples_of(own_data, group_by="none").clips.lengths)
    chosen = {"speech_collections": "CSA", "speech_authors": "A", "group_by": "none"}
    assert (
        list(whole - examples_of(own_data, **chosen).clips.lengths) == [32000, 0, 32000] + [0] * 21
    )


def test_birdsong_is_not_speech_and_torch_keeps_its_threads(data):
    threads = torch.get_num_threads()
    assert speech.find_speech(birdclef.load(data).clips["path"][0]) == []
    assert torch.get_num_threads() == threads


def test_real_announcements_are_found(real_data):
    found = speech.find_speech(real_data / "birdclef-files/2025/with_speech/CSA18980.ogg")
    assert found == [pytest.approx((0, 3.2), abs=0.3)]
