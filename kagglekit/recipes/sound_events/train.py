"""Train each fold's networks, and choose its decisions inside its own training recordings."""

import logging
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kagglekit import parts, processes, runs
from kagglekit.files import PathLike
from kagglekit.inference import backends
from kagglekit.recipes.sound_events import decision, exhibits, model, out_of_fold, saved, split
from kagglekit.recipes.sound_events.config import Config
from kagglekit.recipes.sound_events.corpus import Corpus, prepare
from kagglekit.recipes.sound_events.data import Data
from kagglekit.recipes.sound_events.frame_models import MIXTURE_FRAMES, Mixtures, Network
from kagglekit.recipes.sound_events.front_end import FrontEnd
from kagglekit.recipes.sound_events.objective import Lesson, Objective
from kagglekit.recipes.sound_events.sweep import Windows
from kagglekit.training import device, loop

log = logging.getLogger(__name__)
CHECKPOINT_SPACING = 5.0
_CALIBRATION_FRAMES = 100_000


def fit(data: Data, config: Config, *, out: PathLike) -> runs.Run:
    """Train every member on its folds. The same call resumes a stopped run."""
    corpus = prepare(data, config, out)
    if not runs.Run(Path(out)).finished:
        _check_before_starting(corpus.config, len(data.classes))
    with runs.claim(out, corpus.identity, ["scikit-learn"]) as run:
        if run.finished:
            log.info("%s is already finished.", run.path)
            return run
        if missing := corpus.classes_without_examples:
            log.warning("Some fold has no training example of: %s.", ", ".join(missing))
        processes.once(out_of_fold.write_folds)(run, corpus)
        for each in saved.models(run):
            if not each.finished:
                trained = [_fit_part(each, corpus, part) for part in range(len(each.outputs))]
                each.save([bag for bag, _ in trained], [record for _, record in trained])
            for checkpoint in each.folder.glob("checkpoint-*"):
                checkpoint.unlink(missing_ok=True)
        _finish(run, corpus)
        return run


# The recipe has one stage.
fit_stages = fit


@processes.once
def _finish(run: runs.Run, corpus: Corpus) -> None:
    scores, detected = out_of_fold.summarise(run, corpus)
    if detected is not None:
        exhibits.save(run, corpus, detected)
    run.finish(scores | {"classes_without_examples": corpus.classes_without_examples})


def _check_before_starting(config: Config, classes: int) -> None:
    """Refuse a mistake while there is no run folder to clear away, and nothing is downloaded."""
    for path in config.own_parts:
        parts.load(path)
    for member in config.members:
        network = model.network(config, member, classes)
        if config.epochs and not member.cepstral:
            shape = (2, *FrontEnd.of(config, member).shape, Windows.of(config, member).frames)
            forward, size = partial(network, torch.zeros(shape)), config.batch_size
            device.require_room(
                member.backbone, network, forward, batch_size=size, precision=config.precision
            )


@dataclass(frozen=True)
class _Part:
    """One scene's detector, or the scene classifier, while it is trained."""

    owner: saved.Model
    corpus: Corpus
    number: int
    targets: np.ndarray
    columns: np.ndarray
    histories: dict[str, list[dict[str, float]]]

    def train(self, name: str, recordings: np.ndarray) -> Network:
        owner, config, member = self.owner, self.owner.config, self.owner.member
        loop.seed_everything(seed := loop.derive_seed(config.seed, owner.name, self.number, name))
        first, last = self.corpus.recordings[["first", "last"]].to_numpy()[recordings].T
        rows = self.corpus.rows[owner.front_end]
        lesson = Lesson(rows, self.targets, self.columns, first, last, seed)
        checkpoint = owner.folder / f"checkpoint-{self.number}-{name}.safetensors"
        # Nothing is downloaded only to be overwritten.
        pretrained = config.pretrained and not checkpoint.exists()
        network = model.network(config, member, len(self.columns), pretrained=pretrained)
        network.calibrate(torch.from_numpy(lesson.sample(_CALIBRATION_FRAMES)))
        if config.epochs and isinstance(network, Mixtures):
            log.info("Fitting %s, %s", owner.name, name)
            for column in range(len(self.columns)):
                sides = [lesson.sample(MIXTURE_FRAMES, column, on) for on in (True, False)]
                network.fit(column, sides, seed)
        elif config.epochs:
            size, frames = config.batch_size, config.clip_frames(member)
            steps = max(len(lesson) / size / frames, config.least_steps / config.epochs)
            mixes = self.number < len(self.corpus.scenes)
            self.histories[name] = loop.fit(
                Objective(network, config, member, mixes=mixes),
                partial(lesson.batch, size=size, frames=frames, reach=network.reach),
                config,
                steps_per_epoch=math.ceil(steps),
                seed=seed,
                checkpoint=checkpoint,
                name=f"{owner.name} {name}",
                spacing=CHECKPOINT_SPACING,
                save_last=True,  # Until its whole bag is trained, this is its only copy.
            )
        return network.eval()

    def scores(self, network: Network, recordings: np.ndarray) -> dict[int, np.ndarray]:
        engine = backends.torch_engine(model.Bag([network]), small=True)
        return {
            r: out_of_fold.sweep(self.corpus, self.owner, engine, r) for r in recordings.tolist()
        }


def _fit_part(owner: saved.Model, corpus: Corpus, number: int) -> tuple[model.Bag, dict[str, Any]]:
    config, table, scenes = owner.config, corpus.recordings, list(corpus.scenes)
    allowed, classes = corpus.training(owner.fold), owner.outputs[number]
    if number == len(scenes):
        truth = table["scene"].to_numpy()[:, None] == np.array(scenes)
        targets = truth.repeat(table["last"] - table["first"], 0)
        part = _Part(owner, corpus, number, targets, np.arange(len(scenes)), {})
        bag = model.Bag([part.train("scenes", allowed)])
        return bag, {"networks": 1, "history": part.histories}
    own = allowed[table["scene"].to_numpy()[allowed] == scenes[number]]
    columns = np.array([corpus.data.classes.index(name) for name in classes])
    part = _Part(owner, corpus, number, corpus.targets, columns, {})
    count = min(config.inner_folds, table["unit"].iloc[own].nunique())
    networks, scores, chosen = [], dict[int, np.ndarray](), decision.fixed(config, len(classes))
    if count > 1:
        inner = split.deal(corpus.data, table.iloc[own], count, config.seed)
        for fold in np.unique(inner[inner >= 0]):
            networks.append(part.train(f"inner-{fold}", own[inner != fold]))
            if config.epochs:
                scores |= part.scores(networks[-1], own[inner == fold])
    elif config.inner_folds > 1:
        log.warning("%s has one recording to train on, so no threshold is chosen.", owner.name)
    if scores:
        truths = [corpus.events[recording] for recording in scores]
        chosen = decision.choose(list(scores.values()), truths, classes, config, owner.member)
    if config.refit or not networks:
        networks = [part.train("whole", own)]
    record = {"networks": len(networks), **chosen._asdict(), "history": part.histories}
    return model.Bag(networks), record
