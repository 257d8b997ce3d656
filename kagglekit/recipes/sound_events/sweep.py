"""Run a model along a recording, in windows that overlap by what it needs to see."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from kagglekit.inference import backends
from kagglekit.inference.backends import Engine
from kagglekit.recipes.sound_events.config import Config, Member
from kagglekit.recipes.sound_events.front_end import Blocks, with_margins

_BATCH_FRAMES = 8192


class Windows(NamedTuple):
    """Each gives the scores of `core` frames, from `margin` more on each side, one every `step`."""

    core: int
    margin: int
    step: int
    scores_margins: bool = True

    @classmethod
    def of(cls, config: Config, member: Member) -> "Windows":
        if member.cepstral:
            return cls(512, member.context // 2 if member.backbone == "mlp" else 0, 1, False)
        margin = max(config.clip_frames(member) // 8 // 16, 1) * 16
        return cls(config.clip_frames(member) - 2 * margin, margin, member.stride)

    @property
    def frames(self) -> int:
        return self.core + 2 * self.margin

    def scores(self, engine: Engine, rows: Blocks, device: torch.device) -> Iterator[np.ndarray]:
        """Blocks of (frames / step, classes), for blocks of a front end's rows."""
        together = max(1, _BATCH_FRAMES // self.frames)
        spare = self.margin if self.scores_margins else 0
        for run in with_margins(rows, together * self.core, self.margin):
            frames = len(run) - 2 * self.margin
            # Only the end of a recording can overrun its windows, and it needs no context after it.
            count = max(1, -(-(frames - spare) // self.core))
            whole = np.pad(run, [(0, max(0, count * self.core - frames)), (0, 0), (0, 0)], "edge")
            windows = torch.from_numpy(whole).to(device).unfold(0, self.frames, self.core)
            scores = engine(windows).transpose(0, 2, 1)[:, spare // self.step :]
            cores, rest = np.split(scores, [self.core // self.step], 1)
            yield np.concatenate([*cores, rest[-1]])[: -(-frames // self.step)]

    def along(self, engine: Engine, rows: np.ndarray) -> np.ndarray:
        """The scores of one recording's stored `rows`, from an engine of torch."""
        blocks = (rows[at : at + _BATCH_FRAMES] for at in range(0, len(rows), _BATCH_FRAMES))
        return np.concatenate(list(self.scores(engine, blocks, backends.device("torch"))))
