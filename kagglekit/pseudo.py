"""Turn a teacher's predictions on unlabelled data into training labels."""

import math
from typing import Any

import numpy as np

from kagglekit.arrays import by_file, like, numbers
from kagglekit.errors import InputError

_BLOCK = 256


def _probabilities(probs: Any) -> np.ndarray:
    values = numbers(probs, "probs", ndim=(2,))
    if values.size and not 0 <= values.min() <= values.max() <= 1:
        raise InputError("probs must be from 0 to 1. Apply a sigmoid or a softmax to logits.")
    return values


def confidence(probs: Any, groups: Any) -> np.ndarray:
    """For each row of `probs` (rows, classes), the sum of each class's largest value in its file.

    `groups` names each row's file. Drawn with these weights, files come up more often the more
    the teacher hears in them.
    """
    values = _probabilities(probs)
    weights = np.empty(len(values))
    for rows in by_file(groups, values):
        weights[rows] = values[rows].max(1).sum(1, keepdims=True)
    return weights


def select_by_entropy(
    probs: Any, keep: float = 0.2, class_percentile: float = 92
) -> tuple[np.ndarray, Any]:
    """Keep the rows that the teacher is surest of, and in them each class's highest values.

    A row of `probs` (rows, classes) has the entropy sum(-p ln(p + 1e-12)), with p as given.
    Returns the positions of the floor(keep * rows) rows of lowest entropy, lowest first, and
    their probabilities with zero in place of what is below its class's percentile among them.
    """
    values = _probabilities(probs)
    if not (0 <= keep <= 1 and 0 <= class_percentile <= 100):
        raise InputError("keep must be from 0 to 1, and class_percentile from 0 to 100.")
    entropy = np.empty(len(values))
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]  # Small enough to stay in cache.
        terms = block + 1e-12
        entropy[start : start + _BLOCK] = -np.multiply(block, np.log(terms, terms), terms).sum(1)
    # The margin keeps 0.29 * 100, which is 28.999..., from losing a row.
    rows = np.argsort(entropy, kind="stable")[: math.floor(keep * len(values) + 1e-9)]
    labels = values[rows]
    if len(rows):
        # A percentile lies between two of its column's values, so the upper is the least kept.
        place, columns = math.ceil(class_percentile / 100 * (len(rows) - 1) - 1e-9), labels.T.copy()
        columns.partition(place)
        labels *= labels >= columns[:, place].copy()
    return rows, like(labels, probs, rows)


def select_strongest(
    probs: Any, per_row: float = 2.0, balance: float = 0.5
) -> tuple[np.ndarray, Any]:
    """Keep every row of `probs` (rows, classes), and its strongest labels: `per_row` on average.

    One threshold for all classes lets the teacher's favourites crowd out the rest, and an equal
    number for each invents labels for absent ones. `balance` goes from the first (0) to the second
    (1). Returns the rows' positions, and their probabilities with zero for what is not kept.
    """
    values = _probabilities(probs)
    if not (per_row > 0 and 0 <= balance <= 1):
        raise InputError("per_row must be above 0, and balance from 0 to 1.")
    rows = np.arange(len(values))
    if not values.size:
        return rows, like(values.copy(), probs)
    dropped = max(0.0, 1 - per_row / values.shape[1])
    logits = np.log((values + 1e-12) / (1 - values + 1e-12))
    logits -= balance * np.quantile(logits, dropped, axis=0)
    return rows, like(values * (logits >= np.quantile(logits, dropped)), probs)
