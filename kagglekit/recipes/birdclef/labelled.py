"""Soundscapes with true labels for each row: their folds, and the score on those held out."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from kagglekit import files, folds
from kagglekit.errors import InputError, some
from kagglekit.recipes.birdclef.config import ROW_SECONDS, SAMPLE_RATE, Config
from kagglekit.recipes.birdclef.data import Data
from kagglekit.recipes.birdclef.submission import row_count
from kagglekit.settings import Fold


@dataclass(frozen=True)
class Labelled:
    """`table` has each soundscape's filename, path, digest and fold. `truth` has their rows, and
    `places` each row's (soundscape, row in it)."""

    table: pd.DataFrame
    truth: pd.DataFrame
    places: np.ndarray

    def held_out(self, fold: Fold) -> np.ndarray:
        """For each row, whether `fold` validates on it."""
        return np.asarray((self.table["fold"] == fold).to_numpy()[self.places[:, 0]])

    @property
    def digest(self) -> str:
        listed = self.table[["digest", "fold"]].to_numpy().tolist()
        return files.digest(listed, self.places.tolist(), self.truth.to_numpy().tolist())


def paths(data: Data) -> list[Path]:
    """The labelled soundscapes, in the order of their table."""
    if data.soundscape_labels is None:
        return []
    names = list(dict.fromkeys(row.rpartition("_")[0] for row in data.soundscape_labels.index))
    found, tally = {p.stem: p for p in data.labelled}, Counter(p.stem for p in data.labelled)
    if odd := [name for name in names if tally[name] > 1]:
        raise InputError(
            "train_soundscapes_labels.csv names recordings that train_soundscapes has twice: "
            f"{some(odd)}. Keep one of each."
        )
    # One that is missing is listed with all the others that cannot be used.
    return [found.get(name, data.folder / "train_soundscapes" / f"{name}.ogg") for name in names]


def _site_and_day(path: Path) -> str | None:
    """Names such as BC2026_Train_0003_S08_20250607_070007 end in the site, day and time."""
    match = re.search(r"([^_]+_\d{8})_\d{6}$", path.stem)
    return match[1] if match else None


def prepare(
    data: Data, checked: pd.DataFrame, clip_classes: Collection[str], config: Config
) -> Labelled:
    """`checked` has the path, digest and seconds of each of `paths(data)`.

    Every fold trains on `clip_classes` through clips, and on the other classes only from here.
    """
    assert data.soundscape_labels is not None
    truth, number = data.soundscape_labels, {p.stem: n for n, p in enumerate(checked["path"])}
    parted = [row.rpartition("_") for row in truth.index]
    places = np.array([(number[name], int(end) // ROW_SECONDS - 1) for name, _, end in parted])
    lengths = np.array([row_count(round(each * SAMPLE_RATE)) for each in checked["seconds"]])
    if config.epochs and (beyond := places[:, 1] >= lengths[places[:, 0]]).any():
        raise InputError(
            "train_soundscapes_labels.csv has rows after their recording's end: "
            f"{some(truth.index[beyond])}. Correct the times."
        )
    # Minutes of one site and day sound alike, and so stay together, as do copies.
    groups = folds.linked(checked["digest"], [_site_and_day(path) for path in checked["path"]])
    fold = np.full(len(groups), folds.ALWAYS_TRAIN)
    if (count := min(config.folds, groups.max() + 1)) > 1:
        # A soundscape goes by its rarest class, which is the hardest to spread.
        present = truth.groupby(places[:, 0]).max().to_numpy() > 0
        rarest = np.where(present, present.sum(0), np.inf).argmin(1)
        fold = folds.assign(rarest, folds=count, groups=groups, seed=config.seed)
        without_clips = present & ~truth.columns.isin(clip_classes)
        fold = folds.keep_classes_in_training(fold, groups, *np.nonzero(without_clips))
    names = [path.name for path in checked["path"]]
    return Labelled(checked.assign(filename=names, fold=fold), truth, places)
