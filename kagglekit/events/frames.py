"""Between a recording's events and its frames. Frame i lasts from i to i + 1, over the rate."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kagglekit.errors import InputError, some


def _check(frame_rate: float) -> None:
    if not 0 < frame_rate < math.inf:
        raise InputError(f"frame_rate must be positive, not {frame_rate}.")


def as_frame(events: Any, name: str = "events") -> pd.DataFrame:
    """`events` may be a data frame or a list of dicts."""
    table = events if isinstance(events, pd.DataFrame) else pd.DataFrame(events)
    if missing := {"onset", "offset", "label"} - set(table.columns):
        if len(table):
            raise InputError(f"{name} has no column {some(sorted(missing))}.")
        return pd.DataFrame(columns=["onset", "offset", "label"])
    return table


def to_frames(events: Any, classes: Sequence[Any], *, frame_rate: float, frames: int) -> np.ndarray:
    """Booleans of (frames, classes): whether an event touches the frame. A point touches one."""
    _check(frame_rate)
    events = as_frame(events)
    if "file" in events and events["file"].nunique() > 1:
        raise InputError("These events are of several files. Give one file's.")
    columns = pd.Index(classes).get_indexer(events["label"])
    if (columns < 0).any():
        raise InputError(f"{some(events['label'][columns < 0].unique())} is not among the classes.")
    # Rounded, so that an edge which falls on a frame's edge stays there.
    onsets, offsets = (events[["onset", "offset"]].to_numpy(float) * frame_rate).round(6).T
    starts = np.floor(onsets).astype(int).clip(min=0)
    stops = np.maximum(np.ceil(offsets).astype(int), starts + 1)
    active = np.zeros((frames, len(classes)), bool)
    for start, stop, column in zip(starts.tolist(), stops.tolist(), columns.tolist(), strict=True):
        active[start:stop, column] = True
    return active


def from_frames(active: Any, classes: Sequence[Any], *, frame_rate: float) -> pd.DataFrame:
    """An event for each run of True in (frames, classes) `active`, sorted by onset."""
    _check(frame_rate)
    active = np.asarray(active)
    if active.dtype != bool or active.shape[1:] != (len(classes),):
        raise InputError(
            f"active must be booleans of shape (frames, {len(classes)}), such as probs > 0.5, "
            f"not {active.dtype} {active.shape}."
        )
    columns, edges = np.nonzero(np.diff(active.T, prepend=False, append=False))
    order = np.argsort(edges[::2], kind="stable")
    onsets, offsets = edges.reshape(-1, 2)[order].T / frame_rate
    labels = np.array(classes, object)[columns[::2][order]]
    return pd.DataFrame({"onset": onsets, "offset": offsets, "label": labels})
