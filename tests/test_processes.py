"""Two processes on a CPU, started as two GPUs' would be."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from io import StringIO
from threading import Barrier

import launched
import numpy as np
import pandas as pd
import pytest
import torch
from support import CRNN, EVENTS, SHIPS, TINY, as_flags, write_noise

import kagglekit as kk
from kagglekit import clips, processes
from kagglekit.inference import backends
from kagglekit.inference.budget import in_common
from kagglekit.recipes import birdclef, ship_noise
from kagglekit.recipes.birdclef import examples, objective, out_of_fold, saved
from kagglekit.training import loop

TORCH = {"backend": "torch"}
NAMES = ["birds", "ships", "events", "sounds", "head", "sft"]


def launch(launcher, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    option = "--master-port" if launcher == "torchrun" else "--main_process_port"
    command = {
        "torchrun": "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1",
        "accelerate": "accelerate.commands.launch --multi_gpu --num_processes 2",
    }[launcher]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-m", *command.split(), option, str(port), *map(str, arguments)],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


@pytest.fixture(scope="module")
def jobs(data, ships, events, sounds, questions, tiny):
    llm, test = tiny | {"epochs": 1, "fold": 0, "max_rows": 100}, TORCH | {"within": "test"}
    quick = {"fold": 0, "inner_folds": 1, "least_steps": 20, "by_scene": False}
    listed = [
        ("birdclef", data, TINY | {"fold": [0, 1], "batch_size": 4, "epochs": 1}, TORCH),
        ("ship-noise", ships, SHIPS | {"preset": "published"}, test),
        ("infrasound", events, EVENTS | {"fold": 0, "epochs": 1}, test),
        ("sound-events", sounds, CRNN | quick, test),
        ("map-llm", questions, llm, {}),
        ("map-llm", questions, llm | {"preset": "published", "checkpointing": False}, {}),
    ]
    return {
        name: {"recipe": recipe, "data": str(folder), "settings": given, "prediction": prediction}
        for name, (recipe, folder, given, prediction) in zip(NAMES, listed, strict=True)
    }


@pytest.fixture(scope="module")
def out(jobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("launched")
    (folder / "jobs.json").write_text(json.dumps(jobs))
    write_noise(folder / "damaged/a.wav", 5).with_name("b.wav").write_text("no sound")
    for rank in (0, 1):
        (folder / f"machine-{rank}").mkdir()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        three = [launched.batch_at(step) for step in range(3)]
        launched.fit(launched.Counting(0), folder / "stopped.safetensors", three.__getitem__)
    launch("torchrun", launched.__file__, folder / "jobs.json", folder)
    return folder


@pytest.fixture(scope="module")
def said(out):
    return [json.loads((out / f"said-{rank}.json").read_text()) for rank in (0, 1)]


def test_an_update_is_the_mean_over_the_processes_batches(said):
    task = launched.Counting(0)
    optimizer = torch.optim.Adam(task.layer.parameters())
    for turn in ([0, 1], [2, 3], [4], [5, 6], [7, 8], [9]):
        optimizer.param_groups[0]["lr"] = loop.learning_rate(launched.CONFIG, turn[0], 10)
        optimizer.zero_grad()
        for step in turn:
            (task(torch.from_numpy(launched.batch_at(step)["x"]), step) / len(turn)).backward()
        optimizer.step()
    assert said[0]["fresh"] == said[1]["fresh"]
    for name, value in task.state_dict().items():
        np.testing.assert_allclose(said[0]["fresh"][name], value, atol=1e-5)


def test_each_batch_counts_once_also_after_resuming_with_more_processes(said):
    assert said[0]["resumed"] == said[1]["resumed"] != said[0]["fresh"]
    assert said[0]["fresh"]["met"] == said[0]["resumed"]["met"] == [1] * 10


def test_only_the_first_process_writes(said, out):
    first, second = ([p for p in each["written"] if p.startswith(str(out))] for each in said)
    assert second == [] and str(out / "student/metrics.json") in first
    assert not list(out.glob("*/models/*/*/checkpoint*"))


def test_each_held_out_clip_is_scored_once_by_its_own_model(out, jobs):
    run, job = kk.runs.load(out / "birds"), jobs["birds"]
    config = birdclef.preset(**job["settings"])
    prepared = examples.prepare(birdclef.load(job["data"]), config)
    oof = pd.read_csv(run.path / "oof.csv", index_col=0)
    assert list(oof.index) == list(prepared.table["filename"])
    for model in saved.models(run):
        task, rows = objective.Objective(model.network(), config, model.member), prepared.held_out
        alone = out_of_fold.predict_clips(task, prepared, rows(model.fold))
        np.testing.assert_allclose(oof.iloc[rows(model.fold)], alone, atol=1e-4)


def test_each_held_out_ship_is_scored_once_by_its_own_model(out, jobs):
    from kagglekit.clips.examples import prepare
    from kagglekit.clips.out_of_fold import run_on
    from kagglekit.recipes.ship_noise.recipe import KIND

    run, data = kk.runs.load(out / "ships"), ship_noise.load(jobs["ships"]["data"])
    prepared = prepare(KIND, data, ship_noise.preset("published", **SHIPS))
    for model in clips.saved.models(KIND, run):
        alone = run_on(model.network(), model.front_end, prepared, prepared.scored(model.fold))
        stored = kk.tensors.load(model.folder / "oof.safetensors")["probs"]
        np.testing.assert_allclose(stored, alone, atol=1e-4)


@pytest.mark.parametrize("name", ["head", "sft"])
def test_each_held_out_text_is_scored_once(out, jobs, name, tmp_path):
    folds, oof = (pd.read_csv(out / name / each) for each in ("folds.csv", "oof.csv"))
    assert list(oof.iloc[:, 0]) == list(folds["id"][folds["fold"] == 0])
    alone = kk.predict(out / name, f"{jobs[name]['data']}/train.csv")
    alone = alone.set_index(alone.columns[0]).loc[oof.iloc[:, 0].astype(str)]
    assert np.mean(alone.iloc[:, 0].to_numpy() == oof.iloc[:, 1].to_numpy()) > 0.97


@pytest.mark.parametrize("name", NAMES)
def test_shared_prediction_is_that_of_one_process(said, out, jobs, name):
    alone = kk.predict(out / name, jobs[name]["data"], **jobs[name]["prediction"])
    assert said[0][name] == said[1][name] and len(alone) > 1
    tables = (pd.read_csv(StringIO(text)) for text in (said[0][name], alone.to_csv()))
    pd.testing.assert_frame_equal(*tables, atol=1e-3)


def test_a_mistake_in_one_process_stops_both(said):
    assert "b.wav" in said[0]["unreadable"] == said[1]["unreadable"]
    assert "shared disk" in said[0]["apart"] == said[1]["apart"]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "accelerate"])
def test_the_command_speaks_once(launcher, data, tmp_path):
    train = ["train", "birdclef", "--data", data, "--out", tmp_path, *as_flags(TINY)]
    assert json.loads(launch(launcher, "-m", "kagglekit", *train)) == kk.runs.load(tmp_path).metrics


@pytest.mark.parametrize("count", [0, 1, 5, 8])
def test_shares_make_the_whole(monkeypatch, count):
    monkeypatch.setenv("WORLD_SIZE", "4")
    shares = []
    for rank in range(4):
        monkeypatch.setenv("RANK", str(rank))
        shares += processes.share(range(count))
    assert shares == list(range(count))


def test_a_model_counts_only_if_every_process_kept_it():
    assert in_common([{0: "ab", 1: "ab"}, {1: "c"}, {}]) == [1]
    assert in_common([{0: "a"}, {1: "bc"}]) == [1]


def test_one_process_keeps_every_device_busy(monkeypatch):
    monkeypatch.setattr(backends, "devices", lambda _: [torch.device("cpu")] * 2)
    both, users = Barrier(2, timeout=30), set()
    network = torch.nn.Flatten()
    network.register_forward_pre_hook(lambda own, _: (users.add(id(own)), both.wait(), None)[2])
    engine, images = backends.torch_engine(network), torch.rand(2, 1, 3, 2, 2)
    with ThreadPoolExecutor(backends.streams("torch")) as pool:
        np.testing.assert_array_equal(list(pool.map(engine, images)), images.flatten(2))
    assert len(users) == 2
