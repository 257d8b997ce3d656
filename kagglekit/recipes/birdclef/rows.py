"""Rows of soundscapes with labels, true or a teacher's, and the clips that are drawn from them."""

import numpy as np

from kagglekit import pseudo
from kagglekit.recipes.birdclef.config import ROW_SAMPLES
from kagglekit.recipes.birdclef.recordings import Recordings
from kagglekit.recipes.birdclef.submission import row_count

_ROWS_A_FILE = 2**32


class Rows:
    """`places` holds each row's (soundscape, row in it), and `labels` its scored classes.

    With `by_confidence`, a soundscape is drawn more often the more it is thought to hold. With
    `centred`, a clip has one row in its middle and that row's labels, and else as many as fit.
    """

    def __init__(
        self,
        soundscapes: Recordings,
        places: np.ndarray,
        labels: np.ndarray,
        *,
        by_confidence: bool = False,
        centred: bool = False,
    ) -> None:
        keys = places[:, 0] * _ROWS_A_FILE + places[:, 1]
        order = np.argsort(keys)
        self._soundscapes, self._keys, self._labels = soundscapes, keys[order], labels[order]
        self._centred = centred
        weights = np.ones(len(keys))
        if by_confidence and labels.any():
            weights = pseudo.confidence(self._labels, self._keys // _ROWS_A_FILE)
        self._bounds = np.cumsum(weights, dtype=float)

    def draw(self, samples: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A clip, and the largest of its rows' labels."""
        chosen = np.searchsorted(self._bounds, rng.random() * self._bounds[-1], "right")
        index, first = divmod(int(self._keys[chosen]), _ROWS_A_FILE)
        count = 1 if self._centred else samples // ROW_SAMPLES
        if count > 1:
            latest = row_count(self._soundscapes.lengths[index]) - count
            first = max(0, min(first - int(rng.integers(count)), latest))
        start = first * ROW_SAMPLES - (samples - count * ROW_SAMPLES) // 2
        key = index * _ROWS_A_FILE + first
        inside = slice(*np.searchsorted(self._keys, [key, key + count]))
        wave = self._soundscapes.crop(index, start, samples)
        return wave, self._labels[inside].max(0, initial=0)
