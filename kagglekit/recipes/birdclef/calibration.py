"""A few minutes of real sound that a run keeps, so that int8 can be calibrated without the data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kagglekit import audio, threads
from kagglekit.recipes.birdclef.config import ROW_SAMPLES, SAMPLE_RATE

FOLDER = "calibration"
# One is calibrated on, and the loss is measured on the other.
_NAMES = ("fit.ogg", "check.ogg")
_FEWEST, _PIECES, _PIECE_SAMPLES = 4, 36, 2 * ROW_SAMPLES


def paths(folder: Path) -> list[Path]:
    return [folder / name for name in _NAMES]


def write(folder: Path, recordings: Sequence[Path]) -> None:
    """Join a piece of each of some `recordings`, evenly spread."""
    seconds = _PIECE_SAMPLES / SAMPLE_RATE
    there = sum(max(1, int(audio.duration(path) / seconds)) for path in recordings[:_PIECES])
    count = min(_PIECES, max(_FEWEST, there))

    def piece(number: int) -> np.ndarray:
        path = recordings[number * len(recordings) // count]
        offset = max(0, audio.duration(path) - seconds) * number / count
        wave = audio.load(path, SAMPLE_RATE, offset=offset, duration=seconds)
        return np.resize(wave, _PIECE_SAMPLES)

    def half(first: int) -> None:
        wave = np.concatenate([piece(number) for number in range(first, count, len(_NAMES))])
        audio.write(paths(folder)[first], wave, SAMPLE_RATE)

    list(threads.map_ahead(half, range(len(_NAMES)), workers=threads.cores(), ahead=len(_NAMES)))
