import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from support import CRNN, SOUNDS, as_flags, contents

import kagglekit as kk
from kagglekit.inference.budget import Budget
from kagglekit.recipes import sound_events
from kagglekit.recipes.sound_events import saved, train
from kagglekit.training import loop

GMM = SOUNDS | {"preset": "published", "backbone": "gmm", "components": 2}


def fit(data, out, **settings):
    return kk.train("sound-events", data, out=out, **settings)


def alike(first, second):
    return kk.metrics.segment_based(first, second, segment=0.05)["f1"] > 0.995


@pytest.fixture(scope="module")
def gmm_run(sounds, tmp_path_factory):
    return fit(sounds, tmp_path_factory.mktemp("gmm"), **GMM)


def test_the_crnn_learns_and_its_scores_are_those_of_its_list(sound_run, sounds):
    scores = sound_run.metrics
    assert scores["f1"] > 0.6 and scores["per_scene"].keys() == {"home", "street"}
    for solution in (sounds / "meta.txt", sounds):
        again = kk.score("sound-events", sound_run.path / "out_of_fold.txt", solution)
        assert again == {"error_rate": scores["error_rate"], "f1": scores["f1"]}
    assert kk.report.write(sound_run).read_text().count("<img") == 5


def test_the_published_networks_from_the_command_line(command, sounds, tmp_path):
    run, out = tmp_path / "run", tmp_path / "events.txt"
    flags = as_flags(SOUNDS | {"least_steps": 100, "context": 3, "learning_rate": 0.01})
    given = ["--data", sounds, "--out", run, "--preset", "published", "--fold", "all", *flags]
    code, text, _ = command("train", "sound-events", *given, "--set", "inner_folds=1")
    assert not code and json.loads(text)["f1"] is None
    assert not command("predict", run, "--data", sounds / "test", "--out", out)[0]
    code, text, _ = command("score", "sound-events", out, sounds / "solution.txt")
    assert json.loads(text)["f1"] > 0.7


def test_a_held_out_fold_decides_nothing(gmm_run, sounds, tmp_path):
    folds = pd.read_csv(gmm_run.path / "folds.csv").set_index("file")["fold"]
    data = shutil.copytree(sounds, tmp_path / "data")
    lines = (data / "meta.txt").read_text().splitlines(keepends=True)
    for fold in (0, 1):
        own = "".join(line for line in lines if folds[line.split("\t")[0]] == fold)
        (data / f"s_fold{fold + 1}_evaluate.txt").write_text(own)
    for file in folds.index[folds == 0]:
        soundfile.write(data / file, soundfile.read(data / file)[0][::-1] * 3, 16000)
    extra = "".join(
        f"{file}\t{file.split('/')[1]}\t0\t17\talarm\n" for file in folds.index[folds == 0]
    )
    (data / "meta.txt").write_text("".join(lines) + extra)
    other, model = fit(data, tmp_path / "run", fold=0, **GMM), "models/model/fold-0"
    assert contents(other.path / model) == contents(gmm_run.path / model)
    assert other.metrics["f1"] < gmm_run.metrics["per_fold"]["0"]["f1"]


def test_a_resumed_run_repeats_an_unbroken_one(sound_run, sounds, tmp_path, monkeypatch):
    step, calls = loop._step, iter(range(1000))

    def failing(*arguments):
        if next(calls) == 270:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(train, "CHECKPOINT_SPACING", 0)
    monkeypatch.setattr(loop, "_step", failing)
    with pytest.raises(KeyboardInterrupt):
        fit(sounds, tmp_path, **CRNN)
    fit(sounds, tmp_path, **CRNN)
    assert contents(tmp_path, "*.[jst][sax][oft]*") == contents(
        sound_run.path, "*.[jst][sax][oft]*"
    )
    assert next(calls) == 400 + 11  # Only the steps since the last checkpoint are done again.


def test_one_fold_predicts_what_training_scored(sounds, tmp_path):
    run = fit(sounds, tmp_path, fold=1, **GMM)
    scored, found = kk.events.read(run.path / "out_of_fold.txt"), kk.predict(run, sounds)
    assert alike(scored, found[found["file"].isin(scored["file"])])


def test_both_back_ends_agree(sound_run, gmm_run, sounds):
    both = [sound_run, gmm_run]
    assert alike(*(kk.predict(both, sounds / "test", backend=b) for b in ("torch", "openvino")))


def test_the_scene_is_told_unless_it_is_given(gmm_run, sounds, tmp_path):
    assert gmm_run.metrics["scene_accuracy"] == 1
    truth = kk.events.read(sounds / "solution.txt").groupby("file", observed=True)["scene"].first()
    found = kk.predict(gmm_run, sounds, within="test")
    assert found.groupby("file", observed=True)["scene"].first().to_dict() == truth.to_dict()
    assert set(kk.predict(gmm_run, sounds / "test", scene="home")["scene"]) == {"home"}
    moved = shutil.copytree(sounds / "audio/home", tmp_path / "street")
    assert set(kk.predict(gmm_run, moved, threshold_shift=-1)["scene"]) == {"street"}
    with pytest.raises(kk.InputError, match="Did you mean 'home'"):
        kk.predict(gmm_run, sounds, scene="hom")


def test_every_format_holds_the_same_events(gmm_run, sounds, tmp_path):
    found = kk.predict(gmm_run, sounds / "test", out=tmp_path / "events.csv")
    assert alike(found, kk.events.read(tmp_path / "events.csv"))
    for format in ("audacity", "raven"):
        kk.predict(gmm_run, sounds / "test", out=tmp_path / format, format=format)
        shutil.copytree(sounds / "test", tmp_path / format, dirs_exist_ok=True)
        assert alike(found, sound_events.load(tmp_path / format).events)
        for out in (tmp_path / "one.txt", tmp_path / format):
            with pytest.raises(kk.InputError, match="folder"):
                kk.predict(gmm_run, sounds / "test", out=out, format=format)


def test_odd_recordings(gmm_run, tmp_path):
    soundfile.write(tmp_path / "one sample.wav", np.zeros(1), 8000)
    soundfile.write(tmp_path / "silent.FLAC", np.zeros((44100, 2)), 44100)
    assert (
        kk.predict(gmm_run, tmp_path, out=(out := tmp_path / "a.txt"), threshold_shift=1)
        is not None
    )
    assert list(kk.events.read(out)["file"].cat.categories)[::-1].count("one sample.wav") == 1
    assert kk.predict(gmm_run, tmp_path, threshold_shift=-1)["offset"].fillna(0).le(1).all()
    (tmp_path / "empty.wav").touch()
    with pytest.raises(kk.InputError, match=r"empty\.wav"):
        kk.predict(gmm_run, tmp_path)


def test_arrays_train_and_predict_as_their_audio_does(gmm_run, sounds, tmp_path):
    data = shutil.copytree(sounds, tmp_path / "data")
    mel = kk.features.LogMel(top_db=None, **dict(saved.models(gmm_run)[0].front_end.mel))
    for path in data.rglob("*.wav"):
        np.save(path.with_suffix(".npy"), mel(kk.audio.load(path, 16000)).T)
        path.unlink()
    run = fit(
        data,
        tmp_path / "run",
        preset="published",
        backbone="gmm",
        components=2,
        folds=2,
        inner_folds=2,
        frame_rate=20,
    )
    assert run.metrics["f1"] == pytest.approx(gmm_run.metrics["f1"], abs=0.02)
    both = [kk.predict(gmm_run, each / "test") for each in (sounds, data)]
    assert alike(*(each.assign(file=each["file"].cat.codes) for each in both))
    with pytest.raises(kk.InputError, match="learnt from arrays"):
        kk.predict(run, sounds)
    with pytest.raises(kk.InputError, match="frame rate"):
        kk.predict(run, data, frame_rate=100)


def test_exhausted_budget_raises_except_in_rerun(gmm_run, sounds, monkeypatch, caplog):
    assert alike(kk.predict(gmm_run, sounds), kk.predict(gmm_run, sounds, budget=10))
    with pytest.raises(kk.InputError, match=r"10 of 10 recordings unscored.*about 1\.\d minutes"):
        kk.predict(gmm_run, sounds, budget=Budget(1, spent=60))
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    late = kk.predict(gmm_run, sounds, budget=Budget(1, spent=60))
    assert late["file"].cat.categories.empty and "Time ran out before 10" in caplog.text


def test_a_rehearsed_bundle_equals_predict(gmm_run, sounds, bundle):
    made = bundle(gmm_run, attach="me/recordings", within="test", budget=5, backend="openvino")
    there = kk.events.read(kk.rehearse(made, sounds).submission)
    assert alike(there, kk.predict(gmm_run, sounds, within="test"))


def test_own_parts_and_one_model_for_all_scenes(sounds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sound_parts.py").write_text(
        "import torch\nseen = []\n"
        "def backbone(pretrained): return torch.nn.Conv2d(3, 4, 8, 8)\n"
        "def augment(images, targets): return images.flip(3), targets.flip(2)\n"
        "def loss(logits, targets):\n    seen.append(targets.shape[1])\n"
        "    return (logits.sigmoid() - targets).square().mean()\n"
    )
    own = {key: f"sound_parts:{key}" for key in ("backbone", "loss")}
    own |= {"augmentation": "sound_parts:augment", "least_steps": 2, "inner_folds": 1}
    run = fit(sounds, "run", fold=0, by_scene=False, **CRNN | own)
    assert set(__import__("sound_parts").seen) == {5} and list(run.record["scenes"]) == [""]
    assert "scene" not in kk.predict(run, sounds / "test")


@pytest.mark.parametrize("preset", ["best", "published"])
def test_an_untrained_run_can_be_timed(sounds, tmp_path, preset):
    quick = {"epochs": 0, "pretrained": False, "inner_folds": 1, "by_scene": False}
    run = fit(sounds, tmp_path, preset=preset, fold=0, **quick)
    assert run.metrics["error_rate"] is None and not kk.report.show(run).figures
    assert len(kk.predict(run, sounds / "test", backend="torch", threshold_shift=-1)) == 2 * 5


@pytest.mark.parametrize(
    ("detected", "solution", "outcome"),
    [
        ("x/a.npy\t0\t1\tcar", "audio/x/a.wav\ts\t0\t2\tcar\naudio/y/a.wav\ts", 0.5),
        ("b.wav\t0\t1\tcar", "a.wav\t0\t2\tcar\nb.wav", 1.5),
        ("a.wav\t0\t2\tcar", "0\t2\tcar", 0),
        ("", "a.wav\t0\t2\tcar\nb.wav", 1),
        ("b.wav\t0\t1\tcar", "a.wav\t0\t2\tcar", "does not list"),
        ("a.wav\t0\t1\tcar", "x/a.wav\t0\t2\tcar\ny/a.wav", "several folders"),
        ("0\t1\tcar", "a.wav\t0\t2\tcar\nb.wav", "names none"),
        ("0\t1\tcar", "", "no events"),
    ],
)
def test_score_matches_recordings_by_name(tmp_path, detected, solution, outcome):
    paths = tmp_path / "detected.txt", tmp_path / "solution.txt"
    for path, text in zip(paths, (detected, solution), strict=True):
        path.write_text(text)
    if isinstance(outcome, str):
        with pytest.raises(kk.InputError, match=outcome):
            kk.score("sound-events", *paths)
    else:
        assert kk.score("sound-events", *paths)["error_rate"] == outcome


@pytest.mark.slow
def test_the_demo(tmp_path):
    assert kk.demo("sound-events", out=tmp_path)["f1"] > 0.85
