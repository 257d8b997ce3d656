"""A table's rows with their classes and folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kagglekit import files, folds, runs, spelling
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.recipes.map_llm import data, repairs
from kagglekit.recipes.map_llm.config import Config
from kagglekit.recipes.map_llm.data import Data, Rows
from kagglekit.settings import Fold


@dataclass(frozen=True, repr=False)
class Examples:
    """`targets` index `classes`, or are -1 without a label. `explanation` names the free text."""

    config: Config
    rows: Rows
    classes: list[str]
    targets: np.ndarray
    digests: np.ndarray
    folds: np.ndarray
    explanation: str
    odd_groups: list[str]

    def __repr__(self) -> str:
        groups = len(set(self.rows.groups))
        return f"Examples({len(self.rows)} rows, {len(self.classes)} labels, {groups} groups)"

    def held_out(self, fold: Fold) -> np.ndarray:
        return np.flatnonzero(np.isin(self.folds, [fold] if isinstance(fold, int) else []))

    def training(self, fold: Fold) -> np.ndarray:
        rows = np.setdiff1d(np.arange(len(self.rows)), self.held_out(fold))
        shuffled = np.random.default_rng(self.config.seed).permutation(rows)
        return np.sort(shuffled[: self.config.max_rows])

    def repaired(self, places: np.ndarray) -> Rows:
        """The rows as they are trained on. Held-out rows stay as a test row would be."""
        rows = self.rows[places]
        return repairs.answers(rows) if self.config.is_map and self.config.repair else rows

    def identity(self) -> dict[str, Any]:
        rows = self.rows
        texts = rows.table[data.text_columns(self.config)].to_numpy()
        parts = (rows.ids, rows.groups, rows.labels, texts, self.folds)
        return {
            "recipe": "map-llm",
            "settings": self.config.model_dump(mode="json"),
            "classes": self.classes,
            "id_column": rows.id_column,
            "explanation": self.explanation,
            "odd_groups": self.odd_groups,
            "data": files.digest(*(part.tolist() for part in parts)),
        }


def prepare(
    source: Data, config: Config, out: PathLike | None = None, *, unlabelled: bool = False
) -> Examples:
    """Read the training table and deal it into folds. `unlabelled` rows need a teacher.

    `out` is the run directory, which may exist.
    """
    rows = data.read(source.train, config, labelled=True)
    blank = rows.labels == ""
    if blank.any() and not unlabelled:
        raise InputError(
            f"{source.train} has no label in line {some(rows.table.index[blank])}. Fill in or "
            "remove these rows. Only `distill` learns from rows without one."
        )
    labels, odd = rows.labels, list[str]()
    if config.is_map and config.repair:
        labels, odd = np.array([*map(repairs.merged, labels)], object), repairs.odd_groups(rows)
    classes = sorted(set(labels) - {""})
    spelling.check_classes(source.train, repairs.without_odd(classes))
    if len(classes) < 2:
        raise InputError(f"{source.train} needs two labels or more, but has {classes}.")
    digests = data.digests(rows, config)
    sizes = {name: sum(map(len, set(rows.table[name]))) for name in data.text_columns(config)}
    explanation = max(filter(sizes.__contains__, config.prompt.fields), key=sizes.__getitem__)
    targets = pd.Index(classes).get_indexer(labels)
    assigned = runs.restore_folds(out, digests, _folds(rows, targets, digests, config))
    return Examples(config, rows, classes, targets, digests, assigned, explanation, odd)


def _folds(rows: Rows, targets: np.ndarray, digests: np.ndarray, config: Config) -> np.ndarray:
    """Stratified by group and label. Rows with the same text share a fold, or one would give
    the other away."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    units, count = pd.factorize(digests)[0], len(rows)
    if config.split_by:
        values = rows.table[config.split_by].map(spelling.normalize_group).to_numpy()
        named = values != ""
        links = units[named], count + pd.factorize(values[named])[0]
        graph = coo_array((np.ones(named.sum()), links), shape=(2 * count, 2 * count))
        units = connected_components(graph, directed=False)[1][units]
    known = np.flatnonzero(targets >= 0)
    if config.split_by:
        dealt = folds.assign(
            targets[known], folds=config.folds, groups=units[known], seed=config.seed
        )
    else:
        known = known[np.unique(units[known], return_index=True)[1]]
        strata = pd.factorize(rows.groups[known])[0] * (targets.max() + 1) + targets[known]
        dealt = folds.assign(strata, folds=config.folds, seed=config.seed)
    by_unit = np.full(units.max() + 1, folds.ALWAYS_TRAIN)
    by_unit[units[known]] = dealt
    return by_unit[units]
