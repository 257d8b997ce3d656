"""Metrics of predictions that come a row an example."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kagglekit.arrays import aligned, numbers
from kagglekit.errors import InputError


def class_auc(truth: Any, scores: Any) -> np.ndarray:
    """ROC-AUC of each column of (rows, classes); NaN for one with no positive or no negative.

    Two data frames are matched by their row and column labels.
    """
    values, labels = numbers(aligned(scores, truth, "scores"), "scores"), numbers(truth, "truth")
    if values.shape != labels.shape or not len(labels):
        raise InputError(f"truth is {labels.shape} and scores {values.shape}; they must be equal.")
    if ((labels != 0) & (labels != 1)).any():
        raise InputError("truth must hold only 0 and 1, one column a class. It comes first.")
    columns = np.ascontiguousarray(values.reshape(len(values), -1).T)
    positives = np.ascontiguousarray((labels == 1).reshape(len(labels), -1).T)
    auc = np.full(len(columns), np.nan)
    for index, (column, positive) in enumerate(zip(columns, positives, strict=True)):
        hits = np.sort(column[positive])
        if 0 < len(hits) < len(column):
            # Count the negatives below each positive; a tie counts half.
            others = np.sort(column[~positive])
            below = others.searchsorted(hits, "left") + others.searchsorted(hits, "right")
            auc[index] = below.sum() / (2 * len(hits) * len(others))
    return auc


def macro_auc(truth: Any, scores: Any) -> float:
    """BirdCLEF's metric: the mean of `class_auc` over the classes that have one."""
    auc = class_auc(truth, scores)
    if np.isnan(auc).all():
        raise InputError("AUC is undefined: no class has both a positive and a negative row.")
    return float(np.nanmean(auc))


def map_at_k(truth: Any, ranked: Any, k: int = 3) -> float:
    """Mean of 1 / (the true label's place among a row's first `k` guesses), or 0 if absent.

    A row of `ranked` lists labels, best first, or is one string of space-separated labels.
    """
    if len(truth) != len(ranked) or not len(truth) or k < 1:
        raise InputError(f"Need k >= 1 and equally many rows, not {len(truth)} and {len(ranked)}.")
    labels, rows = _listed(truth), _listed(ranked)
    if not np.isscalar(labels[0]):
        raise InputError(f"truth needs one label a row, not {labels[0]}. It comes first.")
    if any(isinstance(guess, float) and guess % 1 > 0 for guess in _listed(rows[0])):
        raise InputError("ranked holds scores. Give labels, as classes[np.argsort(-scores)] does.")
    pairs: Iterable[tuple[Any, Any]] = zip(labels, rows, strict=True)
    if not set(map(type, rows)) <= {list, tuple}:
        # In a string, a label that is a number is spelt out too.
        pairs = ((str(x), r.split()) if isinstance(r, str) else (x, _listed(r)) for x, r in pairs)
    places = [row.index(label) for label, row in pairs if label in row]
    return sum(places.count(n) / (n + 1) for n in set(places) if n < k) / len(labels)


def _listed(values: Any) -> list[Any]:
    if type(values) is list:
        return values
    if hasattr(values, "columns"):  # A frame of one column stands for that column.
        values = values.squeeze(axis=1).to_numpy()
    if not np.iterable(values):
        raise InputError(f"Each row of ranked must list labels, best first, and {values} does not.")
    return values.tolist() if hasattr(values, "tolist") else list(values)


def confusion(truth: Any, predicted: Any, classes: Sequence[Any]) -> np.ndarray:
    """Counts of rows, (true class, predicted class), in the order of `classes`."""
    if len(truth) != len(predicted) or not len(truth):
        raise InputError(f"Need equally many rows, not {len(truth)} and {len(predicted)}.")
    number = {name: index for index, name in enumerate(classes)}
    try:
        rows, columns = (
            [number[x] for x in np.asarray(each).tolist()] for each in (truth, predicted)
        )
    except KeyError as error:
        raise InputError(f"The label {error} is not one of the classes.") from None
    cells = np.array(rows) * len(classes) + columns
    return np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), -1)


def class_rates(counts: Any) -> dict[str, np.ndarray]:
    """Each class against the rest, from a `confusion`: precision, recall, f1, fpr and fnr.

    A rate is NaN where there is no row to take it over.
    """
    counts = numbers(counts, "counts", ndim=(2,)).astype(np.float64)
    if counts.shape[0] != counts.shape[1]:
        raise InputError(f"counts must be (classes, classes), not {counts.shape}.")
    hits, true, called = counts.diagonal(), counts.sum(1), counts.sum(0)
    with np.errstate(invalid="ignore"):
        return {
            "precision": hits / called,
            "recall": hits / true,
            "f1": 2 * hits / (true + called),
            "fpr": (called - hits) / (counts.sum() - true),
            "fnr": (true - hits) / true,
        }
