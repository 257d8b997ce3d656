"""From a recording of any length to rows of features, a stretch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from kagglekit import audio, features
from kagglekit.errors import InputError
from kagglekit.recipes.sound_events.config import Config, Member

N_MFCC, _DELTA_REACH = 20, 4
_BLOCK = 2048
# A stretch's background is this quantile of each band, and stretches are about this long.
_QUIET, _STRETCH_SECONDS = 0.3, 240
Blocks = Iterable[np.ndarray]


def with_margins(
    blocks: Blocks, size: int, margin: int, mode: str = "edge"
) -> Iterator[np.ndarray]:
    """The rows of `blocks` in runs of `size`, or fewer at the end, with `margin` more each side."""
    held: list[np.ndarray] = []
    count, first = 0, margin
    for block in chain(blocks, [None]):
        if block is not None:
            held.append(block)
            count += len(block)
        if count and (block is None or count >= size + 2 * margin):
            rows, last = np.concatenate(held), margin if block is None else 0
            if first or last:
                rows = np.pad(rows, [(first, last)] + [(0, 0)] * (rows.ndim - 1), mode)  # type: ignore[call-overload]
            while len(rows) >= (2 * margin + 1 if block is None else size + 2 * margin):
                yield rows[: size + 2 * margin]
                rows = rows[size:]
            held, count, first = [rows], len(rows), 0


def is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def open_array(path: Path) -> np.ndarray:
    try:
        array = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} ({str(error)[:80]}). Save it again.") from None
    if getattr(array, "ndim", 0) != 2 or array.dtype.kind != "f" or not array.size:
        raise InputError(f"{path} must hold one array of floats: (frames, bands) of mel decibels.")
    return np.asarray(array)


@dataclass(frozen=True)
class FrontEnd:
    """Its rows are the paper's 59 MFCC features, or mel decibels and their height above the
    recording's background. Models with equal front ends share the work."""

    mel: tuple[tuple[str, float | None], ...]
    rate: float
    cepstral: bool

    @classmethod
    def of(cls, config: Config, member: Member) -> "FrontEnd":
        keys = "sample_rate", "n_fft", "win_length", "hop_length", "n_mels", "f_min", "f_max"
        return cls(tuple((key, getattr(config, key)) for key in keys), config.rate, member.cepstral)

    def setting(self, key: str) -> int:
        return int(dict(self.mel)[key] or 0)

    @property
    def shape(self) -> tuple[int, int]:
        """The channels and bins that a row holds."""
        return (1, 3 * N_MFCC - 1) if self.cepstral else (2, self.setting("n_mels"))

    @cached_property
    def _log_mel(self) -> features.LogMel:
        return features.LogMel(top_db=None, center=False, **dict(self.mel))

    def check(self, path: Path) -> float:
        """The seconds that `path` lasts, if its header shows no fault."""
        if not is_array(path):
            return audio.duration(path)
        shape, bands = open_array(path).shape, self.setting("n_mels")
        if shape[1] != bands:
            raise InputError(f"{path} has shape {shape}. It must be (frames, {bands}).")
        return shape[0] / self.rate

    def decibels(self, path: Path) -> Iterator[np.ndarray]:
        """Blocks of (frames, bands)."""
        if not is_array(path):
            yield from self.of_wave(audio.stream(path, sample_rate=self.setting("sample_rate")))
            return
        for start in range(0, len(open_array(path)), 16 * _BLOCK):
            # Mapped anew each time, so that what has been read does not stay in memory.
            block = open_array(path)[start : start + 16 * _BLOCK].astype(np.float32, order="C")
            if not np.isfinite(block).all():
                raise InputError(f"{path} holds NaN or infinity. Add 1e-10 before the logarithm.")
            yield block

    def of_wave(self, blocks: Blocks) -> Iterator[np.ndarray]:
        """The frames of `LogMel` for the whole wave."""
        n_fft, hop = self.setting("n_fft"), self.setting("hop_length")
        # An even window has one more sample before its centre than after it.
        ended = chain(blocks, [np.zeros(spare := 1 - n_fft % 2, np.float32)])
        for run in with_margins(ended, _BLOCK * hop, n_fft // 2, "constant"):
            yield self._log_mel(torch.from_numpy(run[: len(run) - spare])).numpy().T

    def rows(self, decibels: Blocks) -> Iterator[np.ndarray]:
        """Blocks of (frames, channels, bins)."""
        if self.cepstral:
            cepstra = features.Cepstra(n_mels=self.setting("n_mels"), n_mfcc=N_MFCC, deltas=2)
            for run in with_margins(decibels, 4 * _BLOCK, _DELTA_REACH):
                values = cepstra(torch.from_numpy(run).T)[1:, _DELTA_REACH:-_DELTA_REACH]
                yield values.T.contiguous().numpy()[:, None]
            return
        size, last = max(1, round(_STRETCH_SECONDS * self.rate)), None
        for run in with_margins(decibels, size, 0):
            # A short end borrows from the stretch before it.
            around = run if last is None else np.concatenate([last[len(run) :], run])
            bands, place = around[::3].T.copy(), int(_QUIET * len(around) / 3)
            bands.partition(place)
            yield np.stack([run, run - bands[:, place]], 1)
            last = run


def as_images(rows: np.ndarray | torch.Tensor) -> torch.Tensor:
    """(batch, frames, channels, bins) as a network's (batch, channels, bins, frames)."""
    return torch.as_tensor(rows).permute(0, 2, 3, 1)
