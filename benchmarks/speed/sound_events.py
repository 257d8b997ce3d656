"""sound-events: training `published`'s networks, and predicting with `small`'s."""

from functools import partial

import numpy as np
import pandas as pd
import soundfile
import torch

import kagglekit as kk
from benchmarks.peers import events_train
from benchmarks.speed import commands, timing
from benchmarks.speed.features import SLANEY, rng
from benchmarks.speed.timing import Job, Script
from kagglekit.recipes import sound_events
from kagglekit.recipes.sound_events import demo, model, objective, saved
from kagglekit.training import loop


def networks(work, classes, steps=500):
    """Ours are in the real training loop, and the peer's in a bare one."""
    config = sound_events.preset("published", epochs=1)
    member, size = config.members[0], config.batch_size
    rows = rng.normal(size=(100_000, 1, 59)).astype(np.float32)
    targets = rng.random((len(rows), classes)) < 0.1

    def ours():
        ends = np.array([[0], [len(rows)]])
        lesson = objective.Lesson(rows, targets, np.arange(classes), *ends, seed=0)
        task = objective.Objective(model.network(config, member, classes), config, member, mixes=0)
        batch, path = partial(lesson.batch, size=size, frames=1, reach=0), work / "checkpoint"
        loop.fit(task, batch, config, steps_per_epoch=steps, seed=0, checkpoint=path, name="")
        path.unlink()

    peer = partial(events_train.in_turn, *map(torch.from_numpy, (rows[:, 0], targets)), steps, size)
    yield Job(f"{steps} steps of {classes} classes' networks", ours, {"one after another": peer})


def training(work, recordings):
    """One set of networks for both scenes, with fixed thresholds, as the peer has."""
    if not (data := work / f"data-{recordings}").exists():
        demo.generate(data, train=recordings // 2, test=0, seconds=60)
    settings = {"preset": "published", "by_scene": False, "inner_folds": 1, "least_steps": 300}
    run = kk.train(
        "sound-events", data, out=work / f"folds-{recordings}", fold=0, epochs=0, **settings
    )
    table = pd.read_csv(run.path / "folds.csv")
    known, held = (list(table["file"][side]) for side in (table["fold"] != 0, table["fold"] == 0))
    steps = max(300, 3 * -(-len(known) * 3000 // 256))
    plan = commands.plan(work / "train.json", train=known, held=held, steps=steps, batch_size=256)
    peers = {"torchaudio, torch": Script("events_train", data, plan, work / "theirs.pt")}
    name = f"train sound-events, {recordings} x 60 s"
    yield commands.training(
        name, "sound-events", data, work / "run", settings | {"epochs": 3}, peers
    )


def trained(work):
    """`small`'s twelve networks, with a few steps behind them, which the peer loads too."""
    if not (data := work / "data").exists():
        demo.generate(data, train=4, test=0, seconds=30)
    brief = {"by_scene": False, "epochs": 1, "least_steps": 1, "batch_size": 2, "threshold": 0.5}
    kk.export(run := kk.train("sound-events", data, out=work / "small", **brief))
    models = saved.models(run)
    config, windows = models[0].config, models[0].windows
    for number, each in enumerate(models):
        torch.save(each.bag(0), work / f"{number}.pt")
    mel = config.model_dump(include={"sample_rate", "n_fft", "hop_length", "n_mels"}) | SLANEY
    known = {"models": len(models), "rate": models[0].rate, "windows": windows[:3]}
    commands.plan(work / "plan.json", mel=mel, **known)
    return run


def prediction(work, run, count, seconds):
    soundfile.write(path := work / f"{seconds}.wav", rng.normal(0, 0.01, seconds * 44100), 44100)
    folder = commands.repeated([path], count, work / f"{count}-of-{seconds}")
    peers = {"torchaudio, torch": Script("events_predict", work, folder, work / "theirs.txt")}
    name = f"predict sound-events, {count} x {seconds} s"
    return commands.prediction(name, run, folder, work / "ours.txt", peers)


def main(work):
    timing.sizes(partial(networks, work), 6, 18, grow=False)
    timing.sizes(partial(training, work), 8, 80, grow=False)
    job = partial(prediction, work, trained(work))
    timing.compare(job(2, 60), job(20, 60))
    timing.compare(job(100, 10))
    timing.compare(job(1, 1800))
