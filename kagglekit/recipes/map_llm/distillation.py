"""Train one model on an ensemble's soft labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kagglekit import runs, settings
from kagglekit.files import PathLike
from kagglekit.recipes.map_llm import data, out_of_fold, train
from kagglekit.recipes.map_llm.config import Config, preset
from kagglekit.settings import ALL, Fold

# A published teacher's student is trained as `best` would be.
_FROM_BEST = {"method", "quantize", "batch_size", "accumulation", "warmup", "lora_dropout"}


def distill(
    teachers: Sequence[runs.Run],
    folder: Path,
    *,
    out: Path,
    config: PathLike | None = None,
    fold: Fold | Sequence[Fold] | None = None,
    **changes: Any,
) -> runs.Run:
    """The student is like the teachers' smallest language model, but for `config` and `changes`.

    It holds out the fold that they all held out, if there is one, and else trains on every row.
    """
    models = out_of_fold.ensemble(teachers)
    like = min(models, key=lambda model: (not model.member.is_llm, model.record["size"]))
    shared = len({(model.fold, model.run.record["data"]) for model in models}) == 1
    member = {"name": "student", "train_folds": [like.fold if shared else ALL]}
    own = like.run.settings | {"stages": "student", "members": [like.member.model_dump() | member]}
    if like.config.method == "sft":
        own |= preset("best").model_dump(include=_FROM_BEST)
    layers = [own, *([settings.read_toml(Path(config))] if config else []), changes]
    student = settings.resolve(Config, layers, fold)
    return train.fit(data.load(folder), student, out=out, teachers=teachers)
