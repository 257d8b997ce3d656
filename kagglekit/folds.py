"""Stratified folds that keep groups whole and accept classes of any size."""

from typing import Any

import numpy as np

from kagglekit.arrays import codes
from kagglekit.errors import InputError

ALWAYS_TRAIN = -1


def assign(
    labels: Any, *, folds: int = 5, groups: Any = None, seed: int = 0, train_all: bool = False
) -> np.ndarray:
    """Give each row a fold from 0 to `folds` - 1, spreading every class as evenly as possible.

    Rows that share a value of `groups` share a fold; a row whose group is missing (None or NaN)
    stands alone. A class with fewer rows or groups than folds is spread over as many as it can be.

    A class that sits in one fold is never seen by that fold's model. With `train_all`, its
    smallest group gets fold -1 instead: always trained on, never validated.
    """
    classes = codes(labels, "labels")
    if (classes < 0).any():
        raise InputError(f"labels has no value at row {np.argmin(classes)}. Fill or drop it.")
    units = np.full(len(classes), -1) if groups is None else codes(groups, "groups", len(classes))
    units = codes(np.where(units < 0, -1 - np.arange(len(units)), units), "groups")
    count = units.max(initial=-1) + 1
    if folds not in range(2, count + 1):
        what = "rows" if groups is None else "groups"
        raise InputError(f"Cannot make {folds} folds of {count} {what}. Use 2 to {count} folds.")
    rng = np.random.default_rng(seed)
    fold = _deal(classes, folds, rng) if count == len(units) else _pack(classes, units, folds, rng)
    if train_all:
        return keep_classes_in_training(fold, units, np.arange(len(fold)), classes)
    return fold


def keep_classes_in_training(fold: Any, groups: Any, rows: Any, labels: Any) -> np.ndarray:
    """Return `fold`, changed so that every fold's model trains on every class.

    Where all examples of a class lie in one fold, the smallest group that has the class gets
    fold -1: always trained on, never validated. A fold that this empties takes a group from the
    fold that has the most.

    Args:
        fold: each row's fold.
        groups: each row's group.
        rows, labels: equally long: row `rows[i]` is an example of `labels[i]`. A row may have
            any number of labels, as in `np.nonzero(targets)`.
    """
    fold, rows = np.array(fold), np.asarray(rows, np.int64)
    group_ids = codes(groups, "groups", len(fold))
    label_ids = codes(labels, "labels", len(rows))
    if (group_ids < 0).any():
        raise InputError(f"groups has no value at row {np.argmin(group_ids)}. Fill it.")
    group_sizes, fold_ids = np.bincount(group_ids), np.unique(fold[fold >= 0])
    for label_id in np.unique(label_ids):
        class_rows = rows[label_ids == label_id]
        if np.ptp(fold[class_rows]) == 0:
            smallest_group = min(group_ids[class_rows], key=group_sizes.__getitem__)
            fold[group_ids == smallest_group] = ALWAYS_TRAIN
    for empty_fold in np.setdiff1d(fold_ids, fold):
        # Moving a group to an empty fold cannot gather a class in one fold.
        donor_groups = max((np.unique(group_ids[fold == k]) for k in fold_ids), key=len)
        if len(donor_groups) > 1:
            fold[group_ids == donor_groups[0]] = empty_fold
    return fold


def _deal(classes: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal the shuffled classes round the folds like cards, without restarting at each class."""
    order = rng.permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    fold = np.empty(len(classes), np.int64)
    fold[order] = np.arange(len(classes)) % folds
    return fold


def _pack(
    classes: np.ndarray, units: np.ndarray, folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Put each group, largest first, in the fold that holds the least share of its classes."""
    sizes, totals = np.bincount(units), np.bincount(classes)
    members = np.split(classes[np.argsort(units, kind="stable")], np.cumsum(sizes)[:-1])
    order = rng.permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    held, load = np.zeros((len(totals), folds)), np.zeros(folds)
    fold = np.empty(len(sizes), np.int64)
    for unit in order:
        own = members[unit]
        best = fold[unit] = np.lexsort((load, held[own].sum(0)))[0]
        # Squared shares, so that a rare class weighs as much as a common one.
        np.add.at(held[:, best], own, 1 / totals[own] ** 2)
        load[best] += len(own)
    return fold[units]


def linked(*keys: Any) -> np.ndarray:
    """Number the groups of rows that a chain of shared values joins, in any of the columns `keys`.

    A missing value joins nothing. The result serves as `assign`'s `groups`.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, links = len(keys[0]), []
    for key in keys:
        code = codes(key, "keys", count)
        rows = np.flatnonzero(code >= 0)
        first = rows[np.unique(code[rows], return_index=True)[1]]
        links.append([rows, first[code[rows]]])
    ends = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def cap_and_floor(
    labels: Any, *, cap: int | None = None, floor: int = 0, seed: int = 0
) -> np.ndarray:
    """Row numbers with at most `cap` of each class, and rare classes repeated up to `floor`.

    Apply it to the training rows of a fold, after `assign`: repeats made before would leak.
    """
    if cap is not None and cap < max(floor, 1):
        raise InputError(f"cap ({cap}) must be at least 1 and at least floor ({floor}).")
    classes, rng = codes(labels, "labels"), np.random.default_rng(seed)
    kept = [np.empty(0, np.int64)]
    for label in np.unique(classes):
        rows = rng.permutation(np.flatnonzero(classes == label))[:cap]
        kept.append(np.resize(rows, max(len(rows), floor)))
    return np.sort(np.concatenate(kept))
