"""Soft labels, from teachers that never saw the rows that their student holds out."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from kagglekit import files, runs
from kagglekit.errors import InputError, some
from kagglekit.inference.budget import Budget
from kagglekit.recipes.map_llm import blend, data, out_of_fold, saved
from kagglekit.recipes.map_llm.config import Serving
from kagglekit.recipes.map_llm.examples import Examples
from kagglekit.recipes.map_llm.scoring import Scoring
from kagglekit.settings import ALL, Fold


def digest(teachers: Sequence[runs.Run]) -> str | None:
    records = [[run.record, *(m.record for m in saved.models(run))] for run in teachers]
    return files.digest(records) if teachers else None


def _unaware(teachers: Sequence[runs.Run], examples: Examples, fold: Fold) -> list[saved.Model]:
    """The teachers' models that were trained on no row of the student's `fold`."""
    held_out, chosen = examples.held_out(fold), []
    rows = examples.rows[held_out]
    for run in teachers:
        table = saved.read_folds(run)
        met = table["fold"][table["digest"].isin(data.digests(rows, saved.config_of(run)))]
        chosen += [model for model in saved.models(run) if set(met) <= {model.fold}]
    return chosen


def check(teachers: Sequence[runs.Run], examples: Examples) -> None:
    models = out_of_fold.ensemble(teachers)
    if odd := sorted(set(examples.classes) ^ set(teachers[0].classes)):
        raise InputError(f"The teachers and the table differ in these labels: {some(odd)}.")
    for model in models:
        if model.member.is_llm and not model.config.epochs:
            raise InputError(f"{model.run.path} is untrained, and has nothing to teach.")
        if lacking := set(data.text_columns(model.config)) - set(examples.rows.table):
            raise InputError(f"{model.run.path} needs the columns {some(sorted(lacking))}.")
    for fold in {fold for member in examples.config.members for fold in member.train_folds}:
        if not _unaware(teachers, examples, fold):
            raise InputError(
                f"Every teacher was trained on rows of fold {fold}, and would give them away. "
                "Choose a fold that a teacher held out, or --fold all."
            )


def soft_labels(teachers: Sequence[runs.Run], examples: Examples, fold: Fold) -> np.ndarray:
    """(training rows of `fold`, classes) probabilities.

    A student on all rows gets out-of-fold predictions where there are any. They cost nothing, and
    tell more than those of a model that has seen the answer.
    """
    models, places = _unaware(teachers, examples, fold), examples.training(fold)
    rows = examples.repaired(places)
    # Weights are fitted on held-out labels, which a student with a fold must not meet.
    options = Serving(cascade_loss=0, fit_weights=fold == ALL and models[0].config.fit_weights)
    log_probs = np.full((len(rows), len(examples.classes)), np.nan, np.float32)
    if fold == ALL:
        held = out_of_fold.gather(models)
        known = held.by_all
        index = pd.Index((held.table["id"] + held.table["digest"])[known])
        found = index.get_indexer(rows.ids + data.digests(rows, models[0].config))
        blended = blend.blend(held.at(known), held.plan(options).weights)
        log_probs[found >= 0] = blended[found[found >= 0]]
    if len(rest := np.flatnonzero(np.isnan(log_probs[:, 0]))):
        scoring = Scoring(models, rows[rest], options, "transformers", Budget(None))
        list(scoring)
        log_probs[rest] = scoring.log_probs
    return np.exp(log_probs)
