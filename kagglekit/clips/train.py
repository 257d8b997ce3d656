"""Train one stage, or all stages in order."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kagglekit import files, parts, processes, runs
from kagglekit.clips import exhibits, lesson, out_of_fold, saved, scoring, starts
from kagglekit.clips.config import Config, Member
from kagglekit.clips.examples import Examples, prepare
from kagglekit.clips.kind import Kind
from kagglekit.clips.labels import Data
from kagglekit.clips.objective import Classifier
from kagglekit.errors import InputError
from kagglekit.files import PathLike
from kagglekit.settings import Fold
from kagglekit.training import device, loop

log = logging.getLogger(__name__)
# With few labels an epoch can be over sooner than its checkpoint is written.
CHECKPOINT_SPACING = 20.0


@dataclass(frozen=True)
class Stage:
    """Models start from `start`'s encoders, or from `teacher`'s with its pseudo-labels."""

    classifies: bool = True
    start: runs.Run | None = None
    teacher: runs.Run | None = None

    @property
    def name(self) -> str:
        return "student" if self.teacher else "classifier" if self.classifies else "encoder"


def fit_stages(kind: Kind, data: Data, config: Config, *, out: PathLike) -> runs.Run:
    """Train `config.stages` in order. The last is the run in `out`; the others lie within it."""
    examples = prepare(kind, data, config)
    check_stages(examples, out)
    return fit_checked(examples, out)


def fit_checked(examples: Examples, out: PathLike) -> runs.Run:
    """`fit_stages`, once `check_stages` has passed."""
    config = examples.config
    stage = Stage(start=_opened(config.start_from))
    pretraining = config.pretraining if config.epochs else None
    names = config.stages[bool(config.pretraining) :]
    has_unlabelled = any(len(lesson.sides(examples, fold)[1]) for _, fold in config.plan)
    teachers = names[:-1] if config.epochs and has_unlabelled else ()
    with runs.claim(out, _identity(examples, stage)) as run:
        run.pin("start", _digests(examples, stage.start))
        if run.finished and (pretraining or teachers):
            log.info("%s is already finished.", run.path)
            return run
        if pretraining:
            folder = run.stage_folder(config.stages[0])
            stage = Stage(start=fit_encoder(replace(examples, config=pretraining), folder))
        for name in teachers:
            stage = Stage(teacher=_fit(examples, stage, run.stage_folder(name)))
        return _fit(examples, stage, out)


def fit_encoder(examples: Examples, out: PathLike) -> runs.Run:
    """The stage without labels, for checked `examples` whose config is a `pretraining`."""
    return _fit(examples, Stage(False, _opened(examples.config.start_from)), out)


def fit(
    kind: Kind,
    data: Data,
    config: Config,
    *,
    out: PathLike,
    start: PathLike | None = None,
    teacher: PathLike | None = None,
    classifies: bool = True,
) -> runs.Run:
    """Train every member on its folds, once. The same call resumes a stopped run.

    Models start from the encoders of the run `start`, if it is given. With the run `teacher`,
    they start from its models, and learn its labels for the unlabelled recordings too.
    """
    if start and teacher:
        raise InputError("Give start or teacher, not both: a student starts from its teacher.")
    examples = prepare(kind, data, config)
    first = None if teacher else _opened(start or config.start_from)
    stage = Stage(classifies, first, _opened(teacher))
    # It is one stage, and must not pass for a run of all of them.
    examples = replace(examples, config=examples.config.changed(stages=[stage.name]))
    _check_before_starting(examples, stage, out)
    return _fit(examples, stage, out)


def _opened(path: PathLike | None) -> runs.Run | None:
    return runs.load(path) if path else None


def _identity(examples: Examples, stage: Stage) -> dict[str, Any]:
    return examples.identity | {"classifies": stage.classifies}


def _digests(examples: Examples, run: runs.Run | None) -> list[str] | None:
    return [model.record["sha256"] for model in saved.models(examples.kind, run)] if run else None


def _sources(
    examples: Examples, stage: Stage, member: Member, fold: Fold
) -> tuple[saved.Model | None, list[saved.Model]]:
    """The model to start from, and those that teach."""
    earlier = stage.teacher or stage.start
    first = starts.encoder(examples, earlier, member, fold) if earlier else None
    return first, starts.teachers(examples, stage.teacher, fold) if stage.teacher else []


def check_stages(examples: Examples, out: PathLike) -> None:
    config = examples.config
    _check_before_starting(examples, Stage(start=_opened(config.start_from)), out)
    if pretraining := config.pretraining:
        _check_before_starting(replace(examples, config=pretraining), Stage(False), out)


def _check_before_starting(examples: Examples, stage: Stage, out: PathLike) -> None:
    """Refuse a mistake while there is no run folder to clear away, and nothing is downloaded."""
    kind, config = examples.kind, examples.config
    if runs.Run(Path(out)).finished:
        return
    for path in config.own_parts:
        parts.load(path)
    for member in config.members:
        network = kind.network(config, member, len(examples.classes), False)
        images = kind.front_end(config, member)(torch.zeros(2, config.clip_samples))
        if config.epochs:
            size = config.batch_size * (1 if stage.classifies else 2)
            forward = partial(network, images)
            device.require_room(
                member.backbone, network, forward, batch_size=size, precision=config.precision
            )
        for fold in member.train_folds:
            if first := _sources(examples, stage, member, fold)[0]:
                first.load_into(network.encoder, "encoder.")


def _fit(examples: Examples, stage: Stage, out: PathLike) -> runs.Run:
    with runs.claim(out, _identity(examples, stage)) as run:
        earlier = [_digests(examples, each) for each in (stage.start, stage.teacher)]
        run.pin("earlier-stage", files.digest(earlier))
        if run.finished:
            log.info("%s is already finished.", run.path)
            return run
        processes.once(scoring.write_predictions)(examples.recordings, run.path / out_of_fold.FOLDS)
        for model in saved.models(examples.kind, run):
            if not model.finished:
                _fit_model(model, examples, stage)
            model.checkpoint.unlink(missing_ok=True)
        _finish(run, examples)
        return run


@processes.once
def _finish(run: runs.Run, examples: Examples) -> None:
    scores, table = out_of_fold.summarise(run, examples)
    if table is not None:
        scoring.write_predictions(table, run.path / out_of_fold.TABLE)
        exhibits.save(run, examples)
    run.finish(scores)


def _network(
    model: saved.Model, stage: Stage, first: saved.Model | None, classes: int
) -> Classifier:
    config = model.config
    # Nothing is downloaded only to be overwritten.
    pretrained = config.pretrained and not first and not model.checkpoint.exists()
    network = model.kind.network(config, model.member, classes, pretrained)
    if first and stage.teacher:
        first.load_into(network)
    elif first:
        first.load_into(network.encoder, "encoder.")
    return network


def _material(
    examples: Examples, stage: Stage, fold: Fold, teachers: list[saved.Model]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The clips to learn from, and their labels."""
    if not stage.classifies:
        return np.flatnonzero(~examples.held_out(fold)), None
    rows, others = lesson.sides(examples, fold)
    labels = examples.labels[rows]
    if not teachers or not len(others):
        return rows, labels
    probs = []
    for each in teachers:
        network, name = each.network().to(device.current()), str(each.folder)
        score = partial(out_of_fold.run_on, network, each.front_end, examples, name=name)
        probs.append(processes.spread(score, others))
    taught, guesses = lesson.pseudo_labels(examples, others, probs)
    return np.concatenate([rows, taught]), np.concatenate([labels, guesses])


def _fit_model(model: saved.Model, examples: Examples, stage: Stage) -> None:
    config, (first, teachers) = examples.config, _sources(examples, stage, model.member, model.fold)
    seen = [examples.seen(model.fold), *(each.seen for each in (first, *teachers) if each)]
    rows, labels = _material(examples, stage, model.fold, teachers)
    loop.seed_everything(seed := loop.derive_seed(config.seed, config.draw, stage.name, model.name))
    network, history = _network(model, stage, first, len(examples.classes)), []
    plan = lesson.Lesson(examples, rows, labels, seed, continues=first is not None)
    scored = examples.scored(model.fold) if stage.classifies else rows[:0]
    probs: list[np.ndarray] = []

    def validate() -> dict[str, float]:
        if not len(scored):
            return {}
        score = partial(out_of_fold.run_on, network, model.front_end, examples, name=model.name)
        probs[:] = [processes.spread(score, scored)]
        matrix = out_of_fold.counts(examples, scored, probs[0], "file")
        return {"accuracy": float(matrix.trace() / matrix.sum())}

    if config.epochs:
        history = loop.fit(
            model.kind.objective(network, model.front_end, config, plan),
            plan.batch,
            config,
            steps_per_epoch=plan.steps_per_epoch,
            seed=seed,
            checkpoint=model.checkpoint,
            name=f"{stage.name} {model.name}",
            validate=validate,
            spacing=CHECKPOINT_SPACING,
        )
        if len(scored):
            if not probs:  # Training was stopped between its last step and here.
                validate()
            out_of_fold.save(model, network, examples, probs[0])
    elif not (first or config.pretrained):
        # Without statistics, a random network's activations vanish and every output is alike.
        waves = examples.waves(np.random.default_rng(seed).choice(rows, 8))
        torch.optim.swa_utils.update_bn([model.front_end(torch.from_numpy(waves))], network)
    model.save(network, np.unique(np.concatenate(seen)), clips=len(rows), history=history)
