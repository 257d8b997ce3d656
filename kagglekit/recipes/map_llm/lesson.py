"""What one model is trained on."""

from dataclasses import dataclass

import numpy as np

from kagglekit.recipes.map_llm.config import Config
from kagglekit.recipes.map_llm.data import Rows
from kagglekit.recipes.map_llm.examples import Examples
from kagglekit.recipes.map_llm.key import Key
from kagglekit.settings import Fold


@dataclass(frozen=True)
class Lesson:
    """`targets` are (rows, classes) probabilities. `key` knows these rows and no others."""

    config: Config
    explanation: str
    key: Key
    rows: Rows
    targets: np.ndarray

    @classmethod
    def of(cls, examples: Examples, fold: Fold, soft: np.ndarray | None = None) -> "Lesson":
        """`soft` is a teacher's probabilities for the fold's training rows."""
        config, places = examples.config, examples.training(fold)
        rows, labels = examples.repaired(places), examples.targets[places]
        targets = (labels[:, None] == np.arange(len(examples.classes))).astype(np.float32)
        if soft is not None:
            share = np.where(labels < 0, 1, config.soft_weight).astype(np.float32)[:, None]
            targets = share * soft + (1 - share) * targets
        key = Key.learn(rows, labels, examples.classes)
        return cls(config, examples.explanation, key, rows, targets)

    @property
    def values(self) -> list[tuple[str, ...]]:
        return self.key.values(self.rows, self.config)
