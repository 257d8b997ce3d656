"""The training data as frames: features on the local disk, and targets and folds in memory."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from kagglekit import events, files, parts
from kagglekit.errors import InputError, refuse_recordings
from kagglekit.files import PathLike
from kagglekit.recipes.sound_events import split
from kagglekit.recipes.sound_events.config import NAME, Config
from kagglekit.recipes.sound_events.data import Data
from kagglekit.recipes.sound_events.front_end import FrontEnd, is_array, open_array

log = logging.getLogger(__name__)
# Annotators' tools round, so an event may overrun its recording by this many seconds.
_SLACK = 1.0


@dataclass(frozen=True)
class Corpus:
    """`recordings` has each one's file, scene, group, fold and digest, and its `first` and `last`
    frame among all. `rows` has the features by front end."""

    data: Data
    config: Config
    recordings: pd.DataFrame
    rows: dict[FrontEnd, np.ndarray]

    @cached_property
    def events(self) -> list[pd.DataFrame]:
        """Each recording's."""
        every, groups = self.data.events, dict(list(self.data.events.groupby("file")))
        return [groups.get(file, every[:0]) for file in self.recordings["file"]]

    @cached_property
    def scenes(self) -> dict[str, list[str]]:
        """The classes of each scene that has its own models. "" is the only one of none."""
        scene = self.data.events["file"].map(self.recordings.set_index("file")["scene"])
        labels = self.data.events["label"]
        return {s: sorted(set(labels[scene == s])) for s in sorted(set(self.recordings["scene"]))}

    @cached_property
    def targets(self) -> np.ndarray:
        """Booleans of (frames, classes)."""
        lengths, rate = self.recordings["last"] - self.recordings["first"], self.config.rate
        pairs, classes = zip(self.events, lengths, strict=True), self.data.classes
        return np.concatenate(
            [events.to_frames(own, classes, frame_rate=rate, frames=n) for own, n in pairs]
        )

    @cached_property
    def identity(self) -> dict[str, Any]:
        tables = self.recordings[split.COLUMNS], self.data.events
        trained = [sorted(train) for train, _ in self.data.folds]
        return {
            "recipe": NAME,
            "settings": self.config.model_dump(mode="json"),
            "classes": self.data.classes,
            "scenes": self.scenes,
            "takes_audio": not all(is_array(Path(file)) for file in self.recordings["file"]),
            "data": files.digest([table.to_numpy().tolist() for table in tables], trained),
            "code": {path: parts.source_digest(path) for path in self.config.own_parts},
        }

    @property
    def classes_without_examples(self) -> list[str]:
        """The classes that some planned fold never trains on, as official folds can cause."""
        missing: set[str] = set()
        for fold in {fold for _, fold in self.config.plan}:
            examples = self.recordings.iloc[self.training(fold)].merge(self.data.events, on="file")
            for scene, classes in self.scenes.items():
                missing |= set(classes) - set(examples.loc[examples["scene"] == scene, "label"])
        return sorted(missing)

    def features(self, front_end: FrontEnd, recording: int) -> np.ndarray:
        first, last = (self.recordings.at[recording, key] for key in ("first", "last"))
        return self.rows[front_end][first:last]

    def training(self, fold: int | str) -> np.ndarray:
        """The recordings that the models of `fold` may learn from, or choose anything by."""
        return split.training(self.data, self.recordings, fold)


def prepare(data: Data, config: Config, out: PathLike | None = None) -> Corpus:
    paths = [data.folder / file for file in data.recordings["file"]]
    config = for_arrays(data, config)
    rows = {}
    for front_end in dict.fromkeys(FrontEnd.of(config, member) for member in config.members):
        rows[front_end], lengths = _extract(front_end, paths, _ends(data), config)
    recordings = data.recordings.assign(first=np.cumsum(lengths) - lengths, last=np.cumsum(lengths))
    recordings["digest"] = [files.digest_file(path) for path in paths]
    if not config.by_scene:
        recordings["scene"] = ""
    recordings, config = split.assign(data, recordings, config, out)
    corpus = Corpus(data, config, recordings, rows)
    if empty := [scene for scene, classes in corpus.scenes.items() if not classes]:
        raise InputError(f"The scene {empty[0]} has no events. Set by_scene=false.")
    return corpus


def _ends(data: Data) -> np.ndarray:
    """When each recording's last event ends."""
    ends = data.events.groupby("file")["offset"].max()
    return np.asarray(ends.reindex(data.recordings["file"], fill_value=0.0))


def for_arrays(data: Data, config: Config) -> Config:
    """Arrays bring their own bands, and their frame rate is a setting."""
    paths = [data.folder / file for file in data.recordings["file"]]
    # A list may say a.wav of a missing a.npy.
    if not all(map(is_array, [path for path in paths if path.exists()] or paths)):
        if config.frame_rate and not np.isclose(
            config.rate, config.sample_rate / config.hop_length
        ):
            raise InputError("With audio, the frame rate is sample_rate / hop_length. Set those.")
        return config
    shapes, problems = {}, []
    for number, path in enumerate(paths):
        try:
            shapes[number] = open_array(path).shape
        except InputError as error:
            problems.append(error)
    if not shapes:  # Otherwise they are listed later, with those whose values are bad.
        refuse_recordings(problems)
    frames, bands = np.transpose(list(shapes.values()))
    if (rate := config.frame_rate) is None:
        # TUT's rate is taken only where the annotations bear it out.
        rate, ends = 44100 / 1024, _ends(data)[list(shapes)]
        if (np.abs(ends - frames / rate) < 0.005 * frames / rate).mean() < 1 / 3:
            raise InputError(
                f"The .npy files in {data.folder} do not say how many frames make a second. Give "
                "--set frame_rate=N, which is their sample rate over their hop."
            )
        log.info("The annotations fit frame_rate=%.3f, so the arrays are read at that.", rate)
    if (usual := int(np.bincount(bands).argmax())) > 512 or usual < 20:
        number, shape = next(each for each in shapes.items() if each[1][1] == usual)
        raise InputError(
            f"{paths[number]} has shape {shape}. It must be (frames, 20 to 512 bands)."
        )
    return config.changed(frame_rate=rate, n_mels=usual)


def _extract(
    front_end: FrontEnd, paths: list[Path], ends: np.ndarray, config: Config
) -> tuple[np.ndarray, np.ndarray]:
    # A bad setting shows here, and is not blamed on every recording.
    next(front_end.rows(front_end.of_wave([np.zeros(1, np.float32)])))
    lengths, problems = np.zeros(len(paths), int), []
    with files.scratch("the recordings' features") as store:
        for number, path in enumerate(tqdm(paths, "features", delay=5)):
            try:
                if not path.exists():
                    raise InputError(f"{path} does not exist. Restore it, or remove its lines.")
                if is_array(path):
                    front_end.check(path)
                for block in front_end.rows(front_end.decibels(path)):
                    store.write(block.tobytes())
                    lengths[number] += len(block)
                _check_end(path, lengths[number] / config.rate, ends[number], config)
            except InputError as error:
                problems.append(error)
        refuse_recordings(problems)
        store.flush()
        rows = np.memmap(store, np.float32, "r", shape=(lengths.sum(), *front_end.shape))
    return np.asarray(rows), lengths


def _check_end(path: Path, seconds: float, end: float, config: Config) -> None:
    if end > seconds + _SLACK:
        cure = "Times are in seconds" + (", and is frame_rate right?" if config.frame_rate else ".")
        raise InputError(f"{path} lasts {seconds:.1f} s, and has an event until {end:.1f}. {cure}")
