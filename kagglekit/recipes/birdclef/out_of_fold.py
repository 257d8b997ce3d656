"""Predictions on held-out clips, their scores, and the blend weights fitted on them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch

from kagglekit import ensemble, files, metrics, processes, runs, tables, tensors, threads
from kagglekit.errors import InputError
from kagglekit.files import PathLike
from kagglekit.recipes.birdclef import saved, seen, submission
from kagglekit.recipes.birdclef.config import SAMPLE_RATE
from kagglekit.recipes.birdclef.examples import Examples
from kagglekit.recipes.birdclef.objective import Objective
from kagglekit.recipes.birdclef.predict import finish
from kagglekit.recipes.birdclef.predictor import Predictor, Recording
from kagglekit.settings import ALL
from kagglekit.training import loop

# Recordists trim a clip to begin near its bird, and some go on for half an hour.
VALIDATION_SAMPLES = 30 * SAMPLE_RATE


@torch.no_grad()
def predict_clips(
    task: Objective, examples: Examples, rows: np.ndarray, name: str = "A model"
) -> np.ndarray:
    """(rows, scored classes): the largest probability at any moment in a clip's first 30 s."""
    clips, samples = examples.clips, task.front_end.features.clip_samples
    device = task.front_end.mel.window.device

    def cut(place: int) -> list[tuple[int, np.ndarray]]:
        starts = range(0, min(clips.lengths[rows[place]], VALIDATION_SAMPLES), samples)
        return [(place, clips.crop(rows[place], start, samples)) for start in starts]

    cuts = threads.map_ahead(cut, range(len(rows)), workers=threads.cores(), ahead=32)
    windows: Iterator[tuple[int, np.ndarray]] = (window for each in cuts for window in each)
    probs = np.zeros((len(rows), len(examples.scored)), np.float32)
    while batch := list(islice(windows, examples.config.batch_size)):
        places, waves = zip(*batch, strict=True)
        logits = task.model(task.front_end(torch.from_numpy(np.stack(waves)).to(device).float()))
        peaks = logits.amax(2)[:, : probs.shape[1]].sigmoid().cpu().numpy()
        if (bad := np.isnan(peaks).any(1)).any():
            clip = examples.table["filename"].iat[rows[places[bad.argmax()]]]
            raise loop.diverged(name, f"it predicts NaN for {clip}")
        np.maximum.at(probs, list(places), peaks)
    return probs


def auc(truth: np.ndarray, probs: np.ndarray) -> float | None:
    """Macro AUC, or None where no class has both a positive and a negative."""
    defined = len(truth) and (truth.min(0) < truth.max(0)).any()
    return metrics.macro_auc(truth, probs) if defined else None


def write_folds(run: runs.Run, examples: Examples) -> None:
    table = examples.table[["filename", "digest", "fold", "primary_label"]]
    others = examples.table["secondary_labels"].map(";".join)
    files.write_text(
        run.path / seen.CLIPS, table.assign(secondary_labels=others).to_csv(index=False)
    )
    if examples.labelled:
        listed = examples.labelled.table[seen.COLUMNS]
        files.write_text(run.path / seen.SOUNDSCAPES, listed.to_csv(index=False))


def read_folds(run: runs.Run) -> pd.DataFrame:
    table = tables.read(run.path / seen.CLIPS, ["filename", "fold"]).reset_index(drop=True)
    others = [tuple(filter(None, text.split(";"))) for text in table["secondary_labels"]]
    return table.assign(fold=table["fold"].astype(int), secondary_labels=others)


def model_probs(model: saved.Model) -> np.ndarray | None:
    """The model's predictions for its fold's clips; None if it is untrained or held none out."""
    if model.fold == ALL or not model.record["history"]:
        return None
    return tensors.load(model.folder / "oof.safetensors")["probs"].numpy()


def combine_folds(*paths: PathLike) -> pd.DataFrame:
    """Out-of-fold predictions by filename, from one run or from folds trained apart."""
    return _combine([runs.load(path) for path in paths])


def _combine(opened: list[runs.Run]) -> pd.DataFrame:
    table, classes = read_folds(opened[0]), opened[0].classes
    by_fold: dict[Any, list[np.ndarray]] = {}
    for run in opened:
        if run.classes != classes or not read_folds(run).equals(table):
            raise InputError(f"{run.path} has other clips, classes or folds than {opened[0].path}.")
        for model in saved.models(run):
            if (probs := model_probs(model)) is not None:
                by_fold.setdefault(model.fold, []).append(probs)
    result = pd.DataFrame(np.nan, pd.Index(table["filename"]), classes, dtype=np.float32)
    if by_fold:
        blends = {fold: ensemble.blend(probs) for fold, probs in by_fold.items()}
        result[:] = ensemble.out_of_fold(table["fold"], blends)
    return result.dropna()


def _fit_weights(examples: Examples, models: list[saved.Model]) -> dict[str, float]:
    """Each model's weight: 1, or its part of its member's, fitted on the folds they share."""
    members, folds = examples.config.members, examples.table["fold"].to_numpy()
    probs = {(m.member.name, m.fold): p for m in models if (p := model_probs(m)) is not None}
    shared = [k for k in range(examples.config.folds) if all((m.name, k) in probs for m in members)]
    rows = np.isin(folds, shared)
    truth = examples.truth[rows]
    if not examples.config.fit_weights or auc(truth, truth) is None:
        return {model.name: 1.0 for model in models}
    held_out = [ensemble.out_of_fold(folds, {k: probs[m.name, k] for k in shared}) for m in members]
    shares = ensemble.fit_weights([each[rows] for each in held_out], truth)
    # Halfway to equal: clips are not soundscapes, so no member is dropped on their word.
    weights = (shares + 1 / len(members)) / 2 * len(models)
    each = {m.name: float(w) / len(m.train_folds) for m, w in zip(members, weights, strict=True)}
    return {model.name: each[model.member.name] for model in models}


def summarise(run: runs.Run, examples: Examples) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Write oof.csv and blend.json. Return the predictions, and the scores for metrics.json.

    The score is that of equal weights: fitted ones would be scored on the rows they were fitted on.
    """
    models, oof = saved.models(run), _combine([run])
    tables.write_scores(run.path / "oof.csv", oof)
    files.write_json(run.path / "blend.json", _fit_weights(examples, models))
    truth = examples.truth[examples.table["filename"].isin(oof.index)]
    each = {
        model.name: auc(examples.truth[examples.held_out(model.fold)], probs)
        for model in models
        if (probs := model_probs(model)) is not None
    }
    return oof, {"macro_auc": auc(truth, oof.to_numpy()), "clips": len(oof), "models": each}


def score_labelled(run: runs.Run, examples: Examples) -> dict[str, float | None]:
    """Write oof-soundscapes.csv: each labelled soundscape, by the models that held it out.

    Returns its score as it is, and after the run's scaling and smoothing.
    """
    known, config, models = examples.labelled, examples.config, saved.models(run)
    if not known or not config.epochs:
        return {}
    blocks, owners = [], []
    for fold, held in known.table.groupby("fold"):
        if own := [model for model in models if model.fold == fold]:
            scored = Predictor(own, config).score([Recording(path) for path in held["path"]])
            for number, path in enumerate(held["path"]):
                probs = ensemble.blend(
                    [each[number] for each in scored.values()], None, config.blend
                )
                blocks.append(pd.DataFrame(probs, submission.row_ids(path.stem, len(probs))))
                owners += [path.stem] * len(probs)
    if not blocks:
        return {}
    raw = pd.concat(blocks).set_axis(run.classes, axis=1).rename_axis(submission.KEY)
    processes.once(tables.write_scores)(run.path / "oof-soundscapes.csv", raw)
    truth = known.truth[known.truth.index.isin(raw.index)]
    both = {"soundscape_auc": raw, "soundscape_auc_processed": finish([raw], None, config, owners)}
    return {key: auc(truth.to_numpy(), p.loc[truth.index].to_numpy()) for key, p in both.items()}
