"""What a recipe tells the shared code about itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kagglekit.clips.config import Config, Prediction

if TYPE_CHECKING:
    from torch import nn

    from kagglekit.clips.lesson import Lesson
    from kagglekit.clips.objective import Classifier

# From a confusion matrix and its classes to the recipe's scores.
Scorer = Callable[[np.ndarray, Sequence[str]], dict[str, float | None]]


class Piece(NamedTuple):
    """An unbroken stretch of the trace `trace`, as float32 `blocks` at the configured rate.

    It starts `start` seconds into its file, and at the Unix time `time` if that is known.
    """

    trace: str
    blocks: Iterable[np.ndarray]
    start: float = 0.0
    time: float | None = None


@dataclass(frozen=True)
class Kind:
    """`unit` is the word for a group. `backend` is what `auto` stands for."""

    name: str
    unit: str
    config: type[Config]
    prediction: type[Prediction]
    find: Callable[[Path], list[Path]]
    # (path, config) -> the file's pieces.
    read: Callable[[Path, Any], Iterable[Piece]]
    # (config, member) -> a module from (batch, samples) to (batch, channels, bins, frames).
    front_end: Callable[[Any, Any], nn.Module]
    # (config, member, the number of classes, whether to fetch pretrained weights)
    network: Callable[[Any, Any, int, bool], Classifier]
    # (network, front end, config, lesson) -> a module from a batch to its loss.
    objective: Callable[[Classifier, nn.Module, Any, Lesson], nn.Module]
    scores: Scorer
    backend: str = "auto"
    # (paths, config) -> the rate to work at, where the config leaves it to the data.
    sample_rate: Callable[[Sequence[Path], Any], float] = lambda paths, config: config.sample_rate
    # The names of the training files -> the packages that a bundle needs to read their like.
    requirements: Callable[[Sequence[str]], list[str]] = lambda names: []
