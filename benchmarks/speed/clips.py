"""ship-noise with `small`'s network, and infrasound with the paper's: one model of each."""

from functools import partial

import torch

import kagglekit as kk
from benchmarks.peers import infrasound as cnn5
from benchmarks.peers import spectrogram
from benchmarks.speed import commands, timing
from benchmarks.speed.timing import THIN, Script
from kagglekit import files
from kagglekit.clips.examples import prepare
from kagglekit.recipes import infrasound, ship_noise
from kagglekit.recipes.infrasound import demo as event_demo
from kagglekit.recipes.infrasound.recipe import KIND as EVENTS
from kagglekit.recipes.ship_noise import demo as ship_demo
from kagglekit.recipes.ship_noise.recipe import KIND as SHIPS

SHIP = {"backbone": "resnet18", "pretrained": False, "stages": "one", "epochs": 1}
EVENT = {"preset": "published", "epochs": 3}


def plan(kind, data, config, path, **more):
    """The peer gets our fold, and takes as many steps."""
    examples = prepare(kind, data, config)
    sides = commands.sides(data.paths, examples.recordings["label"], examples.recordings["fold"])
    steps = config.epochs * config.steps_per_epoch(int((~examples.held_out(0)).sum()))
    return commands.plan(path, **sides, steps=steps, batch_size=config.batch_size, **more)


def ships(work, vessels):
    if not (data := work / f"ships-{vessels}").exists():
        ship_demo.generate(data, vessels=vessels, unlabelled=0, test=0, seconds=5)
    config, loaded = ship_noise.preset(fold=0, **SHIP), ship_noise.load(data)
    member = config.members[0]
    mel = member.model_dump(include={"n_fft", "hop_length", "f_min"})
    mel |= {"sample_rate": int(config.sample_rate), "n_mels": member.n_bins}
    shape = {"mel": mel, "backbone": "resnet18", "channels": 1, "samples": config.clip_samples}
    path = plan(SHIPS, loaded, config, work / "ships.json", **shape)
    peers = {"timm, torchaudio": Script("spectrogram", "train", path, work / "ships.pt")}
    name = f"train ship-noise, {len(loaded.paths)} x 5 s"
    yield commands.training(name, "ship-noise", data, work / "run", SHIP, peers, floor=THIN)


def events(work, count):
    if not (data := work / f"events-{count}").exists():
        event_demo.generate(data, events=count // 2, test=0)
    config = infrasound.preset(EVENT["preset"], epochs=EVENT["epochs"], fold=0)
    path = plan(EVENTS, infrasound.load(data), config, work / "events.json")
    peers = {"SciPy, torch": Script("infrasound", "train", path, work / "events.pt")}
    name = f"train infrasound, {count} x 4 traces"
    yield commands.training(name, "infrasound", data, work / "run", EVENT, peers, floor=THIN)


def predictions(work, recipe, data, run, peer, script, count):
    paths = kk.audio.find(data)
    folder = commands.repeated(paths, count, work / f"{recipe}-{count}")
    peers = {peer: Script(*script, folder, work / "theirs.csv")}
    yield commands.prediction(
        f"predict {recipe}, {count} files", run, folder, work / "ours.csv", peers
    )


def main(work):
    timing.sizes(partial(ships, work), 5, 50, grow=False)
    timing.sizes(partial(events, work), 30, 300, grow=False)
    data, weights = work / "ships-5", work / "ships.pt"
    run = kk.train("ship-noise", data, out=work / "ship-run", fold=0, **SHIP | {"epochs": 0})
    kk.export(run)
    torch.save(spectrogram.network(files.read_json(work / "ships.json")).state_dict(), weights)
    peer = "timm, torchaudio", ("spectrogram", "predict", work / "ships.json", weights)
    timing.sizes(partial(predictions, work, "ship-noise", data, run, *peer), 2, 200)
    data, weights = work / "events-30", work / "events.pt"
    run = kk.train("infrasound", data, out=work / "event-run", fold=0, **EVENT | {"epochs": 0})
    torch.save(cnn5.Cnn5().state_dict(), weights)
    peer = "SciPy, torch", ("infrasound", "predict", weights)
    timing.sizes(partial(predictions, work, "infrasound", data, run, *peer), 2, 200)
