"""From any folder of recordings to a list of events."""

import logging
import math
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from kagglekit import runs, settings
from kagglekit.errors import InputError, refuse_recordings, some, unknown
from kagglekit.inference import backends
from kagglekit.inference.budget import Budget
from kagglekit.kaggle import places
from kagglekit.kaggle.submission import standing_in
from kagglekit.recipes.sound_events import data, output, saved
from kagglekit.recipes.sound_events.config import Prediction
from kagglekit.recipes.sound_events.front_end import is_array
from kagglekit.recipes.sound_events.predictor import Predictor, Recording

log = logging.getLogger(__name__)
# On less sound than this, torch has finished before OpenVINO has started.
_WORTH_COMPILING_SECONDS = 600


def ensemble(opened: Sequence[runs.Run], options: Prediction) -> list[saved.Model]:
    scenes = opened[0].record["scenes"]
    if odd := [run.path for run in opened if run.record["scenes"] != scenes]:
        raise InputError(f"{odd[0]} and {opened[0].path} differ in classes or scenes. Name one.")
    if options.scene is not None and options.scene not in scenes:
        raise unknown("scene", options.scene, filter(None, scenes))
    return runs.by_preference(saved.models(run) for run in opened)


def predict_folder(
    opened: Sequence[runs.Run],
    folder: Path,
    *,
    out: Path | None,
    backend: str,
    budget: Budget,
    **changes: Any,
) -> pd.DataFrame:
    """A row for each event. The categories of `file` are all the recordings that were heard."""
    options = settings.check(Prediction, changes)
    models = ensemble(opened, options)
    paths, names = places.recordings(folder, options.within, data.find)
    output.check(out, options.format, names)
    hidden, recordings, problems = places.is_rerun(), {}, list[InputError]()
    for path, name in zip(paths, names, strict=True):
        try:
            recordings[name] = _recording(path, models, options)
        except InputError as error:
            problems.append(error)
    if not hidden or not recordings:
        refuse_recordings(problems)

    def table(found: dict[int, pd.DataFrame]) -> pd.DataFrame:
        heard = list(recordings)
        each = [found[item].assign(file=heard[item]) for item in sorted(found)]
        blank = pd.DataFrame(columns=["onset", "offset", "label", "file"])
        rows = pd.concat(each or [blank], ignore_index=True)
        rows.insert(0, "file", pd.Categorical(rows.pop("file"), [heard[i] for i in sorted(found)]))
        config = models[0].config
        rows.attrs = {"format": options.format, "f_max": config.f_max or config.sample_rate / 2}
        return rows

    def placeholder(path: Path) -> None:
        output.write_predictions(table({}), path)

    if not recordings:
        return table({})
    brief = sum(each.seconds for each in recordings.values()) < _WORTH_COMPILING_SECONDS
    backend = backends.choose("torch" if backend == "auto" and brief else backend)
    predictor = Predictor(models, backend, budget, options.threshold_shift)
    with standing_in(out, placeholder) if out and out.suffix and hidden else nullcontext():
        with backends.sharing_cores(backend):
            found = predictor.detect(list(recordings.values()))
        if not hidden or not found:
            refuse_recordings(list(predictor.unreadable.values()))
    for problem in (*problems, *predictor.unreadable.values()):
        log.warning("%s It gets no events.", problem)
    budget.report_unscored(
        len(recordings) - len({*found, *predictor.unreadable}),
        len(recordings),
        unit="recordings",
        filler="They are not in the list.",
        is_rerun=hidden,
    )
    if left_out := [each.name for n, each in enumerate(models) if n not in predictor.kept]:
        log.warning("To finish in %g minutes, left out: %s.", budget.minutes, some(left_out, 12))
    return table(found)


def _recording(path: Path, models: list[saved.Model], options: Prediction) -> Recording:
    rates = {each.config.rate for each in models} | {options.frame_rate or models[0].config.rate}
    if is_array(path) and not math.isclose(min(rates), max(rates), rel_tol=1e-3):
        raise InputError(
            f"{path} has one frame rate, and the models and frame_rate have {some(sorted(rates))}. "
            "Make the arrays at the rate of the run."
        )
    if not is_array(path) and not all(each.run.record["takes_audio"] for each in models):
        raise InputError(
            f"{path} is audio, and the run learnt from arrays whose making it does not know. "
            "Turn it into an array in the same way."
        )
    seconds = [each.check(path) for each in {model.front_end for model in models}]
    scenes = list(models[0].run.record["scenes"])
    # TUT keeps a recording in a folder named after its scene.
    given = options.scene or path.absolute().parent.name
    scene = 0 if len(scenes) == 1 else scenes.index(given) if given in scenes else None
    return Recording(path, max(*seconds, 1e-3), scene)
