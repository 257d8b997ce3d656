"""One trained model in a run folder. docs/runs.md lists its files."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from kagglekit import files, processes, runs, settings, tables
from kagglekit.errors import InputError
from kagglekit.recipes.map_llm.config import Config, Member
from kagglekit.recipes.map_llm.data import Rows
from kagglekit.recipes.map_llm.key import Key, among_candidates, log_softmax

RECORD, OUT_OF_FOLD, FOLDS = "model.json", "oof.safetensors", "folds.csv"
CALIBRATION = "calibration.json"
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Model(runs.StoredModel):
    member: Member
    config: Config

    @cached_property
    def key(self) -> Key:
        return Key(self.run.classes, self.record["counts"])

    @property
    def explanation(self) -> str:
        return str(self.run.record["explanation"])

    @property
    def on_nf4(self) -> bool:
        """Whether it was validated on a base in NF4."""
        return bool((self.record["example"] or {}).get("arithmetic") == "4-bit")

    @property
    def kind(self) -> tuple[str, str, str]:
        """Equal for the folds of one member, in whichever run they were trained."""
        return self.member.name, self.member.backbone, self.config.method

    def log_probs(self, logits: np.ndarray, rows: Rows, known: Key) -> np.ndarray:
        """A head's or TF-IDF's logits correct the prior. SFT's stand alone, as published."""
        if self.member.is_llm and self.config.method == "sft":
            return log_softmax(logits)
        return among_candidates(logits, known.prior(rows))

    def read(self, name: str) -> Arrays:
        try:
            return dict(safetensors.numpy.load((self.folder / name).read_bytes()))
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{self.folder / name} is missing or damaged ({error}). Copy it again."
            ) from None

    @processes.once
    def write(self, name: str, arrays: Arrays) -> None:
        with files.replacing(self.folder / name) as partial:
            values = {label: np.ascontiguousarray(array) for label, array in arrays.items()}
            partial.write_bytes(safetensors.numpy.save(values))

    @processes.once
    def finish(self, known: Key, **record: Any) -> None:
        files.write_json(self.folder / RECORD, record | {"counts": known.counts})


def config_of(run: runs.Run) -> Config:
    return settings.check(Config, run.settings)


def models(run: runs.Run) -> list[Model]:
    config = config_of(run)
    return [Model(run, m, fold, config) for m in config.members for fold in m.train_folds]


def read_folds(run: runs.Run) -> pd.DataFrame:
    """Each training row's `id`, the `digest` of its text, its `label`, `group` and `fold`."""
    table = tables.read(run.path / FOLDS, ["id", "digest", "label", "group", "fold"])
    return table.astype({"fold": int}).reset_index(drop=True)
