"""Which recordings must stay on one side of a split."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from kagglekit import folds, spelling

log = logging.getLogger(__name__)


def simultaneous(table: pd.DataFrame, pieces: pd.DataFrame, sample_rate: float) -> np.ndarray:
    """A number shared by recordings that have no group and overlap in time; otherwise -1."""
    ends = pieces["time"] + (pieces["last"] - pieces["first"] - 1) / sample_rate
    spans = pieces.assign(end=ends).groupby("file").agg(start=("time", "min"), end=("end", "max"))
    spans = spans[table["group"] == ""].dropna().sort_values("start")
    event = (spans["start"] >= spans["end"].cummax().shift()).cumsum()
    labels = table["label"].where(table["label"] != "")[spans.index]
    # One event has one label, so such times are placeholders or join several events.
    if (mixed := labels.groupby(event).transform("nunique") > 1).any():
        log.warning(
            "%d recordings overlap in time though their labels differ, so each stands alone. "
            "If some hold the same event, give them one `group` in labels.csv.",
            mixed.sum(),
        )
    return np.asarray(event[~mixed].reindex(table.index, fill_value=-1))


def join(table: pd.DataFrame, digests: Sequence[str], events: np.ndarray) -> np.ndarray:
    """Number the groups: recordings that share a name, an event or their bytes, in any chain."""
    names = table["group"].map(spelling.normalize_group)
    return folds.linked(names.where(names != ""), digests, np.where(events < 0, np.nan, events))
