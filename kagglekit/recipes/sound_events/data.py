"""A folder of recordings and their events: TUT's layout, or annotation files beside them."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from kagglekit import audio, spelling
from kagglekit.errors import InputError, refuse_recordings, some
from kagglekit.events.reading import read_lines
from kagglekit.files import PathLike
from kagglekit.recipes.sound_events.names import SUFFIXES, Names

log = logging.getLogger(__name__)
_TEXT = (".ann", ".txt", ".tsv", ".csv")
_LISTS = ("meta", "annotations", "labels")
_FOLD_LIST = re.compile(r"(?:.*_)?fold(\d+)_(train|evaluate|test)\.txt", re.IGNORECASE)
_COLUMNS = ["file", "onset", "offset", "label", "scene", "group"]


@dataclass(frozen=True)
class Data:
    """`recordings` has the file, scene and group of each that is annotated, and `events` their
    events. `folds` has the files that each official fold trains on, and those that it scores."""

    folder: Path
    recordings: pd.DataFrame
    events: pd.DataFrame
    folds: list[tuple[set[str], set[str]]] = field(default_factory=list)

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.events["label"]))

    def __repr__(self) -> str:
        scenes = some(sorted(set(self.recordings["scene"]) - {""})) or "none"
        return (
            f"{len(self.recordings)} recordings with {len(self.events)} events of "
            f"{some(self.classes, 20)}. Scenes: {scenes}. Official folds: {len(self.folds)}."
        )


def find(folder: Path) -> list[Path]:
    """Every recording in and below `folder`. An array beside its own audio is left out."""
    paths = audio.find(folder, SUFFIXES)
    sounds = {path.with_suffix("") for path in paths if path.suffix.lower() != ".npy"}
    return [p for p in paths if p.suffix.lower() != ".npy" or p.with_suffix("") not in sounds]


def load(folder: PathLike) -> Data:
    folder = Path(folder)
    if not (found := [path.relative_to(folder).as_posix() for path in find(folder)]):
        raise InputError(f"{folder} holds no recordings. Name a folder of audio or .npy files.")
    names, texts = Names(found), audio.find(folder, _TEXT)
    problems = list[InputError]()

    def each(paths: list[Path], read: Callable[[Path], Any]) -> dict[Path, Any]:
        results = {}
        for path in paths:
            try:
                results[path] = read(path)
            except InputError as error:
                problems.append(error)
        return results

    lists = [path for path in texts if _is_list(path, folder, names)]
    fold_lists = [path for path in texts if _FOLD_LIST.fullmatch(path.name)]
    others, alone = sorted({*texts} - {*lists, *fold_lists}), not lists
    listed = list(each(lists, lambda path: _listed(path, names)).values())
    folds, in_folds = _official(each(fold_lists, lambda path: _listed(path, names)))
    own = each(others, lambda path: _beside(path, folder, names, alone=alone and not in_folds))
    refuse_recordings(problems, "annotation file")
    beside = [table for tables in own.values() for table in tables]
    # TUT gives the same events up to three times: in meta.txt, its folds' lists and .ann files.
    lines = _first_of([*listed, *in_folds, *beside]) if in_folds else _agreed([*listed, *beside])
    if not (lines["label"] != "").any():
        raise InputError(
            f"{folder} has no annotated events. Put NAME.txt or NAME.ann beside each recording "
            "(onset, offset and label), or list them all in meta.txt or annotations.csv."
        )
    for column in ("label", "scene"):
        spelling.check_classes(folder, lines[column].unique(), f"{column}s")
    facts = lines.groupby("file")[["scene", "group"]].max()
    if facts["scene"].any() and len(lacking := facts.index[facts["scene"] == ""]):
        raise InputError(f"{some(lacking)} has no scene, and other recordings do. Give it one.")
    if unused := sorted(set(found) - set(facts.index)):
        log.warning("Not annotated, so not used: %s. An empty file marks silence.", some(unused))
    events = lines.loc[lines["label"] != "", _COLUMNS[:4]].sort_values(_COLUMNS[:4])
    events = events.astype({"onset": float, "offset": float}).reset_index(drop=True)
    return Data(folder, facts.reset_index(), events, folds)


def _is_list(path: Path, folder: Path, names: Names) -> bool:
    return path.parent == folder and path.stem.lower() in _LISTS and not names.meant_by(path.stem)


def _filled(lines: pd.DataFrame, path: Path) -> pd.DataFrame:
    missing = dict.fromkeys({"scene", "group"} - set(lines.columns), "")
    return lines.assign(**missing, source=str(path))


def _listed(path: Path, names: Names) -> pd.DataFrame:
    """The lines of a file that names its recordings."""
    lines = read_lines(path)
    if "file" not in lines and len(lines):
        raise InputError(f"{path} does not say whose events these are. Name it as its recording.")
    # A recording that is missing keeps its name, to be listed with those that are damaged.
    meant = {name: names.meant_by(name) or [name] for name in dict.fromkeys(lines.get("file", []))}
    if doubtful := [found for found in meant.values() if len(found) > 1]:
        raise InputError(f"{path} may mean any of {some(doubtful[0])}. Give the whole path.")
    return _filled(lines.assign(file=[meant[name][0] for name in lines.get("file", [])]), path)


def _official(
    lists: dict[Path, pd.DataFrame],
) -> tuple[list[tuple[set[str], set[str]]], list[pd.DataFrame]]:
    """The folds of evaluation_setup, and the lines of its lists."""
    folds: dict[int, dict[str, set[str]]] = {}
    tables = []
    for path, lines in lists.items():
        match = _FOLD_LIST.fullmatch(path.name)
        assert match
        kind, fold = match[2].lower(), folds.setdefault(int(match[1]), {})
        fold.setdefault("train" if kind == "train" else "test", set()).update(lines["file"])
        # Without its answers, a list of recordings to test on says nothing of their events.
        if kind != "test" or path.with_name(path.name[: match.start(2)] + "evaluate.txt").exists():
            tables.append(lines)
    pairs = [(folds[k].get("train", set()), folds[k].get("test", set())) for k in sorted(folds)]
    return pairs, sorted(tables, key=lambda lines: not lines["label"].any())


def _beside(path: Path, folder: Path, names: Names, *, alone: bool) -> list[pd.DataFrame]:
    """The lines of a file that is named after its recording, as a.txt or a.Table.1.txt is.

    If such files are `alone`, with no list, one that fits no recording would be lost.
    """
    stem, raven = path.stem, path.name.lower().endswith(".selections.txt")
    place = path.parent.relative_to(folder)
    while not (meant := names.meant_by((place / stem).as_posix(), loosely=True)) and "." in stem:
        stem = stem.rpartition(".")[0]
    if len(meant) > 1:
        raise InputError(f"{path} may describe any of {some(meant)}. Put it beside the one meant.")
    lines = read_lines(path) if meant or raven else pd.DataFrame()
    odd = [
        x for x in lines.get("file", []) if not meant or not Names(meant).meant_by(x, loosely=True)
    ]
    if odd and raven:
        return [_listed(path, names)]
    if odd:
        raise InputError(f"{path} is named after {meant[0]}, but speaks of {odd[0][:80]!r}.")
    if not meant:
        if alone and (raven or path.suffix.lower() == ".ann"):
            raise InputError(f"{path} has no recording of its name. Add it, or remove this file.")
        return []
    lines = lines if len(lines) else pd.DataFrame({"label": [""]})
    return [_filled(lines.assign(file=meant[0]), path)]


def _first_of(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Each recording's lines, from the first of `tables` that has any."""
    lines = _joined(tables)
    return lines[lines["source"] == lines.groupby("file")["source"].transform("first")]


def _agreed(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """`_first_of`, if those that describe one recording say the same."""
    events: dict[str, tuple[str, set[tuple[object, ...]]]] = {}
    for (file, source), lines in _joined(tables).round(3).groupby(["file", "source"]):
        own = set(lines.loc[lines["label"] != "", _COLUMNS[1:4]].itertuples(index=False))
        if (first := events.setdefault(file, (source, own)))[1] != own:
            raise InputError(
                f"{first[0]} and {source} give {file} different events. Join them, or remove one."
            )
    return _first_of(tables)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    columns, filled = [*_COLUMNS, "source"], [table for table in tables if len(table)]
    return pd.concat(filled or [pd.DataFrame()], ignore_index=True).reindex(columns=columns)
