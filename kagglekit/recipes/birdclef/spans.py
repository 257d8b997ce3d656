"""Cut recordings into what a network takes at once, and read 5 s rows off its output."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kagglekit import audio, postprocess
from kagglekit.recipes.birdclef.config import (
    ROW_SAMPLES,
    SAMPLE_RATE,
    SLACK_SAMPLES,
    Features,
    Prediction,
)
from kagglekit.recipes.birdclef.submission import row_count

ROWS_AT_ONCE = 12


class Piece(NamedTuple):
    """Consecutive rows of a recording, with `margin` samples (silent past its ends) each side."""

    wave: np.ndarray
    rows: int
    margin: int
    first: bool
    last: bool


def pieces(path: Path, margin: int, at_least: int = 1) -> Iterator[Piece]:
    """Decode `path` once, a minute at a time. Silence makes it up to `at_least` rows."""
    blocks = audio.stream(path, sample_rate=SAMPLE_RATE)
    held, done, last = np.zeros(margin, np.float32), 0, False
    while not last:
        more, size = [held], len(held)
        while size <= ROWS_AT_ONCE * ROW_SAMPLES + 2 * margin + SLACK_SAMPLES:
            if (block := next(blocks, None)) is None:
                break
            more.append(block)
            size += len(block)
        held = np.concatenate(more)
        left = max(row_count(size - margin), at_least - done)
        rows, last = min(left, ROWS_AT_ONCE), left <= ROWS_AT_ONCE
        yield Piece(_take(held, 0, rows * ROW_SAMPLES + 2 * margin), rows, margin, not done, last)
        held, done = held[rows * ROW_SAMPLES :], done + rows


def _take(wave: np.ndarray, start: int, samples: int) -> np.ndarray:
    part = wave[start : start + samples]
    return part if len(part) == samples else np.pad(part, (0, samples - len(part)))


class View(NamedTuple):
    """How a model takes a piece: in one pass at `stride` frames a cell, or (None) in windows."""

    features: Features
    stride: int | None

    @property
    def mode(self) -> str:
        return "one_pass" if self.stride else "windows"

    @property
    def margin(self) -> int:
        """The context that a clip has on each side of its row."""
        return (self.features.clip_samples - ROW_SAMPLES) // 2

    @property
    def usual_samples(self) -> int:
        """The length of each wave of a one-minute file, which is what competitions ask for."""
        return self._span(Piece(np.empty(0), ROWS_AT_ONCE, self.margin, first=True, last=True))[1]

    def _span(self, piece: Piece) -> tuple[int, int]:
        """How many samples of a wave lie before its first row, and how many it has in all."""
        clip = self.features.clip_samples
        if self.stride is None or piece.rows == 1:
            return self.margin, clip
        # Seams get a clip's context. A file's ends get just enough silence to keep its first and
        # last moments out of the outermost cells, whose logits run high.
        cell = self.stride * self.features.hop_length
        edge = min(self.margin, 3 * cell // 4)
        before, after = (edge if end else self.margin for end in (piece.first, piece.last))
        samples = before + piece.rows * ROW_SAMPLES + after
        # A clip and a whole number of cells: each layer then pads as it did in training.
        return before, samples + (clip - samples) % cell

    def waves(self, piece: Piece) -> np.ndarray:
        """(batch, time): a window centred on each row, or all rows as one wave."""
        before, samples = self._span(piece)
        starts = (row * ROW_SAMPLES for row in range(1 if self.stride else piece.rows))
        return np.stack([_take(piece.wave, piece.margin - before + at, samples) for at in starts])

    def rows(self, logits: np.ndarray, piece: Piece, options: Prediction) -> np.ndarray:
        """(rows, classes) probabilities from the (batch, classes, cells) logits of `waves`.

        A row takes its largest cell, blended with the largest a little earlier and later.
        """
        cells = np.exp(-np.logaddexp(0, -logits.transpose(0, 2, 1)))
        if self.stride:
            width, per_wave = float(self.stride * self.features.hop_length), piece.rows
        else:
            width, per_wave = self.features.clip_samples / cells.shape[1], 1
            if options.inference == "averaged":
                hop = min(ROW_SAMPLES / width, cells.shape[1])
                cells, per_wave = postprocess.average_frames(cells, hop)[None], piece.rows
        centres = (np.arange(cells.shape[1]) + 0.5) * width - self._span(piece)[0]
        probs = np.zeros((len(cells), per_wave, cells.shape[2]), np.float32)
        for row in range(per_wave):
            for weight, selection in select_row_cells(centres, row, options.shift_seconds):
                probs[:, row] += weight * cells[:, selection].max(1)
        return probs.reshape(piece.rows, -1)


def select_row_cells(
    centres: np.ndarray, row: int, shift_seconds: float
) -> Iterator[tuple[float, slice]]:
    """Yield the weight and the output cells of `row`, then of the row shifted each way (TTA).

    `centres` holds each cell's position, in samples from the start of row 0.
    """
    shift = shift_seconds * SAMPLE_RATE
    for direction, weight in ((0, 0.5), (-1, 0.25), (1, 0.25)):
        distance = np.abs(centres - (row + 0.5) * ROW_SAMPLES - direction * shift)
        indices = np.flatnonzero(distance <= max(ROW_SAMPLES / 2, distance.min()))
        yield weight, slice(int(indices[0]), int(indices[-1]) + 1)
