"""Write ranked labels, and score them."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kagglekit import files, metrics, spelling, tables
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.kaggle.submission import SAMPLE
from kagglekit.recipes.map_llm import blend, data, repairs, saved
from kagglekit.recipes.map_llm.config import CATEGORY, MISCONCEPTION

LABEL = f"{CATEGORY}:{MISCONCEPTION}"


def _have_spaces(labels: Any) -> bool:
    return any(len(label.split()) > 1 for label in set(labels))


def table(
    model: saved.Model, ids: pd.Index, groups: Any, log_probs: np.ndarray, top: int
) -> pd.DataFrame:
    """Each row's `top` labels in one column or, where labels have spaces, in one column each."""
    usual, odd = (np.array(names, object) for names in repairs.spellings(model.run.classes))
    best, name = blend.ranked(log_probs, top), model.config.label_column or LABEL
    is_odd = pd.Index(groups).isin(model.run.record["odd_groups"])
    labels = np.where(is_odd[:, None], odd[best], usual[best])
    if not _have_spaces(usual):
        return pd.DataFrame({name: [*map(" ".join, labels)]}, ids).reset_index()
    names = [name, *(f"{name}_{place}" for place in range(2, best.shape[1] + 1))]
    return pd.DataFrame(labels, ids, names).reset_index()


def read_any(path: Path) -> pd.DataFrame:
    return tables.read_any(path, data.ID_COLUMNS)


def like_sample(result: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """With the order and the header of the folder's sample submission, where those fit."""
    if not (folder / SAMPLE).is_file():
        return result
    sample, ids = read_any(folder / SAMPLE), pd.Index(result.iloc[:, 0])
    if sample.shape[1] != result.shape[1]:
        return result
    key = _id_column(sample, result.columns[0])
    if sorted(sample[key]) == sorted(ids):
        result = result.iloc[ids.get_indexer(sample[key])].reset_index(drop=True)
    if LABEL in result:
        return result
    return result.set_axis([key, *_ranked(sample, key)], axis=1)[sample.columns]


def _id_column(table: pd.DataFrame, *names: str) -> str:
    """That of `table` which has one of `names` or a usual id's name, or else the first."""
    own = {tables.plain(name): name for name in table}
    known = (own.get(tables.plain(name)) for name in (*names, *data.ID_COLUMNS))
    return str(next(filter(None, known), table.columns[0]))


def _ranked(table: pd.DataFrame, key: str) -> list[str]:
    """The columns beside `key`: label, label_2 and so on, in whatever order they stand."""
    names = [name for name in table if name != key]
    by_rank = sorted(names, key=lambda name: (len(tables.plain(name)), tables.plain(name)))
    plain = [*map(tables.plain, by_rank)]
    return by_rank if all(re.fullmatch(rf"{re.escape(plain[0])}\d*", x) for x in plain) else names


def write_predictions(predictions: pd.DataFrame, path: PathLike) -> None:
    files.write_text(Path(path), predictions.to_csv(index=False, lineterminator="\n"))


def score(predictions: Path, solution: Path) -> dict[str, float]:
    """MAP@3. `solution` has the predictions' id and label columns, or is like train.csv."""
    given = read_any(predictions)
    key = _id_column(given)
    # Beside the competition's own column, any other is a remark.
    own = [name for name in given if tables.plain(name).startswith(tables.plain(LABEL))]
    columns = _ranked(given[own] if own else given, key)
    plain = [*map(tables.plain, columns)]
    if not columns or not all(name.startswith(plain[0]) for name in plain):
        raise InputError(
            f"{predictions} needs an id and a column of labels, and has {some(given)}. It comes "
            "first."
        )
    truth = tables.read(solution, [key], [columns[0], CATEGORY, MISCONCEPTION])
    if columns[0] not in truth and not {CATEGORY, MISCONCEPTION} <= set(truth):
        raise InputError(f"{solution} needs the column {columns[0]}.")
    labels = truth[columns[0]].to_numpy() if columns[0] in truth else data.joined_labels(truth)
    if not len(labels) or (blank := truth.index[labels == ""]).size:
        where = f"line {some(blank)}" if len(labels) else "any row"
        raise InputError(f"{solution} has no label in {where}. Fill it in.")
    if tables.plain(columns[0]) == tables.plain(LABEL) and _have_spaces(labels):
        raise InputError(f"{solution} has several labels in a row. The solution comes second.")
    for path, each in ((predictions, given), (solution, truth)):
        each[key] = tables.whole(each[key])
        tables.refuse_repeats(path, each[key])
        if columns[0] in each:
            tables.check_names(path, each[columns[0]])
    if ((rows := pd.Index(given[key]).get_indexer(truth[key])) < 0).any():
        raise InputError(f"{predictions} lacks rows of {solution}: {some(truth[key][rows < 0])}.")
    ranked = np.stack([given[name].to_numpy()[rows] for name in columns], 1)
    joined = len(columns) == 1 and not _have_spaces(labels)
    guesses = set(" ".join(set(ranked[:, 0])).split() if joined else ranked.flat)
    spelling.check_alike(
        predictions, repairs.without_odd(guesses), solution, repairs.without_odd(set(labels))
    )
    return {"map_at_3": metrics.map_at_k(labels, ranked[:, 0] if joined else ranked)}
