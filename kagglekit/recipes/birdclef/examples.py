"""From a competition's tables to the examples that a run trains on: classes, targets, folds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from kagglekit import audio, files, folds, runs, spelling
from kagglekit.decoded import Source
from kagglekit.errors import InputError, refuse_recordings, some, unknown
from kagglekit.files import PathLike
from kagglekit.recipes.birdclef import labelled, recordings, seen, speech, starts
from kagglekit.recipes.birdclef.config import Config
from kagglekit.recipes.birdclef.data import Data, read_clips
from kagglekit.recipes.birdclef.labelled import Labelled
from kagglekit.recipes.birdclef.recordings import Recordings
from kagglekit.recipes.birdclef.rows import Rows
from kagglekit.settings import ALL, Fold

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examples:
    """`table` is `Data.clips` with the extra clips, and with digest, seconds, speech and fold."""

    table: pd.DataFrame
    scored: list[str]
    extra: list[str]
    noise_paths: list[Path]
    labelled: Labelled | None
    start: starts.Start | None
    digests: dict[str, str]
    config: Config

    @property
    def classes(self) -> list[str]:
        return self.scored + self.extra

    def held_out(self, fold: Fold) -> np.ndarray:
        return np.arange(0) if fold == ALL else np.flatnonzero(self.table["fold"] == fold)

    def validated_on(self, fold: Fold) -> pd.DataFrame:
        """The filename and digest of each clip and labelled soundscape that `fold` holds out."""
        both = [self.table, *([self.labelled.table] if self.labelled else [])]
        return pd.concat([each.loc[each["fold"] == fold, ["filename", "digest"]] for each in both])

    def trained_on(self, fold: Fold) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.table)), self.held_out(fold))

    @cached_property
    def targets(self) -> np.ndarray:
        return label_matrix(self.table, self.classes, self.config.secondary_weight)

    @cached_property
    def truth(self) -> np.ndarray:
        return label_matrix(self.table, self.scored)

    @cached_property
    def clips(self) -> Recordings:
        table, kept = self.table, {}
        for row in tqdm(np.flatnonzero(table["speech"]), "finding speech", unit="file", delay=5):
            spoken = speech.find_speech(table["path"].iat[row])
            kept[row] = speech.without(spoken, table["seconds"].iat[row])
        return Recordings(list(table["path"]), kept, cache=self.config.cache)

    @cached_property
    def noise(self) -> Recordings:
        return Recordings(self.noise_paths, cache=self.config.cache)

    def labelled_rows(self, fold: Fold) -> Rows | None:
        """The rows of labelled soundscapes that `fold` trains on, if there are any."""
        if not (known := self.labelled) or not (kept := ~known.held_out(fold)).any():
            return None
        soundscapes = Recordings(list(known.table["path"]), cache=self.config.cache)
        return Rows(soundscapes, known.places[kept], known.truth.to_numpy(np.float32)[kept])

    @property
    def classes_without_examples(self) -> list[str]:
        """The scored classes that no clip and no labelled soundscape trains."""
        has_example = self.targets[:, : len(self.scored)].any(0)
        if self.labelled and self.config.soundscape_share:
            has_example |= self.labelled.truth.to_numpy().any(0)
        return [self.scored[index] for index in np.flatnonzero(~has_example)]

    def decode(self, soundscapes: Sequence[Path], *, resuming: bool) -> None:
        """Fill the cache with all that training reads, or refuse if it would not fit.

        Without a cache, files are decoded only to find corrupt ones. That is skipped when
        `resuming`, since the run's digests show that these are the files that passed.
        """
        known = self.labelled.table["path"] if self.labelled else []
        paths = dict.fromkeys([*self.table["path"], *self.noise_paths, *known, *soundscapes])
        sources = recordings.check(list(paths))
        if recordings.cached(sources, cache=self.config.cache) is None and not resuming:
            refuse_recordings(recordings.damage(sources))


def label_matrix(table: pd.DataFrame, classes: list[str], secondary: float = 1.0) -> np.ndarray:
    """(clips, classes): 1 for the primary label, `secondary` for the others that are classes."""
    column = {name: index for index, name in enumerate(classes)}
    matrix = np.zeros((len(table), len(classes)), np.float32)
    pairs = zip(table["primary_label"], table["secondary_labels"], strict=True)
    for row, (primary, others) in enumerate(pairs):
        matrix[row, [column[name] for name in others if name in column]] = secondary
        if primary in column:
            matrix[row, column[primary]] = 1
    return matrix


def chosen_soundscapes(data: Data, config: Config) -> list[Path]:
    """At most `max_soundscapes`, evenly spread: neighbours in name share a site and a day."""
    count = min(len(data.unlabelled), config.max_soundscapes)
    return [data.unlabelled[i * len(data.unlabelled) // count] for i in range(count)]


def prepare(data: Data, config: Config, out: PathLike | None = None) -> Examples:
    """Check the recordings and assign folds. `out` is the run directory, which may exist."""
    table = pd.concat([data.clips, *_extra_clips(data, config)], ignore_index=True)
    if not (labels := set(table["primary_label"])) & set(data.classes):
        raise InputError(
            f"No clip in {data.folder} is of a scored class: it has {some(sorted(labels))}, "
            f"and the sample submission {some(data.classes)}. Are the files of one year?"
        )
    if config.extra_data:
        spelling.check_classes(f"{data.folder} and extra_data", {*labels, *data.classes})
    scapes = chosen_soundscapes(data, config)
    noise = audio.find(config.noise_data) if config.noise_data else scapes * config.soundscape_noise
    if config.noise_data and not noise:
        raise InputError(f"noise_data: there are no recordings in {config.noise_data}.")
    groups = {"clips": list(table["path"]), "soundscapes": scapes, "noise": noise}
    groups["labelled"] = labelled.paths(data)
    # An untrained run depends on no audio, and is wanted at once.
    paths = list(dict.fromkeys(path for each in groups.values() for path in each if config.epochs))
    checked = dict(zip(paths, recordings.check(paths), strict=True))
    found = {
        name: [checked.get(path) or Source(path, path.name, 0.0) for path in each]
        for name, each in groups.items()
    }
    table[["digest", "seconds"]] = pd.DataFrame(found["clips"])[["digest", "seconds"]]
    table["speech"] = _with_speech(table, config)
    table["fold"] = _folds(table, data.classes, config)
    known = None
    if groups["labelled"]:
        known = labelled.prepare(data, pd.DataFrame(found["labelled"]), labels, config)
    start = starts.Start(config.start_from) if config.start_from else None
    if start:
        start.stop_validating_on_seen([table, *([known.table] if known else [])])
    table["fold"] = runs.restore_folds(out, table["digest"], table["fold"])
    if known:
        listing = known.table
        listing["fold"] = runs.restore_folds(
            out, listing["digest"], listing["fold"], seen.SOUNDSCAPES
        )
    digests = {name: files.digest([one.digest for one in each]) for name, each in found.items()}
    described = table[["filename", "primary_label", "secondary_labels", "speech", "fold"]]
    digests["table"] = files.digest(described.to_numpy().tolist())
    digests |= {"labelled": known.digest if known else "", "start": start.digest if start else ""}
    extra = sorted(labels - set(data.classes))
    return Examples(table, data.classes, extra, noise, known, start, digests, config)


def _extra_clips(data: Data, config: Config) -> list[pd.DataFrame]:
    """Earlier years' clips of classes that this year lacks and that have few clips."""
    if not config.extra_data:
        return []
    clips = pd.concat(map(read_clips, config.extra_data)).drop_duplicates("filename")
    clips = clips[~clips["primary_label"].isin({*data.classes, *data.clips["primary_label"]})]
    clips = clips[clips.groupby("primary_label")["filename"].transform("size") < config.extra_below]
    log.info("Adding %d unscored classes", clips["primary_label"].nunique())
    return [clips]


def _folds(table: pd.DataFrame, scored: list[str], config: Config) -> np.ndarray:
    """Clips stay together if they are one recording or, with `group_by`, share an author."""
    authors = table["author"].map(spelling.normalize_group, na_action="ignore")
    by_author = config.group_by == "author" and authors.nunique(dropna=False) > 1
    groups = folds.linked(table["digest"], seen.names(table), *[authors] * by_author)
    if (count := min(config.folds, groups.max() + 1)) < config.folds:
        log.warning("The clips form %d groups, so folds from %d on hold nothing out.", count, count)
    labels = table["primary_label"]
    fold = folds.assign(
        labels, folds=max(count, 2), groups=groups, seed=config.seed, train_all=True
    )
    secondary_only = sorted(set(scored) - set(labels))
    examples = np.nonzero(label_matrix(table, secondary_only, config.secondary_weight))
    return folds.keep_classes_in_training(fold, groups, *examples)


def _with_speech(table: pd.DataFrame, config: Config) -> np.ndarray:
    """Which rows to cut speech from: the chosen collections, narrowed to the chosen authors."""
    wanted = {name.lower() for name in config.speech_collections}
    chosen = table["collection"].str.lower().isin(wanted)
    if wanted and not chosen.any():
        log.warning("No clip is from %s, so no speech is cut.", some(config.speech_collections))
    if config.speech_authors:
        authors = set(table["author"].dropna())
        if strangers := set(config.speech_authors) - authors:
            raise unknown("author in speech_authors", min(strangers), sorted(authors))
        chosen = table["author"].isin(config.speech_authors) & (chosen if wanted else True)
    return np.asarray(chosen)
