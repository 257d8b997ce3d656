"""A folder of recordings as a table: from labels.csv, or from one folder for each class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kagglekit import spelling, tables
from kagglekit.errors import InputError, some

TABLE, SOLUTION = "labels.csv", "solution.csv"
COLUMNS = ["path", "label", "group", "fold"]
# A table of predictions has these columns beside those of the classes.
RESERVED = ("path", "label", "trace", "start")
_UNLABELLED = ("unlabelled", "unlabeled")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}

# (the folder, its recordings' relative paths) -> its data, if the folder is of that layout.
Layout = Callable[[Path, Sequence[str]], "Data | None"]


@dataclass(frozen=True, repr=False)
class Data:
    """`recordings` has the text columns path (below `folder`), label, group and fold.

    An empty cell is unknown. `clip_level` marks folds that were made without regard to groups.
    """

    folder: Path
    recordings: pd.DataFrame
    clip_level: bool = False
    # Decoded signals, so that the stages of a notebook decode once.
    cache: dict[Any, Any] = field(default_factory=dict, compare=False)

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.recordings["label"]) - {""})

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.recordings["path"]]

    def __repr__(self) -> str:
        table = self.recordings
        groups = table["group"][table["group"] != ""].nunique()
        return (
            f"Data({len(table)} recordings, {(table['label'] == '').sum()} unlabelled, "
            f"{groups} named groups, classes: {some(self.classes, 10)})"
        )


def load(folder: Path, find: Callable[[Path], list[Path]], layouts: Sequence[Layout] = ()) -> Data:
    """labels.csv if there is one, or else the first of `layouts` that fits, or class folders."""
    if folder.is_file() and folder.suffix.lower() == ".csv":
        return _checked(Data(folder.parent, read_table(folder)))
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder that holds the recordings.")
    for path in sorted(folder.iterdir()):
        if path.name.lower() == TABLE:
            return _checked(Data(folder, read_table(path)))
    if not (names := [path.relative_to(folder).as_posix() for path in find(folder)]):
        raise InputError(f"{folder} holds no {TABLE} and no recordings. Check the path.")
    return _checked(next(filter(None, (fits(folder, names) for fits in (*layouts, _by_folder)))))


def from_rows(rows: Sequence[Sequence[str]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=COLUMNS, dtype=object)


def write_generated(folder: Path, rows: Sequence[Sequence[str]]) -> None:
    """Write (path, label, group) rows: those under test/ as the solution, the rest as labels."""
    table = pd.DataFrame(rows, columns=COLUMNS[:3])
    is_test = table["path"].str.startswith("test/")
    for name, part in ((TABLE, table[~is_test]), (SOLUTION, table[is_test])):
        part.to_csv(folder / name, index=False, lineterminator="\n")


def tidy(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """The path, label, group and fold of a table that has some of them, each spelt one way."""
    cells = np.full((len(table), len(COLUMNS)), "", object)
    for place, name in enumerate(COLUMNS):
        if name in table:
            tables.check_names(path, column := table[name].fillna(""), blanks=name != "path")
            cells[:, place] = (
                column.map(tables.plain_path) if name == "path" else tables.whole(column)
            )
    return pd.DataFrame(cells, table.index, COLUMNS, object, copy=False)


def read_table(path: Path) -> pd.DataFrame:
    table = tidy(path, tables.read(path, COLUMNS[:2], COLUMNS[2:]))
    tables.refuse_repeats(path, table["path"])
    if len(odd := table["fold"][~table["fold"].str.fullmatch(r"(-1|[0-9]{1,6})?")]):
        raise InputError(
            f"{path}, line {odd.index[0]}: fold {odd.iloc[0]!r} is not a whole number. Number the "
            "folds, with -1 for what is always trained on, or remove the column."
        )
    # The order of the lines must not decide the folds.
    return table.sort_values("path", kind="stable", ignore_index=True)


def _by_folder(folder: Path, names: Sequence[str]) -> Data:
    """CLASS/recording, or CLASS/GROUP/recording."""
    rows = []
    for name in names:
        label, group, *_ = (*name.split("/")[:-1], "", "")
        rows.append((name, "" if label.lower() in _UNLABELLED else label, group, ""))
    data = Data(folder, from_rows(rows))
    if splits := [name for name in data.classes if name.lower() in _SPLITS]:
        raise InputError(
            f"{folder / splits[0]} looks like a split, not a class. Name the folder that holds "
            f"one folder for each class, or write a {TABLE}."
        )
    return data


def _checked(data: Data) -> Data:
    classes = data.classes
    if len(classes) < 2:
        raise InputError(
            f"{data.folder} needs at least two classes, and has {some(classes) or 'none'}. Give it "
            f"a {TABLE} with path and label, or one folder for each class."
        )
    spelling.check_classes(data.folder, classes)
    for name in classes:
        if name != name.strip() or "\n" in name:
            raise InputError(f"A table cannot hold the class {name!r}. Rename it in {data.folder}.")
        if tables.plain(name) in RESERVED:
            raise InputError(f"Predictions have a column {name!r} already. Rename that class.")
    return data
