"""Give every clip a fold, and draw the share of them that keeps its labels."""

import logging

import numpy as np
import pandas as pd

from kagglekit import folds
from kagglekit.clips.config import Config
from kagglekit.clips.labels import TABLE, Data
from kagglekit.errors import InputError, some
from kagglekit.folds import ALWAYS_TRAIN
from kagglekit.settings import ALL

log = logging.getLogger(__name__)


def assign(data: Data, clips: pd.DataFrame, config: Config, unit: str) -> tuple[np.ndarray, Config]:
    """The fold of each clip, and `config` with the number of folds that the data has decided.

    `clips` has the columns file, group and label, which is -1 where there is none.
    """
    labelled = clips[clips["label"] >= 0]
    fold = pd.Series(ALWAYS_TRAIN, clips.index)
    if all(planned == ALL for _, planned in config.plan):
        return fold.to_numpy(), config
    if (given := _given(data, clips, config, unit)) is not None:
        fold, config = given, config.with_folds(int(given.max()) + 1)
    elif config.split == "clips":
        fold[labelled.index] = folds.assign(labelled["label"], folds=config.folds, seed=config.seed)
    else:
        files = labelled.drop_duplicates("file")
        if (count := files["group"].nunique()) < config.folds:
            raise InputError(
                f"{data.folder} has {count} labelled groups ({unit}s), too few for {config.folds} "
                f"folds that keep each whole. Add {unit}s, lower `folds`, or train with --fold all."
            )
        chosen = folds.assign(
            files["label"], folds=config.folds, groups=files["group"], seed=config.seed
        )
        by_group = pd.Series(chosen, files["group"]).groupby(level=0).first()
        fold = clips["group"].map(by_group).fillna(ALWAYS_TRAIN).astype(int)
    spread = fold[labelled.index].groupby(labelled["label"]).agg(["min", "max"])
    if len(alone := spread.index[(spread["min"] == spread["max"]) & (spread["min"] >= 0)]):
        raise InputError(
            f"In {data.folder}, too few groups: all of {some(data.classes[i] for i in alone)} "
            f"falls in one fold, so no model could both learn it and be scored on it. A class "
            f"needs at least two {unit}s, in two folds. Add some, or train with --fold all."
        )
    return fold.to_numpy(), config


def _given(data: Data, clips: pd.DataFrame, config: Config, unit: str) -> pd.Series | None:
    """The data's own folds, counted from 0, if they are asked for or are safe."""
    table, asked = data.recordings, config.split == "given"
    numbers, labelled = pd.to_numeric(table["fold"], errors="coerce"), table["label"] != ""
    values = np.unique(numbers[labelled & (numbers >= 0)])
    if asked and not len(values):
        raise InputError(f"split=given needs a `fold` column in {data.folder / TABLE}.")
    if not len(values) or config.split == "clips" or (data.clip_level and not asked):
        return None
    if len(blank := table["path"][labelled & numbers.isna()]):
        raise InputError(
            f"In {data.folder / TABLE}, {some(blank)} has a label and no fold. Fill it in, with -1 "
            "for what is always trained on, or remove the column."
        )
    ranks = numbers.map({ALWAYS_TRAIN: ALWAYS_TRAIN} | {v: k for k, v in enumerate(values)})
    fold = pd.Series(ranks.to_numpy()[clips["file"]])
    by_group = fold.groupby(clips["group"])
    if not asked and (broken := (by_group.nunique() > 1).sum()):
        log.warning(
            "The `fold` column puts %d %ss on both sides, so folds are made anew. split=given "
            "would use it as it is.",
            *(broken, unit),
        )
        return None
    if "folds" in config.model_fields_set and config.folds != max(2, len(values)):
        if asked:
            raise InputError(f"{data.folder} has {len(values)} folds, not {config.folds}.")
        log.warning("The data has %d folds, so %d are made anew.", len(values), config.folds)
        return None
    # An unlabelled recording goes with its group.
    return fold.fillna(by_group.transform("max")).fillna(ALWAYS_TRAIN).astype(int)


def keep_labels(clips: pd.DataFrame, config: Config, seed: int) -> np.ndarray:
    """The rows of the labelled `clips` that keep their label: whole recordings, equally many of
    each class as far as it has them. For one seed, a larger share includes a smaller one."""
    if config.label_fraction == 1:
        return np.asarray(clips.index)
    units = clips["place" if config.split == "clips" else "file"]
    shuffled = clips[~units.duplicated()].sample(frac=1, random_state=seed)
    each = max(1, round(config.label_fraction * len(shuffled) / shuffled["label"].nunique()))
    return np.asarray(clips.index[units.isin(shuffled.groupby("label").head(each)[units.name])])
