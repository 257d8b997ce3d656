"""From a competition's folder to a submission: score, blend, smooth, and fill in what is lost."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kagglekit import ensemble, postprocess, processes, runs, settings
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.inference.budget import Budget
from kagglekit.kaggle import places
from kagglekit.kaggle.submission import standing_in
from kagglekit.recipes.birdclef import asked, saved, submission
from kagglekit.recipes.birdclef.config import Prediction
from kagglekit.recipes.birdclef.predictor import Predictor, Recording

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Scores:
    """What the models said, before blending.

    `probs` has a frame of rows by classes for each of `models`, which have the blend `weights`.
    `files` names each row's recording, and `paths` finds it. `rows` are those to be submitted.
    `hidden` marks Kaggle's hidden rerun.
    """

    models: list[str]
    probs: list[pd.DataFrame]
    weights: list[float]
    files: np.ndarray
    paths: dict[str, Path]
    options: Prediction
    rows: list[str]
    hidden: bool

    def __repr__(self) -> str:
        return f"Scores({len(self.files)} rows of {len(self.paths)} files by {some(self.models)})"

    def submission(self, probs: Any) -> pd.DataFrame:
        """`probs`, shaped as one model's are, with the rows and columns that were asked for.

        A row that could not be scored gets each class's median, which ranks it in the middle.
        """
        like = self.probs[0]
        table = pd.DataFrame(probs, like.index, like.columns).clip(0, 1)
        if table.isna().any(axis=None):
            raise InputError("probs holds NaN, or lacks rows or classes that the models scored.")
        table = table.reindex(self.rows)
        if len(lost := table.index.difference(like.index)):
            table.loc[lost] = table.median().to_numpy()
        return table.reset_index(names=submission.KEY)


def finish(probs: Sequence[Any], weights: Any, options: Prediction, files: Any = None) -> Any:
    """Blend the models' `probs`, then scale and smooth the result within each of `files`."""
    blended = ensemble.blend(probs, weights, options.blend)
    if options.file_power:
        blended = postprocess.scale_by_file(blended, files, power=options.file_power)
    return postprocess.smooth(blended, options.kernel, options.mean_weight, files)


def prediction_options(run: runs.Run, changes: dict[str, Any]) -> Prediction:
    stored = {key: run.settings[key] for key in Prediction.model_fields}
    return settings.check(Prediction, stored | changes)


def score_test(
    run: PathLike | Sequence[PathLike],
    folder: PathLike,
    *,
    out: PathLike | None = None,
    backend: str = "auto",
    budget: float | Budget | None = None,
    practice: bool = True,
    **changes: Any,
) -> Scores:
    """Run every model, or as many as fit in `budget` minutes, on the test recordings of `folder`.

    With `practice`, a few training soundscapes stand in when there are none. In the hidden rerun
    `out` gets a valid placeholder first, and an unreadable recording costs only its own rows.
    Prediction settings are the first run's, with `changes`.
    """
    budget, opened = Budget.of(budget), runs.load_all(run)
    options = prediction_options(opened[0], changes)
    test = asked.read(Path(folder), practice=practice)
    classes = test.classes or opened[0].classes
    if missing := [name for name in classes if name not in opened[0].classes]:
        raise InputError(
            f"{Path(folder, 'sample_submission.csv')} asks for classes that {opened[0].path} was "
            f"not trained on: {some(missing)}. Use a run of this competition."
        )
    counts = test.counts
    if not counts and (test.hidden or budget.minutes):
        counts = asked.measure(test.recordings)
    names = list(test.recordings)
    recordings = [Recording(test.recordings[name], counts.get(name, 1)) for name in names]
    unreadable: list[InputError] = []

    def skip(error: InputError) -> None:
        if not test.hidden:
            raise error
        log.warning("%s Its rows get each class's median.", error)
        unreadable.append(error)

    def placeholder(path: Path) -> None:
        submission.write_blank(path, test.rows or submission.all_row_ids(counts), classes)

    with standing_in(Path(out), placeholder) if out and test.hidden else nullcontext():
        predictor = Predictor(runs.by_preference(map(saved.models, opened)), options, backend)
        scored = predictor.score(recordings, budget, skip)
    kept = [predictor.models[index] for index in scored]
    done = sorted(set.intersection(*map(set, scored.values())))
    budget.report_unscored(
        len(names) - sum(processes.each(unreadable.__len__)) - len(done),
        len(names),
        unit="recordings",
        filler="Their rows get each class's median.",
        is_rerun=test.hidden,
    )
    if left_out := [model.name for model in predictor.models if model not in kept]:
        log.warning("To finish in %g minutes, left out: %s.", budget.minutes, some(left_out, 12))
    found = {names[file]: len(next(iter(scored.values()))[file]) for file in done}
    ids = pd.Index(submission.all_row_ids(found), name=submission.KEY)
    frames = [
        pd.DataFrame(np.concatenate([each[file] for file in done]), ids, predictor.classes)[classes]
        for each in scored.values()
    ]
    return Scores(
        models=[model.name for model in kept],
        probs=frames,
        weights=[model.weight for model in kept],
        files=np.repeat(list(found), list(found.values())),
        paths={name: test.recordings[name] for name in found},
        options=options,
        rows=test.rows or submission.all_row_ids(counts | found),
        hidden=test.hidden,
    )


def predict_folder(
    opened: Sequence[runs.Run],
    folder: Path,
    *,
    out: Path | None,
    backend: str,
    budget: Budget,
    **changes: Any,
) -> pd.DataFrame:
    """A submission for a competition's test_soundscapes, or for any folder of recordings."""
    # Elsewhere, training soundscapes in place of the test would be a surprise.
    practice = places.where() == "kaggle"
    prediction_options(opened[0], changes)  # So that no setting passes for an argument.
    scores = score_test(
        opened, folder, out=out, backend=backend, budget=budget, practice=practice, **changes
    )
    return scores.submission(finish(scores.probs, scores.weights, scores.options, scores.files))
