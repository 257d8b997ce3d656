"""Pool the probabilities of clips, write them, and score a file of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from kagglekit import files, metrics, spelling, tables
from kagglekit.clips import labels
from kagglekit.clips.kind import Scorer
from kagglekit.errors import InputError, some


def pool(probs: np.ndarray, owners: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The mean of the rows of each owner. Owners are numbered from 0, with none left out."""
    weights = np.ones(len(probs)) if weights is None else weights
    totals = np.stack([np.bincount(owners, weights * column) for column in probs.T], axis=1)
    return np.asarray(totals / np.bincount(owners, weights)[:, None], np.float32)


def as_table(keys: pd.DataFrame, probs: np.ndarray, classes: Sequence[str]) -> pd.DataFrame:
    """`keys`, the likeliest label, and a column for each class."""
    table = keys.reset_index(drop=True).assign(label=np.array(classes, object)[probs.argmax(1)])
    return pd.concat([table, pd.DataFrame(probs, columns=list(classes))], axis=1)


def write_predictions(predictions: pd.DataFrame, path: Path) -> None:
    files.write_text(path, predictions.to_csv(index=False, lineterminator="\n"))


def mean_rate(rates: np.ndarray) -> float | None:
    """The mean of those that are defined."""
    return float(np.nanmean(rates)) if np.isfinite(rates).any() else None


def score(scorer: Scorer, predictions: Path, solution: Path) -> dict[str, float | None]:
    """Score the rows of `predictions` whose path has a label in `solution`."""
    found = tables.read(predictions, ["path", "label"], labels.RESERVED)
    found[["path", "label"]] = labels.tidy(predictions, found)[["path", "label"]]
    if not {"trace", "start"} & set(found):
        tables.refuse_repeats(predictions, found["path"])
    truth = labels.read_table(solution / labels.TABLE if solution.is_dir() else solution)
    truth = truth[truth["label"] != ""].set_index("path")["label"]
    if truth.empty:
        raise InputError(f"{solution} has no labelled row to score.")
    found = found[found["path"].isin(truth.index) & (found["label"] != "")]
    if len(missing := truth.index.difference(found["path"])):
        raise InputError(
            f"{predictions} has no label for {len(missing)} paths of {solution}: {some(missing)}. "
            "Paths count from the folder that was predicted on."
        )
    spelling.check_alike(predictions, found["label"], solution, truth)
    known = {*found["label"], *found.columns.difference(labels.RESERVED)}
    if known.isdisjoint(truth):
        raise InputError(
            f"{solution} has the labels {some(truth.unique())}, and {predictions} has "
            f"{some(sorted(known))}. Spell them alike."
        )
    # Columns count as classes only where they are the probabilities that `predict` writes.
    columns = known if set(found["label"]) <= set(found.columns) else set(found["label"])
    spelling.check_classes(f"{predictions} and {solution}", classes := sorted({*columns, *truth}))
    return scorer(metrics.confusion(truth[found["path"]], found["label"], classes), classes)
