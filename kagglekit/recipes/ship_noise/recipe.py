"""This recipe's parts, joined to the code that recipes for clips share."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from kagglekit import audio, runs
from kagglekit.clips import comparison, exhibits, out_of_fold, predict, saved, shipping, train
from kagglekit.clips.config import Prediction
from kagglekit.clips.kind import Kind, Piece
from kagglekit.clips.labels import Data
from kagglekit.files import PathLike
from kagglekit.kaggle.contest import open_contest
from kagglekit.recipes.ship_noise import model, objective, scores
from kagglekit.recipes.ship_noise.config import Config


def _read(path: Path, config: Config) -> Iterator[Piece]:
    yield Piece("", audio.stream(path, sample_rate=config.sample_rate))


KIND = Kind(
    name="ship-noise",
    unit="vessel",
    config=Config,
    prediction=Prediction,
    find=audio.find,
    read=_read,
    front_end=model.FrontEnd,
    network=model.network,
    objective=objective.objective,
    scores=scores.scores,
)


def pretrain(data: Data, config: Config, *, out: PathLike) -> runs.Run:
    """SimCLR, once for each fold, on all that the fold does not hold out. `fit` starts from it."""
    return train.fit(KIND, data, config.as_simclr(), out=out, classifies=False)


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
