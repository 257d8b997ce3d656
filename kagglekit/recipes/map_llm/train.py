"""Train one stage, or all stages in order."""

import logging
from collections.abc import Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kagglekit import files, processes, runs
from kagglekit.files import PathLike
from kagglekit.recipes.map_llm import out_of_fold, proof, saved, teach, tfidf
from kagglekit.recipes.map_llm.config import Config
from kagglekit.recipes.map_llm.data import Data
from kagglekit.recipes.map_llm.examples import Examples, prepare
from kagglekit.recipes.map_llm.lesson import Lesson

if TYPE_CHECKING:
    from kagglekit.recipes.map_llm.fit_llm import Workshop

log = logging.getLogger(__name__)
_SOFT = "soft-labels.safetensors"
_LIBRARIES = ("scipy", "transformers", "tokenizers", "peft", "trl", "bitsandbytes")


def fit_stages(data: Data, config: Config, *, out: PathLike) -> runs.Run:
    """Train `config.stages` in order, each with soft labels from the one before.

    The last stage is the run in `out`. Each earlier one is a run in `out`/stages.
    """
    examples = prepare(data, config, out)
    workshops = _workshops(examples, out)
    with runs.claim(out, examples.identity(), _LIBRARIES) as run:
        earlier, teachers = config.stages[:-1] if config.epochs else (), list[runs.Run]()
        if run.finished and earlier:
            log.info("%s is already finished.", run.path)
            return run
        for stage in earlier:
            teachers = [_fit(examples, workshops, run.stage_folder(stage), teachers, stage)]
        return _fit(examples, workshops, out, teachers, config.stages[-1])


def fit(
    data: Data, config: Config, *, out: PathLike, teachers: PathLike | Sequence[PathLike] = ()
) -> runs.Run:
    """Train every member on its folds, once. The same call resumes a stopped run.

    The runs in `teachers` give soft labels, also to rows that have no label.
    """
    taught = runs.load_all(teachers) if teachers else []
    stage = "student" if taught else "teacher"
    # It is one stage, and must not pass for a run of all of them.
    examples = prepare(data, config.changed(stages=[stage]), out, unlabelled=bool(taught))
    if taught:
        teach.check(taught, examples)
    return _fit(examples, _workshops(examples, out), out, taught, stage)


def _workshops(examples: Examples, out: PathLike) -> dict[str, "Workshop"]:
    """Refuse a mistake while there is no run folder to clear away, and no weight is downloaded."""
    members = [member for member in examples.config.members if member.is_llm]
    if not members or runs.Run(Path(out)).finished:
        return {}
    from kagglekit.recipes.map_llm.fit_llm import Workshop

    return {member.name: Workshop(examples.config, member) for member in members}


def _fit(
    examples: Examples,
    workshops: dict[str, "Workshop"],
    out: PathLike,
    teachers: list[runs.Run],
    stage: str,
) -> runs.Run:
    with runs.claim(out, examples.identity(), _LIBRARIES) as run:
        run.pin("teachers", teach.digest(teachers))
        if run.finished:
            log.info("%s is already finished.", run.path)
            return run
        _write_folds(run, examples)
        models = saved.models(run)
        soft_labels = cache(partial(teach.soft_labels, teachers, examples))
        # All before any training, so that a teacher and a student never share the device.
        for model in models:
            if teachers and not model.finished and not (model.folder / _SOFT).exists():
                model.write(_SOFT, {"probs": soft_labels(model.fold)})
        for name, own in groupby(models, lambda model: model.member.name):
            workshop = workshops.get(name)
            for model in own:
                if not model.finished:
                    soft = model.read(_SOFT)["probs"] if teachers else None
                    lesson = Lesson.of(examples, model.fold, soft)
                    _fit_model(model, examples, lesson, workshop, stage)
                (model.folder / _SOFT).unlink(missing_ok=True)
                if workshop:
                    workshop.tidy(model)
            if workshop:
                workshop.release()
        run.finish(processes.once(out_of_fold.summarise)(run))
        return run


@processes.once
def _write_folds(run: runs.Run, examples: Examples) -> None:
    rows = examples.rows
    columns = {"id": rows.ids, "digest": examples.digests, "label": rows.labels}
    table = pd.DataFrame(columns | {"group": rows.groups, "fold": examples.folds})
    files.write_text(run.path / saved.FOLDS, table.to_csv(index=False))


def _fit_model(
    model: saved.Model, examples: Examples, lesson: Lesson, workshop: "Workshop | None", stage: str
) -> None:
    held_out = examples.rows[examples.held_out(model.fold)]
    config, known = examples.config, lesson.key
    record: dict[str, Any] = {"size": 0, "history": []}
    if workshop:
        record = workshop.fit(model, lesson, stage)
        values = known.values(held_out, config)
        score = partial(workshop.logits, model)
        logits = processes.spread(score, values) if config.epochs else np.empty(0)
    else:
        model.write(tfidf.WEIGHTS, weights := tfidf.fit(lesson))
        logits = tfidf.logits(weights, known, config, examples.explanation, held_out)
        proof.require_finite(model, logits, "fp32")
    if validated := len(logits) > 0:
        model.write(saved.OUT_OF_FOLD, {"log_probs": model.log_probs(logits, held_out, known)})
    model.finish(known, validated=validated, **record)
