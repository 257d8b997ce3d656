"""Every recipe under a full disk, NaN, kills and other processes."""

import itertools
import math
import re
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock
import mishaps
import numpy as np
import pytest
import torch
import transformers
from mishaps import JOBS, Command, finished, result, room_for
from support import ROOT, contents

import kagglekit as kk
from kagglekit import files
from kagglekit.inference.stored import StoredNetwork
from kagglekit.recipes.map_llm import proof, tfidf

SLOW = pytest.mark.slow
SOUND = [name for name in kk.recipes.REGISTRY if name != "map-llm"]


def slow_but(*quick, among=JOBS):
    """For what is the same code in every recipe."""
    return [pytest.param(name, marks=[SLOW] * (name not in quick)) for name in among]


class Unbroken(NamedTuple):
    folder: Path
    steps: int


@pytest.fixture
def job(request):
    return mishaps.Job.named(request.param, request)


@pytest.fixture
def steps(monkeypatch):
    """One entry for each step that is trained."""
    done = []
    mishaps.save_every(monkeypatch, step=False)
    mishaps.watch_steps(monkeypatch, lambda loss: done.append(1))
    return done


@pytest.fixture(scope="module")
def known():
    return {}


@pytest.fixture
def unbroken(job, known, steps, command, tmp_path_factory):
    if (key := str(job)) not in known:
        folder = tmp_path_factory.mktemp("unbroken")
        assert command(*job.line(folder))[0] == 0
        known[key] = Unbroken(folder, len(steps))
        steps.clear()
    return known[key]


@pytest.fixture
def stored(request, tmp_path, monkeypatch):
    """A stored `run` and its `input` in the working folder, and an empty cache."""
    source = ROOT / "tests/stored_runs/format-1" / request.param
    monkeypatch.chdir(shutil.copytree(source, tmp_path / "stored"))
    monkeypatch.setenv("KAGGLEKIT_CACHE", str(tmp_path / "cache"))
    return request.param


def fill_disk(monkeypatch, is_full):
    """Leave no room for the files for which `is_full(path)`."""
    beside, save = files.beside, transformers.Trainer._save_checkpoint

    def room(path):
        return room_for(100 if is_full(path) else resource.getrlimit(resource.RLIMIT_FSIZE)[0])

    @contextmanager
    def cramped(path):
        with room(path), beside(path) as partial:
            yield partial

    def cramped_save(trainer, *arguments, **options):
        with room(Path(trainer.args.output_dir)):
            save(trainer, *arguments, **options)

    monkeypatch.setattr(files, "beside", cramped)
    monkeypatch.setattr(transformers.Trainer, "_save_checkpoint", cramped_save)


def litter(folder):
    return list(folder.rglob(f"{files.PARTIAL}*"))


@pytest.mark.parametrize("job", JOBS, indirect=True)
@pytest.mark.parametrize("every", [False, pytest.param(True, marks=SLOW)], ids=["some", "all"])
def test_a_full_disk_stops_training_and_loses_nothing(
    job, every, unbroken, steps, command, tmp_path, monkeypatch
):
    """At the second checkpoint and at the very end, or at `every` file too."""
    out, checkpoints, refused, kept = tmp_path / "run", itertools.count(), [], {}

    def is_full(path):
        if path.name.startswith("checkpoint"):
            full = next(checkpoints) == 1
        else:
            full = path not in refused and (every or path == out / "metrics.json")
            full &= path.is_relative_to(out) and path.name != "whole"
        refused.extend([path] * full)
        return full

    fill_disk(monkeypatch, is_full)
    while (outcome := command(*job.line(out)))[0]:
        assert outcome[0] == 2 and f"Error: Cannot write {out}" in outcome[2]
        assert "Free space" in outcome[2] and not litter(out)
        kept = finished(out) | kept
    assert len(refused) >= 2 and kept == finished(out) != {}
    assert result(out) == result(unbroken.folder)
    assert unbroken.steps < len(steps) <= unbroken.steps + 4  # The epoch that was not saved.


@pytest.mark.parametrize("stored", kk.recipes.REGISTRY, indirect=True)
def test_a_full_disk_leaves_no_half_of_an_export(stored, command, monkeypatch):
    before, full = contents(Path("run")), [True]
    line = ["export", "run", "--to", "merged" if stored == "map-llm" else "openvino"]
    fill_disk(monkeypatch, lambda path: full and not path.is_absolute())
    code, _, error = command(*line)
    assert code == 2 and "Free space" in error and contents(Path("run")) == before
    full.clear()
    assert command(*line)[0] == 0


@pytest.mark.parametrize("job", slow_but("infrasound", "sound-events", JOBS[-1]), indirect=True)
def test_nan_stops_training_and_replaces_no_checkpoint(
    job, unbroken, steps, command, tmp_path, monkeypatch
):
    def in_the_gradient(loss):
        return loss * math.nan

    def in_the_loss(loss):
        return loss.mul_(math.nan)

    # In the step that ends the second epoch, and in the first after the last good checkpoint.
    # SFT makes a step of two passes.
    last = 4 * (2 if job.recipe == "map-llm" and "preset" in job.settings else 1)
    for spoil, at, message in (
        (in_the_gradient, last, r"is NaN or infinite after step 4\."),
        (in_the_loss, last + 1, r"the loss is nan (at|by) step 3"),
    ):
        with monkeypatch.context() as patch:
            mishaps.watch_steps(patch, lambda x, f=spoil, n=at: f(x) if len(steps) == n - 1 else x)
            code, _, error = command(*job.line(tmp_path))
        assert code == 2 and re.search(rf"Error: .*/fold-0.*{message}", error), error
    assert command(*job.line(tmp_path))[0] == 0
    assert result(tmp_path) == result(unbroken.folder)
    assert len(steps) < unbroken.steps + last


@pytest.fixture
def predicting_nan(monkeypatch):
    """Every network gives NaN outside training, and nothing has shown that beforehand."""

    def spoil(module, inputs, output):
        spoilt = torch.is_tensor(output) and not (module.training or torch.is_grad_enabled())
        return output * math.nan if spoilt else None

    monkeypatch.setattr(StoredNetwork, "prove", lambda *arguments: None)
    monkeypatch.setattr(proof, "check", lambda *arguments: None)
    with torch.nn.modules.module.register_module_forward_hook(spoil):
        yield


@pytest.mark.parametrize("job", SOUND, indirect=True)
def test_nan_for_a_held_out_recording_names_it(job, predicting_nan, command, tmp_path):
    code, _, error = command(*job.line(tmp_path), "--set=epochs=1", "--set=mix_chance=0")
    named = re.search(r"/fold-0: it predicts NaN for (\S+)\. ", error)
    assert code == 2 and named and any(job.data.rglob(named[1])), error


def test_nan_from_tfidf_names_the_model(questions, tmp_path, monkeypatch):
    logits = tfidf.logits
    monkeypatch.setattr(tfidf, "logits", lambda *arguments: logits(*arguments) * np.nan)
    with pytest.raises(kk.InputError, match="fold-0 gave NaN"):
        kk.train("map-llm", questions, out=tmp_path, backbone="tfidf")


@pytest.mark.parametrize("stored", kk.recipes.REGISTRY, indirect=True)
def test_nan_in_a_prediction_names_the_model(stored, predicting_nan):
    backend = "torch" if stored in SOUND else "auto"
    with pytest.raises(kk.InputError, match=r"fold-0 \w+ NaN"):
        kk.predict("run", "input", out="out.csv", backend=backend)
    assert not Path("out.csv").exists()


@SLOW
@pytest.mark.parametrize("job", JOBS, indirect=True)
def test_killed_training_ends_as_if_unbroken(job, tmp_path):
    def start(out, log, **how):
        return Command(out.with_suffix(log), job.line(out), within=out, **how)

    whole, rng = start(tmp_path / "whole", ".log"), np.random.default_rng(0)
    assert whole.finish()[0] == 0
    # One in each twentieth of the work. The delay lets a kill fall within native code.
    for number, at in enumerate((np.arange(20) + rng.random(20)) / 20 * len(whole.moments)):
        out = tmp_path / str(number)
        killed = start(out, ".log", at=int(at), delay=rng.uniform(0, 0.005))
        assert killed.finish()[0] == -signal.SIGKILL
        kept, before = finished(out), killed.moments.count("s")
        resumed = start(out, ".txt")
        code, printed = resumed.finish()
        assert code == 0, printed
        assert result(out) == result(tmp_path / "whole") and not litter(out)
        assert kept.items() <= finished(out).items()
        # One update is lost at the most, which SFT makes of two passes.
        assert before + resumed.moments.count("s") <= whole.moments.count("s") + 2
        shutil.rmtree(out)


@pytest.mark.parametrize("job", slow_but("infrasound"), indirect=True)
def test_nothing_disturbs_a_training(job, unbroken, command, tmp_path):
    out = tmp_path / "run"
    first = Command(tmp_path / "log", job.line(out), within=out, at=40)
    first.reached.wait()
    before = contents(out)
    for line, message in (
        (job.line(out), "Another process"),
        (["export", out, "--to", "openvino"], "unfinished"),
        (["report", out], "unfinished"),
        (["predict", out, "--data", job.data, "--out", tmp_path / "out.csv"], "unfinished"),
    ):
        code, _, error = command(*line)
        assert code == 2 and message in error and contents(out) == before
    assert first.finish()[0] == 0
    assert contents(out, "*.safetensors") == contents(unbroken.folder, "*.safetensors")


def at_once(folder, lines):
    together = mishaps.FORKS.Barrier(len(lines))
    started = [Command(folder / str(n), line, together=together) for n, line in enumerate(lines)]
    return [each.finish() for each in started]


@pytest.mark.parametrize("job", slow_but("infrasound"), indirect=True)
def test_of_trainings_that_start_at_once_one_trains(job, unbroken, tmp_path):
    out = tmp_path / "run"
    outcomes = at_once(tmp_path, [job.line(out)] * 2)
    assert all(code == 0 or (code == 2 and "Another process" in text) for code, text in outcomes)
    trained = [path.read_text().count("s") for path in tmp_path.glob("*.moments")]
    assert sorted(trained) == [0, unbroken.steps]
    assert contents(out, "*.safetensors") == contents(unbroken.folder, "*.safetensors")


@pytest.mark.parametrize("stored", slow_but("infrasound", among=kk.recipes.REGISTRY), indirect=True)
def test_exports_reports_and_predictions_run_side_by_side(stored, command, tmp_path):
    before, to = contents(Path("run")), "merged" if stored == "map-llm" else "openvino"
    predict = ["predict", "run", "--data", "input", "--out"]
    lines = [["export", "run", "--to", to], ["report", "run"], [*predict, "shared.csv"]]
    assert [text for code, text in at_once(tmp_path, lines * 2) if code] == []
    assert before.items() < contents(Path("run")).items() and not litter(tmp_path)
    assert command(*predict, "alone.csv")[0] == 0
    assert Path("shared.csv").read_text() == Path("alone.csv").read_text()
    assert Path("run/report.html").read_text().endswith("</html>")


@pytest.mark.parametrize("stored", ["birdclef"], indirect=True)
def test_a_study_or_int8_refuses_a_folder_in_use(stored, events, command):
    study = ["study", "infrasound", "--data", events, "--out", "study"]
    for folder, line in (("run", ["export", "run", "--to", "int8"]), ("study", study)):
        with filelock.FileLock(f"{folder}/.lock"):
            code, _, error = command(*line)
        assert code == 2 and "Another process" in error


@pytest.mark.parametrize("job", ["birdclef", "map-llm", "ship-noise"], indirect=True)
def test_one_stage_does_not_pass_for_them_all(job, tmp_path):
    kit, settings = kk.recipes.get(job.recipe), job.settings | {"stages": ["teacher", "student"]}
    settings |= {"epochs": 1, **{key: settings[key][:1] for key in settings.keys() & {"members"}}}
    preset = settings.pop("preset", "small")
    kit.fit(kit.load(job.data), kit.preset(preset, **settings), out=tmp_path)
    with pytest.raises(kk.InputError, match="stages was"):
        kk.train(job.recipe, job.data, out=tmp_path, preset=preset, **settings)


def test_a_taught_stage_does_not_pass_for_an_untaught_one(questions, tmp_path):
    settings = {"backbone": "tfidf", "stages": "student"}
    teacher = kk.train("map-llm", questions, out=tmp_path / "teacher", **settings)
    kit = kk.recipes.get("map-llm")
    kit.fit(kit.load(questions), kit.preset(**settings), out=tmp_path / "run", teachers=teacher)
    with pytest.raises(kk.InputError, match="other teachers"):
        kk.train("map-llm", questions, out=tmp_path / "run", **settings)


@pytest.mark.parametrize("job", ["sound-events"], indirect=True)
def test_a_finished_network_of_a_bag_is_not_trained_again(job, command, tmp_path, monkeypatch):
    done = []
    monkeypatch.setattr("kagglekit.recipes.sound_events.train.CHECKPOINT_SPACING", math.inf)
    mishaps.watch_steps(
        monkeypatch, lambda x: done.append(1) or x.mul_(math.nan ** (len(done) == 5))
    )
    assert [command(*job.line(tmp_path))[0] for _ in range(2)] == [2, 0]
    assert len(done) == 2 * 4 + 1
