"""Run an ensemble over recordings of any length, within a budget."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from kagglekit import processes, threads
from kagglekit.errors import InputError
from kagglekit.inference import backends
from kagglekit.inference.budget import Budget, Schedule
from kagglekit.recipes.sound_events import decision
from kagglekit.recipes.sound_events.front_end import FrontEnd
from kagglekit.recipes.sound_events.saved import Model

# A recording's scene is told from this much of its start.
SCENE_SECONDS = 240


class Recording(NamedTuple):
    """`scene` is a number, or None if the models must tell."""

    path: Path
    seconds: float
    scene: int | None


class _Heard(NamedTuple):
    """By model: the margins, and the seconds that they took."""

    margins: dict[int, np.ndarray]
    busy: dict[int, float]
    scene: int
    seconds: float


class _Interrupted(NamedTuple):
    """The budget ended when a model had scored `scored_seconds` of a recording."""

    model_index: int
    scored_seconds: float
    busy_seconds: float


class Predictor:
    def __init__(self, models: Sequence[Model], backend: str, budget: Budget, shift: float) -> None:
        self.models, self.backend, self.budget, self.shift = models, backend, budget, shift
        self.scenes: dict[str, list[str]] = models[0].run.record["scenes"]
        self.unreadable: dict[int, InputError] = {}
        self.kept = list(range(len(models)))
        self._engines: dict[tuple[int, int], backends.Engine] = {}

    def detect(self, recordings: Sequence[Recording]) -> dict[int, pd.DataFrame]:
        """The events of each recording that was finished, by its number."""
        own = processes.share(range(len(recordings)))

        def detect_own() -> tuple[dict[int, pd.DataFrame], dict[int, InputError], list[int]]:
            found = self._detect([recordings[item] for item in own]) if own else {}
            unreadable = {own[item]: error for item, error in self.unreadable.items()}
            return {own[item]: events for item, events in found.items()}, unreadable, self.kept

        found, unreadable, kept = zip(*processes.each(detect_own), strict=True)
        self.unreadable = {item: error for each in unreadable for item, error in each.items()}
        self.kept = sorted(set.intersection(*map(set, kept)))
        return {item: events for each in found for item, events in each.items()}

    def _detect(self, recordings: list[Recording]) -> dict[int, pd.DataFrame]:
        every = len(self.models)
        guesses = [each.record["parameters"] for each in self.models]
        schedule = Schedule(self.budget, [each.seconds for each in recordings], guesses)
        found, waiting = dict[int, pd.DataFrame](), dict[int, _Heard]()

        def work(item: int) -> tuple[int, _Heard | _Interrupted | InputError | None]:
            wanted = [number for number in range(every) if schedule.wanted(item, number)]
            try:
                return item, self._hear(recordings[item], wanted) if wanted else None
            except InputError as error:
                return item, error

        for chosen in schedule.rounds():
            self._start(chosen, recordings)
            schedule.begin()
            count = backends.streams(self.backend)
            results = threads.map_ahead(work, range(len(recordings)), workers=count, ahead=count)
            with closing(results):
                for item, heard in results:
                    if isinstance(heard, InputError):
                        self.unreadable[item] = heard
                        schedule.give_up(item)
                    elif isinstance(heard, _Interrupted):
                        schedule.record(item, *heard, done=False)
                    elif heard:
                        recordings[item] = recordings[item]._replace(scene=heard.scene)
                        waiting.setdefault(item, heard).margins.update(heard.margins)
                        for number, busy in heard.busy.items():
                            schedule.record(item, number, recordings[item].seconds, busy, done=True)
                        # With no limit nothing is left out, so nothing need wait in memory.
                        if not self.budget.minutes:
                            found[item] = self._events(waiting.pop(item), list(range(every)))
                    if not schedule.running or self.budget.left() < 0:
                        break
            if self.budget.left() < 0 or len(self.unreadable) == len(recordings):
                break
        self.kept = schedule.kept
        schedule.record_timings()
        done = {i: heard for i, heard in waiting.items() if heard.margins.keys() >= set(self.kept)}
        return found | {item: self._events(heard, self.kept) for item, heard in done.items()}

    def _start(self, chosen: list[int], recordings: list[Recording]) -> None:
        scenes, count = {each.scene for each in recordings}, backends.streams(self.backend)
        keys = [
            (number, part)
            for number in chosen
            for part in range(len(self.models[number].outputs))
            if (part in scenes or None in scenes) and (number, part) not in self._engines
        ]

        for index in chosen:
            self.models[index].start_checking()  # Several threads load the parts of one model.

        def convert(key: tuple[int, int]) -> None:
            self.models[key[0]].converted(key[1])

        def load(key: tuple[int, int]) -> backends.Engine:
            engine = self.models[key[0]].engine(key[1], self.backend)
            # Too few recordings to keep the cores busy share their windows out instead.
            return partial(_in_parts, engine, count) if len(recordings) < 2 * count - 1 else engine

        self._engines |= backends.load_engines(keys, self.backend, convert=convert, load=load)

    def _events(self, heard: _Heard, numbers: list[int]) -> pd.DataFrame:
        scene = list(self.scenes)[heard.scene]
        margins = [(heard.margins[number], self.models[number].rate) for number in numbers]
        found = decision.to_events(margins, self.scenes[scene], heard.seconds, self.shift)
        return found.assign(scene=scene) if len(self.scenes) > 1 else found

    def _hear(self, recording: Recording, wanted: list[int]) -> _Heard | _Interrupted:
        busy, margins, seconds = dict.fromkeys(wanted, 0.0), {}, 0.0
        scene = self._scene(recording.path, wanted) if recording.scene is None else recording.scene
        for front_end in dict.fromkeys(self.models[number].front_end for number in wanted):
            own = [number for number in wanted if self.models[number].front_end == front_end]
            shared = _Shared(front_end.rows(front_end.decibels(recording.path)), len(own))
            sweeps = {n: self._sweep(n, scene, shared.reader(i)) for i, n in enumerate(own)}
            scores: dict[int, list[np.ndarray]] = {number: [] for number in own}
            while sweeps:
                # The one that is furthest behind goes next, so that few rows are held.
                number = max(sweeps, key=lambda n: len(shared.queues[own.index(n)]))
                started = time.monotonic()
                if (block := next(sweeps[number], None)) is None:
                    del sweeps[number]
                else:
                    scores[number].append(block)
                busy[number] += time.monotonic() - started
                if block is not None and self.budget.left() < 0:
                    scored_seconds = sum(map(len, scores[number])) / self.models[number].rate
                    return _Interrupted(number, scored_seconds, busy[number])
            for number in own:
                model, whole = self.models[number], np.concatenate(scores.pop(number))
                if not np.isfinite(whole).all():
                    raise InputError(f"{model.name} gives NaN for {recording.path}. Is it sound?")
                margins[number] = model.decision(scene).margins(whole, model.rate)
            seconds = (shared.count - 1) / front_end.rate
        return _Heard(margins, busy, scene, seconds)

    def _sweep(self, number: int, part: int, rows: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        engine, device = self._engines[number, part], backends.device(self.backend)
        return self.models[number].windows.scores(engine, rows, device)

    def _scene(self, path: Path, wanted: list[int]) -> int:
        starts, votes = dict[FrontEnd, np.ndarray](), np.zeros(len(self.scenes))
        for number in wanted:
            if (front_end := self.models[number].front_end) not in starts:
                starts[front_end] = _start_of(front_end, path)
            scores = self._sweep(number, len(self.scenes), iter([starts[front_end]]))
            votes += np.concatenate(list(scores)).mean(0)
        return int(votes.argmax())


def _in_parts(engine: backends.Engine, count: int, images: Tensor) -> np.ndarray:
    parts = threads.map_ahead(engine, images.chunk(count), workers=count, ahead=count)
    return np.concatenate(list(parts))


def _start_of(front_end: FrontEnd, path: Path) -> np.ndarray:
    rows = (row for block in front_end.rows(front_end.decibels(path)) for row in block)
    return np.stack(list(islice(rows, int(np.ceil(SCENE_SECONDS * front_end.rate)))))


class _Shared:
    """Blocks for several readers. Unlike `itertools.tee`, it frees each as soon as all have it."""

    def __init__(self, blocks: Iterator[np.ndarray], readers: int) -> None:
        self._blocks, self.count = blocks, 0
        self.queues: list[deque[np.ndarray]] = [deque() for _ in range(readers)]

    def reader(self, number: int) -> Iterator[np.ndarray]:
        while True:
            if not self.queues[number]:
                if (block := next(self._blocks, None)) is None:
                    return
                self.count += len(block)
                for queue in self.queues:
                    queue.append(block)
            yield self.queues[number].popleft()
