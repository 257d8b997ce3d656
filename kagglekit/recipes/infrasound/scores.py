"""Accuracy, the false positive and false negative rates, and F1."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from kagglekit import metrics
from kagglekit.clips import scoring

_POSITIVE = re.compile(r"explo|blast|detonat|^(ex|px|positive)$", re.IGNORECASE)
_NEGATIVE = re.compile(r"quake|noise|background|^(not?|non)[\W_]|^(non|eq$)", re.IGNORECASE)


def positive(classes: Sequence[str]) -> int:
    """Of two classes, the one named as an explosion, or not as its opposite, or else the last."""
    ranks = [bool(_POSITIVE.search(name)) - 2 * bool(_NEGATIVE.search(name)) for name in classes]
    return max(range(len(classes)), key=lambda index: (ranks[index], index))


def scores(counts: np.ndarray, classes: Sequence[str]) -> dict[str, float | None]:
    """With more than two classes, each rate is the mean of each class's against the rest."""
    rates = metrics.class_rates(counts)
    chosen = [positive(classes)] if len(classes) <= 2 else slice(None)
    return {
        "accuracy": float(counts.trace() / counts.sum()),
        **{name: scoring.mean_rate(rates[name][chosen]) for name in ("fpr", "fnr", "f1")},
        "balanced_accuracy": scoring.mean_rate(rates["recall"]),
    }


score = partial(scoring.score, scores)
write_predictions = scoring.write_predictions
