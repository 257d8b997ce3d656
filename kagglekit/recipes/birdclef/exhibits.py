"""The report's figures, and the little that training stores so that they need no data."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd
import torch

import kagglekit as kk  # Its `plot` is slow to import, and only the report needs it.
from kagglekit import files, metrics, runs, tables, tensors
from kagglekit.features import LogMel
from kagglekit.recipes.birdclef import out_of_fold, saved, spans
from kagglekit.recipes.birdclef.config import ROW_SECONDS, SAMPLE_RATE
from kagglekit.recipes.birdclef.examples import Examples, label_matrix
from kagglekit.recipes.birdclef.predict import finish
from kagglekit.recipes.birdclef.predictor import Predictor, Recording

_ERRORS = 6


def _picture(wave: np.ndarray, frames: int) -> torch.Tensor:
    mel = LogMel(sample_rate=SAMPLE_RATE, hop_length=max(1, len(wave) // frames), n_mels=96)
    db = mel(wave.astype(np.float32))
    return ((db - db.max() + 80) * 3).to(torch.uint8)


def save(run: runs.Run, examples: Examples, oof: pd.DataFrame, soundscapes: list[Path]) -> None:
    """Store pictures of the worst held-out clips, and one soundscape with its detections."""
    table = examples.table
    scored = table[table["filename"].isin(oof.index) & table["primary_label"].isin(oof.columns)]
    probs = oof.loc[scored["filename"]].to_numpy()
    own = probs[np.arange(len(probs)), oof.columns.get_indexer(scored["primary_label"])]
    wrong = np.where(examples.truth[scored.index] > 0, -1, probs)
    ranks = 1 + (wrong > own[:, None]).sum(1)
    arrays: dict[str, torch.Tensor | np.ndarray] = {}
    errors: list[dict[str, object]] = []
    for place in np.lexsort((own - wrong.max(1), -ranks))[:_ERRORS]:
        clip, row = scored.iloc[place], scored.index[place]
        samples = min(examples.clips.lengths[row], out_of_fold.VALIDATION_SAMPLES)
        arrays[f"error-{len(errors)}"] = _picture(examples.clips.crop(row, 0, samples), 300)
        title = (
            f"{clip['filename']}\n{clip['primary_label']} came {ranks[place]} of {len(oof.columns)}"
            f"; top rival {oof.columns[wrong[place].argmax()]}"
        )
        errors.append({"title": title, "seconds": samples / SAMPLE_RATE})
    for path in soundscapes:
        # For one file, converting the models would take longer than running them as they are.
        models = saved.models(run)
        by_model = Predictor(models, examples.config, "torch").score([Recording(path)])
        each, weights = [one[0] for one in by_model.values()], [m.weight for m in models]
        arrays["detections"] = finish(each, weights, examples.config)[: spans.ROWS_AT_ONCE]
        arrays["soundscape"] = _picture(next(spans.pieces(path, 0)).wave, 1000)
    tensors.save(run.path / "exhibits.safetensors", arrays)
    names = [path.name for path in soundscapes]
    files.write_json(run.path / "exhibits.json", {"errors": errors, "soundscapes": names})


def figures(run: runs.Run) -> dict[str, kk.plot.Figure]:
    """The report's figures by title. A figure that the run has nothing for is left out."""
    config, drawn = saved.run_config(run), dict[str, kk.plot.Figure]()
    if not config.epochs:
        return drawn
    stages = {f"{name} ": runs.Run(run.stage_folder(name)) for name in config.stages[:-1]}
    histories = {
        stage + model.name: model.record["history"]
        for stage, each in (stages | {"": run}).items()
        if each.finished
        for model in saved.models(each)
    }
    drawn["Training"] = kk.plot.curves(histories)
    if run.metrics["macro_auc"] is not None:
        oof = tables.read_scores(run.path / "oof.csv", "filename")
        clips = out_of_fold.read_folds(run).set_index("filename").loc[oof.index]
        auc = metrics.class_auc(label_matrix(clips, run.classes), oof.to_numpy())
        drawn["Classes"] = kk.plot.class_scores(run.classes, auc, label="out-of-fold AUC")
    notes = files.read_json(run.path / "exhibits.json")
    arrays = {k: v.numpy() for k, v in tensors.load(run.path / "exhibits.safetensors").items()}
    if errors := notes["errors"]:
        drawn["Worst errors"] = kk.plot.spectrograms(
            [arrays[f"error-{index}"] for index in range(len(errors))],
            [error["title"] for error in errors],
            seconds=[error["seconds"] for error in errors],
        )
    for name in notes["soundscapes"]:
        probs = arrays["detections"]
        drawn["A soundscape"] = kk.plot.detections(
            arrays["soundscape"], probs, run.classes, seconds=ROW_SECONDS * len(probs), title=name
        )
    return drawn
