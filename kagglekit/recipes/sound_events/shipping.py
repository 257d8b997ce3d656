"""What `bundle` and `rehearse` need to know of the recipe."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kagglekit import parts, settings
from kagglekit.errors import InputError
from kagglekit.inference import backends
from kagglekit.kaggle.contest import Shipment
from kagglekit.kaggle.contest import open_contest as contest
from kagglekit.recipes.sound_events import data, predict, saved
from kagglekit.recipes.sound_events.config import Prediction
from kagglekit.runs import RUN_RECORD, Run

__all__ = ["contest", "hidden_test", "shipments"]


def shipments(runs: Sequence[Run], *, backend: str = "auto", **changes: Any) -> list[Shipment]:
    """The runs' models, proved here, and converted so that Kaggle need not convert them."""
    predict.ensemble(runs, options := settings.check(Prediction, changes))
    if options.format not in (None, "csv"):
        raise InputError(f"A submission is a CSV file, so it cannot have format={options.format}.")
    backends.choose(backend)
    # Whatever this machine has, Kaggle's may have no GPU.
    converts, found = backend != "torch", []
    for run in runs:
        paths = {name: run.path / name for name in (RUN_RECORD, "metrics.json")}
        for model in (models := saved.models(run)):
            for part in range(len(model.outputs)):
                model.engine(part, "openvino" if converts else "torch")
                paths |= model.shipped(model.converted(part) if converts else None)
        own = sorted(filter(parts.is_path, {model.member.backbone for model in models}))
        found.append(Shipment(run.path.resolve().name, paths, own))
    return found


def hidden_test(folder: Path, scratch: Path) -> str | None:
    """The rerun gets the recordings of `folder` as they are."""
    if not data.find(folder):
        raise InputError(f"{folder} has no recordings to rehearse on.")
    return None
