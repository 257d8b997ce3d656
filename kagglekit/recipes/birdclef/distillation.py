"""Train one small model to give what an ensemble gives.

The teachers hear each augmented batch as the student does. Their answers on endless mixtures
teach it far more than their scores on the recordings alone would.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kagglekit import files, settings
from kagglekit.errors import InputError, some
from kagglekit.files import PathLike
from kagglekit.recipes.birdclef import data, recordings, saved, seen, starts, train
from kagglekit.recipes.birdclef.config import ROW_SAMPLES, Config, Member
from kagglekit.recipes.birdclef.examples import Examples, chosen_soundscapes
from kagglekit.recipes.birdclef.front_end import FrontEnd
from kagglekit.recipes.birdclef.model import Detector
from kagglekit.recipes.birdclef.objective import Objective
from kagglekit.recipes.birdclef.recordings import Recordings
from kagglekit.recipes.birdclef.rows import Rows
from kagglekit.recipes.birdclef.submission import row_count
from kagglekit.runs import Run
from kagglekit.settings import ALL, Fold
from kagglekit.training import device

STUDENT = "efficientnet_b0.ra_in1k"
# A teacher whose weights are no larger than this is as small as the usual student.
_SMALL_BYTES = 30e6


def distill(
    teachers: Sequence[Run],
    folder: Path,
    *,
    out: Path,
    config: PathLike | None = None,
    fold: Fold | Sequence[Fold] | None = None,
    **changes: Any,
) -> Run:
    """The student has the settings of the teachers' cheapest model, and a small backbone.

    It holds out the fold that they all held out, if there is one, and else trains on everything.
    """
    models = [model for run in teachers for model in saved.models(run)]
    like = min(models, key=lambda model: model.cost(model.view()))
    shared = len({(m.fold, str(m.run.record["data"])) for m in models}) == 1
    member = {"name": "student", "train_folds": [like.fold if shared else ALL]}
    if like.weights.stat().st_size > _SMALL_BYTES:
        member["backbone"] = STUDENT
    own = saved.run_config(like.run)
    usual = {
        "stages": "student",
        "members": [like.member.model_dump() | member],
        "epochs": 2 * own.epochs,
        "student_share": 1,
        "soundscape_noise": True,
        "pseudo_batch_size": max(1, own.batch_size // 4),
        "pseudo_mix_chance": 0,
        "loss": "ce",
        "dropout": 0,
        "drop_path": 0,
        "warm_start": True,
        "teacher_share": 0,
        "cache": device.current().type != "cpu",
    }
    layers = [like.run.settings | usual, *([settings.read_toml(Path(config))] if config else [])]
    student, loaded = settings.resolve(Config, [*layers, changes], fold), data.load(folder)
    teaching = Ensemble(models, chosen_soundscapes(loaded, student))
    return train.fit_taught(loaded, student, out, teaching, "student")


@dataclass(frozen=True)
class Ensemble:
    """Teachers, and the unlabelled soundscapes that they and the student hear."""

    models: list[saved.Model]
    paths: list[Path]

    @property
    def runs(self) -> list[Run]:
        return list(dict.fromkeys(model.run for model in self.models))

    def digest(self) -> str:
        teachers = [(model.record["sha256"], model.weight) for model in self.models]
        return files.digest(teachers, [each.digest for each in recordings.check(self.paths)])

    def _unaware(self, examples: Examples, fold: Fold) -> list[saved.Model]:
        held, listings = examples.validated_on(fold), {run: seen.listed(run) for run in self.runs}
        return [m for m in self.models if not seen.leaks(listings[m.run], m.fold, held)]

    def check(self, examples: Examples) -> None:
        for run in self.runs:
            if odd := sorted(set(run.classes) ^ set(examples.scored)):
                raise InputError(f"{run.path} and this data differ in the classes {some(odd)}.")
            if examples.config.epochs and not run.settings["epochs"]:
                raise InputError(f"{run.path} is untrained, and has nothing to teach.")
        for _, fold in examples.config.plan:
            if not self._unaware(examples, fold):
                raise InputError(
                    f"Every teacher was trained on recordings of fold {fold}, and would give them "
                    "away. Choose a fold that a teacher held out, or --fold all."
                )

    def rows(self, soundscapes: Recordings, fold: Fold, config: Config) -> Rows | None:
        counts = [row_count(length) for length in soundscapes.lengths]
        places = np.array([(file, row) for file, n in enumerate(counts) for row in range(n)])
        return Rows(soundscapes, places, np.zeros((len(places), 0))) if counts else None

    def twin(self, model: saved.Model, examples: Examples) -> saved.Model | None:
        return next(iter(starts.alike(self._unaware(examples, model.fold), model.member)), None)

    def objective(self, network: Detector, model: saved.Model, examples: Examples) -> Objective:
        teachers = [_Teacher(each, examples.scored) for each in self._unaware(examples, model.fold)]
        return Imitation(network, examples.config, model.member, teachers)


class _Teacher(nn.Module):
    """(batch, time) -> (batch, classes, rows) probabilities, for waves of any length."""

    def __init__(self, model: saved.Model, classes: list[str]) -> None:
        super().__init__()
        self.network, self.front_end = model.network(), FrontEnd(model.member.features)
        self.columns, self.weight = [model.run.classes.index(c) for c in classes], model.weight

    def forward(self, waves: Tensor, rows: int) -> Tensor:
        clip, samples = self.front_end.features.clip_samples, waves.shape[1]
        length = samples + -samples % clip
        clips = waves.repeat(1, -(-length // samples))[:, :length].reshape(-1, clip)
        with torch.autocast(waves.device.type, enabled=False):
            images = self.front_end(clips)
        cells = self.network(images)[:, self.columns].unflatten(0, (len(waves), -1))
        cells = cells.transpose(1, 2).flatten(2)
        heard = max(1, round(cells.shape[2] * samples / length))
        return F.adaptive_max_pool1d(cells[..., :heard], rows).sigmoid()


class Imitation(Objective):
    def __init__(
        self, model: Detector, config: Config, member: Member, teachers: list[_Teacher]
    ) -> None:
        super().__init__(model, config, member)
        # In a tuple they are no part of this module, and so of no checkpoint.
        self._teachers = tuple(each.to(device.current()).eval() for each in teachers)

    def forward(self, **batch: Tensor) -> Tensor:
        waves = torch.cat([waves for waves, _, _ in self.groups(**batch)])
        rows = round(waves.shape[1] / ROW_SAMPLES)
        with torch.no_grad():
            total = torch.stack([each.weight * each(waves, rows) for each in self._teachers]).sum(0)
            targets = total / sum(each.weight for each in self._teachers)
        with torch.autocast(waves.device.type, enabled=False):
            images = self.front_end(waves)
        logits = F.adaptive_max_pool1d(self.model(images)[:, : targets.shape[1]], rows)
        with torch.autocast(waves.device.type, enabled=False):
            # The metric ranks small probabilities too, which cross-entropy would all but ignore.
            return F.mse_loss(logits, targets.logit(1e-6))
