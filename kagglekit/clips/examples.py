"""The clips that a run trains on, each with its label, group and fold."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kagglekit import files, parts, spelling
from kagglekit.clips import cutting, groups, signals, split
from kagglekit.clips.config import Config
from kagglekit.clips.kind import Kind
from kagglekit.clips.labels import Data
from kagglekit.errors import InputError
from kagglekit.settings import ALL, Fold


@dataclass(frozen=True)
class Examples:
    """`clips` has whole numbers: file, trace, group, label (-1 for none), fold, and the `place`
    in `samples` of a clip whose piece runs from `first` to `last`."""

    kind: Kind
    config: Config
    classes: list[str]
    recordings: pd.DataFrame
    clips: pd.DataFrame
    samples: np.ndarray

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {
            "recipe": self.kind.name,
            "settings": self.config.model_dump(mode="json"),
            "classes": self.classes,
            "data": files.digest(self.recordings.to_numpy().tolist()),
            "code": {path: parts.source_digest(path) for path in self.config.own_parts},
        }

    @cached_property
    def labels(self) -> np.ndarray:
        return np.asarray(self.clips["label"])

    def held_out(self, fold: Fold) -> np.ndarray:
        """Whether each clip, labelled or not, is kept from the model of `fold`."""
        return (
            np.zeros(len(self.clips), bool) if fold == ALL else np.asarray(self.clips.fold == fold)
        )

    def scored(self, fold: Fold) -> np.ndarray:
        return np.flatnonzero(self.held_out(fold) & (self.labels >= 0))

    @cached_property
    def _places(self) -> np.ndarray:
        return np.asarray(self.clips[["place", "first", "last"]])

    def waves(self, rows: np.ndarray, shifts: np.ndarray | float = 0.0) -> np.ndarray:
        """The clips `rows`, each moved by `shifts` of its length as far as its piece allows."""
        length, (place, first, last) = self.config.clip_samples, self._places[rows].T
        # With shuffled clips, the next one along may be held out.
        moved = place + (self.config.split != "clips") * np.multiply(shifts, length).astype(int)
        starts = np.maximum(first, np.minimum(moved, last - length))
        spans = zip(starts, np.minimum(starts + length, last), strict=True)
        return np.stack([cutting.filled(self.samples[a:b], length) for a, b in spans])

    @cached_property
    def _marks(self) -> dict[str, np.ndarray]:
        """For each clip, numbers that stand for it, its file and its group in any run."""
        digests = self.recordings["digest"]
        names = self.recordings["group"].map(spelling.normalize_group)
        file, group = (
            pd.util.hash_array(column.to_numpy(object)).view(np.int64)[self.clips["file"]]
            for column in (digests, names.where(names != "", digests))
        )
        within = self.clips["place"] - self.clips.groupby("file")["first"].transform("min")
        return {"clips": file ^ (1 + within.to_numpy()), "given": file, "groups": group}

    def seen(self, fold: Fold) -> np.ndarray:
        """The marks of all that the model of `fold` may learn from."""
        return np.unique([marks[~self.held_out(fold)] for marks in self._marks.values()])

    def leaks(self, fold: Fold, seen: np.ndarray) -> list[str]:
        """The recordings that `fold` holds out, and that a model which has `seen` these knows."""
        levels = {self.config.split, "clips" if self.config.split == "clips" else "given"}
        known = np.any([np.isin(self._marks[level], seen) for level in levels], axis=0)
        numbers = self.clips["file"][known & self.held_out(fold)].unique()
        return list(self.recordings["path"][numbers])


def prepare(kind: Kind, data: Data, config: Config) -> Examples:
    """Decode, cut and split. The result's `config` has what the data decides filled in."""
    if not isinstance(data, Data) or not isinstance(config, kind.config):
        raise InputError(f"Give the data of {kind.name}'s `load`, then the config of its `preset`.")
    paths = data.paths
    stats = [path.stat() if path.is_file() else None for path in paths]
    key = config.reading, paths, [s and (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
    if data.cache.get("key") != key:
        data.cache.update(read=_read(kind, paths, config), key=key)
    changes, decoded, clips = data.cache["read"]
    config, table = config.changed(**changes), data.recordings.reset_index(drop=True)
    events = groups.simultaneous(table, decoded.pieces, config.sample_rate)
    clips = clips.assign(
        group=groups.join(table, decoded.digests, events)[clips["file"]],
        label=pd.Index(data.classes).get_indexer(table["label"])[clips["file"]],
    )
    clips["fold"], config = split.assign(data, clips, config, kind.unit)
    by_file = clips.groupby("file")["fold"].first().astype(str)
    recordings = table.assign(
        digest=decoded.digests, fold="" if config.split == "clips" else by_file
    )
    return Examples(kind, config, data.classes, recordings, clips, decoded.samples)


def _read(
    kind: Kind, paths: list[Path], config: Config
) -> tuple[dict[str, float], signals.Signals, pd.DataFrame]:
    """The settings that the recordings decide, their signals, and their clips."""
    changes = {"sample_rate": config.sample_rate or kind.sample_rate(paths, config)}
    decoded = signals.decode(kind, paths, config := config.changed(**changes))
    # Clips longer than every recording would only repeat them.
    if (longest := (decoded.pieces["last"] - decoded.pieces["first"]).max()) < config.clip_samples:
        changes["clip_seconds"] = max(int(longest), config.fewest_samples) / config.sample_rate
    return changes, decoded, decoded.clips(config.changed(**changes).clip_samples)
