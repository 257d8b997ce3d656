"""Run models over files: decode in this thread, while others compute features and logits."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from tqdm.auto import tqdm

from kagglekit import processes, threads
from kagglekit.clips import cutting, saved
from kagglekit.clips.config import Config
from kagglekit.errors import InputError
from kagglekit.inference import backends
from kagglekit.inference.budget import Budget, Schedule, in_common

# Short files are taken together, up to this many of them or of their bytes.
_FILES, _BYTES = 64, 2**21
_BATCH_SAMPLES = {"cpu": 2**19, "cuda": 2**23}


class Clip(NamedTuple):
    file: int
    trace: str
    start: float
    level: float


class Scored(NamedTuple):
    """A model's clips and their (clips, classes) probabilities."""

    clips: list[Clip]
    probs: np.ndarray


class _Batch(NamedTuple):
    item: int
    paths: Mapping[int, Path]
    models: list[int]
    clips: list[Clip]
    waves: list[np.ndarray]
    last: bool


class Predictor:
    """Each of `models` reads files as its own of `configs` says. Bad files go to `unreadable`."""

    def __init__(
        self, models: Sequence[saved.Model], configs: Sequence[Config], backend: str
    ) -> None:
        self.models, self.configs, self.backend = models, configs, backend
        self.unreadable: dict[int, InputError] = {}
        self.device = backends.device(backend)
        self._engines: dict[int, backends.Engine] = {}
        self._front_ends: dict[int, nn.Module] = {}

    def score(self, paths: Sequence[Path], budget: Budget) -> dict[int, Scored]:
        """The results of the models that finish in `budget`, or of the one that got furthest."""
        own = {file: paths[file] for file in processes.share(range(len(paths)))}
        shares = processes.each(lambda: self._score(own, budget) if own else {})
        for found in processes.each(lambda: self.unreadable):
            self.unreadable |= found
        return {
            model: _joined([part for each in shares for part in each.get(model, [])])
            for model in in_common(shares)
        }

    def _score(self, paths: Mapping[int, Path], budget: Budget) -> dict[int, list[Scored]]:
        items, sizes = _items(paths)
        costs = [model.record["parameters"] * model.record["pixels"] for model in self.models]
        schedule, workers = Schedule(budget, sizes, costs), backends.streams(self.backend)
        results: dict[int, dict[int, list[Scored]]] = defaultdict(dict)
        bar = tqdm(desc="predicting", total=len(paths) * len(self.models), unit="file", delay=5)
        with backends.sharing_cores(self.backend), bar:
            for chosen in schedule.rounds():
                self._start(chosen)
                schedule.begin()
                batches = self._batches(items, chosen, schedule)
                pending: dict[int, list[Scored]] = defaultdict(list)
                busy: dict[int, float] = defaultdict(float)
                done = threads.map_ahead(self._run, batches, workers=workers, ahead=workers)
                with closing(done):
                    for batch, outputs in done:
                        for model, (probs, seconds) in outputs.items():
                            pending[model].append(Scored(batch.clips, probs))
                            busy[model] += seconds
                            if batch.last:
                                results[model][batch.item] = pending.pop(model)
                                size = sizes[batch.item]
                                schedule.record(batch.item, model, size, busy.pop(model), done=True)
                                bar.update(len(items[batch.item]))
        schedule.record_timings()
        return {
            model: [part for _, parts in sorted(results[model].items()) for part in parts]
            for model in schedule.kept
        }

    def _start(self, chosen: list[int]) -> None:
        new = [number for number in chosen if number not in self._engines]
        self._engines |= backends.load_engines(
            new,
            self.backend,
            convert=lambda index: self.models[index].converted(),
            load=lambda index: self.models[index].engine(self.backend),
        )
        for index in new:
            self._front_ends[index] = self.models[index].front_end.to(self.device)

    def _batches(
        self, items: list[dict[int, Path]], chosen: list[int], schedule: Schedule
    ) -> Iterator[_Batch]:
        for item, paths in enumerate(items):
            alike = defaultdict(list)
            for model in chosen:
                if schedule.wanted(item, model):
                    alike[self.configs[model].reading].append(model)
            for models in alike.values():
                config, clips, waves = self.configs[models[0]], list[Clip](), list[np.ndarray]()
                for clip, wave in self._clips(paths, config):
                    if len(waves) * config.clip_samples >= _BATCH_SAMPLES[self.device.type]:
                        yield _Batch(item, paths, models, clips, waves, last=False)
                        clips, waves = [], []
                    clips.append(clip)
                    waves.append(wave)
                yield _Batch(item, paths, models, clips, waves, last=True)

    def _clips(
        self, paths: Mapping[int, Path], config: Config
    ) -> Iterator[tuple[Clip, np.ndarray]]:
        for file, path in paths.items():
            try:
                for piece in self.models[0].kind.read(path, config):
                    for start, wave in cutting.cut(piece.blocks, config.clip_samples):
                        seconds = piece.start + start / config.sample_rate
                        yield Clip(file, piece.trace, seconds, cutting.level(wave)), wave
            except InputError as error:
                self.unreadable[file] = error

    @torch.inference_mode()
    def _run(self, batch: _Batch) -> tuple[_Batch, dict[int, tuple[np.ndarray, float]]]:
        waves = torch.from_numpy(np.array(batch.waves, np.float32)).to(self.device)
        images, outputs = {}, {}
        for number in batch.models:
            model, began = self.models[number], time.perf_counter()
            probs = np.empty((0, len(model.run.classes)), np.float32)
            if len(waves):
                if (key := model.member.features) not in images:
                    images[key] = self._front_ends[number](waves)
                probs = torch.from_numpy(self._engines[number](images[key])).softmax(1).numpy()
            if len(bad := np.flatnonzero(~np.isfinite(probs).all(1))):
                clip = batch.clips[bad[0]]
                raise InputError(
                    f"{model.folder} predicts NaN on {batch.paths[clip.file]} at {clip.start:g} s. "
                    "Check the recording, or train again."
                )
            outputs[number] = probs, max(time.perf_counter() - began, 1e-6)
        return batch, outputs


def _items(paths: Mapping[int, Path]) -> tuple[list[dict[int, Path]], list[float]]:
    items: list[dict[int, Path]] = []
    sizes: list[float] = []
    for file, path in paths.items():
        size = 1 + (path.stat().st_size if path.is_file() else 0)
        if not items or len(items[-1]) == _FILES or sizes[-1] + size > _BYTES:
            items.append({})
            sizes.append(0)
        items[-1][file] = path
        sizes[-1] += size
    return items, sizes


def _joined(parts: list[Scored]) -> Scored:
    clips = [clip for part in parts for clip in part.clips]
    return Scored(clips, np.concatenate([part.probs for part in parts]))
