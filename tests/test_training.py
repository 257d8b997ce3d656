import copy
import itertools
import json
import shutil
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import filelock
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from sklearn.metrics import roc_auc_score
from support import ONE_STAGE, TINY, UNTRAINED, contents, write_noise
from torch import nn

import kagglekit as kk
from kagglekit import backbones
from kagglekit.recipes import birdclef
from kagglekit.recipes.birdclef import saved
from kagglekit.training import crowding, loop

OWN = {"backbone": "mine:Backbone", "loss": "mine:Loss", "augmentation": "mine:Augment"}


def weights(run):
    return contents(Path(run) / "models", "weights.safetensors")


def stopped(monkeypatch, steps, *args, **kwargs):
    """Call kk.train and interrupt it after `steps` steps."""
    step, count = loop._step, itertools.count()

    def interrupting(*inner):
        if next(count) == steps:
            raise KeyboardInterrupt
        return step(*inner)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_step", interrupting)
        kk.train("birdclef", *args, **kwargs)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """A user's file in the working folder."""
    monkeypatch.chdir(tmp_path)
    yield Path(shutil.copy(Path(__file__).with_name("own_parts.py"), tmp_path / "mine.py"))
    sys.modules.pop("mine", None)


def test_the_loop_is_adam_with_cosine_decay_and_a_moving_average(tmp_path):
    class Task(nn.Linear):
        def forward(self, x):
            return (super().forward(x) - 1).square().mean()

    def batch_at(step):
        return {"x": np.random.default_rng(step).random((4, 3), np.float32)}

    ours = Task(3, 1)
    plain = copy.deepcopy(ours)
    config = birdclef.preset("published", epochs=3, learning_rate=0.1, ema_decay=0.4)
    options = {"steps_per_epoch": 4, "seed": 0, "checkpoint": tmp_path / "c", "name": "test"}
    assert [row["epoch"] for row in loop.fit(ours, batch_at, config, **options)] == [1, 2, 3]
    optimizer, average = torch.optim.Adam(plain.parameters(), 0.1), plain.weight.detach().clone()
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
    for step in range(12):
        optimizer.zero_grad()
        plain(torch.from_numpy(batch_at(step)["x"])).backward()
        optimizer.step()
        schedule.step()
        decay = min(0.4, (step + 1) / (step + 10))
        average = decay * average + (1 - decay) * plain.weight.detach()
    torch.testing.assert_close(ours.weight.detach().cpu(), average)


@pytest.mark.parametrize(
    ("cores", "threads", "busy", "teams"), [(2, 2, 0, 0), (2, 2, 1, 1), (8, 4, 4, 0), (8, 4, 6, 2)]
)
def test_threads_give_way_only_on_crowded_cores(monkeypatch, cores, threads, busy, teams):
    """Idle teams are added until OpenMP has more threads than there are cores."""
    started, seconds, used = [], itertools.count(), itertools.count(0, busy)
    ends = iter([False, False, True])
    monkeypatch.setattr(crowding, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    monkeypatch.setattr(crowding, "_others_seconds", lambda _: next(used))
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread))
    crowding._watch(set(range(cores)), threads, SimpleNamespace(wait=lambda _: next(ends)))
    assert len(started) == teams


def test_a_run_stopped_in_each_stage_repeats_the_unbroken_one(data, run, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    settings = TINY | {"out": tmp_path / "run", "fold": [0, 1]}
    for steps in (3, 4, 4):  # Of 16: mid-epoch in each teacher, then in a student.
        stopped(monkeypatch, steps, data, **settings)
        with pytest.raises(kk.InputError, match="unfinished"):
            kk.predict(tmp_path / "run", data)
    # The data may be somewhere else after a disconnect, and the old work is not done again.
    moved, step, done = shutil.copytree(data, tmp_path / "moved"), loop._step, []
    monkeypatch.setattr(loop, "_step", lambda *args: done.append(1) or step(*args))
    resumed = kk.train("birdclef", moved, **settings)
    assert len(done) == 5 and len(weights(run)) == 2
    assert weights(resumed) == weights(run) and resumed.metrics == run.metrics


def test_the_stages_by_hand_are_what_train_does(data, run, tmp_path):
    config, loaded = birdclef.preset(fold=[0, 1], **TINY), birdclef.load(data)
    teacher = birdclef.fit(loaded, config, out=tmp_path / "teacher")
    pseudo = birdclef.score_soundscapes(teacher, loaded.unlabelled).select(
        kk.pseudo.select_strongest, power=2, per_row=1.75, balance=1
    )
    student = birdclef.fit(loaded, config, pseudo=pseudo, out=tmp_path / "student")
    assert weights(student) == weights(run) != weights(teacher)
    with pytest.raises(kk.InputError, match="other pseudo-labels"):
        birdclef.fit(loaded, config, out=tmp_path / "student", stage="student")


def test_a_student_ends_between_its_own_weights_and_its_teachers(data, run, tmp_path):
    mixed = kk.train("birdclef", data, out=tmp_path, teacher_share=0.5, **TINY)
    student, teacher, both = (
        saved.models(kk.runs.load(each))[0].network().classifier.weight
        for each in (run, run.stage_folder("teacher"), mixed)
    )
    assert not torch.equal(student, teacher)
    torch.testing.assert_close(both, (student + teacher) / 2)


def test_a_student_learns_nothing_from_its_validation_clips(own_data, run, tmp_path):
    """Replace the sound of fold 0's clips: fold 0's student is unchanged, and fold 1's is not."""
    folds = pd.read_csv(run.path / "folds.csv")
    for name in folds["filename"][folds["fold"] == 0]:
        write_noise(own_data / "train_audio" / name, 2)
    other = kk.train("birdclef", own_data, out=tmp_path / "run", fold=[0, 1], **TINY)
    same = {name: value == weights(run)[name] for name, value in weights(other).items()}
    assert same == {
        "model/fold-0/weights.safetensors": True,
        "model/fold-1/weights.safetensors": False,
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"seed": 1}, "trained on clips that"), ({"folds": 3, "fold": 2}, "no model that held out")],
)
def test_a_teacher_that_saw_the_validation_clips_is_refused(data, run, tmp_path, changes, message):
    loaded = birdclef.load(data)
    pseudo = birdclef.score_soundscapes(run.stage_folder("teacher"), loaded.unlabelled).select()
    with pytest.raises(kk.InputError, match=message):
        birdclef.fit(loaded, birdclef.preset(**TINY | changes), pseudo=pseudo, out=tmp_path / "r")


def test_metrics_are_those_of_the_out_of_fold_file(run):
    oof = pd.read_csv(run.path / "oof.csv", index_col=0)
    truth = pd.get_dummies([name.split("/")[0] for name in oof.index])[oof.columns]
    assert len(oof) == 24
    assert run.metrics["macro_auc"] == pytest.approx(roc_auc_score(truth, oof))


def test_folds_trained_apart_combine(data, run, tmp_path):
    apart = [kk.train("birdclef", data, out=tmp_path / str(k), fold=k, **TINY) for k in (0, 1)]
    pd.testing.assert_frame_equal(birdclef.combine_folds(*apart), birdclef.combine_folds(run))
    pd.testing.assert_frame_equal(kk.predict(apart, data), kk.predict(run, data))


def test_a_finished_run_is_never_overwritten(data, own_run):
    before = contents(own_run)
    assert kk.train("birdclef", data, out=own_run, fold=[0, 1], **TINY).finished
    with pytest.raises(kk.InputError, match=r"finished run.*epochs was 2 and is now 3"):
        kk.train("birdclef", data, out=own_run, fold=[0, 1], **TINY | {"epochs": 3})
    assert contents(own_run) == before


@pytest.mark.parametrize("change", ["settings", "clips", "soundscapes", "table"])
def test_changes_are_never_resumed(own_data, tmp_path, monkeypatch, change):
    settings = ONE_STAGE | {"out": tmp_path / "run"}
    stopped(monkeypatch, 0, own_data, **settings)
    before, loaded = contents(tmp_path / "run"), birdclef.load(own_data)
    if change == "settings":
        settings["n_mels"] = 40
    elif change == "table":
        text = (own_data / "train.csv").read_text()
        (own_data / "train.csv").write_text(text.replace("['']", "['lowhoo']", 1))
    else:
        write_noise(loaded.clips["path"][0] if change == "clips" else loaded.unlabelled[0], 3)
    with pytest.raises(kk.InputError, match=f"started with other inputs.*{change}"):
        kk.train("birdclef", own_data, **settings)
    assert contents(tmp_path / "run") == before


def test_other_folders_are_left_alone(own_data, tmp_path):
    with pytest.raises(kk.InputError, match="not a run folder"):
        kk.train("birdclef", own_data, out=own_data, **UNTRAINED)
    with filelock.FileLock(tmp_path / "run/.lock"), pytest.raises(kk.InputError, match="Another"):
        kk.train("birdclef", own_data, out=tmp_path / "run", **UNTRAINED)


def test_own_parts_survive_training_resuming_and_prediction(data, tmp_path, monkeypatch, mine):
    whole = kk.train("birdclef", data, out=tmp_path / "whole", **TINY | OWN)
    settings = TINY | OWN | {"out": tmp_path / "broken"}
    stopped(monkeypatch, 7, data, **settings)
    source = mine.read_text()
    mine.write_text(source.replace("999", "9"))
    with pytest.raises(kk.InputError, match="mine:Augment changed"):
        kk.train("birdclef", data, **settings)
    mine.write_text(source)
    assert weights(kk.train("birdclef", data, **settings)) == weights(whole)
    pd.testing.assert_frame_equal(
        kk.predict(whole, data), kk.predict(whole, data, backend="torch"), atol=1e-4
    )
    mine.write_text(source.replace("nn.ReLU()", "nn.Tanh()"))
    del sys.modules["mine"]
    with pytest.raises(kk.InputError, match="stored example"):
        kk.predict(whole, data)


def test_code_in_a_run_folder_is_never_executed(data, tmp_path, monkeypatch, mine):
    run = kk.train("birdclef", data, out=tmp_path / "run", **UNTRAINED | OWN)
    del sys.modules["mine"]
    (run.path / "mine.py").write_text("raise SystemExit('executed')")
    monkeypatch.chdir(run.path)
    with pytest.raises(kk.InputError, match="never executed"):
        kk.predict(run, data)


def test_nan_stops_the_run(data, tmp_path, mine):
    with pytest.raises(kk.InputError, match="loss is nan at step 1"):
        kk.train("birdclef", data, out=tmp_path / "run", **ONE_STAGE, loss="mine:nan_loss")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backbone": "resnet_18"}, "Did you mean 'resnet18'"),
        ({"loss": "nowhere:Loss"}, "Cannot find the module"),
        ({"loss": lambda logits, targets: 0}, "top level of a file"),
        ({"batch_size": psutil.virtual_memory().total // 1000, "pretrained": True}, "batch_size"),
    ],
)
def test_mistakes_are_refused_before_a_folder_is_made(data, tmp_path, changes, message):
    with pytest.raises(kk.InputError, match=message):
        kk.train("birdclef", data, out=tmp_path / "run", **TINY | changes)
    assert not (tmp_path / "run").exists()


def test_published_at_a_tiny_size_with_an_unscored_class(own_data, tmp_path):
    sample = pd.read_csv(own_data / "sample_submission.csv").drop(columns="lowhoo")
    sample.to_csv(own_data / "sample_submission.csv", index=False)
    members = [
        {"name": name, "backbone": backbone, "n_fft": n_fft, "f_min": 50, "train_folds": [0]}
        for name, backbone, n_fft in [("a", "test_efficientnet", 512), ("b", "test_resnet", 256)]
    ]
    settings = {key: TINY[key] for key in TINY if key not in ("backbone", "n_fft")}
    settings |= {"members": members, "fit_weights": True, "speech_collections": "XC"}
    run = kk.train("birdclef", own_data, out=tmp_path / "run", preset="published", **settings)
    assert run.record["unscored_classes"] == ["lowhoo"]
    assert list(kk.predict(run, own_data).columns) == list(sample.columns)
    blend = json.loads((run.path / "blend.json").read_text())
    assert sum(blend.values()) == pytest.approx(2) and min(blend.values()) >= 0.5


def test_one_clip_a_class_and_no_soundscapes(own_data, tmp_path):
    table = pd.read_csv(own_data / "train.csv").drop_duplicates("primary_label")
    table.to_csv(own_data / "train.csv", index=False)
    shutil.rmtree(own_data / "train_soundscapes")
    run = kk.train("birdclef", own_data, out=tmp_path / "run", **TINY)
    assert (run.metrics["macro_auc"], run.metrics["clips"]) == (None, 0)
    assert len(kk.predict(run, own_data)) == 8 and list(kk.report.show(run).figures) == ["Training"]


def test_all_folds_with_bce_in_mixed_precision(data, tmp_path):
    settings = TINY | {"fold": "all", "loss": "bce", "precision": "bf16", "epochs": 1}
    run = kk.train("birdclef", data, out=tmp_path / "run", **settings)
    assert run.metrics["macro_auc"] is None
    assert list(kk.report.show(run).figures) == ["Training", "A soundscape"]


def test_the_clip_probability_is_the_attention_weighted_sum_of_sigmoids(run):
    network, images = saved.models(run)[0].network(), torch.randn(2, 3, 32, 214)
    weights = network.attention(network._embed(images)).tanh().softmax(2)
    by_attention, largest = network.clip_logits(images)
    torch.testing.assert_close(by_attention.sigmoid(), (weights * network(images).sigmoid()).sum(2))
    torch.testing.assert_close(largest, network(images).amax(2))


def test_freezing_stops_at_the_stride():
    member = birdclef.preset(backbone="resnet18").members[0]
    backbone = backbones.create(member.backbone, (3, 64, 64), pretrained=False)
    assert backbone.freeze(4)
    frozen = {name.split(".")[1] for name, p in backbone.named_parameters() if not p.requires_grad}
    assert frozen == {"conv1", "bn1", "layer1"}


def test_a_run_holds_no_path_and_no_pickle(run, data):
    for name, content in contents(run.path).items():
        assert Path(name).suffix in ("", ".json", ".csv", ".safetensors", ".ogg")
        assert str(data.parent).encode() not in content
