"""Metrics of sound event detection, as Mesaros, Heittola and Virtanen (2016) define them."""

import math
from typing import Any, NamedTuple

import numpy as np

from kagglekit.arrays import codes, numbers
from kagglekit.errors import InputError
from kagglekit.metrics import matching

_EVENTS_AT_ONCE = 2**14


class _Events(NamedTuple):
    file: np.ndarray
    label: np.ndarray
    onset: np.ndarray
    offset: np.ndarray


def _both(reference: Any, detected: Any) -> tuple[_Events, _Events, list[Any]]:
    """The two lists with their files and labels numbered alike, and the labels."""
    import pandas as pd

    from kagglekit.events.frames import as_frame

    tables, times = [], []
    for name, given in (("reference", reference), ("detected", detected)):
        table = as_frame(given, name)
        span = numbers(table[["onset", "offset"]].to_numpy(), name).astype(np.float64)
        if (bad := (span[:, 0] < 0) | (span[:, 1] < span[:, 0])).any():
            raise InputError(f"{name}, row {bad.argmax()}: need 0 <= onset <= offset.")
        tables.append(table)
        times.append(span.T)
    if len({"file" in table for table in tables if len(table)}) > 1:
        raise InputError("Give both reference and detected a column `file`, or neither.")

    def joined(column: str) -> np.ndarray:
        each = [t[column].to_numpy(object) if column in t else [""] * len(t) for t in tables]
        return np.concatenate(each, dtype=object)

    file, (label, names) = codes(joined("file"), "file"), pd.factorize(joined("label"), sort=True)
    if (file < 0).any() or (label < 0).any():
        raise InputError("An event has no label or no file. Fill it in, or drop its row.")
    cut = len(tables[0])
    first = _Events(file[:cut], label[:cut], *times[0])
    return first, _Events(file[cut:], label[cut:], *times[1]), names.tolist()


def _rates(hits: float, true: float, called: float, swapped: float = 0) -> dict[str, Any]:
    def share(part: float, whole: float) -> float:
        return float(part / whole) if whole else math.nan

    return {
        "error_rate": share(true + called - 2 * hits - swapped, true),
        "f1": share(2 * hits, true + called),
        "precision": share(hits, called),
        "recall": share(hits, true),
        "substitution_rate": share(swapped, true),
        "deletion_rate": share(true - hits - swapped, true),
        "insertion_rate": share(called - hits - swapped, true),
    }


def _scores(counts: np.ndarray, swapped: float, classes: list[Any]) -> dict[str, Any]:
    """`counts` has a row for each class: its hits, reference and detected."""
    each = {name: _rates(*row) for name, row in zip(classes, counts.tolist(), strict=True)}
    hits, true, called = counts.sum(0).tolist()
    return _rates(hits, true, called, swapped) | {"per_class": each}


def segment_based(reference: Any, detected: Any, *, segment: float = 1.0) -> dict[str, Any]:
    """Compare which classes are active in each `segment` seconds, pooled over files.

    Both lists are data frames, or lists of dicts, with `onset` and `offset` in seconds, `label`
    and, for several recordings, `file`. The result has error_rate and its three parts, f1,
    precision and recall, and the same under `per_class`. A rate over nothing is NaN.
    """
    if not 0 < segment < math.inf:
        raise InputError(f"segment must be a positive number of seconds, not {segment}.")
    *lists, classes = _both(reference, detected)
    file, label, onset, offset = map(np.concatenate, zip(*lists, strict=True))
    side = np.repeat([0, 1], [len(each.label) for each in lists])
    edges = np.stack([np.floor(onset / segment), np.ceil(offset / segment)])
    # Whole files are taken some at a time, which stay in cache meanwhile.
    order = np.argsort(file, kind="stable")
    cuts = np.unique(file[order].searchsorted(file[order[::_EVENTS_AT_ONCE]]))[1:]
    counts, swapped = np.zeros((len(classes), 3)), 0.0
    for rows in np.split(order, cuts):
        swapped += _count(counts, file[rows], label[rows], side[rows], edges[:, rows].ravel())
    return _scores(counts, swapped, classes)


def _count(
    counts: np.ndarray, file: np.ndarray, label: np.ndarray, side: np.ndarray, edges: np.ndarray
) -> float:
    """Add these files' segments to `counts`, and return their substitutions."""
    # Nothing changes between one event's edge and the next, so each stretch is counted at once.
    places, index = np.unique(edges + np.tile(file, 2) * edges.max(initial=0), return_inverse=True)
    lengths = np.diff(places, append=places[-1:])
    active = np.zeros((3, len(places)), np.int32)
    for number in np.unique(label):
        truth, called = (
            _covered(index.reshape(2, -1)[:, (label == number) & (side == each)], len(places))
            for each in (0, 1)
        )
        own = np.stack([truth & called, truth, called])
        active += own
        counts[number] += (own * lengths).sum(1)
    return float(((active[1:].min(0) - active[0]) * lengths).sum())


def _covered(spans: np.ndarray, length: int) -> np.ndarray:
    starts, stops = (np.bincount(each, minlength=length) for each in spans)
    return np.cumsum(starts - stops) > 0


def event_based(
    reference: Any, detected: Any, *, collar: float = 0.2, offset_share: float | None = 0.5
) -> dict[str, Any]:
    """Pair events one to one. The arguments and the result are as for `segment_based`.

    Onsets must be within `collar` seconds, and offsets within that or `offset_share` of the
    reference event's length, whichever is more. With `offset_share=None`, offsets do not count.
    """
    if not 0 < collar < math.inf or not 0 <= (offset_share or 0) <= 1:
        raise InputError("collar must be positive, and offset_share from 0 to 1 or None.")
    truth, called, classes = _both(reference, detected)
    rows, columns = _near(truth, called, collar)
    if offset_share is not None:
        allowed = np.maximum(collar, offset_share * (truth.offset - truth.onset))
        close = np.abs(truth.offset[rows] - called.offset[columns]) <= allowed[rows]
        rows, columns = rows[close], columns[close]
    same = truth.label[rows] == called.label[columns]
    left, right = columns[same], rows[same]
    # Most events have one candidate, and only the others need a search.
    lone = (np.bincount(left)[left] == 1) & (np.bincount(right)[right] == 1)
    pairs = matching.most(left[~lone].tolist(), right[~lone].tolist())
    found = np.concatenate([right[lone], np.fromiter(pairs, int)])
    used = np.concatenate([left[lone], np.fromiter(pairs.values(), int)])
    free = ~np.isin(rows, found) & ~np.isin(columns, used)
    swapped = matching.first_come(rows[free].tolist(), columns[free].tolist())
    labels = (truth.label[found], truth.label, called.label)
    counts = np.stack([np.bincount(each, minlength=len(classes)) for each in labels], 1)
    return _scores(counts, len(swapped), classes)


def _near(truth: _Events, called: _Events, collar: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the pairs in one file whose onsets are within `collar`, sorted."""
    spacing = max(truth.onset.max(initial=0), called.onset.max(initial=0)) + 4 * collar
    wanted, places = (each.onset + each.file * spacing for each in (truth, called))
    order = np.argsort(places)
    # The search is generous, as laying the files end to end has rounded their times.
    first, last = (places[order].searchsorted(wanted + side * collar) for side in (-1.5, 1.5))
    rows = np.repeat(np.arange(len(wanted)), last - first)
    columns = order[np.arange(len(rows)) + (last - np.cumsum(last - first))[rows]]
    kept = np.flatnonzero(np.abs(truth.onset[rows] - called.onset[columns]) <= collar)
    kept = kept[np.lexsort((columns[kept], rows[kept]))]
    return rows[kept], columns[kept]
