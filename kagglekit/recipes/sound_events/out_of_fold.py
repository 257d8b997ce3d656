"""Detect each recording's events with the models that held it out, and score them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from kagglekit import events, files, metrics
from kagglekit.inference.backends import Engine
from kagglekit.recipes.sound_events import decision, saved, split
from kagglekit.recipes.sound_events.corpus import Corpus
from kagglekit.recipes.sound_events.predictor import SCENE_SECONDS
from kagglekit.recipes.sound_events.scores import KEYS
from kagglekit.runs import Run
from kagglekit.training import loop

DETECTED = "out_of_fold.txt"


def write_folds(run: Run, corpus: Corpus) -> None:
    table = corpus.recordings[split.COLUMNS]
    files.write_text(run.path / "folds.csv", table.to_csv(index=False, lineterminator="\n"))


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return None if math.isnan(value) else value


def _brief(scores: dict[str, Any]) -> dict[str, Any]:
    each = {name: {key: own[key] for key in KEYS} for name, own in scores["per_class"].items()}
    return scores | {"per_class": each}


def sweep(
    corpus: Corpus, model: saved.Model, engine: Engine, number: int, most: int | None = None
) -> np.ndarray:
    """The scores for the first `most` frames of a recording. NaN would pass for silence."""
    scores = model.windows.along(engine, corpus.features(model.front_end, number)[:most])
    if not np.isfinite(scores).all():
        raise loop.diverged(model.name, f"it predicts NaN for {corpus.recordings['file'][number]}")
    return scores


def _scores(corpus: Corpus, model: saved.Model, part: int, held: pd.Index) -> Iterator[np.ndarray]:
    """The scores of each of `held`. The scene classifier hears as much as it does in `predict`."""
    engine = model.engine(part, "torch")
    most = None if part < len(corpus.scenes) else math.ceil(SCENE_SECONDS * corpus.config.rate)
    for number in held:
        yield sweep(corpus, model, engine, number, most)


def _detect(run: Run, corpus: Corpus) -> tuple[dict[int, pd.DataFrame], list[bool]]:
    """Each held-out recording's events, in its true scene; and whether that scene was told."""
    scenes, found, right = list(corpus.scenes), {}, []
    for (fold, scene), held in corpus.recordings.groupby(["fold", "scene"]):
        if not (models := [each for each in saved.models(run) if each.fold == fold]):
            continue
        part, rate = scenes.index(scene), corpus.config.rate
        sweeps = [_scores(corpus, each, part, held.index) for each in models]
        for row, *scores in zip(held.itertuples(), *sweeps, strict=True):
            pairs = zip(models, scores, strict=True)
            margins = [(each.decision(part).margins(x, each.rate), each.rate) for each, x in pairs]
            own = decision.to_events(
                margins, corpus.scenes[scene], (row.last - row.first - 1) / rate
            )
            found[row.Index] = own.assign(file=row.file)
        if len(scenes) > 1:
            votes = [
                [x.mean(0) for x in _scores(corpus, m, len(scenes), held.index)] for m in models
            ]
            right += (np.sum(votes, 0).argmax(1) == part).tolist()
    return found, right


def summarise(run: Run, corpus: Corpus) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """The run's metrics, and the detected events, which are also written to the run folder."""
    found, right = _detect(run, corpus) if corpus.config.epochs else ({}, [])
    if not found:
        return dict.fromkeys(KEYS), None
    scored = corpus.recordings.loc[sorted(found)]
    detected = pd.concat([found[number] for number in scored.index], ignore_index=True)
    detected["file"] = pd.Categorical(detected["file"], scored["file"])
    events.write(detected, run.path / DETECTED)

    def lists(rows: pd.DataFrame) -> list[pd.DataFrame]:
        return [each[each["file"].isin(rows["file"])] for each in (corpus.data.events, detected)]

    def by(column: str) -> dict[str, Any]:
        each = {str(k): metrics.segment_based(*lists(rows)) for k, rows in scored.groupby(column)}
        return {name: {key: own[key] for key in KEYS} for name, own in each.items()}

    result = _brief(metrics.segment_based(*lists(scored)))
    result |= {"event_based": _brief(metrics.event_based(*lists(scored))), "per_fold": by("fold")}
    if right:
        result |= {"per_scene": by("scene"), "scene_accuracy": sum(right) / len(right)}
    return _plain(result), detected
