"""From scores to events: a moving average and a threshold for each class, and their choice."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from kagglekit import events, postprocess
from kagglekit.recipes.sound_events.config import Config, Member

_THRESHOLDS = np.arange(1, 100) / 100
# A threshold is judged with its neighbours, so that a few recordings cannot pick a lucky one.
_NEIGHBOURS = np.hanning(13)[1:-1] / np.hanning(13).sum()
_ROUNDS = 3


class Decision(NamedTuple):
    smoothing_seconds: list[float]
    thresholds: list[float]

    def margins(self, scores: np.ndarray, rate: float) -> np.ndarray:
        """How far each of (frames, classes) is above its threshold, once smoothed."""
        result = np.empty_like(scores)
        for column, (seconds, threshold) in enumerate(zip(*self, strict=True)):
            result[:, column] = _smoothed(scores[:, column], seconds, rate) - threshold
        return result


def _smoothed(scores: np.ndarray, seconds: float, rate: float) -> np.ndarray:
    width = 2 * int(seconds * rate / 2) + 1
    return scores if width == 1 else postprocess.smooth(scores, [1 / width] * width, mean_weight=0)


def fixed(config: Config, classes: int) -> Decision:
    """Where there is nothing to choose by."""
    return Decision([config.smoothing_seconds[0]] * classes, [config.threshold or 0.5] * classes)


def _peaks(scores: np.ndarray, frames_a_segment: float) -> np.ndarray:
    """The highest score among the frames that touch each segment."""
    edges = np.arange(0, len(scores), frames_a_segment)
    starts = edges.astype(int)
    peaks = np.maximum.reduceat(scores, starts)
    shared = np.flatnonzero(edges[1:] > starts[1:])
    peaks[shared] = np.maximum(peaks[shared], scores[starts[1:][shared]])
    return peaks


def choose(
    scores: Sequence[np.ndarray],
    truth: Sequence[pd.DataFrame],
    classes: list[str],
    config: Config,
    member: Member,
) -> Decision:
    """The decision with the least error rate less F1, pooled over recordings' segments.

    Each of `scores` must come from a network that did not learn from that recording.
    """
    segment, widths = config.segment_seconds, config.smoothing_seconds
    rate, every = config.rate / member.step, pd.concat(truth)
    usual = (every["offset"] - every["onset"]).groupby(every["label"]).median()
    each = [[_peaks(_smoothed(x, w, rate), segment * rate) for x in scores] for w in widths]
    wanted = [
        events.to_frames(own, classes, frame_rate=1 / segment, frames=len(peaks))
        for own, peaks in zip(truth, each[0], strict=True)
    ]
    true, peaks = np.concatenate(wanted), np.stack([np.concatenate(own) for own in each])
    grid = np.array([config.threshold]) if config.threshold else _THRESHOLDS
    chosen = fixed(config, len(classes))
    called = peaks[0] > chosen.thresholds[0]
    for column in np.flatnonzero(true.any(0)).tolist() * _ROUNDS:
        called[:, column] = False
        costs = np.stack([_costs(true, called, column, own[:, column], grid) for own in peaks])
        costs = postprocess.smooth(costs.T, _NEIGHBOURS, mean_weight=0).T
        if not member.cepstral:
            # A CRNN has context of its own, and a wider average would only join its events.
            costs[np.array(widths) > max(min(widths), 2 * usual[classes[column]])] = np.inf
        # Among equals: the first smoothing listed, and the threshold nearest to a half.
        width, place = divmod(int((costs + 1e-7 * np.abs(grid - 0.5)).argmin()), len(grid))
        chosen.smoothing_seconds[column] = widths[width]
        chosen.thresholds[column] = float(grid[place])
        called[:, column] = peaks[width, :, column] > grid[place]
    # A network's threshold found on a few recordings is half luck, and its loss points to 0.5.
    shrink = 0 if config.threshold or member.backbone == "gmm" else config.threshold_shrink
    return chosen._replace(thresholds=[round(x + shrink * (0.5 - x), 6) for x in chosen.thresholds])


def _costs(
    true: np.ndarray, called: np.ndarray, column: int, peaks: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """Error rate less F1 at each threshold of `grid`, if `column` is added to `called`."""
    wanted, others, hits = true.sum(1), called.sum(1), (true & called).sum()
    levels = grid.searchsorted(peaks)

    def above(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(levels, weights, len(grid) + 1)[::-1].cumsum()[::-1][1:]

    # A segment's errors are the larger of its two counts, less its hits.
    hit = hits + above(true[:, column])
    errors = np.maximum(wanted, others).sum() + above(others >= wanted) - hit
    return errors / wanted.sum() - 2 * hit / (wanted.sum() + others.sum() + above(None))


def to_events(
    margins: Sequence[tuple[np.ndarray, float]],
    classes: list[str],
    seconds: float,
    shift: float = 0,
) -> pd.DataFrame:
    """The events where the mean of several models' (margins, frame rate) is above `shift`."""
    finest, rate = max(margins, key=lambda pair: pair[1])
    total = np.zeros(finest.shape, np.float32)
    for own, own_rate in margins:
        if (own_rate, len(own)) != (rate, len(total)):
            places = ((np.arange(len(total)) + 0.5) * own_rate / rate).astype(int)
            own = own[places.clip(max=len(own) - 1)]
        total += own
    found = events.from_frames(total > shift * len(margins), classes, frame_rate=rate)
    # The last frame reaches past the end. Times are as a file will hold them.
    found = found.assign(offset=found["offset"].clip(upper=seconds)).round(6)
    return found[found["offset"] > found["onset"]]
