"""What `bundle` and `rehearse` need to know of this recipe."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kagglekit import audio, parts
from kagglekit.errors import InputError
from kagglekit.kaggle.contest import Contest, Shipment
from kagglekit.kaggle.submission import SAMPLE
from kagglekit.recipes.birdclef import asked, submission
from kagglekit.recipes.birdclef.data import training_soundscapes
from kagglekit.runs import RUN_RECORD, Run

# By the number of scored classes. Rows are the hidden files times the rows of each; where a
# year's own count is not known, 2025's stands in.
_CONTESTS = {
    182: Contest("birdclef-2024", minutes=120, rows=1100 * 48),
    206: Contest("birdclef-2025", minutes=90, rows=700 * 12),
    234: Contest("birdclef-2026", minutes=90, rows=700 * 12),
}
_STAND_IN_FILES = 20


def contest(slug: str | None, runs: Sequence[Run]) -> Contest | None:
    """The competition `slug`, or else the year whose classes `runs` predict."""
    usual = _CONTESTS[206]
    if slug is None:
        return _CONTESTS.get(len(runs[0].classes), usual) if runs else None
    if not runs and not slug.startswith("birdclef"):
        return None
    return next((c for c in _CONTESTS.values() if c.slug == slug), usual._replace(slug=slug))


def shipments(runs: Sequence[Run], **changes: Any) -> list[Shipment]:
    return [_shipment(run, changes) for run in runs]


def _shipment(run: Run, changes: dict[str, Any]) -> Shipment:
    """The run's models, converted and proved here so that Kaggle need not convert them."""
    from kagglekit.recipes.birdclef import predict, quantised, saved

    inference = predict.prediction_options(run, changes).inference
    found = {name: run.path / name for name in (RUN_RECORD, "metrics.json", "blend.json")}
    models = saved.models(run)
    for model in models:
        model.engine(view := model.view(inference), "openvino")
        found |= (
            model.shipped(model.converted(view)) | quantised.Quantised.of(model, view).shipped()
        )
    own = {model.member.backbone for model in models if parts.is_path(model.member.backbone)}
    return Shipment(run.path.resolve().name, found, sorted(own))


def hidden_test(data: Path, folder: Path) -> str | None:
    """Write into `folder` what the rerun has and `data` lacks, and say what stands in.

    A download has no test recordings, and a sample submission of three rows.
    """
    if not (sample := submission.read_sample(data)):
        raise InputError(f"{data} has no {SAMPLE}. Name the competition's folder.")
    note, rows = None, list[str]()
    if (data / asked.TEST_FOLDER).is_dir() and audio.find(data / asked.TEST_FOLDER):
        test = asked.read(data, practice=False)
        recordings, rows = test.recordings, test.rows
    elif paths := training_soundscapes(data)[:_STAND_IN_FILES]:
        recordings = {f"soundscape_{number}": path for number, path in enumerate(paths, 1)}
        (folder / asked.TEST_FOLDER).mkdir()
        for name, path in recordings.items():
            (folder / asked.TEST_FOLDER / f"{name}{path.suffix}").symlink_to(path.resolve())
        note = f"the hidden test set: {len(paths)} training soundscapes stood in for it"
    else:
        raise InputError(f"{data} has no soundscapes to rehearse on, for test or for training.")
    rows = rows or submission.all_row_ids(asked.measure(recordings))
    submission.write_blank(folder / SAMPLE, rows, sample.classes)
    return note
