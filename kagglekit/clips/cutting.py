"""Cut signals into clips. Training and prediction cut alike."""

from collections.abc import Iterable, Iterator

import numpy as np

# What is left after the last whole clip gets one more, if it is this share of a clip.
_REMAINDER = 0.25
# A clip 60 dB below the loudest of its trace is padding or a dropout, not what the label names.
_SILENT = 1e-3


def cut(blocks: Iterable[np.ndarray], samples: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each clip and its start. The last ends with the signal, and may overlap the one before."""
    held, offset, done = np.empty(0, np.float32), 0, 0
    for block in blocks:
        held = np.concatenate([held, block]) if len(held) else block
        while done + samples <= offset + len(held):
            yield done, held[done - offset : done - offset + samples]
            done += samples
        first = max(0, done - samples)
        held, offset = held[first - offset :], first
    end = offset + len(held)
    if end > 0 and (not done or end - done >= _REMAINDER * samples):
        yield max(0, end - samples), filled(held[-samples:], samples)


def filled(wave: np.ndarray, samples: int) -> np.ndarray:
    """A short wave goes on as its mirror image, which keeps its spectrum and makes no step."""
    return wave if len(wave) == samples else np.pad(wave, (0, samples - len(wave)), "symmetric")


def level(clip: np.ndarray) -> float:
    return float(clip.max() - clip.min())


def audible(levels: np.ndarray, traces: np.ndarray, files: np.ndarray) -> np.ndarray:
    """Which clips count, given each one's level and the numbers of its trace and its file.

    In a file with nothing but silence, all do.
    """
    loudest = np.zeros(traces.max() + 1)
    np.maximum.at(loudest, traces, levels)
    heard = levels > _SILENT * loudest[traces]
    return np.asarray(heard | (np.bincount(files, heard) == 0)[files])
