"""The report's figures, and the little that training stores so that they need no data."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

import kagglekit as kk  # Its `plot` is slow to import, and only the report needs it.
from kagglekit import files, metrics, tensors
from kagglekit.errors import unknown
from kagglekit.recipes.sound_events import saved
from kagglekit.recipes.sound_events.config import Config
from kagglekit.recipes.sound_events.corpus import Corpus, for_arrays
from kagglekit.recipes.sound_events.data import Data
from kagglekit.recipes.sound_events.front_end import FrontEnd
from kagglekit.runs import Run

# A picture is about as long as this many of the data's usual events, within these seconds.
_EVENTS, _SECONDS = 150, (15.0, 180.0)
_COLUMNS = 1500


def _excerpt(
    data: Data, config: Config, file: str, events: pd.DataFrame
) -> tuple[np.ndarray, float, float]:
    """The decibels, start and length of a stretch that holds the first of `events`."""
    seconds = np.clip(_EVENTS * (data.events["offset"] - data.events["onset"]).median(), *_SECONDS)
    first = int(events["onset"].min() // seconds * seconds * config.rate) if len(events) else 0
    last, end, kept = first + int(seconds * config.rate), 0, []
    for block in FrontEnd.of(config, config.members[0]).decibels(Path(data.folder, file)):
        kept.append(block[max(0, first - end) : last - end])
        if (end := end + len(block)) >= last:
            break
    rows = np.concatenate(kept) if end > first else block[-1:]
    peaks = np.maximum.reduceat(rows, np.arange(0, len(rows), -(-len(rows) // _COLUMNS)))
    return peaks.T, first / config.rate, len(rows) / config.rate


def show(
    data: Data, config: Config, file: str, detected: pd.DataFrame | None = None
) -> kk.plot.Figure:
    """A stretch of the recording `file`, with its reference events and the `detected` ones."""
    if file not in set(data.recordings["file"]):
        raise unknown("recording", file, data.recordings["file"])
    reference = data.events[data.events["file"] == file]
    image, start, seconds = _excerpt(data, for_arrays(data, config), file, reference)
    detected = reference[:0] if detected is None else detected
    return kk.plot.events(image, reference, detected, seconds=seconds, start=start, title=file)


def save(run: Run, corpus: Corpus, detected: pd.DataFrame) -> None:
    """Store the held-out recordings with the best, the middle and the worst F1."""
    numbers = {file: number for number, file in enumerate(corpus.recordings["file"])}
    lists = {
        file: (corpus.events[numbers[file]], own)
        for file, own in detected.groupby("file", observed=False)
    }
    f1 = pd.Series({file: metrics.segment_based(*pair)["f1"] for file, pair in lists.items()})
    ranked = f1.dropna().sort_values(ascending=False, kind="stable").index
    pictures, records = {}, list[dict[str, object]]()
    for file in dict.fromkeys(ranked[[0, len(ranked) // 2, -1]] if len(ranked) else []):
        image, start, seconds = _excerpt(corpus.data, corpus.config, file, pd.concat(lists[file]))
        pictures[str(len(records))] = image.astype(np.float16)
        near = (x[(x["offset"] >= start) & (x["onset"] <= start + seconds)] for x in lists[file])
        both = [each[["onset", "offset", "label"]].to_dict("list") for each in near]
        title = f"{file}: F1 {f1[file]:.2f}"
        records.append({"title": title, "start": start, "seconds": seconds, "events": both})
    tensors.save(run.path / "exhibits.safetensors", pictures)
    files.write_json(run.path / "exhibits.json", records)


def figures(run: Run) -> dict[str, kk.plot.Figure]:
    """The report's figures by title. A figure that the run has nothing for is left out."""
    drawn = dict[str, kk.plot.Figure]()
    if (run.path / "exhibits.json").exists():
        pictures = tensors.load(run.path / "exhibits.safetensors")
        for number, record in enumerate(files.read_json(run.path / "exhibits.json")):
            image, lists = pictures[str(number)].float().numpy(), record.pop("events")
            figure = kk.plot.events(image, *map(pd.DataFrame, lists), **record)
            drawn[f"Held-out recording {number + 1}"] = figure
    if each := run.metrics.get("per_class"):
        scores = np.array([own["f1"] for own in each.values()], float)
        drawn["Classes"] = kk.plot.class_scores(list(each), scores, label="F1 on 1 s segments")
    histories = {
        f"{model.name} {scene}".strip(): list(part["history"].values())[-1]
        for model in saved.models(run)
        for scene, part in zip(run.record["scenes"], model.record["parts"], strict=False)
        if part["history"]
    }
    return drawn | ({"Training": kk.plot.curves(histories)} if histories else {})
