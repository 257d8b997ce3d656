"""Accuracy, and the means over classes of precision, recall and F1."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from kagglekit import metrics
from kagglekit.clips import scoring


def scores(counts: np.ndarray, classes: Sequence[str]) -> dict[str, float | None]:
    """As in scikit-learn: over the classes that occur or are predicted, with 0 where undefined."""
    rates, present = metrics.class_rates(counts), counts.sum(0) + counts.sum(1) > 0
    means = {
        f"macro_{name}": float(np.nan_to_num(rates[name][present]).mean())
        for name in ("f1", "precision", "recall")
    }
    return {"accuracy": float(counts.trace() / counts.sum()), **means}


score = partial(scoring.score, scores)
write_predictions = scoring.write_predictions
