"""Which recordings a run's models have learnt from, so that no later run validates on them."""

from collections.abc import Iterable

import pandas as pd

from kagglekit import files, runs, tables
from kagglekit.folds import ALWAYS_TRAIN
from kagglekit.settings import Fold

CLIPS, SOUNDSCAPES, INHERITED = "folds.csv", "soundscape-folds.csv", "inherited.csv"
COLUMNS = ["filename", "digest", "fold"]


def listed(run: runs.Run) -> pd.DataFrame:
    """Every labelled recording behind the run, with the fold whose models held it out."""
    names = [CLIPS, *(name for name in (SOUNDSCAPES, INHERITED) if (run.path / name).exists())]
    parts = [tables.read(run.path / name, COLUMNS)[COLUMNS] for name in names]
    return pd.concat(parts, ignore_index=True).astype({"fold": int})


def names(table: pd.DataFrame) -> pd.Series:
    """XC123.ogg is one recording, in whichever species' folder or year's bytes. rec1.wav is not."""
    return table["filename"].str.replace(r".*/((?:XC|iNat|CSA)\d+)\.\w+$", r"\1", regex=True)


def among(table: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    return table["digest"].isin(others["digest"]) | names(table).isin(names(others))


def leaks(listing: pd.DataFrame, fold: Fold, held_out: pd.DataFrame) -> list[str]:
    """Those of `held_out` that the listed run's models of `fold` were trained on."""
    return list(held_out["filename"][among(held_out, listing[listing["fold"] != fold])])


def inherit(run: runs.Run, earlier: Iterable[runs.Run]) -> None:
    """Note what `earlier` runs saw and this one does not list: its weights carry that too."""
    if listings := [listed(each) for each in earlier]:
        before = pd.concat(listings).drop_duplicates(["filename", "digest"])
        if len(new := before[~among(before, listed(run))]):
            table = new.assign(fold=ALWAYS_TRAIN).to_csv(index=False)
            files.write_text(run.path / INHERITED, table)
