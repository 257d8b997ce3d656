"""Improve consecutive rows of predictions with what their neighbours say."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from kagglekit.arrays import by_file, like, numbers
from kagglekit.errors import InputError

_SHORT = 64


def smooth(
    probs: Any,
    weights: Sequence[float] = (0.1, 0.2, 0.4, 0.2, 0.1),
    mean_weight: float = 0.2,
    groups: Any = None,
) -> Any:
    """Average each row of `probs` (rows, classes) with its neighbours in the same file.

    `weights` run from the earliest neighbour to the latest and are used as given; a file's edge
    rows are repeated. The result is then moved towards its mean over the file by `mean_weight`.
    `groups` names each row's file; without it all rows are one file. A file's rows must be in
    time order, but need not be adjacent.
    """
    values, kernel = numbers(probs, "probs"), numbers(weights, "weights", ndim=(1,))
    if len(kernel) % 2 == 0 or not 0 <= mean_weight <= 1:
        raise InputError("Give an odd number of weights, and a mean_weight from 0 to 1.")
    table = values if values.ndim == 2 else values[:, None]
    result, taps = np.empty(table.shape, table.dtype), tuple(kernel.tolist())
    for rows in by_file(groups, values):
        if (length := rows.shape[1]) <= _SHORT:
            result[rows] = _matrix(length, taps, mean_weight).astype(table.dtype) @ table[rows]
        else:
            result[rows] = _smooth_files(table[rows], taps, mean_weight)
    return like(result.reshape(values.shape), probs)


def scale_by_file(probs: Any, groups: Any = None, *, power: float = 1.0, top: int = 1) -> Any:
    """Multiply `probs` (rows, classes) by how surely each class is anywhere in the row's file.

    That is the mean of the class's `top` largest values in the file, raised to `power`.
    `groups` is as for `smooth`.
    """
    values = numbers(probs, "probs")
    if not (power >= 0 and top >= 1 and values.min(initial=0) >= 0):
        raise InputError("probs and power must not be negative, and top must be at least 1.")
    result = np.empty_like(values)
    for rows in by_file(groups, values):
        own = values[rows]
        largest = own.max(1, keepdims=True) if top == 1 else np.sort(own, 1)[:, -top:]
        own *= largest.mean(1, keepdims=True) ** power
        result[rows] = own
    return like(result, probs)


def average_frames(frames: Any, hop: float) -> Any:
    """Join overlapping windows' predictions, (windows, frames, classes), into (frames, classes).

    Each window starts `hop` frames after the one before, to the nearest frame. A frame gets the
    mean of the windows that hold it.
    """
    values = numbers(frames, "frames", ndim=(3,))
    windows, length, classes = values.shape
    if not windows or not 0 < hop <= length:
        raise InputError(f"Give one or more windows, and a hop above 0 and at most {length}.")
    starts = np.floor(np.arange(windows) * hop + 0.5).astype(int)
    total = np.zeros((starts[-1] + length, classes), values.dtype)
    count = np.zeros((len(total), 1), values.dtype)
    for start, window in zip(starts.tolist(), values, strict=True):
        total[start : start + length] += window
        count[start : start + length] += 1
    total /= count
    return like(total, frames)


@lru_cache(maxsize=_SHORT)
def _matrix(length: int, taps: tuple[float, ...], mean_weight: float) -> np.ndarray:
    """Smoothing is linear, so for a short file it is one small matrix product."""
    return np.asarray(_smooth_files(np.eye(length)[None], taps, mean_weight)[0])


def _smooth_files(values: np.ndarray, taps: tuple[float, ...], mean_weight: float) -> np.ndarray:
    kernel = np.array(taps, values.dtype)
    half = len(kernel) // 2
    if half > 2 and len(set(taps)) == 1:
        from scipy.ndimage import uniform_filter1d

        # A running sum, whose cost does not grow with its width.
        smoothed = uniform_filter1d(values, len(taps), axis=1, mode="nearest")
        smoothed *= taps[0] * len(taps)
    else:
        padded = np.pad(values, ((0, 0), (half, half), (0, 0)), mode="edge")
        neighbours = np.lib.stride_tricks.sliding_window_view(padded, len(kernel), axis=1)
        smoothed = np.einsum("frck,k->frc", neighbours, kernel)
    mean = smoothed.mean(1, keepdims=True)
    smoothed *= 1 - mean_weight
    smoothed += mean_weight * mean
    return smoothed
