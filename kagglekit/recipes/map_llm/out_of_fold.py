"""Predictions on held-out rows, from one run or several, and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kagglekit import runs
from kagglekit.errors import InputError
from kagglekit.files import PathLike
from kagglekit.recipes.map_llm import blend, cascade, repairs, saved, submission
from kagglekit.recipes.map_llm.config import Prediction


@dataclass(frozen=True)
class HeldOut:
    """`log_probs` has an array for each of `members`, with NaN in the rows of `table` that it did
    not hold out. A target is -1 where no ranking could earn a point."""

    members: list[list[saved.Model]]
    table: pd.DataFrame
    targets: np.ndarray
    log_probs: list[np.ndarray]

    @cached_property
    def scored(self) -> np.ndarray:
        """(members, rows): whether a member held out a labelled row."""
        labelled = self.table["label"].to_numpy() != ""
        return np.asarray(~np.isnan([each[:, 0] for each in self.log_probs]) & labelled)

    @property
    def by_all(self) -> np.ndarray:
        return np.asarray(self.scored.all(0))

    @property
    def by_any(self) -> np.ndarray:
        return np.asarray(self.scored.any(0))

    def at(self, rows: np.ndarray) -> list[np.ndarray]:
        return [each[rows] for each in self.log_probs]

    def plan(self, options: Prediction, among: np.ndarray | None = None) -> cascade.Plan:
        rows = self.by_all
        subset = slice(None) if among is None else among[rows]
        is_llm = [models[0].member.is_llm for models in self.members]
        return cascade.plan(self.at(rows), self.targets[rows], is_llm, options, subset)

    def score(self, log_probs: np.ndarray, rows: np.ndarray) -> float | None:
        """MAP@3 on `rows`, of predictions for the whole table."""
        return (
            float(blend.points(log_probs[rows], self.targets[rows]).mean()) if rows.any() else None
        )


def by_member(models: Sequence[saved.Model]) -> list[list[saved.Model]]:
    """The folds of each member, the smallest member first."""
    members: dict[object, list[saved.Model]] = {}
    for model in sorted(models, key=lambda model: model.record["size"]):
        members.setdefault(model.kind, []).append(model)
    return list(members.values())


def ensemble(opened: Sequence[runs.Run]) -> list[saved.Model]:
    """Every model of runs that can be blended."""
    for run in opened:
        columns = ("label_column", "group_column", "id_column")
        other = [name for name in columns if run.settings[name] != opened[0].settings[name]]
        if other or run.classes != opened[0].classes:
            raise InputError(
                f"{run.path} and {opened[0].path} differ in their {[*other, 'labels'][0]}, so "
                "they cannot be blended. Train them on one table."
            )
    return [model for run in opened for model in saved.models(run)]


def gather(models: Sequence[saved.Model]) -> HeldOut:
    """The rows are those of the first model's run. Other runs' are matched by id and text."""
    first = models[0].run
    folds = {run: saved.read_folds(run) for run in dict.fromkeys(model.run for model in models)}
    table, members, log_probs = folds[first], by_member(models), []
    index = pd.Index(table["id"] + table["digest"])
    for member in members:
        total = np.zeros((len(table), len(first.classes)), np.float32)
        count = np.zeros((len(table), 1), np.float32)
        for model in (model for model in member if model.record["validated"]):
            own = folds[model.run][folds[model.run]["fold"] == model.fold]
            places = index.get_indexer(own["id"] + own["digest"])
            total[places[places >= 0]] += model.read(saved.OUT_OF_FOLD)["log_probs"][places >= 0]
            count[places[places >= 0]] += 1
        log_probs.append(total / np.where(count > 0, count, np.nan))
    return HeldOut(members, table, _targets(first, table), log_probs)


def _targets(run: runs.Run, table: pd.DataFrame) -> np.ndarray:
    """Rows are scored against their labels as given, so as the competition would."""
    usual, odd = (
        table["label"].map({name: number for number, name in enumerate(names)}).fillna(-1)
        for names in repairs.spellings(run.classes)
    )
    return np.where(table["group"].isin(run.record["odd_groups"]), odd, usual).astype(np.int64)


def combine_folds(*paths: PathLike) -> pd.DataFrame:
    """Out-of-fold probabilities by row id, from one run or from several trained apart."""
    models = ensemble(runs.load_all(paths))
    held = gather(models)
    rows = held.by_any
    probs = np.exp(_predict(held, models[0].config)[0][rows])
    return pd.DataFrame(probs, pd.Index(held.table["id"][rows]), models[0].run.classes)


def _predict(held: HeldOut, options: Prediction) -> tuple[np.ndarray, np.ndarray]:
    """The full blend's log-probabilities, and the cascade's.

    Each half of the rows gets the weights and thresholds that were fitted on the other half.
    """
    full, common = np.empty_like(held.log_probs[0]), held.by_all
    cascaded = np.full_like(full, np.nan)
    first = np.array([int(digest[-1], 16) < 8 for digest in held.table["digest"]])
    for half in (first, ~first):
        plan = held.plan(options, among=~half)
        full[half] = blend.blend(held.at(half), plan.weights)
        if (rows := half & common).any():
            cascaded[rows], _ = plan.replay(held.at(rows))
    return full, cascaded


def scores(*paths: PathLike) -> dict[str, Any]:
    """What metrics.json holds, for one run or for several together."""
    return _scores(ensemble(runs.load_all(paths)))[0]


def _scores(models: list[saved.Model]) -> tuple[dict[str, Any], pd.DataFrame]:
    held, config = gather(models), models[0].config
    full, cascaded = _predict(held, config)
    scored, names = held.scored, [member[0].member.name for member in held.members]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    rows = held.by_any
    result: dict[str, Any] = {"map_at_3": held.score(full, rows), "rows": int(rows.sum())}
    result["members"] = dict(zip(names, map(held.score, held.log_probs, scored), strict=True))
    if len(names) > 1 and held.by_all.any():
        plan = held.plan(config)
        _, shares = plan.replay(held.at(held.by_all))
        result["weights"] = dict(zip(names, plan.weights, strict=True))
        result["cascade"] = {
            "map_at_3": held.score(cascaded, held.by_all),
            "thresholds": dict(zip(names, plan.thresholds, strict=True)),
            "share_of_rows": dict(zip(names, shares, strict=True)),
        }
    ids = pd.Index(held.table["id"][rows], name=models[0].run.record["id_column"])
    return result, submission.table(models[0], ids, held.table["group"][rows], full[rows], 3)


def summarise(run: runs.Run) -> dict[str, Any]:
    """Write oof.csv, and return the scores for metrics.json."""
    result, table = _scores(saved.models(run))
    submission.write_predictions(table, run.path / "oof.csv")
    return result
