"""Predicting, scoring, reporting and bundling with ship-noise and infrasound."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from sklearn import metrics
from support import SHIPS, contents

import kagglekit as kk
from kagglekit.inference.budget import Budget

both = pytest.mark.parametrize("names", [("ship_run", "ships"), ("event_run", "events")], ids=str)


@pytest.fixture
def pair(request, names):
    return [request.getfixturevalue(name) for name in names]


@pytest.fixture
def folder(ships, tmp_path):
    return shutil.copytree(ships / "test", tmp_path / "recordings")


@both
def test_predicting_and_scoring_from_the_command_line(pair, command, tmp_path):
    (run, data), out = pair, tmp_path / "out.csv"
    assert command("predict", run.path, "--data", data, "--out", out)[0] == 0
    table, truth = pd.read_csv(out, index_col="path"), pd.read_csv(data / "solution.csv")
    assert list(table) == ["label", *run.classes] and len(table) == len(kk.audio.find(data))
    np.testing.assert_allclose(table[run.classes].sum(axis=1), 1, atol=1e-5)
    assert table["label"].equals(table[run.classes].idxmax(axis=1))
    scores = json.loads(command("score", run.recipe, out, data / "solution.csv")[1])
    expected = metrics.accuracy_score(truth["label"], table["label"][truth["path"]])
    assert scores["accuracy"] == expected and scores.keys() <= run.metrics.keys()


@both
def test_out_of_fold_is_what_each_model_predicts(pair, tmp_path):
    (run, data), oof = pair, pd.read_csv(pair[0].path / "oof.csv", index_col="path")
    assert kk.score(run.recipe, run.path / "oof.csv", data).items() <= run.metrics.items()
    alone = shutil.copytree(run.path, tmp_path / "run")
    record = json.loads((alone / "run.json").read_text())
    record["settings"]["members"][0]["train_folds"] = [1]
    (alone / "run.json").write_text(json.dumps(record))
    held = pd.read_csv(run.path / "folds.csv").query("fold == 1")["path"]
    predicted = kk.predict(alone, data, backend="torch").set_index("path")
    np.testing.assert_allclose(*(t.loc[held, run.classes] for t in (predicted, oof)), atol=5e-4)


@both
def test_back_ends_agree_and_an_export_is_used(pair, tmp_path, monkeypatch):
    run, data = shutil.copytree(pair[0].path, tmp_path / "run"), pair[1] / "test"
    assert all(list(path.glob("*.xml")) for path in kk.export(run, "openvino"))
    monkeypatch.setattr("torch.export.export", None)
    tables = [kk.predict(run, data, backend=name) for name in ("torch", "openvino")]
    pd.testing.assert_frame_equal(*tables, atol=1e-4)


@both
def test_the_report_needs_only_the_run(pair, tmp_path):
    run = shutil.copytree(pair[0].path, tmp_path / "run")
    assert {"Training", "Confusion, by file", "Worst errors"} < kk.report.show(run).figures.keys()
    assert "per_clip" in kk.report.write(run).read_text()
    assert str(pair[1]).encode() not in b"".join(contents(run).values())


@both
def test_a_rehearsed_bundle_equals_predict(pair, bundle):
    run, data = pair
    made = bundle(run, attach="me/recordings", within="test", budget=5)
    assert not [
        path for path in made.path.rglob("*") if path.name.startswith(("folds", "oof", "seen"))
    ]
    there = pd.read_csv(kk.rehearse(made, data).submission)
    here = kk.predict(run, data, within="test")
    assert here["path"].str.startswith("test/").all()
    pd.testing.assert_frame_equal(there, here, atol=1e-4, check_dtype=False)


def test_a_file_is_the_mean_of_its_audible_windows(ship_run, tmp_path):
    wave = np.random.default_rng(0).normal(size=3 * 44100) * np.linspace(0.02, 0.2, 3 * 44100)
    stereo = np.stack([np.pad(wave, (0, 2 * 44100))] * 2, 1)
    stereo[round(2.9 * 44100) :] = 0
    soundfile.write(path := tmp_path / "a, b.WAV", stereo, 44100)
    soundfile.write(tmp_path / "short.flac", wave[:500], 8000)
    soundfile.write(tmp_path / "silent.flac", np.zeros(9000), 8000)
    windows = kk.predict(ship_run, path, backend="torch", per="window")
    assert list(windows)[:3] == ["path", "start", "label"] and list(windows["start"]) == [
        0,
        1,
        2,
        3,
        4,
    ]
    files = kk.predict(ship_run, tmp_path, backend="torch", out=tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")["path"]) == [
        "a, b.WAV",
        "short.flac",
        "silent.flac",
    ]
    classes = ship_run.classes
    np.testing.assert_allclose(files[classes].iloc[0], windows[classes][:3].mean(), atol=1e-5)
    assert files[classes].notna().all(axis=None)


def test_gain_and_offset_change_nothing(ship_run, folder, tmp_path):
    wave = kk.audio.load(next(folder.iterdir()), 4000)
    for name, changed in (("a", wave), ("b", wave * 1e-24), ("c", wave + 3)):
        soundfile.write(tmp_path / f"{name}.wav", changed, 4000, "FLOAT")
    table = kk.predict(ship_run, tmp_path, backend="torch").set_index("path")[ship_run.classes]
    np.testing.assert_allclose(table.loc[["b.wav", "c.wav"]], table.loc[["a.wav"] * 2], atol=1e-3)


def test_a_bad_file_stops_prediction_except_in_the_hidden_rerun(ship_run, folder, monkeypatch):
    expected = kk.predict(ship_run, folder, backend="torch")
    (folder / "zz.wav").write_text("text")
    with pytest.raises(kk.InputError, match=r"zz\.wav"):
        kk.predict(ship_run, folder, backend="torch", out=folder / "out.csv")
    assert not (folder / "out.csv").exists()
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    table = kk.predict(ship_run, folder, backend="torch", out=folder / "out.csv")
    pd.testing.assert_frame_equal(table[:-1], expected)
    np.testing.assert_allclose(table[ship_run.classes].iloc[-1], 0.2)


def test_exhausted_budget_raises_except_in_rerun(ship_run, ships, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("kagglekit.clips.predictor._FILES", 2)
    with pytest.raises(kk.InputError, match=r"of 60 recordings unscored.*about 1\.\d minutes"):
        kk.predict(ship_run, ships, out=tmp_path / "out.csv", budget=Budget(1, spent=60))
    assert not (tmp_path / "out.csv").exists()
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    table = kk.predict(ship_run, ships, backend="torch", budget=Budget(1, spent=60))
    assert (
        len(table) == 60
        and "left out: model/fold-1" in caplog.text
        and "Time ran out" in caplog.text
    )
    ample = kk.predict(ship_run, ships, backend="torch", budget=60)
    pd.testing.assert_frame_equal(ample, kk.predict(ship_run, ships, backend="torch"))


def test_mistakes_in_predicting(ship_run, event_run, folder, tmp_path):
    (tmp_path / "empty").mkdir()
    for runs, data, settings, message in (
        (ship_run, tmp_path / "empty", {}, "holds no recordings"),
        (ship_run, folder, {"pr": "window"}, "Did you mean 'per'"),
        ([ship_run, event_run], folder, {}, "one recipe"),
    ):
        with pytest.raises(kk.InputError, match=message):
            kk.predict(runs, data, **settings)
    run = shutil.copytree(ship_run.path, tmp_path / "run")
    shutil.copy(*(run / f"models/model/fold-{k}/example.safetensors" for k in (0, 1)))
    with pytest.raises(kk.InputError, match="does not reproduce"):
        kk.predict(run, folder, backend="torch")


def scored(recipe, folder, truth, predicted):
    paths = [f"a/{number}.wav" for number in range(len(truth))]
    pd.DataFrame({"path": paths, "label": truth}).to_csv(folder / "truth.csv", index=False)
    rows = pd.DataFrame(
        {"Label": predicted, "Path": [p.replace("/", "\\") for p in paths[: len(predicted)]]}
    )
    rows[::-1].to_csv(folder / "out.csv", index=False)
    return kk.score(recipe, folder / "out.csv", folder / "truth.csv")


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_scikit_learns(tmp_path, seed):
    rng = np.random.default_rng(seed)
    truth, predicted = rng.choice(["NA", "007", "7"], 40), rng.choice(["NA", "007", "null"], 40)
    expected = metrics.precision_recall_fscore_support(
        truth, predicted, average="macro", zero_division=0
    )
    scores = scored("ship-noise", tmp_path, truth, predicted)
    assert [scores[f"macro_{k}"] for k in ("precision", "recall", "f1")] == pytest.approx(
        expected[:3]
    )


@pytest.mark.parametrize(
    ("no", "yes"),
    [
        ("earthquake", "explosion"),
        ("0", "1"),
        ("quake", "Blast"),
        ("non-explosion", "explosion"),
        ("quake", "chemical"),
    ],
)
def test_explosions_are_the_positive_class(tmp_path, no, yes):
    truth, predicted = [yes] * 4 + [no] * 5, [yes] * 3 + [no] * 4 + [yes] * 2
    assert scored("infrasound", tmp_path, truth, predicted) == pytest.approx(
        {"accuracy": 6 / 9, "fpr": 2 / 5, "fnr": 1 / 4, "f1": 6 / 9, "balanced_accuracy": 0.675}
    )


def test_more_classes_and_mistakes_in_scoring(tmp_path):
    truth, predicted = list("aabbcc"), list("abbbca")
    scores = scored("infrasound", tmp_path, truth, predicted)
    assert scores["f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert (scores["fpr"], scores["fnr"]) == pytest.approx((1 / 6, 1 / 3))
    with pytest.raises(kk.InputError, match=r"no label for 1 paths .*a/5\.wav"):
        scored("infrasound", tmp_path, truth, predicted[:5])
    with pytest.raises(kk.InputError, match="Spell them alike"):
        scored("infrasound", tmp_path, truth, list("012012"))


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "least"), [("ship-noise", 0.5), ("infrasound", 0.8)])
def test_the_demo_learns(recipe, least, tmp_path):
    assert kk.demo(recipe, out=tmp_path)["accuracy"] > least


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["resnet18", "vgg", "cnn-transformer", "ecapa-tdnn"])
def test_every_encoder_runs_on_openvino(backbone, ships, tmp_path):
    settings = SHIPS | {"backbone": backbone, "epochs": 0, "fold": 0}
    run = kk.train("ship-noise", ships, out=tmp_path, **settings)
    tables = [kk.predict(run, ships / "test", backend=name) for name in ("torch", "openvino")]
    pd.testing.assert_frame_equal(*(table[run.classes] for table in tables), atol=1e-3)


def test_a_network_that_openvino_lacks_is_refused_with_the_cure(ships, tmp_path):
    settings = SHIPS | {"backbone": "own_parts:Unconvertible", "epochs": 0, "fold": 0}
    run = kk.train("ship-noise", ships, out=tmp_path, **settings)
    with pytest.raises(kk.InputError, match="--backend torch"):
        kk.predict(run, ships / "test", backend="openvino")
    assert len(kk.predict(run, ships / "test", backend="torch")) == 10
