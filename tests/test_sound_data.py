import shutil

import numpy as np
import pytest
import torch
from support import CRNN, write_noise

import kagglekit as kk
from kagglekit.recipes import sound_events
from kagglekit.recipes.sound_events import corpus, front_end, split
from kagglekit.recipes.sound_events.front_end import FrontEnd


def folder_of(tmp_path, recordings, texts):
    for name in recordings:
        write_noise(tmp_path / name, 3, 8000)
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def prepared(folder, **settings):
    return corpus.prepare(sound_events.load(folder), sound_events.preset(**settings))


def test_annotations_are_found_beside_their_recordings(tmp_path, caplog):
    raven = "Selection\tBegin Time (s)\tEnd Time (s)\tSpecies\n1\t1\t2\towl\n"
    texts = {
        "a.ann": "0\t1\tNA\n",
        "b.1.WAV.txt": "1\t2\t007\n",
        "x/c.Table.1.selections.txt": raven,
        "meta/y/c.txt": "",
        "README.txt": "Recorded in May.",
        "._a.ann": "\0",
    }
    names = ["a.flac", "b.1.WAV", "x/c.wav", "y/c.wav", "other.wav"]
    data = sound_events.load(folder_of(tmp_path, names, texts))
    assert list(data.recordings["file"]) == names[:4] and "other.wav" in caplog.text
    assert data.events[["file", "label"]].to_numpy().tolist() == [
        ["a.flac", "NA"],
        ["b.1.WAV", "007"],
        ["x/c.wav", "owl"],
    ]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({}, "no annotated events"),
        ({"meta.txt": "z.wav\t0\t1\tcar"}, "z.wav does not exist"),
        ({"meta.txt": "a.wav\t0\t1\tcar"}, "may mean any of"),
        ({"meta.txt": "0\t1\tcar"}, "whose events"),
        ({"a.txt": "0\t1\tcar"}, "may describe any of"),
        ({"z.ann": "0\t1\tcar"}, "no recording of its name"),
        ({"b.ann": "0\t1\tcar", "b.txt": "0\t2\tcar"}, "different events"),
        ({"b.txt": "a transcript"}, "speaks of"),
        ({"b.txt": "0\t1000\tcar"}, "lasts 3.0 s"),
        ({"b.txt": "0\t1\tcar"}, "too few for 4 folds"),
        ({"meta.txt": "b.wav\thome\t0\t1\tcar\nx/a.wav"}, "has no scene"),
        (
            {"s_fold1_train.txt": "b.wav\t0\t1\tcar", "s_fold1_evaluate.txt": "b.wav\t0\t1\tcar"},
            "after training on it",
        ),
    ],
)
def test_doubtful_data_is_refused(tmp_path, texts, message):
    with pytest.raises(kk.InputError, match=message):
        prepared(folder_of(tmp_path, ["x/a.wav", "y/a.wav", "b.wav"], texts))


def test_official_folds_decide_what_is_scored_and_what_is_trained_on(tmp_path):
    line = {name: f"audio/s/{name}.wav\ts\t0\t1\tcar\n" for name in "abcd"} | {
        "e": "audio/s/e.wav\ts\n"
    }
    lists = {"1_train": "cd", "1_evaluate": "ae", "2_train": "abe", "2_evaluate": "c"}
    texts = {f"evaluation_setup/s_fold{k}.txt": "".join(map(line.get, v)) for k, v in lists.items()}
    ready = prepared(folder_of(tmp_path, [f"audio/s/{name}.flac" for name in "abcde"], texts))
    assert list(ready.recordings["fold"]) == [0, -1, 1, -1, 0] and len(ready.data.events) == 4
    assert [list(ready.training(k)) for k in (0, 1, "all")] == [[2, 3], [0, 1, 4], [*range(5)]]
    assert [fold for _, fold in ready.config.plan] == [0, 1]


def test_groups_and_copies_stay_in_one_fold(tmp_path):
    rows = "".join(f"{n}.wav,0,1,car,{'day' if n < 3 else ''}\n" for n in range(7))
    texts = {"annotations.csv": f"file,onset,offset,label,group\n{rows}"}
    folder_of(tmp_path, [f"{n}.wav" for n in range(7)], texts)
    shutil.copy(tmp_path / "0.wav", tmp_path / "3.wav")
    folds = list(prepared(tmp_path).recordings["fold"])
    assert len(set(folds[:4])) == 1 and len(set(folds)) == 4


def write_events(directory, labels, groups):
    rows = [f"{n}.wav,0,1,{a},{b}" for n, (a, b) in enumerate(zip(labels, groups, strict=True))]
    texts = {"annotations.csv": "\n".join(["file,onset,offset,label,group", *rows])}
    return folder_of(directory, [f"{n}.wav" for n in range(len(rows))], texts)


def test_group_spellings_share_a_fold(tmp_path):
    write_events(tmp_path, ["car"] * 6, ["Site-1", "site_1", "site 1", "b", "c", "d"])
    folds = list(prepared(tmp_path).recordings["fold"])
    assert len(set(folds[:3])) == 1 and len(set(folds)) == 4


def test_rare_class_stays_in_training(tmp_path):
    ready = prepared(write_events(tmp_path, ["owl"] + ["car"] * 8, "abcdefghi"))
    assert list(ready.recordings["fold"] == -1) == [True] + [False] * 8
    assert ready.classes_without_examples == []
    inner_folds = split.deal(ready.data, ready.recordings.iloc[ready.training(0)], 3, seed=0)
    assert inner_folds[0] == -1 and set(inner_folds[1:]) == {0, 1, 2}


def test_official_fold_without_a_class_is_reported(tmp_path, caplog):
    texts = {
        "meta.txt": "a.wav\t0\t1\towl\na.wav\t1\t2\tcar\nb.wav\t0\t1\tcar\n",
        "evaluation_setup/fold1_evaluate.txt": "a.wav\t0\t1\towl\n",
        "evaluation_setup/fold2_evaluate.txt": "b.wav\t0\t1\tcar\n",
    }
    data = folder_of(tmp_path / "data", ["a.wav", "b.wav"], texts)
    run = kk.train("sound-events", data, out=tmp_path / "run", **CRNN | {"epochs": 0})
    assert run.metrics["classes_without_examples"] == ["owl"]
    assert "no training example of: owl" in caplog.text


def test_every_bad_recording_is_listed(tmp_path):
    folder_of(tmp_path, ["a.wav"], {f"{n}.txt": "0\t1\tcar" for n in "abcd"} | {"b.wav": "text"})
    np.save(tmp_path / "c.npy", np.full((200, 64), -np.inf))
    np.save(tmp_path / "d.npy", np.zeros((64, 200)))
    with pytest.raises(kk.InputError, match=r"(?s)3 recordings.*b\.wav.*infinity.*\(frames, 64\)"):
        prepared(tmp_path)


def test_arrays_need_their_frame_rate(tmp_path):
    folder_of(tmp_path, [], {"a.txt": "1\t2\tcar"})
    np.save(tmp_path / "a.npy", np.zeros((300, 32), np.float16))
    with pytest.raises(kk.InputError, match="--set frame_rate="):
        prepared(tmp_path, fold="all")
    ready = prepared(tmp_path, fold="all", frame_rate=100)
    assert ready.config.n_mels == 32 and list(np.flatnonzero(ready.targets)) == [*range(100, 200)]


@pytest.mark.parametrize(
    ("name", "recordings", "events", "rate"),
    [("tut2017-street", 24, 659, 44100 / 1024), ("nips4b-events", 16, 1052, 50)],
)
def test_the_real_layouts(real_data, name, recordings, events, rate):
    ready = prepared(real_data / name, name="published")
    assert (len(ready.data.events), ready.config.rate) == (events, rate)
    assert list(np.bincount(ready.recordings["fold"])) == [recordings // 4] * 4


@pytest.mark.parametrize(
    ("samples", "n_fft"), [(1, 1024), (8000, 1024), (12_000, 1023), (30_011, 1024)]
)
def test_features_made_in_blocks_equal_those_of_the_whole(tmp_path, monkeypatch, samples, n_fft):
    monkeypatch.setattr(front_end, "_BLOCK", 5)
    config = sound_events.preset(
        "published", sample_rate=8000, n_fft=n_fft, win_length=900, hop_length=400
    )
    own = FrontEnd.of(config, config.members[0])
    wave = np.random.default_rng(0).normal(0, 0.1, samples).astype(np.float32)
    blocks = list(own.of_wave(np.array_split(wave, 7)))
    whole = kk.features.LogMel(top_db=None, **dict(own.mel))(wave)
    np.testing.assert_allclose(np.concatenate(blocks).T, whole, atol=1e-3)
    rows = np.concatenate(list(own.rows(blocks)))
    assert rows.shape == (whole.shape[1], 1, 59)
    if len(rows) > 8:
        expected = kk.features.MFCC(top_db=None, deltas=2, **dict(own.mel))(wave)[1:]
        np.testing.assert_allclose(rows[4:-4, 0].T, expected[:, 4:-4], atol=1e-3)


def test_the_background_follows_a_long_recording():
    config = sound_events.preset(**CRNN)
    own = FrontEnd.of(config, config.members[0])
    levels = torch.tensor([-60.0, -20, -20]).repeat_interleave(torch.tensor([4800, 4800, 7]))
    db = levels[:, None].repeat(1, 24).numpy()
    db[-7:] += 30
    rows = np.concatenate(list(own.rows(np.array_split(db, 9))))
    assert (rows[:, 0] == db).all() and not rows[:-7, 1].any() and (rows[-7:, 1] == 30).all()


def test_one_raven_table_for_several_recordings(tmp_path):
    header = "Begin Time (s)\tEnd Time (s)\tBegin File\tFile Offset (s)\tSpecies\n"
    texts = {"a.Table.1.selections.txt": f"{header}1\t2\ta.wav\t1\towl\n3\t4\tb.wav\t0\towl\n"}
    events = sound_events.load(folder_of(tmp_path, ["a.wav", "x/b.wav"], texts)).events
    assert events.to_numpy().tolist() == [["a.wav", 1, 2, "owl"], ["x/b.wav", 0, 1, "owl"]]
    with pytest.raises(kk.InputError, match=r"^Need 0 <= f_min"):
        prepared(tmp_path, f_max=30000)
