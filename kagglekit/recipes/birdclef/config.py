"""The recipe's settings. docs/birdclef.md explains each."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, PositiveFloat

from kagglekit import parts, pseudo, settings
from kagglekit.files import PathLike
from kagglekit.settings import Fold, OneOrMore, Share

SAMPLE_RATE = 32000
ROW_SECONDS = 5
ROW_SAMPLES = ROW_SECONDS * SAMPLE_RATE
# Encoders pad a file by a few hundredths of a second. That is no row.
SLACK_SAMPLES = SAMPLE_RATE // 10


class Features(settings.Settings):
    """What decides a model's input. Members that agree on it share one computation."""

    clip_seconds: float = Field(10.0, ge=ROW_SECONDS, le=60)
    channels: Literal["deltas", "contrast"] = "deltas"
    n_fft: int = Field(ge=16, le=SAMPLE_RATE)
    hop_length: int = Field(ge=16, le=SAMPLE_RATE // 4)
    n_mels: int = Field(ge=8, le=1024)
    f_min: float = Field(ge=0)
    f_max: float = Field(le=SAMPLE_RATE / 2)

    @property
    def clip_samples(self) -> int:
        return round(self.clip_seconds * SAMPLE_RATE)

    @property
    def clip_frames(self) -> int:
        return 1 + self.clip_samples // self.hop_length


class Member(settings.Member, Features):
    backbone: parts.Part

    @property
    def features(self) -> Features:
        return Features(**self.model_dump(include=set(Features.model_fields)))


class Prediction(settings.Settings):
    """The settings that `predict` may change without training again."""

    inference: Literal["auto", "windows", "averaged"] = "auto"
    shift_seconds: float = Field(1.0, ge=0, le=ROW_SECONDS / 2)
    blend: Literal["mean", "logit"] = "mean"
    smoothing: Annotated[tuple[Share, ...], OneOrMore] = (0.1, 0.2, 0.4, 0.2, 0.1)
    mean_weight: Share = 0.2
    file_power: float = Field(0.0, ge=0)

    @pydantic.model_validator(mode="after")
    def _check_smoothing(self) -> "Prediction":
        if len(self.smoothing) % 2 == 0 or not sum(self.smoothing):
            raise ValueError("smoothing needs an odd number of weights, not all zero")
        return self

    @property
    def kernel(self) -> list[float]:
        """The smoothing weights, scaled to sum to 1."""
        return [weight / sum(self.smoothing) for weight in self.smoothing]


class Config(settings.Config, Prediction):
    members: Annotated[Sequence[Member], Field(min_length=1)]

    # Data. Folders are left out of the run's record, where a digest of their files stands.
    extra_data: Annotated[tuple[Path, ...], OneOrMore] = Field((), exclude=True)
    noise_data: Path | None = Field(None, exclude=True)
    start_from: settings.Place | None = Field(None, exclude=True)
    cache: bool = Field(True, exclude=True)
    extra_below: int = Field(10, ge=1)
    cap: int = Field(500, ge=1)
    floor: int = Field(10, ge=0)
    max_soundscapes: int = Field(100_000, ge=1)
    group_by: Literal["author", "none"] = "author"
    speech_collections: Annotated[tuple[str, ...], OneOrMore] = ()
    speech_authors: Annotated[tuple[str, ...], OneOrMore] = ()
    secondary_weight: Share = 1.0
    soundscape_share: Share = 0.1

    # Model and loss
    pretrained: bool = True
    frozen_stride: int = Field(0, ge=0)
    head_width: int = Field(0, ge=0)
    dropout: Share = 0.5
    drop_path: Share = 0.2
    loss: parts.Part = "ce"
    label_smoothing: Share = 0.1

    # Augmentation
    mix_chance: Share = 0.5
    soundscape_noise: bool = True
    noise_chance: Share = 0.5
    noise_snr_db: tuple[float, float] = (3.0, 30.0)
    gain_db: tuple[float, float] = (-6.0, 6.0)
    mask_mels: Share = 0.1
    mask_frames: Share = 0.1
    augmentation: parts.Part | None = None

    # Pseudo-labels and the ensemble
    student_share: float = Field(1.0, gt=0)
    pseudo_per_row: float = Field(0.0, ge=0)
    pseudo_balance: Share = 0.5
    pseudo_keep: float = Field(0.2, gt=0, le=1)
    pseudo_percentile: float = Field(92, ge=0, le=100)
    pseudo_powers: Annotated[tuple[PositiveFloat, ...], OneOrMore, Field(min_length=1)] = (1.0,)
    pseudo_sampling: Literal["uniform", "confidence"] = "uniform"
    pseudo_batch_size: int = Field(16, ge=0)
    pseudo_mix_chance: Share = 0.0
    pseudo_weight: float = Field(0.5, ge=0)
    warm_start: bool = False
    teacher_share: Share = 0.0
    fit_weights: bool = False

    @property
    def student_epochs(self) -> int:
        return math.ceil(self.epochs * self.student_share - 1e-9)

    @property
    def selection(self) -> dict[str, Any]:
        """The arguments with which `SoundscapeScores.select` chooses pseudo-labels."""
        if self.pseudo_per_row:
            options = {"per_row": self.pseudo_per_row, "balance": self.pseudo_balance}
            return {"method": pseudo.select_strongest, **options}
        return {"keep": self.pseudo_keep, "class_percentile": self.pseudo_percentile}

    @property
    def rounds(self) -> list[tuple[str, float]]:
        """Each student's stage, and the power that its teacher's probabilities are raised to."""
        powers = self.pseudo_powers
        return [(name, powers[min(n, len(powers) - 1)]) for n, name in enumerate(self.stages[1:])]

    @pydantic.model_validator(mode="after")
    def _check_together(self) -> "Config":
        if self.floor > self.cap:
            raise ValueError(f"floor ({self.floor}) is above cap ({self.cap})")
        if self.loss not in ("ce", "bce") and not parts.is_path(self.loss):
            raise ValueError(f"loss is {self.loss!r}; use ce, bce or a path such as my_parts:Loss")
        if self.augmentation is not None and not parts.is_path(self.augmentation):
            raise ValueError("augmentation must be a path such as my_parts:Augment")
        return self


def preset(
    name: str = "small",
    /,
    *,
    config: PathLike | None = None,
    fold: Fold | Sequence[Fold] | None = None,
    **changes: Any,
) -> Config:
    """The preset `name`, changed by the TOML file `config` and then by `changes`."""
    return settings.preset(Config, Path(__file__).with_name("presets"), name, config, changes, fold)
