"""What one model learns from, and the batch for each of its steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from kagglekit.clips import scoring, split
from kagglekit.clips.examples import Examples
from kagglekit.pseudo import select_by_entropy
from kagglekit.settings import Fold
from kagglekit.training.loop import Batch, derive_seed


@lru_cache(maxsize=8)
def _order(seed: int, turn: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, turn]).permutation(count)


@dataclass(frozen=True)
class Lesson:
    """The clips `rows` with their `labels`, or with none to learn from two views of each.

    `continues` says that the network starts from an earlier run.
    """

    examples: Examples
    rows: np.ndarray
    labels: np.ndarray | None
    seed: int
    continues: bool

    @property
    def steps_per_epoch(self) -> int:
        return self.examples.config.steps_per_epoch(len(self.rows))

    @cached_property
    def _spans(self) -> np.ndarray:
        """For each of the sorted `rows`, where those of its recording start and end."""
        files = self.examples.clips["file"].to_numpy()[self.rows]
        return np.array([files.searchsorted(files, "left"), files.searchsorted(files, "right")])

    def batch(self, step: int) -> Batch:
        """Batches are always full: they run on from one shuffle of the clips into the next."""
        config, count = self.examples.config, len(self.rows)
        size, rng = config.batch_size, np.random.default_rng([self.seed, 1, step])
        if self.labels is None:
            # A clip must not be its own negative, so these batches stay within one shuffle.
            size = min(size, count)
            turn, number = divmod(step, count // size)
            places = _order(self.seed, turn, count)[number * size :][:size]
            others = rng.integers(*self._spans[:, places]) if config.views_by_recording else places
            places = np.concatenate([places, others])
        else:
            turns, within = np.divmod(step * size + np.arange(size), count)
            shuffles = [_order(self.seed, k, count)[within[turns == k]] for k in np.unique(turns)]
            places = np.concatenate(shuffles)
        shifts = rng.uniform(-1, 1, len(places))
        waves = self.examples.waves(self.rows[places], config.shift * shifts)
        if self.labels is None:
            return {"waves": waves}
        progress = np.float32((step // self.steps_per_epoch + 1) / config.epochs)
        labels = self.labels[places]
        return {"waves": waves, "labels": labels, "places": places, "progress": np.array(progress)}


def sides(examples: Examples, fold: Fold) -> tuple[np.ndarray, np.ndarray]:
    """The clips that the model of `fold` may learn from: those with a label, and the others."""
    config, allowed = examples.config, ~examples.held_out(fold)
    seed = derive_seed(config.seed, config.draw, fold)
    labelled = split.keep_labels(examples.clips[allowed & (examples.labels >= 0)], config, seed)
    return labelled, np.setdiff1d(np.flatnonzero(allowed), labelled)


def pseudo_labels(
    examples: Examples, rows: np.ndarray, probs: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Those of `rows` whose recordings the teachers' `probs` are surest of, and their labels.

    Each class keeps its own share, or the easy classes would crowd out the others.
    """
    _, owners = np.unique(examples.clips["file"].to_numpy()[rows], return_inverse=True)
    pooled = scoring.pool(np.mean(probs, axis=0), owners).clip(0, 1)
    labels, kept = pooled.argmax(1), np.zeros(len(pooled), bool)
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        share = max(examples.config.pseudo_keep, 1 / len(own))
        kept[own[select_by_entropy(pooled[own], share, class_percentile=0)[0]]] = True
    return rows[kept[owners]], labels[owners][kept[owners]]
