"""The report's figures, and the little that training stores so that they need no data."""

from __future__ import annotations

import numpy as np
import torch

import kagglekit as kk  # Its `plot` is slow to import, and only the report needs it.
from kagglekit import files, metrics, runs, tensors
from kagglekit.clips import out_of_fold, saved
from kagglekit.clips.examples import Examples
from kagglekit.clips.kind import Kind

_ERRORS = 6


def save(run: runs.Run, examples: Examples) -> None:
    """Store what the first member saw of the held-out recordings that were most wrong."""
    probs, truth = out_of_fold.read(run)
    own = probs.to_numpy()[np.arange(len(probs)), probs.columns.get_indexer(truth)]
    margins = (probs.max(axis=1) - own).nlargest(_ERRORS)
    front_end = examples.kind.front_end(examples.config, examples.config.members[0])
    pictures, titles = {}, list[str]()
    for name in margins.index[margins > 0]:
        file = examples.recordings.index[examples.recordings["path"] == name][0]
        clip = np.flatnonzero(examples.clips["file"] == file)[:1]
        pictures[str(len(titles))] = front_end(torch.from_numpy(examples.waves(clip)))[0, 0].half()
        called = probs.loc[name].idxmax()
        titles.append(
            f"{name[-45:]}\n{truth[name]}, called {called} ({probs.at[name, called]:.2f})"
        )
    tensors.save(run.path / "exhibits.safetensors", pictures)
    files.write_json(run.path / "exhibits.json", {"errors": titles})


def figures(kind: Kind, run: runs.Run) -> dict[str, kk.plot.Figure]:
    """The report's figures by title. A figure that the run has nothing for is left out."""
    found, drawn = saved.models(kind, run), dict[str, kk.plot.Figure]()
    config = found[0].config
    if not config.epochs:
        return drawn
    for name in config.stages[:-1]:
        if (stage := runs.Run(run.stage_folder(name))).finished:
            drawn[f"Stage {name}"] = _curves(saved.models(kind, stage))
    drawn["Training"] = _curves(found)
    if not (run.path / out_of_fold.TABLE).exists():
        return drawn
    probs, truth = out_of_fold.read(run)
    matrix = metrics.confusion(truth, probs.idxmax(axis=1), run.classes)
    drawn["Confusion, by file"] = kk.plot.confusion(matrix, run.classes)
    model = next(each for each in found if (each.folder / out_of_fold.ARRAYS).exists())
    arrays = tensors.load(model.folder / out_of_fold.ARRAYS)
    names = [run.classes[label] for label in arrays["embedded_labels"]]
    drawn[f"Held-out clips in {model.name}"] = kk.plot.embedding(arrays["embeddings"], names)
    if titles := files.read_json(run.path / "exhibits.json")["errors"]:
        stored = tensors.load(run.path / "exhibits.safetensors")
        images = [stored[str(index)].float().numpy() for index in range(len(titles))]
        if images[0].shape[1] == 1:
            tops = [config.sample_rate / 2] * len(titles)
            drawn["Worst errors"] = kk.plot.spectra(images, titles, f_max=tops)
        else:
            seconds = [config.clip_seconds] * len(titles)
            drawn["Worst errors"] = kk.plot.spectrograms(images, titles, seconds=seconds)
    return drawn


def _curves(found: list[saved.Model]) -> kk.plot.Figure:
    return kk.plot.curves({model.name: model.record["history"] for model in found})
