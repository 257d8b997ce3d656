"""Training batches, each a pure function of the seed and its step."""

import math
from functools import lru_cache

import numpy as np

from kagglekit import decoded, folds
from kagglekit.recipes.birdclef.config import Member
from kagglekit.recipes.birdclef.examples import Examples
from kagglekit.recipes.birdclef.rows import Rows
from kagglekit.settings import Fold


class Batches:
    """Only crops are made here, in float16. All arithmetic on them is left to the device."""

    def __init__(
        self, examples: Examples, member: Member, fold: Fold, pseudo: Rows | None, seed: int
    ) -> None:
        self.config, self.pseudo, self.seed = examples.config, pseudo, seed
        self.clips, self.noise, self.targets = examples.clips, examples.noise, examples.targets
        self.samples, self.labelled = member.clip_samples, examples.labelled_rows(fold)
        self.training_rows = examples.trained_on(fold)
        self._labels = examples.table["primary_label"].iloc[self.training_rows].to_numpy()
        self.omitted_count = len(self.training_rows) - len(np.unique(self._sample_clips(seed)))
        self.get_epoch_rows = lru_cache(maxsize=4)(self._sample_epoch_rows)
        self.steps_per_epoch = math.ceil(len(self.get_epoch_rows(0)) / self.config.batch_size)

    def _sample_clips(self, seed: int) -> np.ndarray:
        cap, floor = self.config.cap, self.config.floor
        indices = folds.cap_and_floor(self._labels, cap=cap, floor=floor, seed=seed)
        return np.asarray(self.training_rows[indices])

    def _sample_epoch_rows(self, epoch: int) -> np.ndarray:
        """Return the epoch's shuffled clips. If `cap` omits any, each epoch has a new sample."""
        rows = self._sample_clips(self.seed + epoch if self.omitted_count else self.seed)
        return rows[np.random.default_rng([self.seed, epoch, 0]).permutation(len(rows))]

    def __call__(self, step: int) -> dict[str, np.ndarray]:
        config, rng = self.config, np.random.default_rng([self.seed, step, 1])
        size, (epoch, place) = config.batch_size, divmod(step, self.steps_per_epoch)
        # An epoch's last batch is filled from its first, so that every batch has one shape.
        rows = self.get_epoch_rows(epoch).take(range(place * size, (place + 1) * size), mode="wrap")
        waves, targets = self._blank(size)
        noise, noise_targets = self._blank(size)
        # Chances are drawn here, so that no background is read only to be left out.
        for at, (row, chances) in enumerate(zip(rows, rng.random((size, 3)), strict=True)):
            if self.labelled and chances[0] < config.soundscape_share:
                _put(waves[at], targets[at], self.labelled.draw(self.samples, rng))
            else:
                waves[at] = self.clips.random_crop(row, self.samples, rng)
                targets[at] = self.targets[row]
            if self.pseudo and chances[1] < config.pseudo_mix_chance:
                _put(noise[at], noise_targets[at], self.pseudo.draw(self.samples, rng))
            elif len(self.noise) and chances[2] < config.noise_chance:
                index = int(rng.integers(len(self.noise)))
                noise[at] = self.noise.random_crop(index, self.samples, rng)
        batch = {"waves": waves, "targets": targets, "noise": noise, "noise_targets": noise_targets}
        if self.pseudo and config.pseudo_batch_size:
            batch["pseudo_waves"], batch["pseudo_targets"] = own = self._blank(
                config.pseudo_batch_size
            )
            for wave, labels in zip(*own, strict=True):
                _put(wave, labels, self.pseudo.draw(self.samples, rng))
        return batch

    def _blank(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        waves = np.zeros((count, self.samples), decoded.DTYPE)
        return waves, np.zeros((count, self.targets.shape[1]), np.float32)


def _put(wave: np.ndarray, targets: np.ndarray, drawn: tuple[np.ndarray, np.ndarray]) -> None:
    """Soundscapes have labels for the scored classes alone, which come first."""
    wave[:], targets[: len(drawn[1])] = drawn
