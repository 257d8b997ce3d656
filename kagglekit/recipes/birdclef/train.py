"""Train one stage, or all stages in order."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kagglekit import parts, processes, runs, tensors
from kagglekit.errors import InputError
from kagglekit.files import PathLike
from kagglekit.recipes.birdclef import calibration, exhibits, out_of_fold, saved, seen, starts
from kagglekit.recipes.birdclef.batches import Batches
from kagglekit.recipes.birdclef.config import Config, Member
from kagglekit.recipes.birdclef.data import Data
from kagglekit.recipes.birdclef.examples import Examples, chosen_soundscapes, prepare
from kagglekit.recipes.birdclef.front_end import FrontEnd
from kagglekit.recipes.birdclef.model import Detector
from kagglekit.recipes.birdclef.objective import Objective
from kagglekit.recipes.birdclef.recordings import Recordings
from kagglekit.recipes.birdclef.spans import View
from kagglekit.recipes.birdclef.teach import PseudoLabels, Teaching, score_soundscapes
from kagglekit.settings import Fold
from kagglekit.training import device, loop

log = logging.getLogger(__name__)


def fit_stages(data: Data, config: Config, *, out: PathLike) -> runs.Run:
    """Train `config.stages` in order, each on the pseudo-labels of the one before.

    The last stage is the run in `out`. Each earlier one is a run in `out`/stages.
    """
    examples = prepare(data, config, out)
    soundscapes = chosen_soundscapes(data, config)
    rounds = config.rounds if config.epochs else []
    if rounds and not soundscapes:
        log.warning("%s has no unlabelled soundscapes, so only one stage is trained.", data.folder)
        rounds = []
    _check_before_starting(examples, out, soundscapes if rounds else [])
    with runs.claim(out, _identity(examples)) as run:
        if run.finished and rounds:
            log.info("%s is already finished.", run.path)
            return run
        pseudo, stage = None, config.stages[0]
        for student, power in rounds:
            teacher = _fit(data, examples, run.stage_folder(stage), pseudo, stage, last=False)
            pseudo = score_soundscapes(teacher, soundscapes).select(power=power, **config.selection)
            stage = student
        return _fit(data, examples, out, pseudo, stage)


def fit(
    data: Data,
    config: Config,
    *,
    out: PathLike,
    pseudo: PseudoLabels | None = None,
    stage: str | None = None,
) -> runs.Run:
    """Train every member on its folds, once. The same call resumes a stopped run.

    `stage` seeds the batches. Give each round of students its own.
    """
    if pseudo is not None and not isinstance(pseudo, PseudoLabels):
        raise InputError("pseudo must come from score_soundscapes(teacher, paths).select(...).")
    return fit_taught(data, config, out, pseudo, stage or ("student" if pseudo else "teacher"))


def fit_taught(
    data: Data, config: Config, out: PathLike, teaching: Teaching | None, stage: str
) -> runs.Run:
    # It is one stage, and must not pass for a run of all of them.
    examples = prepare(data, config.changed(stages=[stage]), out)
    if teaching:
        teaching.check(examples)
    _check_before_starting(examples, out, teaching.paths if teaching else [])
    return _fit(data, examples, out, teaching, stage)


def _identity(examples: Examples) -> dict[str, Any]:
    config = examples.config
    return {
        "recipe": "birdclef",
        "settings": config.model_dump(mode="json"),
        "classes": examples.scored,
        "unscored_classes": examples.extra,
        "data": examples.digests,
        "code": {path: parts.source_digest(path) for path in config.own_parts},
    }


def _check_before_starting(examples: Examples, out: PathLike, soundscapes: Sequence[Path]) -> None:
    """Refuse a mistake while there is no run folder to clear away, and nothing is downloaded."""
    config = examples.config
    if runs.Run(Path(out)).finished:
        return
    if missing := examples.classes_without_examples:
        message = "%d scored classes have no training example, and cannot be learnt: %s."
        log.warning(message, len(missing), ", ".join(missing))
    for path in config.own_parts:
        parts.load(path)
    for member in {(m.backbone, m.features): m for m in config.members}.values():
        network = Detector(config, member, len(examples.classes), pretrained=False)
        images = FrontEnd(member.features)(torch.zeros(2, member.clip_samples))
        if config.epochs:
            device.require_room(
                member.backbone,
                network,
                partial(network.clip_logits, images),
                batch_size=config.batch_size + bool(soundscapes) * config.pseudo_batch_size,
                precision=config.precision,
            )
    for member, fold in config.plan if examples.start else ():
        _network(examples, member, fold, twin=None, resuming=False)
    if config.epochs:
        examples.decode(soundscapes, resuming=Path(out, runs.RUN_RECORD).exists())


def _fit(
    data: Data,
    examples: Examples,
    out: PathLike,
    teaching: Teaching | None,
    stage: str,
    *,
    last: bool = True,
) -> runs.Run:
    config = examples.config
    with runs.claim(out, _identity(examples)) as run:
        run.pin("pseudo-labels", teaching.digest() if teaching else None)
        if run.finished:
            log.info("%s is already finished.", run.path)
            return run
        _write_tables(run, examples, teaching)
        paths = teaching.paths if teaching and config.epochs else []
        soundscapes = Recordings(paths, cache=config.cache)
        for model in saved.models(run):
            if not model.finished:
                _fit_model(model, examples, teaching, soundscapes, stage)
            model.checkpoint.unlink(missing_ok=True)
        if last and config.epochs:
            sound = [*chosen_soundscapes(data, config), *data.labelled] or examples.clips.paths
            processes.once(calibration.write)(run.path / calibration.FOLDER, sound)
        _finish(run, data, examples, out_of_fold.score_labelled(run, examples))
        return run


@processes.once
def _write_tables(run: runs.Run, examples: Examples, teaching: Teaching | None) -> None:
    out_of_fold.write_folds(run, examples)
    start = [examples.start.run] if examples.start and examples.start.run else []
    seen.inherit(run, [*start, *(teaching.runs if teaching else [])])


@processes.once
def _finish(run: runs.Run, data: Data, examples: Examples, more: dict[str, Any]) -> None:
    oof, scores = out_of_fold.summarise(run, examples)
    if examples.config.epochs:
        exhibits.save(run, examples, oof, data.unlabelled[:1])
    run.finish(scores | more | {"classes_without_examples": examples.classes_without_examples})


def _network(
    examples: Examples, member: Member, fold: Fold, twin: saved.Model | None, *, resuming: bool
) -> Detector:
    # Nothing is downloaded only to be overwritten.
    pretrained = examples.config.pretrained and not (twin or examples.start or resuming)
    network = Detector(examples.config, member, len(examples.classes), pretrained=pretrained)
    if twin:
        starts.adopt(network, twin, examples.classes)
    elif examples.start:
        examples.start.load_into(network, member, fold, examples.classes)
    return network


def _fit_model(
    model: saved.Model,
    examples: Examples,
    teaching: Teaching | None,
    soundscapes: Recordings,
    stage: str,
) -> None:
    config, member = examples.config, model.member
    seed = loop.derive_seed(config.seed, stage, model.name)
    loop.seed_everything(seed)
    twin = teaching.twin(model, examples) if teaching and config.warm_start else None
    network = _network(examples, member, model.fold, twin, resuming=model.checkpoint.exists())
    if not config.epochs:
        if not (twin or examples.start):
            _set_statistics(network, member)
        model.save(network, [])
        return
    share = config.teacher_share if twin else 0
    first = {name: value.clone() for name, value in network.state_dict().items() if share}
    task = (
        teaching.objective(network, model, examples)
        if teaching
        else Objective(network, config, member)
    )
    rows = teaching.rows(soundscapes, model.fold, config) if teaching else None
    batches = Batches(examples, member, model.fold, rows, seed)
    if batches.omitted_count:
        log.info(
            "%s: cap=%d leaves out %d of %d training clips in each epoch, drawn anew every epoch.",
            model.name,
            config.cap,
            batches.omitted_count,
            len(batches.training_rows),
        )
    held_out, probs = examples.held_out(model.fold), list[np.ndarray]()

    def validate() -> dict[str, float]:
        predict = partial(out_of_fold.predict_clips, task, examples, name=model.name)
        probs[:] = [processes.spread(predict, held_out)]
        score = out_of_fold.auc(examples.truth[held_out], probs[0])
        return {} if score is None else {"macro_auc": score}

    history = loop.fit(
        task,
        batches,
        config.model_copy(update={"epochs": config.student_epochs}) if teaching else config,
        steps_per_epoch=batches.steps_per_epoch,
        seed=seed,
        checkpoint=model.checkpoint,
        name=f"{stage} {model.name}",
        validate=validate,
    )
    # A student is averaged with the teacher it started from, to temper what wrong labels taught.
    for name, value in network.state_dict().items() if share else ():
        if value.is_floating_point():
            value.lerp_(first[name].to(value.device), share)
    if share or not probs:  # Also when training was stopped between its last step and here.
        validate()
    processes.once(tensors.save)(model.folder / "oof.safetensors", {"probs": probs[0]})
    model.save(network, history)


def _set_statistics(network: Detector, member: Member) -> None:
    """Without statistics, a random network's activations vanish and every output is alike.

    With those of one sound, a deep one explodes on any other, and rounding decides.
    """
    view, gains = View(member.features, None), ((-40, 0), (-40, -40), (0, 0))
    images = torch.cat([saved.example_images(view, db=db) for db in gains])
    torch.optim.swa_utils.update_bn([images], network)
