"""Rounds of students, labelled soundscapes, earlier weights, and distillation."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from sklearn.metrics import roc_auc_score
from support import ONE_STAGE, TINY, UNTRAINED, contents, write_noise

import kagglekit as kk
from kagglekit.recipes import birdclef
from kagglekit.recipes.birdclef import distillation, saved, teach
from kagglekit.recipes.birdclef.examples import prepare
from kagglekit.recipes.birdclef.recordings import Recordings
from kagglekit.recipes.birdclef.rows import Rows

ROW = 160000


def weights(run):
    return contents(Path(run) / "models", "weights.safetensors")


def network(run, number=0):
    return saved.models(kk.runs.load(run))[number].network()


def same(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.equal(a, b) for a, b in pairs)


def test_a_long_clip_has_the_labels_of_the_rows_that_it_holds(tmp_path):
    scapes = Recordings([write_noise(tmp_path / f"{n}.wav", 30) for n in range(2)])
    places = np.array([(file, row) for file in (1, 0) for row in range(6)])
    rows, rng, firsts = Rows(scapes, places, np.eye(12)), np.random.default_rng(0), set()
    for _ in range(60):
        wave, labels = rows.draw(4 * ROW, rng)
        (file, first), *_ = held = places[labels > 0]
        assert held.tolist() == [[file, first + n] for n in range(4)]
        np.testing.assert_array_equal(wave, scapes.crop(file, first * ROW, 4 * ROW))
        firsts.add((file, first))
    assert len(firsts) == 6
    assert Rows(scapes, places, np.eye(12), centred=True).draw(2 * ROW, rng)[1].sum() == 1


def test_soundscapes_are_drawn_by_the_sum_of_their_classes_maxima(tmp_path):
    scapes = Recordings([write_noise(tmp_path / f"{n}.wav", 5) for n in range(3)])
    labels, places = np.array([[0.9, 0.6], [0.5, 0], [0, 0]]), np.array([[0, 0], [1, 0], [2, 0]])
    rows, rng = Rows(scapes, places, labels, by_confidence=True), np.random.default_rng(0)
    drawn = pd.Series([rows.draw(ROW, rng)[1][0] for _ in range(1000)]).value_counts(normalize=True)
    assert drawn.to_dict() == pytest.approx({0.9: 0.75, 0.5: 0.25}, abs=0.04)


def test_each_round_learns_from_the_last_at_its_own_power(data, tmp_path, monkeypatch):
    calls, select = [], teach.SoundscapeScores.select

    def watched(self, **options):
        chosen = select(self, **options)
        calls.append((self.teacher.path.name, options["power"]))
        assert chosen.chosen[0][1].max() == pytest.approx(self.probs[0].max() ** options["power"])
        return chosen

    monkeypatch.setattr(teach.SoundscapeScores, "select", watched)
    rounds = {"stages": list("abcd"), "pseudo_powers": [1, 2], "epochs": 1}
    kk.train("birdclef", data, out=tmp_path, **TINY | rounds)
    assert calls == [("a", 1), ("b", 2), ("c", 2)]


@pytest.fixture
def labelled(own_data):
    """The two test soundscapes, as labelled training ones of two sites."""
    truth, lines = pd.read_csv(own_data / "solution.csv", index_col=0), []
    for number in (0, 1):
        name = f"BC_{number}_S0{number}_20250101_060000.ogg"
        source = own_data / f"test_soundscapes/soundscape_{number}.ogg"
        shutil.copy(source, own_data / "train_soundscapes" / name)
        for end in (5, 10, 15, 20):
            row = truth.loc[f"soundscape_{number}_{end}"]
            lines.append(f"{name},00:00:{end - 5:02},00:00:{end:02},{';'.join(row.index[row > 0])}")
    text = "\n".join(["filename,start,end,primary_label", *lines, *lines])
    (own_data / "train_soundscapes_labels.csv").write_text(text)
    return own_data


def test_labelled_soundscapes_validate_one_fold_and_train_the_others(labelled, tmp_path):
    settings = TINY | {"fold": [0, 1], "soundscape_share": 0.5, "epochs": 1}
    run = kk.train("birdclef", labelled, out=tmp_path / "a", **settings)
    oof = pd.read_csv(run.path / "oof-soundscapes.csv", index_col=0)
    truth = birdclef.load(labelled).soundscape_labels.loc[oof.index]
    heard = truth.columns[truth.nunique() > 1]
    assert len(oof) == 8
    assert run.metrics["soundscape_auc"] == pytest.approx(roc_auc_score(truth[heard], oof[heard]))
    folds = pd.read_csv(run.path / "soundscape-folds.csv", index_col="fold")
    write_noise(labelled / "train_soundscapes" / folds["filename"][0], 20)
    other = kk.train("birdclef", labelled, out=tmp_path / "b", **settings)
    assert [a == weights(run)[name] for name, a in sorted(weights(other).items())] == [True, False]


def test_soundscapes_of_one_site_and_day_share_a_fold(own_data):
    names = [f"X_{n}_S0{n // 4}_2025010{n // 2 % 2 + 1}_0{n}0000.wav" for n in range(8)]
    for name in names:
        write_noise(own_data / "train_soundscapes" / name, 5)
    lines = ["filename,start,end,primary_label", *(f"{n},00:00:00,00:00:05,lowhoo" for n in names)]
    (own_data / "train_soundscapes_labels.csv").write_text("\n".join(lines))
    config = birdclef.preset(**TINY | {"folds": 4})
    folds = list(prepare(birdclef.load(own_data), config).labelled.table["fold"])
    assert folds[::2] == folds[1::2] and len(set(folds)) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gone.ogg,00:00:00,00:00:05,lowhoo", "gone.ogg does not exist"),
        ("H00_20250101_060000.ogg,00:00:20,00:00:25,lowhoo", "after their recording's end"),
    ],
)
def test_labels_without_sound_are_refused(own_data, tmp_path, line, message):
    (own_data / "train_soundscapes_labels.csv").write_text(
        f"filename,start,end,primary_label\n{line}"
    )
    with pytest.raises(kk.InputError, match=message):
        kk.train("birdclef", own_data, out=tmp_path / "run", **TINY)


def test_a_start_on_the_same_folds_gives_each_fold_its_own_model(data, run, tmp_path):
    again = kk.train("birdclef", data, out=tmp_path, start_from=run, fold=[1, 0], **UNTRAINED)
    assert same(network(again, 0), network(run, 1)) and same(network(again, 1), network(run, 0))


def test_a_start_that_saw_the_fold_is_refused(data, run, tmp_path):
    other_fold = run.model_folder("model", 1) / "weights.safetensors"
    with pytest.raises(kk.InputError, match="learnt from clips that fold 0 holds out"):
        kk.train("birdclef", data, out=tmp_path / "run", start_from=other_fold, **TINY)
    assert not (tmp_path / "run").exists()


def other_year(source, folder, shared, first):
    """Its first `shared` clips are the same recordings in other bytes. Two classes are new."""
    table = pd.read_csv(source / "train.csv", dtype=str)
    table["primary_label"] = table["primary_label"].replace({"1139490": "zz", "warthr": "aa"})
    numbers = [n if n < shared else first + n for n in range(len(table))]
    table["filename"] = [f"x/XC{100 + number}.wav" for number in numbers]
    for name in table["filename"]:
        write_noise(folder / "train_audio" / name, 1 + first / 1e4)
    table.to_csv(folder / "train.csv", index=False)
    return folder


def test_what_earlier_years_taught_is_kept_and_never_validated_on(data, tmp_path):
    years = [other_year(data, tmp_path / f"y{n}", k, 100 * n) for n, k in enumerate((24, 0, 3))]
    quick = ONE_STAGE | {"epochs": 1}
    first = kk.train("birdclef", years[0], out=tmp_path / "a", fold="all", **quick)
    second = kk.train("birdclef", years[1], out=tmp_path / "b", start_from=first, **quick)
    third = kk.train("birdclef", years[2], out=tmp_path / "c", start_from=second, **UNTRAINED)
    assert list(np.flatnonzero(pd.read_csv(third.path / "folds.csv")["fold"] < 0)) == [0, 1, 2]
    ours = kk.train("birdclef", data, out=tmp_path / "d", start_from=first, **UNTRAINED)
    new, old = network(ours), network(first)
    assert same(new.backbone, old.backbone) and ours.classes[1:5] == first.classes[1:5]
    kept = (new.classifier.weight == old.classifier.weight).flatten(1).all(1)
    assert kept.tolist() == [False, True, True, True, True, False]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_start_from_somebody_elses_checkpoint(data, tmp_path, channels):
    theirs = timm.create_model("test_efficientnet", in_chans=channels).eval()
    stored = {f"module.encoder.{name}": value for name, value in theirs.state_dict().items()}
    torch.save({"state_dict": stored, "epoch": 3}, path := tmp_path / "last.ckpt")
    run = kk.train("birdclef", data, out=tmp_path / "run", start_from=path, **UNTRAINED)
    images = torch.rand(1, 3, 32, 64)
    expected = theirs.forward_features(images[:, :channels])
    torch.testing.assert_close(network(run).backbone(images), expected)
    with pytest.raises(kk.InputError, match="holds no test_resnet"):
        other = UNTRAINED | {"backbone": "test_resnet", "start_from": path}
        kk.train("birdclef", data, out=tmp_path / "other", **other)


def test_a_checkpoint_runs_no_code(data, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    torch.save({"weight": Trap()}, tmp_path / "trap.pt")
    (tmp_path / "cut.safetensors").write_bytes(b"half")
    (tmp_path / "empty.pt").touch()
    for path in sorted(tmp_path.iterdir()):
        with pytest.raises(kk.InputError, match="damaged, or holds more than tensors"):
            kk.train("birdclef", data, out=tmp_path / "run", start_from=path, **UNTRAINED)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_student_comes_closer_to_the_ensemble_than_its_start(command, data, run, tmp_path):
    given = ["--set", "epochs=8", "--set", "learning_rate=3e-3"]
    status, printed, _ = command(
        "distill", run.path, "--data", data, "--out", tmp_path / "s", *given
    )
    assert status == 0 and json.loads(printed)["macro_auc"] is None
    start = kk.distill(run, data, out=tmp_path / "start", epochs=0)
    taught, student, before = (
        kk.predict(each, data, backend="torch").iloc[:, 1:].to_numpy()
        for each in (run, tmp_path / "s", start)
    )
    assert [model.name for model in saved.models(start)] == ["student/fold-all"]
    assert np.abs(student - taught).mean() < 0.7 * np.abs(before - taught).mean()


def test_a_student_with_a_fold_hears_only_teachers_that_held_it_out(data, run, tmp_path):
    alone = kk.train("birdclef", data, out=tmp_path / "alone", fold=1, **TINY)
    one = kk.distill(alone, data, out=tmp_path / "a", epochs=1)
    both = kk.distill(run, data, out=tmp_path / "b", epochs=1, fold=1)
    assert weights(one) == weights(both) and one.metrics["macro_auc"] is not None
    with pytest.raises(kk.InputError, match="Every teacher was trained on recordings of fold 0"):
        kk.distill(alone, data, out=tmp_path / "c", fold=0)


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_teacher_answers_by_row_whatever_its_clips_length(run, rows):
    teacher = distillation._Teacher(saved.models(run)[0], run.classes[::-1])
    teacher.network.forward = lambda images: images[:, :1, 0].expand(-1, 6, -1)
    waves = torch.randn(2, rows, ROW) * 1e-3
    waves[1, -1, ROW // 3 : ROW // 2] *= 1000
    probs = teacher(waves.flatten(1), rows)
    assert probs.shape == (2, 6, rows) and probs[:, 0].argmax() == 2 * rows - 1


def test_untrained_teachers_are_refused(data, tmp_path):
    blank = kk.train("birdclef", data, out=tmp_path / "blank", **UNTRAINED)
    with pytest.raises(kk.InputError, match="nothing to teach"):
        kk.distill(blank, data, out=tmp_path / "student", epochs=1)
