"""This recipe's parts, joined to the code that recipes for clips share."""

from functools import partial
from pathlib import Path

from kagglekit.clips import (
    comparison,
    exhibits,
    labels,
    out_of_fold,
    predict,
    saved,
    shipping,
    train,
)
from kagglekit.clips.kind import Kind
from kagglekit.clips.objective import Objective
from kagglekit.files import PathLike
from kagglekit.kaggle.contest import open_contest
from kagglekit.recipes.infrasound import model, pieces, scores, traces
from kagglekit.recipes.infrasound.config import Config, Prediction

KIND = Kind(
    name="infrasound",
    unit="event",
    config=Config,
    prediction=Prediction,
    find=traces.find,
    read=pieces.read,
    front_end=model.FrontEnd,
    network=model.network,
    objective=Objective,
    scores=scores.scores,
    # These networks have finished before OpenVINO has started.
    backend="torch",
    sample_rate=pieces.lowest_rate,
    requirements=traces.requirements,
)


def load(folder: PathLike) -> labels.Data:
    """Read a folder with labels.csv, or with one folder for each class."""
    return labels.load(Path(folder), traces.find)


front_end = model.FrontEnd
fit = partial(train.fit, KIND)
fit_stages = partial(train.fit_stages, KIND)
compare = partial(comparison.compare, KIND)
combine_folds = partial(out_of_fold.combine_folds, KIND)
predict_folder = partial(predict.predict_folder, KIND)
export = partial(saved.export, KIND)
figures = partial(exhibits.figures, KIND)
contest = open_contest
shipments = partial(shipping.shipments, KIND)
hidden_test = partial(shipping.hidden_test, KIND)
