"""What `bundle` and `rehearse` need to know of a recipe for clips."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kagglekit import parts, settings, tables
from kagglekit.clips import out_of_fold, predict, saved
from kagglekit.clips.kind import Kind
from kagglekit.errors import InputError
from kagglekit.kaggle.contest import Shipment
from kagglekit.runs import RUN_RECORD, Run


def shipments(
    kind: Kind, runs: Sequence[Run], *, backend: str = "auto", **changes: Any
) -> list[Shipment]:
    """The runs' models, proved here, and converted so that Kaggle need not convert them."""
    predict.ensemble(kind, runs, settings.check(kind.prediction, changes))
    predict.choose_backend(kind, backend)
    # Whatever this machine has, Kaggle's may have no GPU.
    converts = (kind.backend if backend == "auto" else backend) != "torch"
    found = []
    for run in runs:
        paths = {name: run.path / name for name in (RUN_RECORD, "metrics.json")}
        for model in (models := saved.models(kind, run)):
            model.engine("openvino" if converts else "torch")
            paths |= model.shipped(model.converted() if converts else None)
        own = sorted(filter(parts.is_path, {model.member.backbone for model in models}))
        needed = kind.requirements(
            list(tables.read(run.path / out_of_fold.FOLDS, ["path"])["path"])
        )
        found.append(Shipment(run.path.resolve().name, paths, own, needed))
    return found


def hidden_test(kind: Kind, data: Path, folder: Path) -> str | None:
    """The rerun gets the recordings of `data` as they are."""
    if not kind.find(data):
        raise InputError(f"{data} has no recordings to rehearse on.")
    return None
