"""The settings that every recipe for clips has. docs/clips.md explains each."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field

from kagglekit import limits, parts, settings
from kagglekit.settings import Share

Decibels = Annotated[float, Field(ge=-100, le=200)]


class Member(settings.Member):
    backbone: parts.Part

    @property
    def features(self) -> str:
        """What decides its input. Members that agree on it share one computation."""
        return self.model_dump_json(exclude={"name", "backbone", "train_folds"})


class Prediction(settings.Settings):
    """The settings that `predict` takes."""

    per: Literal["file", "trace", "window"] = "file"
    within: str = ""


class Config(settings.Config):
    members: Annotated[Sequence[Member], Field(min_length=1)]

    # Data
    sample_rate: float = Field(ge=0)
    clip_seconds: float = Field(gt=0, le=3600)
    split: Literal["groups", "given", "clips"] = "groups"
    label_fraction: float = Field(1.0, gt=0, le=1)
    draw: int = Field(0, ge=0)
    epoch_steps: tuple[pydantic.PositiveInt, pydantic.PositiveInt] = (1, 1_000_000)
    test_snr_db: Annotated[tuple[Decibels, ...], settings.OneOrMore] = ()

    # Model and loss. The folder is left out of the run's record, where its weights' digests stand.
    start_from: settings.Place | None = Field(None, exclude=True)
    pretrained: bool = False
    dropout: Share = 0.0
    loss: parts.Part = "ce"
    label_smoothing: Share = 0.0
    balance: Share = 0.0
    pseudo_keep: float = Field(0.5, gt=0, le=1)

    # Augmentation
    shift: float = Field(0.0, ge=0)
    roll: bool = False
    flip_chance: Share = 0.0
    truncate: float = Field(0.0, ge=0, lt=1)
    mix_chance: Share = 0.0
    noise_chance: Share = 0.0
    noise_snr_db: tuple[Decibels, Decibels] = (5.0, 30.0)
    mask_bins: Share = 0.0
    mask_frames: Share = 0.0
    augmentation: parts.Part | None = None

    @pydantic.model_validator(mode="after")
    def _check_clips(self) -> Self:
        if self.epoch_steps[0] > self.epoch_steps[1]:
            raise ValueError("epoch_steps is [the fewest, the most]")
        if self.clip_samples > limits.CLIP_SAMPLES:
            raise ValueError(f"a clip has over {limits.CLIP_SAMPLES:,} samples; lower clip_seconds")
        if self.loss != "ce" and not parts.is_path(self.loss):
            raise ValueError(f"loss is {self.loss!r}; use ce or a path such as my_parts:Loss")
        if self.augmentation is not None and not parts.is_path(self.augmentation):
            raise ValueError("augmentation must be a path such as my_parts:Augment")
        return self

    @property
    def clip_samples(self) -> int:
        return max(1, round(self.clip_seconds * self.sample_rate))

    @property
    def fewest_samples(self) -> int:
        """The shortest clip that the front ends take."""
        return 1

    @property
    def reading(self) -> tuple[object, ...]:
        """What decides the clips that a file is cut into."""
        return self.sample_rate, self.clip_samples

    @property
    def pretraining(self) -> Self | None:
        """If the first stage uses no labels: all that decides it, and nothing else."""
        return None

    @property
    def views_by_recording(self) -> bool:
        """Without labels: whether a clip's second view may be any clip of its recording."""
        return False

    def steps_per_epoch(self, clips: int) -> int:
        return min(max(-(-clips // self.batch_size), self.epoch_steps[0]), self.epoch_steps[1])
