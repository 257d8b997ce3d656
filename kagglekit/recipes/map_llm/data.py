"""Read the competition's table, or any table of texts."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from kagglekit import tables
from kagglekit.errors import InputError
from kagglekit.files import PathLike
from kagglekit.recipes.map_llm.config import (
    ANSWER,
    CATEGORY,
    CORRECT,
    MISCONCEPTION,
    QUESTION,
    Config,
)

ID_COLUMNS = ("row_id", "id")


@dataclass(frozen=True)
class Data:
    """`train` is the labelled table. `folder` may also hold test.csv."""

    folder: Path
    train: Path


@dataclass(frozen=True)
class Rows:
    """`table` holds the template's columns. Groups, answers and labels are "" if there are none."""

    id_column: str
    table: pd.DataFrame
    ids: np.ndarray
    groups: np.ndarray
    answers: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray) -> "Rows":
        columns = (self.ids, self.groups, self.answers, self.labels)
        return Rows(self.id_column, self.table.iloc[rows], *(each[rows] for each in columns))


def find(path: Path, name: str) -> Path:
    """The table `name` in the folder `path`, or `path` if that is a file."""
    if not (found := path if path.is_file() else path / name).is_file():
        raise InputError(f"{found} does not exist. Name a folder with {name}, or a CSV file.")
    return found


def load(path: PathLike) -> Data:
    """Find the training table. Which of its columns are read depends on the settings."""
    train = find(Path(path), "train.csv")
    return Data(train.parent, train)


def text_columns(config: Config) -> list[str]:
    """The columns that a prompt is made from."""
    fields = config.prompt.fields
    if config.is_map:
        fields = (*(field for field in fields if field != CORRECT), ANSWER)
    return list(dict.fromkeys(fields))


def joined_labels(table: pd.DataFrame) -> np.ndarray:
    """`Category:Misconception`. Pandas, and so many a saved copy, turns `NA` into an empty cell."""
    pairs = zip(table[CATEGORY], table[MISCONCEPTION], strict=True)
    return np.array([kind and f"{kind}:{detail or 'NA'}" for kind, detail in pairs], object)


def normalize_answer(answer: str) -> str:
    r"""Return `answer` without whitespace, so that `\(6\)` equals `\( 6 \)`."""
    return "".join(answer.split())


def _unify_answer_spellings(groups: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Return each of `answers` in the spelling that is most frequent within its group."""
    pairs = list(zip(groups, answers, strict=True))
    canonical: dict[tuple[str, str], str] = {}
    spellings = {}
    for (group, answer), _ in Counter(pairs).most_common():
        spellings[group, answer] = canonical.setdefault((group, normalize_answer(answer)), answer)
    return np.array([spellings[pair] for pair in pairs], object)


def read(path: Path, config: Config, *others: Config, labelled: bool) -> Rows:
    """The rows for `config`, with the columns that the prompts of `others` need too."""
    group = config.group_column or (QUESTION if config.is_map else None)
    texts = [name for each in (config, *others) for name in text_columns(each)]
    named = [*texts, group, config.id_column]
    label_columns = [CATEGORY, MISCONCEPTION] if config.is_map else [config.label_column]
    if labelled:
        named += [*label_columns, config.split_by]
    table = tables.read(path, list(dict.fromkeys(filter(None, named))), ID_COLUMNS)
    if table.empty:
        raise InputError(f"{path} has no rows under its header.")
    for name in (QUESTION, ID_COLUMNS[0]) if config.is_map else ():
        if name in table:  # Saved as 31772.0, a question would pass for a new one.
            table[name] = np.array([cell.removesuffix(".0") for cell in table[name]], object)
    key = config.id_column or next((name for name in ID_COLUMNS if name in table), None)
    ids = np.arange(len(table)).astype(str).astype(object)
    if key:
        tables.refuse_repeats(path, table[key])
        ids = table[key].to_numpy()
    labels = nothing = np.full(len(table), "", object)
    if labelled:
        for column in label_columns:
            tables.check_names(path, table[column], blanks=True)
        labels = joined_labels(table) if config.is_map else table[config.label_column].to_numpy()
    groups = table[group].to_numpy() if group else nothing
    if config.is_map and labelled:
        table[ANSWER] = _unify_answer_spellings(groups, table[ANSWER].to_numpy())
    answers = table[ANSWER].to_numpy() if config.is_map else nothing
    return Rows(key or ID_COLUMNS[0], table, ids, groups, answers, labels)


def digests(rows: Rows, config: Config) -> np.ndarray:
    """Equal for rows whose texts differ in no more than letter case and spacing."""
    columns = [rows.table[name] for name in sorted(text_columns(config))]
    texts = (" ".join(" \0 ".join(row).casefold().split()) for row in zip(*columns, strict=True))
    return np.array([hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts], object)
