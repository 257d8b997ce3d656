"""Score held-out clips, and pool them by trace, file and group."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from kagglekit import augment, metrics, processes, runs, tables, tensors
from kagglekit.clips import saved, scoring
from kagglekit.clips.examples import Examples
from kagglekit.clips.kind import Kind
from kagglekit.clips.objective import Classifier, standardised
from kagglekit.errors import InputError
from kagglekit.files import PathLike
from kagglekit.training import loop

FOLDS, TABLE, ARRAYS = "folds.csv", "oof.csv", "oof.safetensors"
_BATCH_SAMPLES = 2**21
# This many embeddings of a model are kept, for its picture.
_EMBEDDED = 600


@torch.no_grad()
def run_on(
    network: Classifier,
    front_end: nn.Module,
    examples: Examples,
    rows: np.ndarray,
    *,
    snr_db: float | None = None,
    embed: bool = False,
    name: str = "A model",
) -> np.ndarray:
    """The probabilities or embeddings of the clips `rows`, in white noise at `snr_db` if given."""
    device, results = next(network.parameters()).device, []
    count = max(1, min(256, _BATCH_SAMPLES // examples.config.clip_samples))
    generator = torch.Generator().manual_seed(0)  # Every model meets the same noise.
    for first in range(0, len(rows), count):
        waves = torch.from_numpy(examples.waves(rows[first : first + count])).to(device)
        if snr_db is not None:
            noise = torch.randn(waves.shape, generator=generator).to(device)
            waves = augment.add_noise(standardised(waves), noise, snr_db=(snr_db, snr_db), p=1)
        images = front_end.to(device)(waves)
        results.append(network.encoder(images) if embed else network(images).softmax(1))
    result = torch.cat(results)
    if len(bad := rows[~result.isfinite().all(1).cpu().numpy()]):
        path = examples.recordings["path"][examples.clips["file"].iat[bad[0]]]
        raise loop.diverged(name, f"it predicts NaN for {path}")
    return result.cpu().numpy()


@processes.once
def save(model: saved.Model, network: Classifier, examples: Examples, probs: np.ndarray) -> None:
    rows = examples.scored(model.fold)
    shown = np.sort(np.random.default_rng(0).permutation(rows)[:_EMBEDDED])
    arrays = {"probs": probs, "embedded_labels": examples.labels[shown]}
    run = partial(run_on, network, model.front_end, examples, name=model.name)
    arrays["embeddings"] = run(shown, embed=True)
    for db in examples.config.test_snr_db:
        arrays[f"probs {db:g}"] = run(rows, snr_db=db)
    tensors.save(model.folder / ARRAYS, arrays)


def counts(examples: Examples, rows: np.ndarray, probs: np.ndarray, level: str) -> np.ndarray:
    """The confusion matrix of the clips `rows`, pooled by the column `level`."""
    labels, classes = examples.labels[rows], len(examples.classes)
    # A group with two labels is scored as two.
    units = examples.clips[level].to_numpy()[rows] * classes + labels
    _, firsts, owners = np.unique(units, return_index=True, return_inverse=True)
    return metrics.confusion(labels[firsts], scoring.pool(probs, owners).argmax(1), range(classes))


def summarise(run: runs.Run, examples: Examples) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """The run's metrics, and its table of out-of-fold predictions by file."""
    kind, classes, config = examples.kind, examples.classes, examples.config
    found = [model for model in saved.models(kind, run) if (model.folder / ARRAYS).exists()]
    if not found:
        return dict.fromkeys(kind.scores(np.eye(len(classes)), classes)), None
    stored = [tensors.load(model.folder / ARRAYS) for model in found]
    own = [examples.scored(model.fold) for model in found]
    rows, owners = np.unique(np.concatenate(own), return_inverse=True)

    def blended(key: str) -> np.ndarray:
        return scoring.pool(np.concatenate([each[key].numpy() for each in stored]), owners)

    def scores(rows: np.ndarray, probs: np.ndarray, level: str = "file") -> dict[str, Any]:
        matrix = counts(examples, rows, probs, level)
        return kind.scores(matrix, classes) | {"count": int(matrix.sum())}

    probs = blended("probs")
    result = scores(rows, probs) | {"split": config.split}
    for name, level in (("clip", "place"), ("trace", "trace"), (kind.unit, "group")):
        if level != "trace" or examples.clips["trace"].nunique() > len(examples.recordings):
            result[f"per_{name}"] = scores(rows, probs, level)
    if noisy := {f"{db:g}": scores(rows, blended(f"probs {db:g}")) for db in config.test_snr_db}:
        result["in_noise"] = noisy
    result["models"] = {
        model.name: scores(held, each["probs"].numpy())["accuracy"]
        for model, held, each in zip(found, own, stored, strict=True)
    }
    numbers, owners = np.unique(examples.clips["file"].to_numpy()[rows], return_inverse=True)
    keys = examples.recordings.loc[numbers, ["path"]]
    return result, scoring.as_table(keys, scoring.pool(probs, owners), classes)


def read(run: runs.Run) -> tuple[pd.DataFrame, pd.Series]:
    """A run's out-of-fold probabilities by path, and each path's true label."""
    if not (run.path / TABLE).exists():
        raise InputError(f"{run.path} holds nothing out, so it has no out-of-fold predictions.")
    probs = tables.read_scores(run.path / TABLE, "path", ["label"])
    truth = tables.read(run.path / FOLDS, ["path", "label"]).set_index("path")["label"]
    return probs, truth[probs.index]


def combine_folds(
    kind: Kind, run: PathLike | Sequence[PathLike]
) -> tuple[pd.DataFrame, dict[str, float | None]]:
    """The out-of-fold predictions by file of runs that share their folds, and their scores."""
    opened = runs.load_all(run)
    if len({each.record["data"] for each in opened}) > 1:
        raise InputError("These runs differ in their data or folds, so they cannot be combined.")
    if len(opened) > 1 and opened[0].settings["split"] == "clips":
        raise InputError("Runs with split=clips cannot be combined. Train their folds in one run.")
    frames, labels = zip(*map(read, opened), strict=True)
    probs, classes = pd.concat(frames).groupby(level=0).mean(), opened[0].classes
    truth = pd.concat(labels).groupby(level=0).first()
    table = scoring.as_table(probs.index.to_frame(), probs[classes].to_numpy(), classes)
    return table, kind.scores(metrics.confusion(truth, table["label"], classes), classes)
