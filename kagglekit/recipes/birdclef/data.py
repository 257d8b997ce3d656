"""Read a competition folder in the layout of 2024, 2025 or 2026."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from kagglekit import audio, spelling, tables
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.recipes.birdclef import submission

log = logging.getLogger(__name__)
_NO_AUTHOR = ("", "unknown")


@dataclass(frozen=True, repr=False)
class Data:
    """A competition's tables, and where its recordings are.

    `clips` has the columns filename, path, primary_label, secondary_labels (tuples), collection
    and author (None if unknown). `classes` are the scored ones, in the submission's order.
    `unlabelled` are the soundscapes to pseudo-label. `soundscape_labels` has a row of 0 and 1 for
    each labelled 5 s of the `labelled` ones, in years that have any.
    """

    folder: Path
    clips: pd.DataFrame
    classes: list[str]
    unlabelled: list[Path]
    labelled: list[Path]
    soundscape_labels: pd.DataFrame | None

    def __repr__(self) -> str:
        return (
            f"Data({len(self.clips)} clips, {len(self.classes)} scored classes, "
            f"{len(self.unlabelled)} unlabelled soundscapes)"
        )


def _first(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).exists()), None)


def load(folder: PathLike) -> Data:
    """Read the tables in `folder`. No audio is opened until training checks it."""
    folder = Path(folder)
    clips = read_clips(folder)
    primary = set(clips["primary_label"])
    classes = _read_classes(folder) or sorted(primary)
    every = primary.union(*clips["secondary_labels"])
    spelling.check_alike(f"{folder}'s table of clips", every, "its list of classes", classes)
    if unscored := sorted(primary - set(classes)):
        log.warning("These labels are trained on, but are not scored classes: %s.", some(unscored))
    if unused := sorted(every - primary - set(classes)):
        log.warning("These secondary labels are not classes, and are not used: %s.", some(unused))
    soundscapes, labels, names = training_soundscapes(folder), None, set()
    if table := _first(folder, "train_soundscapes_labels.csv"):
        labels = submission.read_soundscape_labels(table, classes)
        names = {row.rpartition("_")[0] for row in labels.index}
    unlabelled = [path for path in soundscapes if path.stem not in names]
    labelled = [path for path in soundscapes if path.stem in names]
    return Data(folder, clips, classes, unlabelled, labelled, labels)


def training_soundscapes(folder: Path) -> list[Path]:
    scapes = _first(folder, "train_soundscapes", "unlabeled_soundscapes")
    return audio.find(scapes) if scapes else []


def _read_classes(folder: Path) -> list[str]:
    if sample := submission.read_sample(folder):
        return sample.classes
    if taxonomy := _first(folder, "taxonomy.csv"):
        tables.check_names(
            taxonomy, labels := tables.read(taxonomy, ["primary_label"])["primary_label"]
        )
        if labels.empty:
            raise InputError(f"{taxonomy} lists no classes. Restore it, or remove it.")
        return list(dict.fromkeys(labels))
    return []


def read_clips(folder: Path) -> pd.DataFrame:
    path = _first(folder, "train.csv", "train_metadata.csv")
    if path is None:
        raise InputError(
            f"{folder} has no train.csv or train_metadata.csv. "
            "Name the competition's folder, the one that holds train_audio."
        )
    optional = ["secondary_labels", "collection", "author"]
    table = tables.read(path, ["primary_label", "filename"], optional)
    if table.empty:
        raise InputError(f"{path} lists no clips.")
    for column in ("primary_label", "filename"):
        tables.check_names(path, table[column])
    names = table["filename"].map(tables.plain_path)
    tables.refuse_repeats(path, names)
    secondary, collections, authors = (table.get(key, [""] * len(table)) for key in optional)
    root = folder / "train_audio"
    columns = {
        "filename": list(names),
        "path": [root / name for name in names],
        "primary_label": list(table["primary_label"]),
        "secondary_labels": [_labels(text) for text in secondary],
        "collection": [
            given or _prefix(name) for given, name in zip(collections, names, strict=True)
        ],
        "author": [None if name.lower() in _NO_AUTHOR else name for name in authors],
    }
    return pd.DataFrame(columns, dtype=object)


def _labels(text: str) -> tuple[str, ...]:
    """The names in a cell such as ['a', 'b'], [''], [] or a;b."""
    names = (
        name.strip().strip("'\"\u2018\u2019\u201c\u201d") for name in re.split(r"[][,;]", text)
    )
    return tuple(name for name in names if name)


def _prefix(filename: str) -> str:
    """Years with no collection column still name their files XC123.ogg."""
    return re.split(r"[^A-Za-z]", filename.rpartition("/")[2], maxsplit=1)[0]
