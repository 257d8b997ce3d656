"""Combine the predictions of folds and of models."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kagglekit.arrays import BLOCK, aligned, like, numbers
from kagglekit.errors import InputError, unknown
from kagglekit.metrics import macro_auc

METHODS = ("mean", "logit", "rank")
_EPSILON = 1e-7


def _terms(predictions: Sequence[Any], method: str) -> list[np.ndarray]:
    """The predictions on the scale on which `method` averages them."""
    if method not in METHODS:
        raise unknown("blend method", method, METHODS)
    if hasattr(predictions, "keys") or getattr(predictions, "ndim", 3) < 3:
        raise InputError("Give a list with each model's predictions, such as [first, second].")
    if not len(predictions):
        raise InputError("There are no predictions to blend.")
    terms = [
        numbers(aligned(probs, predictions[0], "predictions"), f"predictions[{index}]")
        for index, probs in enumerate(predictions)
    ]
    if len(shapes := {term.shape for term in terms}) > 1:
        raise InputError(f"Predictions must have one shape, not {sorted(shapes)}.")
    if method == "logit":
        from scipy.special import logit

        if any(((term < 0) | (term > 1)).any() for term in terms):
            raise InputError("Blending by logit needs probabilities from 0 to 1.")
        return [logit(term.astype(np.float64).clip(_EPSILON, 1 - _EPSILON)) for term in terms]
    if method == "rank":
        return [*map(_ranks, terms)]
    return terms


def _ranks(values: np.ndarray) -> np.ndarray:
    """Within each column, as shares of the rows. Equal values get their mean rank."""
    count, ranks = len(values), np.empty(values.shape)
    source, target = (np.atleast_2d(each.T) for each in (values, ranks))
    step = max(8, BLOCK // (count or 1))
    for first in range(0, len(source) if count else 0, step):
        columns = source[first : first + step].copy()
        order = (columns.argsort() + count * np.arange(len(columns))[:, None]).ravel()
        rising, new = columns.take(order), np.ones(columns.size, bool)
        new[1:], new[::count] = rising[1:] != rising[:-1], True
        starts, found = np.flatnonzero(new), np.empty(columns.size)
        ties = np.diff(starts, append=columns.size)
        found[order] = ((starts % count + (ties + 1) / 2) / count).repeat(ties)
        target[first : first + step] = found.reshape(columns.shape)
    return ranks


def _combine(terms: list[np.ndarray], weights: np.ndarray, method: str) -> np.ndarray:
    total = np.empty(terms[0].shape, np.result_type(*terms))
    shares, step = (weights / weights.sum()).tolist(), BLOCK // (total[:1].size or 1) + 1
    for first in range(0, len(total), step):
        rows = slice(first, first + step)
        block = np.multiply(terms[0][rows], shares[0], out=total[rows])
        for share, term in zip(shares[1:], terms[1:], strict=True):
            block += share * term[rows]
    if method == "logit":
        return 1 / (1 + np.exp(-total))
    # Rounding must not lift a blend of probabilities past 1.
    return np.minimum(total, 1) if 1 < total.max(initial=0) < 1 + 1e-6 else total


def blend(predictions: Sequence[Any], weights: Any = None, method: str = "mean") -> Any:
    """The weighted average of several (rows, classes) predictions. Weights need not sum to 1.

    `method` averages probabilities ("mean"), their logits ("logit"), or their ranks within each
    class as a share of the rows ("rank"). Data frames are matched by row and column labels.
    """
    terms = _terms(predictions, method)
    shares = np.ones(len(terms)) if weights is None else numbers(weights, "weights", ndim=(1,))
    if len(shares) != len(terms) or min(shares.tolist()) < 0 or not shares.any():
        raise InputError(f"Give {len(terms)} weights, none negative and not all zero.")
    return like(_combine(terms, shares, method), predictions[0])


def out_of_fold(folds: Any, predictions: Mapping[int, Any]) -> np.ndarray:
    """Put each fold's predictions for its own held-out rows back in the order of `folds`.

    `predictions[k]` has one row for each row where `folds` is k. Rows of other folds are NaN.
    Data frames' columns are put in the order of the first one's.
    """
    folds = numbers(folds, "folds", ndim=(1,))
    if not isinstance(predictions, Mapping) or not predictions:
        raise InputError("Give predictions by fold, such as {0: first, 1: second}.")
    first, parts = next(iter(predictions.values())), {}
    for fold, probs in predictions.items():
        name = f"predictions[{fold}]"
        parts[fold] = numbers(aligned(probs, first, name, ["columns"]), name)
    columns = next(iter(parts.values())).shape[1:]
    result = np.full((len(folds), *columns), np.nan, np.result_type(*parts.values()))
    for fold, probs in parts.items():
        rows = np.flatnonzero(folds == fold)
        if probs.shape != (len(rows), *columns):
            raise InputError(f"Fold {fold} needs shape {(len(rows), *columns)}, not {probs.shape}.")
        result[rows] = probs
    return result


def fit_weights(
    predictions: Sequence[Any],
    truth: Any,
    *,
    metric: Callable[[Any, Any], float] = macro_auc,
    method: str = "mean",
) -> np.ndarray:
    """Weights for `blend`, summing to 1, that raise `metric` on out-of-fold `predictions`.

    The search starts from the better of equal weights and the best single model, so it ends no
    lower than either. Its steps stop at 1/32: finer ones fit noise.
    """
    terms = _terms(predictions, method)
    truth = aligned(truth, predictions[0], "truth")

    def score(weights: np.ndarray) -> float:
        return metric(truth, _combine(terms, weights, method))

    singles = np.eye(len(terms))
    best, step = max([singles.mean(0), *singles], key=score), 1 / 2
    top = score(best)
    while step >= 1 / 32:
        before = top
        for change in (*singles, *-singles):
            trial = (best + step * change).clip(min=0)
            if trial.any() and (value := score(trial)) > top + 1e-6:
                best, top = trial / trial.sum(), value
        if top == before:
            step /= 2
    return best
