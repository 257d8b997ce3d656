"""Run models over recordings: decode once, transform once, and keep every core busy."""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from kagglekit import processes, threads
from kagglekit.errors import InputError, some
from kagglekit.inference import backends
from kagglekit.inference.budget import Budget, Schedule, in_common
from kagglekit.recipes.birdclef import saved, spans
from kagglekit.recipes.birdclef.config import Prediction
from kagglekit.recipes.birdclef.front_end import FrontEnd
from kagglekit.recipes.birdclef.quantised import Quantised
from kagglekit.runs import Run


class Recording(NamedTuple):
    """A file, and the rows that are expected of it. Silence makes up any that it lacks."""

    path: Path
    rows: int = 1


class _Job(NamedTuple):
    file: int
    path: Path
    piece: spans.Piece
    model: int
    images: torch.Tensor


def _fail(error: InputError) -> None:
    raise error


class Predictor:
    """Models that score recordings together. Each is loaded and proved when it is first needed."""

    def __init__(
        self, models: Sequence[saved.Model], options: Prediction, backend: str = "auto"
    ) -> None:
        self.models, self.options, self._asked = models, options, backend
        self.backend = backends.choose(backend, also_openvino=["int8"])
        self.classes = models[0].run.classes
        self._columns = [_columns(model.run, self.classes) for model in models]
        self._views = [model.view(options.inference) for model in models]
        self._device = backends.device(self.backend)
        self._front_ends = {view: FrontEnd(view.features).to(self._device) for view in self._views}
        self._workers = backends.streams(self.backend)
        self._engines: dict[int, backends.Engine] = {}

    def score(
        self,
        recordings: Sequence[Recording],
        budget: Budget | None = None,
        unreadable: Callable[[InputError], None] = _fail,
    ) -> dict[int, dict[int, np.ndarray]]:
        """Unsmoothed (rows, classes) probabilities, by model and then by recording.

        Only the models that did every readable recording within `budget` are there; or, if none
        did, the one that got furthest. Several processes share the recordings out.
        """
        own = {file: recordings[file] for file in processes.share(range(len(recordings)))}
        shares = processes.each(lambda: self._score(own, budget, unreadable) if own else {})
        if not (kept := in_common(shares)):
            raise InputError(f"None of the {len(recordings)} recordings can be read.")
        return {m: {f: p for each in shares for f, p in each.get(m, {}).items()} for m in kept}

    def _score(
        self,
        own: dict[int, Recording],
        budget: Budget | None,
        unreadable: Callable[[InputError], None],
    ) -> dict[int, dict[int, np.ndarray]]:
        numbers, recordings = list(own), list(own.values())
        for model in self.models:
            model.start_checking()
        # This waits for each model's digest, so a damaged one is an error even if it is left out.
        costs = [model.cost(view) for model, view in zip(self.models, self._views, strict=True)]
        schedule = Schedule(budget or Budget(None), [each.rows for each in recordings], costs)
        probs: defaultdict[int, dict[int, np.ndarray]] = defaultdict(dict)
        with backends.sharing_cores(self.backend):
            for group in schedule.rounds():
                # With the slowest last, the other cores would wait for it.
                group.sort(key=costs.__getitem__, reverse=True)
                self._start(group)
                schedule.begin()
                parts = defaultdict(list)
                jobs = self._jobs(recordings, group, schedule, unreadable)
                with closing(self._run_all(jobs, len(group))) as results:
                    for job, rows, busy in results:
                        if schedule.wanted(job.file, job.model):
                            parts[job.file, job.model].append(rows)
                            if last := job.piece.last:
                                whole = np.concatenate(parts.pop((job.file, job.model)))
                                probs[job.model][numbers[job.file]] = whole
                            schedule.record(job.file, job.model, len(rows), busy, done=last)
                        if not schedule.running:
                            break
        if not probs:
            return {}
        schedule.record_timings()
        return {model: probs[model] for model in schedule.kept}

    def _start(self, group: list[int]) -> None:
        def convert(index: int) -> None:
            if self._asked != "int8":
                self.models[index].converted(self._views[index])

        def load(index: int) -> backends.Engine:
            model, view = self.models[index], self._views[index]
            if self.backend == "openvino" != self._asked:
                return Quantised.of(model, view).engine(forced=self._asked == "int8")
            return model.engine(view, self.backend)

        new = [index for index in group if index not in self._engines]
        self._engines |= backends.load_engines(new, self.backend, convert=convert, load=load)

    def _jobs(
        self,
        recordings: Sequence[Recording],
        group: list[int],
        schedule: Schedule,
        unreadable: Callable[[InputError], None],
    ) -> Iterator[_Job]:
        margin = max(self._views[index].margin for index in group)
        bar = tqdm(recordings, "predicting", unit="file", delay=3, mininterval=2)
        for file, (path, rows) in enumerate(bar):
            if not any(schedule.wanted(file, index) for index in group):
                continue
            try:
                for piece in spans.pieces(path, margin, rows):
                    images: dict[spans.View, torch.Tensor] = {}
                    for index in (index for index in group if schedule.wanted(file, index)):
                        if (view := self._views[index]) not in images:
                            waves = torch.from_numpy(view.waves(piece)).to(self._device)
                            images[view] = self._front_ends[view](waves)
                        yield _Job(file, path, piece, index, images[view])
            except InputError as error:
                unreadable(error)
                schedule.give_up(file)

    def _run_all(
        self, jobs: Iterable[_Job], models: int
    ) -> Generator[tuple[_Job, np.ndarray, float], None, None]:
        """This thread decodes and transforms while others run the networks."""
        workers = self._workers
        return threads.map_ahead(self._run, jobs, workers=workers, ahead=2 * workers + models)

    def _run(self, job: _Job) -> tuple[_Job, np.ndarray, float]:
        start = time.perf_counter()
        logits = self._engines[job.model](job.images)[:, self._columns[job.model]]
        if not np.isfinite(logits).all():
            raise InputError(f"{self.models[job.model].folder} predicts NaN on {job.path}.")
        rows = self._views[job.model].rows(logits, job.piece, self.options)
        return job, rows, time.perf_counter() - start


def _columns(run: Run, classes: list[str]) -> list[int]:
    own = {name: index for index, name in enumerate(run.classes)}
    if odd := sorted(own.keys() ^ set(classes)):
        raise InputError(f"{run.path} cannot be blended: the runs' classes differ in {some(odd)}.")
    return [own[name] for name in classes]
