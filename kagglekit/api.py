"""The front door: one function for each command that trains, predicts or scores."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from kagglekit import files, outputs, processes, recipes, report, runs
from kagglekit.errors import InputError
from kagglekit.files import PathLike
from kagglekit.inference.budget import Budget

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)
INT8_TOLERANCE = 0.003


def train(
    recipe: str, data: PathLike, *, out: PathLike, preset: str = "small", **settings: Any
) -> runs.Run:
    """Train every stage of `recipe` on the folder `data`. The same call resumes a stopped run.

    Besides settings, it takes `config`, a TOML file, and `fold`, one fold or several or "all".
    """
    kit = recipes.get(recipe)
    config = kit.preset(preset, **settings)
    return kit.fit_stages(kit.load(files.as_path(data, "data")), config, out=Path(out))


def distill(
    run: PathLike | Sequence[PathLike], data: PathLike, *, out: PathLike, **settings: Any
) -> runs.Run:
    """Train one model on the soft labels of one run or several. It takes `train`'s settings."""
    opened = runs.load_all(run)
    if not (teach := getattr(recipes.get(opened[0].recipe), "distill", None)):
        raise InputError(f"{opened[0].recipe} runs cannot be distilled. Blend them with `predict`.")
    return cast(runs.Run, teach(opened, Path(data), out=Path(out), **settings))


def study(recipe: str, data: PathLike, *, out: PathLike, seeds: int = 3, **settings: Any) -> Any:
    """Run the studies of a recipe's paper on `data`, and write their tables and plots in `out`."""
    if not (conduct := getattr(recipes.get(recipe), "study", None)):
        raise InputError(f"{recipe} has no studies. Train each variant, and compare the reports.")
    return conduct(Path(data), out=Path(out), seeds=seeds, **settings)


def predict(
    run: PathLike | Sequence[PathLike],
    data: PathLike,
    *,
    out: PathLike | None = None,
    backend: str = "auto",
    budget: float | Budget | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Predict on `data` with one run or an ensemble of several, and write `out` if it is given.

    With `budget`, in minutes from now, work is left out as needed to finish in time.
    """
    budget, opened = Budget.of(budget), runs.load_all(run)
    inputs = [files.as_path(data, "data"), *(each.path for each in opened)]
    if path := None if out is None else Path(out):
        outputs.check(path, inputs)
    kit = recipes.get(opened[0].recipe)
    predictions = kit.predict_folder(
        opened, Path(data), out=path, backend=backend, budget=budget, **settings
    )
    if path:
        processes.once(kit.write_predictions)(predictions, path)
        processes.once(outputs.remember)(path, inputs)
    return predictions


def export(
    run: PathLike,
    to: str = "openvino",
    *,
    data: PathLike | None = None,
    tolerance: float | None = None,
) -> list[Path]:
    """Store converted models in the run folder, so that no other machine has to convert them.

    int8 is calibrated on the recordings in `data`, or else on those that the run keeps. It is kept
    if it is faster, and loses at most `tolerance` of AUC.
    """
    opened = runs.load(run)
    kit = recipes.get(opened.recipe)
    if to == "int8" and (quantise := getattr(kit, "export_int8", None)):
        most = INT8_TOLERANCE if tolerance is None else tolerance
        return cast(list[Path], quantise(opened, Path(data) if data else None, most))
    if data or tolerance is not None:
        raise InputError("data and tolerance are for birdclef's int8. Leave them out.")
    return kit.export(opened, to)


def score(recipe: str, predictions: PathLike, solution: PathLike) -> dict[str, float]:
    """The competition's metric for a file of predictions."""
    paths = files.as_path(predictions, "predictions"), files.as_path(solution, "solution")
    return recipes.get(recipe).score(*paths)


def demo(recipe: str = "birdclef", *, out: PathLike | None = None) -> dict[str, float]:
    """The whole job on generated data, with no download. Returns the test score.

    `out` is kagglekit-demo/`recipe` by default.
    """
    folder = Path(out or Path("kagglekit-demo", recipe))
    made = processes.once(recipes.get(recipe).make_demo)(folder)
    run = train(recipe, made.data, out=folder / "run", **made.settings)
    submission = folder / "submission.csv"
    predict(run, made.data, out=submission, **made.prediction)
    log.info("Wrote %s and %s", submission, processes.once(report.write)(run))
    return score(recipe, submission, made.solution)
