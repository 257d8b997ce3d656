"""From any folder of recordings to a table of labels and probabilities."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kagglekit import runs, settings
from kagglekit.clips import cutting, saved, scoring
from kagglekit.clips.config import Prediction
from kagglekit.clips.kind import Kind
from kagglekit.clips.predictor import Predictor, Scored
from kagglekit.errors import InputError, refuse_recordings, some
from kagglekit.inference import backends
from kagglekit.inference.budget import Budget
from kagglekit.kaggle import places
from kagglekit.kaggle.submission import standing_in

log = logging.getLogger(__name__)
_KEYS = {"file": ["path"], "trace": ["path", "trace"], "window": ["path", "trace", "start"]}
# A file's number, and as much of its trace and start as is asked for.
Key = tuple[Any, ...]
Rows = dict[Key, np.ndarray]


def choose_backend(kind: Kind, name: str) -> str:
    return backends.choose(kind.backend if name == "auto" else name)


def ensemble(kind: Kind, opened: Sequence[runs.Run], options: Prediction) -> list[saved.Model]:
    if odd := [run.path for run in opened if run.classes != opened[0].classes]:
        raise InputError(f"{odd[0]} and {opened[0].path} have different classes. Name one of them.")
    found = runs.by_preference(saved.classifiers(kind, run) for run in opened)
    if options.per != "file" and len({model.config.reading for model in found}) > 1:
        raise InputError(
            f"per={options.per} needs runs that cut alike, and these differ in sample_rate or "
            "clip_seconds. Predict with each alone, or per file."
        )
    return found


def predict_folder(
    kind: Kind,
    opened: Sequence[runs.Run],
    folder: Path,
    *,
    out: Path | None,
    backend: str,
    budget: Budget,
    **changes: Any,
) -> pd.DataFrame:
    """A row for each recording in and below `folder`, or for each of its traces or windows."""
    options = settings.check(kind.prediction, changes)
    models, classes = ensemble(kind, opened, options), opened[0].classes
    paths, names = places.recordings(folder, options.within, kind.find)
    hidden = places.is_rerun()

    def table(rows: Rows) -> pd.DataFrame:
        """A file with no row gets equal probabilities."""
        size, equal = len(_KEYS[options.per]), np.full(len(classes), 1 / len(classes), "f")
        lost = set(range(len(paths))) - {key[0] for key in rows}
        rows = rows | {(file, "", 0.0)[:size]: equal for file in lost}
        order = sorted(rows, key=itemgetter(0))
        keys = pd.DataFrame([(names[f], *rest) for f, *rest in order], columns=_KEYS[options.per])
        if "trace" in keys and not keys["trace"].any():
            del keys["trace"]
        probs = np.array([rows[key] for key in order], "f").reshape(-1, len(classes))
        return scoring.as_table(keys, probs, classes)

    def placeholder(path: Path) -> None:
        scoring.write_predictions(table({}), path)

    if not paths:
        return table({})
    reading = {key: value for key, value in changes.items() if key in kind.config.model_fields}
    configs = [model.config.changed(**reading) for model in models]
    predictor = Predictor(models, configs, choose_backend(kind, backend))
    with standing_in(out, placeholder) if out and hidden else nullcontext():
        scored, unreadable = predictor.score(paths, budget), predictor.unreadable
        if not hidden or len(unreadable) == len(paths):
            refuse_recordings(list(unreadable.values()))
    for error in unreadable.values():
        log.warning("%s It gets equal probabilities.", error)
    found = defaultdict(list)
    for each in scored.values():
        for key, probs in _pooled(each, options).items():
            found[key].append(probs)
    budget.report_unscored(
        len(paths) - len({*(key[0] for key in found), *unreadable}),
        len(paths),
        unit="recordings",
        filler="They get equal probabilities.",
        is_rerun=hidden,
    )
    if left_out := [model.name for number, model in enumerate(models) if number not in scored]:
        log.warning("To finish in %g minutes, left out: %s.", budget.minutes, some(left_out, 12))
    return table({key: np.mean(each, 0) for key, each in found.items() if key[0] not in unreadable})


def _pooled(scored: Scored, options: Prediction) -> Rows:
    """One model's probabilities, by the keys of `options.per`."""
    if not scored.clips:
        return {}
    keys = [(clip.file, clip.trace, round(clip.start, 6)) for clip in scored.clips]
    (traces, _), (owners, distinct) = (_numbered(keys, per) for per in ("trace", options.per))
    heard = cutting.audible(np.array([clip.level for clip in scored.clips]), traces, owners)
    return dict(zip(distinct, scoring.pool(scored.probs, owners, heard), strict=True))


def _numbered(keys: list[Key], per: str) -> tuple[np.ndarray, list[Key]]:
    """The number of each clip's file, trace or window, and those in order."""
    numbers, size = dict[Key, int](), len(_KEYS[per])
    return np.array([numbers.setdefault(key[:size], len(numbers)) for key in keys]), list(numbers)
