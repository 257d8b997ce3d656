"""Store converted models in the run directory: OpenVINO, ONNX, or int8 where it is faster."""

import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from kagglekit import audio, ensemble, files, runs
from kagglekit.errors import InputError, unknown
from kagglekit.inference import backends, int8
from kagglekit.recipes.birdclef import calibration, saved, spans
from kagglekit.recipes.birdclef.config import Config
from kagglekit.recipes.birdclef.data import training_soundscapes
from kagglekit.recipes.birdclef.front_end import FrontEnd
from kagglekit.recipes.birdclef.onnx_export import export_onnx
from kagglekit.recipes.birdclef.quantised import GRAPH, Quantised
from kagglekit.runs import Run

log = logging.getLogger(__name__)


def export(run: Run, to: str) -> list[Path]:
    """Convert and prove every model, keeping the result beside its weights."""
    if to == "onnx":
        return [export_onnx(model) for model in saved.models(run)]
    if to != "openvino":
        raise unknown("format", to, ["openvino", "onnx", "int8"])
    inference, found = saved.run_config(run).inference, saved.models(run)
    for model in found:
        model.engine(model.view(inference), to, export=True)
    return [model.folder / to for model in found]


def export_int8(run: Run, data: Path | None, tolerance: float) -> list[Path]:
    """Quantise as much as keeps the blend's loss of AUC within `tolerance`.

    Returns the folders that were kept. A model that is no faster here stays in float.
    """
    if not 0 <= tolerance <= 1:
        raise InputError(f"tolerance is a loss of AUC, from 0 to 1, not {tolerance}.")
    config, models = saved.run_config(run), saved.models(run)
    # Two exports would leave a mixture of models whose loss nobody measured.
    with runs.reserve(run.path), tempfile.TemporaryDirectory() as scratch:
        fit, check = _sound(run, data, Path(scratch))
        trials = [_Trial(model, config, fit, check) for model in models]
        weights = [model.weight for model in models]
        exact = ensemble.blend([each.exact_probs for each in trials], weights, config.blend)
        for share in int8.FLOAT_SHARES:
            made = [t.quantise(share, Path(scratch, f"{share}-{n}")) for n, t in enumerate(trials)]
            if not any(made):
                log.warning("int8 is not kept: no model is faster in it on %s.", int8.processor())
                break
            probs = [
                t.probs(q.unproved) if q else t.exact_probs
                for t, q in zip(trials, made, strict=True)
            ]
            loss = int8.auc_loss(exact, ensemble.blend(probs, weights, config.blend))
            log.info("With the first %.0f %% in float, int8 costs %.4f of AUC.", 100 * share, loss)
            if loss <= tolerance:
                return _keep(trials, made, float_share=share, auc_loss=loss)
        else:
            log.warning("int8 is not kept: it costs more than the tolerance of %g.", tolerance)
        return _keep(trials, [None] * len(trials))


def _sound(run: Run, data: Path | None, scratch: Path) -> list[Path]:
    if data:
        if not (recordings := training_soundscapes(data) or audio.find(data)):
            raise InputError(f"There are no recordings in {data} to calibrate on.")
        calibration.write(scratch, recordings)
        return calibration.paths(scratch)
    if not all(path.is_file() for path in calibration.paths(run.path / calibration.FOLDER)):
        raise InputError(
            f"{run.path} keeps no sound to calibrate on. Name soundscapes with --data."
        )
    return calibration.paths(run.path / calibration.FOLDER)


class _Trial:
    """One model, with the images of the two recordings."""

    def __init__(self, model: saved.Model, config: Config, fit: Path, check: Path) -> None:
        self.model, self.view, self._config = model, model.view(config.inference), config
        self._fit, self._check = fit, check
        self.exact = model.engine(self.view, "openvino")
        self.exact_probs = self.probs(self.exact)

    def _images(self, path: Path, view: spans.View) -> list[tuple[spans.Piece, torch.Tensor]]:
        front_end, pieces = FrontEnd(view.features), spans.pieces(path, view.margin)
        return [(piece, front_end(torch.from_numpy(view.waves(piece)))) for piece in pieces]

    def probs(self, engine: backends.Engine) -> np.ndarray:
        images, classes = self._images(self._check, self.view), len(self.model.run.classes)
        rows = [self.view.rows(engine(each), piece, self._config) for piece, each in images]
        return np.concatenate(rows)[:, :classes]

    def quantise(self, float_share: float, folder: Path) -> Quantised | None:
        """Its int8 twin in `folder`, if that is faster."""
        # Clips, not minutes: ranges are averaged over the examples, and a minute's runs high.
        windows = self._images(self._fit, spans.View(self.view.features, None))
        images = [image[None].numpy() for _, batch in windows for image in batch]
        if not int8.quantise(self.model.converted(self.view), images, float_share, folder / GRAPH):
            return None
        made = Quantised(self.model, self.view, folder)
        return made if made.gain(self.exact) >= int8.LEAST_GAIN else None


def _keep(trials: list[_Trial], made: Sequence[Quantised | None], **measured: float) -> list[Path]:
    """An earlier export goes in any case: its loss was measured with the models beside it."""
    kept = []
    for trial, new in zip(trials, made, strict=True):
        target = Quantised.of(trial.model, trial.view).folder
        files.discard(target)
        if new:
            gain = new.gain(trial.exact)
            new.seal(gain=gain, processor=int8.processor(), **measured)
            with files.new_folder(target) as partial:
                shutil.copytree(new.folder, partial, dirs_exist_ok=True)
            log.info("%s is %.2fx as fast in int8.", trial.model.name, gain)
            kept.append(target)
    return kept
