"""Folds of whole recordings: the outer ones that are scored, and the inner ones that choose."""

import numpy as np
import pandas as pd

from kagglekit import folds, runs, spelling
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.folds import ALWAYS_TRAIN
from kagglekit.recipes.sound_events.config import Config
from kagglekit.recipes.sound_events.data import Data
from kagglekit.settings import ALL, Fold

COLUMNS = ["file", "scene", "group", "fold", "digest"]


def assign(
    data: Data, recordings: pd.DataFrame, config: Config, out: PathLike | None = None
) -> tuple[pd.DataFrame, Config]:
    """`recordings` with their `fold` and `unit`, and `config` with the data's number of folds.

    `out` is the run directory, which may exist.
    """
    recordings = recordings.assign(unit=_units(recordings), fold=ALWAYS_TRAIN)
    if all(fold == ALL for _, fold in config.plan):
        return recordings, config
    if data.folds and ("folds" not in config.model_fields_set or config.folds == len(data.folds)):
        recordings["fold"], config = _official(data, recordings), config.with_folds(len(data.folds))
    elif (count := recordings["unit"].nunique()) < config.folds:
        raise InputError(
            f"{data.folder} has {count} annotated recordings or groups, too few for {config.folds} "
            "folds that keep each whole. Add some, lower `folds`, or train with --fold all."
        )
    else:
        new_folds = deal(data, recordings, config.folds, config.seed)
        recordings["fold"] = runs.restore_folds(out, recordings["digest"], new_folds)
    for _, fold in config.plan:
        heard = recordings["scene"].iloc[training(data, recordings, fold)]
        if unheard := set(recordings["scene"]) - set(heard):
            raise InputError(
                f"Fold {fold} leaves no recording of {some(unheard) or 'any scene'} to train on. "
                "Add some, set by_scene=false, or train with --fold all."
            )
    return recordings, config


def _units(recordings: pd.DataFrame) -> np.ndarray:
    """Recordings stay together if they share a group, or are copies of one file."""
    groups = recordings["group"].map(spelling.normalize_group)
    return folds.linked(recordings["digest"], groups.where(groups != ""))


def _official(data: Data, recordings: pd.DataFrame) -> np.ndarray:
    fold = np.full(len(recordings), ALWAYS_TRAIN)
    for number, (trained, scored) in enumerate(data.folds):
        held = recordings["file"].isin(scored).to_numpy()
        learnt = recordings["file"].isin(trained) if trained else ~held
        known = recordings["unit"].isin(recordings["unit"][learnt])
        if len(twice := recordings["file"][held & (known | (fold != ALWAYS_TRAIN))]):
            raise InputError(
                f"The official folds score {some(twice)} twice, or after training on it, a copy of "
                "it or its group. Mend the lists, or set another number of `folds` for new ones."
            )
        fold[held] = number
    return fold


def training(data: Data, recordings: pd.DataFrame, fold: Fold | str) -> np.ndarray:
    allowed = recordings["fold"] != fold
    if isinstance(fold, int) and fold < len(data.folds):
        trained, scored = data.folds[fold]
        # An official fold may train on less than all the others.
        if trained and recordings["file"].isin(scored).equals(~allowed):
            allowed = recordings["file"].isin(trained)
    return np.flatnonzero(allowed)


def deal(data: Data, recordings: pd.DataFrame, count: int, seed: int) -> np.ndarray:
    """A fold for each of `recordings`, so that each class's events are spread over the folds.

    A class of a scene that would lie in one fold keeps a group in training, as fold -1.
    """
    # Each recording counts once for its scene, which also places the silent ones.
    own = recordings[["file", "unit"]]
    rows = pd.concat(
        [own.assign(label="\t" + recordings["scene"]), own.merge(data.events[["file", "label"]])]
    )
    fold = folds.assign(rows["label"], folds=count, groups=rows["unit"], seed=seed)[: len(own)]
    examples = recordings.assign(row=range(len(own))).merge(data.events[["file", "label"]])
    scene_classes = examples.groupby(["scene", "label"]).ngroup()
    return folds.keep_classes_in_training(fold, own["unit"], examples["row"], scene_classes)
