"""From a table of texts to a submission."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kagglekit import runs, settings
from kagglekit.errors import InputError
from kagglekit.files import PathLike
from kagglekit.inference.budget import Budget
from kagglekit.kaggle import places
from kagglekit.kaggle.submission import standing_in
from kagglekit.recipes.map_llm import data, out_of_fold, saved, submission
from kagglekit.recipes.map_llm.config import Prediction, Serving
from kagglekit.recipes.map_llm.scoring import Scoring

log = logging.getLogger(__name__)
TEST = "test.csv"


@dataclass(frozen=True, repr=False)
class Scores:
    """The cascade's `probs`, rows by classes. `calls` says how many rows each model scored."""

    probs: pd.DataFrame
    calls: list[tuple[str, int]]
    _model: saved.Model
    _groups: np.ndarray
    _path: Path
    _top: int

    def __repr__(self) -> str:
        return f"Scores({', '.join(f'{count} rows by {name}' for name, count in self.calls)})"

    def submission(self, probs: Any = None) -> pd.DataFrame:
        """The likeliest labels, by `probs` if you have changed or blended them."""
        own = self.probs
        values = pd.DataFrame(own if probs is None else probs, own.index, own.columns).to_numpy()
        if not np.isfinite(values).all():
            raise InputError("probs holds NaN, or lacks rows or classes that the models scored.")
        table = submission.table(self._model, own.index, self._groups, values, self._top)
        is_test = self._path.name == TEST
        return submission.like_sample(table, self._path.parent) if is_test else table


def options_of(run: runs.Run, changes: dict[str, Any]) -> Serving:
    stored = {name: run.settings[name] for name in Prediction.model_fields}
    return settings.check(Serving, stored | changes)


def score_test(
    run: PathLike | Sequence[PathLike],
    folder: PathLike,
    *,
    out: PathLike | None = None,
    backend: str = "auto",
    budget: float | Budget | None = None,
    **changes: Any,
) -> Scores:
    """Score `folder`/test.csv, or the table that `folder` names.

    In Kaggle's hidden rerun `out` holds a valid submission from the start, and a better one after
    each model.
    """
    budget, opened = Budget.of(budget), runs.load_all(run)
    models, options = out_of_fold.ensemble(opened), options_of(opened[0], changes)
    path = data.find(Path(folder), TEST)
    if out and Path(out).resolve() == path.resolve():
        raise InputError(f"{out} is the table to predict on. Write to another file.")
    rows = data.read(path, *(model.config for model in models), labelled=False)
    if new := sum(group not in models[0].key.counts for group in rows.groups):
        log.warning("%d of %d rows are of groups never seen, and get every label.", new, len(rows))
    if new := models[0].key.count_unseen_answers(rows):
        log.warning("%d of %d rows have an answer never seen in training.", new, len(rows))
    is_rerun = places.is_rerun(test_files=len(rows) > 3)
    scoring = Scoring(models, rows, options, backend, budget, is_rerun=is_rerun)

    def scores() -> Scores:
        ids, classes = pd.Index(rows.ids, name=rows.id_column), opened[0].classes
        probs = pd.DataFrame(np.exp(scoring.log_probs.astype(np.float64)), ids, classes)
        return Scores(probs, scoring.calls, models[0], rows.groups, path, options.top)

    def write(target: PathLike) -> None:
        submission.write_predictions(scores().submission(), target)

    early = Path(out) if out and is_rerun else None
    with standing_in(early, write) if early else nullcontext():
        for _ in scoring:
            if early:
                write(early)
    budget.report_unscored(
        scoring.unscored_count,
        len(rows),
        unit="rows",
        filler="They get their most frequent labels.",
        is_rerun=is_rerun,
    )
    return scores()


def predict_folder(opened: Sequence[runs.Run], folder: Path, **arguments: Any) -> pd.DataFrame:
    return score_test(opened, folder, **arguments).submission()
