"""The competition's row format: sample submissions, solutions and the score."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kagglekit import metrics, spelling, tables
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.recipes.birdclef.config import ROW_SAMPLES, ROW_SECONDS, SLACK_SAMPLES

KEY = "row_id"


class Sample(NamedTuple):
    rows: list[str]
    classes: list[str]


def read_sample(folder: Path) -> Sample | None:
    if not (path := folder / "sample_submission.csv").is_file():
        return None
    table = tables.read_wide(path, KEY)
    if not (classes := list(table.columns.drop(KEY))):
        raise InputError(f"{path} has no column for any class. Download it again.")
    return Sample(list(table[KEY]), classes)


def recording_names(paths: Sequence[Path], folder: Path) -> list[str]:
    """Each file's stem; or, where two share one, its path below `folder`."""
    stems = Counter(path.stem for path in paths)
    return [p.stem if stems[p.stem] == 1 else p.relative_to(folder).as_posix() for p in paths]


def row_count(samples: int) -> int:
    """A row for each 5 s that has begun, and at least one."""
    return max(1, -((SLACK_SAMPLES - samples) // ROW_SAMPLES))


def row_ids(name: str, rows: int, *, first: int = 0) -> list[str]:
    return [f"{name}_{ROW_SECONDS * (row + 1)}" for row in range(first, rows)]


def all_row_ids(counts: Mapping[str, int]) -> list[str]:
    return [row for name, count in counts.items() for row in row_ids(name, count)]


def write_predictions(predictions: pd.DataFrame, path: PathLike) -> None:
    tables.write_scores(Path(path), predictions.set_index(KEY))


def write_blank(path: Path, rows: Sequence[str], classes: Sequence[str]) -> None:
    tables.write_scores(path, pd.DataFrame(0.0, pd.Index(rows, name=KEY), classes))


def read_soundscape_labels(path: Path, classes: Sequence[str]) -> pd.DataFrame:
    """2026's train_soundscapes_labels.csv as a solution. Repeated rows merge."""
    table = tables.read(path, ["filename", "start", "end", "primary_label"])
    tables.check_names(path, table["filename"])
    column = {name: index for index, name in enumerate(classes)}
    rows: dict[str, np.ndarray] = {}
    for line, row in table.iterrows():
        start, end = (_seconds(row[key], f"{path}, line {line}") for key in ("start", "end"))
        if end <= start or start % ROW_SECONDS or end % ROW_SECONDS:
            raise InputError(f"{path}, line {line}: times must rise in steps of {ROW_SECONDS} s.")
        labels = [name.strip() for name in row["primary_label"].split(";") if name.strip()]
        if strange := [name for name in labels if name not in column]:
            raise InputError(f"{path}, line {line}: {some(strange)} is not a scored class.")
        stem = Path(tables.plain_path(row["filename"])).stem
        for name in row_ids(stem, end // ROW_SECONDS, first=start // ROW_SECONDS):
            truth = rows.setdefault(name, np.zeros(len(classes), np.int8))
            truth[[column[label] for label in labels]] = 1
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name=KEY), list(classes))


def _seconds(text: str, where: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,2}):(\d\d):(\d\d)", text)):
        raise InputError(f"{where}: {text!r} is not a time. Write it as HH:MM:SS.")
    hours, minutes, seconds = map(int, match.groups())
    return 3600 * hours + 60 * minutes + seconds


def score(predictions: Path, solution: Path) -> dict[str, float]:
    """Macro AUC over the solution's rows and classes, matched by name."""
    scores = tables.read_scores(predictions, KEY)
    if re.search("primary.?label", tables.read_text(solution)[0][:2000], re.IGNORECASE):
        truth = read_soundscape_labels(solution, list(scores.columns))
    else:
        # Kaggle's solutions mark each row as public or private.
        truth = tables.read_scores(solution, KEY, ignore=["usage"])
    for path, each in ((predictions, scores), (solution, truth)):
        spelling.check_classes(path, each.columns, "columns")
    spellings = {name.casefold(): name for name in truth.columns}
    scores = scores.rename(columns=lambda name: spellings.get(name.casefold(), name))
    if truth.empty:
        raise InputError(f"{solution} has no rows to score.")
    for what, axis in (("rows", "index"), ("classes", "columns")):
        if len(missing := getattr(truth, axis).difference(getattr(scores, axis))):
            raise InputError(f"{predictions} lacks {what} that {solution} has: {some(missing)}.")
    if not np.isin(truth, (0, 1)).all():
        raise InputError(f"{solution} holds more than 0 and 1. Name the solution last.")
    return {"macro_auc": metrics.macro_auc(truth, scores.loc[truth.index, truth.columns])}
