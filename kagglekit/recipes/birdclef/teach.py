"""Pseudo-labels that keep each fold's student away from that fold's validation clips.

A teacher passes on what it has seen. So each fold has its own pseudo-labels, from the teacher
models that held that same fold out.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from kagglekit import ensemble, files, processes, runs, tensors
from kagglekit.arrays import numbers
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.pseudo import select_by_entropy
from kagglekit.recipes.birdclef import recordings, saved, seen
from kagglekit.recipes.birdclef.config import Config
from kagglekit.recipes.birdclef.examples import Examples
from kagglekit.recipes.birdclef.model import Detector
from kagglekit.recipes.birdclef.objective import Objective
from kagglekit.recipes.birdclef.predictor import Predictor, Recording
from kagglekit.recipes.birdclef.recordings import Recordings
from kagglekit.recipes.birdclef.rows import Rows
from kagglekit.recipes.birdclef.submission import row_count
from kagglekit.runs import Run
from kagglekit.settings import ALL, Fold


class Teaching(Protocol):
    """How a student learns from the earlier `runs`, on the soundscapes in `paths`."""

    @property
    def runs(self) -> list[Run]: ...

    @property
    def paths(self) -> list[Path]: ...

    def digest(self) -> str: ...

    def check(self, examples: Examples) -> None:
        """Fail unless every planned student has a teacher that never saw what it validates on."""

    def rows(self, soundscapes: Recordings, fold: Fold, config: Config) -> Rows | None: ...

    def twin(self, model: saved.Model, examples: Examples) -> saved.Model | None:
        """The model that `model` may start from."""

    def objective(self, network: Detector, model: saved.Model, examples: Examples) -> Objective: ...


@dataclass(frozen=True, repr=False)
class SoundscapeScores:
    """A teacher's `probs[fold]`, (rows, classes). `places` gives each row's (file, row in it)."""

    teacher: Run
    paths: list[Path]
    places: np.ndarray
    probs: dict[Fold, np.ndarray]

    def select(
        self,
        method: Callable[..., tuple[Any, Any]] = select_by_entropy,
        *,
        power: float = 1.0,
        **options: Any,
    ) -> "PseudoLabels":
        """Apply `method(probs ** power, **options) -> (rows, labels)` to each fold's scores."""
        if not power > 0:
            raise InputError(f"power must be above 0, not {power}.")
        chosen = {}
        for fold, probs in self.probs.items():
            rows, labels = method(probs**power, **options)
            rows, labels = np.asarray(rows), numbers(labels, "labels", ndim=(2,))
            if not len(rows) or labels.shape != probs[rows].shape:
                raise InputError(
                    f"The selection kept {len(rows)} of {len(probs)} rows, with labels of shape "
                    f"{labels.shape}. It must keep some (raise pseudo_keep), and label each."
                )
            chosen[fold] = (self.places[rows], labels.astype(np.float32))
        return PseudoLabels(self.teacher, self.paths, chosen)


@dataclass(frozen=True, repr=False)
class PseudoLabels:
    """For each fold, the places and labels of the rows that its student trains on."""

    teacher: Run
    paths: list[Path]
    chosen: dict[Fold, tuple[np.ndarray, np.ndarray]]

    @property
    def runs(self) -> list[Run]:
        return [self.teacher]

    def digest(self) -> str:
        return files.digest(
            [model.record["sha256"] for model in saved.models(self.teacher)],
            [each.digest for each in recordings.check(self.paths)],
            {
                str(k): [hashlib.sha256(part.tobytes()).hexdigest() for part in pair]
                for k, pair in self.chosen.items()
            },
        )

    def check(self, examples: Examples) -> None:
        teacher, listing = self.teacher, seen.listed(self.teacher)
        if teacher.classes != examples.scored:
            raise InputError(f"The teacher {teacher.path} predicts other classes than this data's.")
        for fold in dict.fromkeys(fold for _, fold in examples.config.plan):
            if fold not in self.chosen:
                raise InputError(
                    f"The teacher {teacher.path} has no model that held out fold {fold}, and any "
                    "other would leak its clips. Train the teacher on that fold too."
                )
            if leaked := seen.leaks(listing, fold, examples.validated_on(fold)):
                raise InputError(
                    f"The teacher {teacher.path} trained on clips that the student validates on in "
                    f"fold {fold}: {some(leaked, 3)}. Give both the same data, folds, group_by "
                    "and seed."
                )

    def rows(self, soundscapes: Recordings, fold: Fold, config: Config) -> Rows:
        by_confidence = config.pseudo_sampling == "confidence"
        places, labels = self.chosen[fold]
        # Where rows were left out, a row's neighbours may have no labels.
        sparse = len(places) < sum(map(row_count, soundscapes.lengths))
        return Rows(soundscapes, places, labels, by_confidence=by_confidence, centred=sparse)

    def twin(self, model: saved.Model, examples: Examples) -> saved.Model | None:
        """The teacher's model of the same name, fold, backbone and front end."""

        def key(each: saved.Model) -> tuple[object, ...]:
            return each.name, each.member.backbone, each.member.features

        return next((each for each in saved.models(self.teacher) if key(each) == key(model)), None)

    def objective(self, network: Detector, model: saved.Model, examples: Examples) -> Objective:
        return Objective(network, examples.config, model.member)


def score_soundscapes(
    teacher: PathLike, paths: Sequence[PathLike], *, backend: str = "auto"
) -> SoundscapeScores:
    """Score every 5 s of `paths`, separately for each fold that `teacher` has models of.

    The result is kept in the teacher's folder, so that a student resumed on another machine gets
    exactly the labels that it started with.
    """
    run, recorded = runs.load(teacher), [Path(path) for path in paths]
    if not recorded:
        raise InputError("There are no soundscapes to score.")
    models, config = saved.models(run), saved.run_config(run)
    # A student of all the data has nothing held out, so every teacher may teach it.
    teaching = {
        fold: [index for index, model in enumerate(models) if fold in (ALL, model.fold)]
        for fold in dict.fromkeys([*(model.fold for model in models), ALL])
    }
    key = files.digest([each.digest for each in recordings.check(recorded)])
    kept = run.path / f"soundscapes-{key[:16]}.safetensors"
    if kept.exists():
        values = {name: value.numpy() for name, value in tensors.load(kept).items()}
    else:
        blocks: dict[str, list[np.ndarray]] = {str(name): [] for name in [*teaching, "places"]}
        scored = Predictor(models, config, backend).score([Recording(path) for path in recorded])
        for number in range(len(recorded)):
            probs = [scored[index].pop(number) for index in range(len(models))]
            blocks["places"].append(np.array([(number, row) for row in range(len(probs[0]))]))
            for fold, indices in teaching.items():
                blocks[str(fold)].append(ensemble.blend([probs[index] for index in indices]))
        values = {name: np.concatenate(each) for name, each in blocks.items()}
        processes.once(_keep)(kept, values)
    return SoundscapeScores(run, recorded, values["places"], {k: values[str(k)] for k in teaching})


def _keep(path: Path, values: dict[str, np.ndarray]) -> None:
    if os.access(path.parent, os.W_OK):
        tensors.save(path, values)
