"""The recipe's settings. docs/sound-events.md explains each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field

from kagglekit import parts, settings
from kagglekit.events.writing import Format
from kagglekit.files import PathLike
from kagglekit.settings import Fold, OneOrMore, Share

NAME = "sound-events"
Seconds = Annotated[float, Field(ge=0, le=600)]
Threshold = Annotated[float, Field(gt=0, lt=1)]


class Member(settings.Member):
    backbone: parts.Part
    width: int = Field(64, ge=2, le=4096)
    depth: int = Field(2, ge=1, le=16)
    context: int = Field(1, ge=1, le=101)
    components: int = Field(8, ge=1, le=1024)
    stride: int = Field(4, ge=1, le=16)

    @pydantic.model_validator(mode="after")
    def _check_member(self) -> Self:
        if self.context % 2 == 0:
            raise ValueError("context is an odd number of frames, such as 1, 5 or 9")
        if self.stride & (self.stride - 1):
            raise ValueError("stride is 1, 2, 4, 8 or 16")
        return self

    @property
    def cepstral(self) -> bool:
        """Whether it takes MFCCs, and answers for each frame on its own."""
        return self.backbone in ("mlp", "gmm")

    @property
    def step(self) -> int:
        """The input's frames for each of the output's."""
        return 1 if self.cepstral else self.stride


class Prediction(settings.Settings):
    """The settings that `predict` takes."""

    format: Format | None = None
    scene: Annotated[str | None, pydantic.BeforeValidator(str)] = None
    within: str = ""
    frame_rate: float | None = Field(None, gt=0)
    threshold_shift: float = Field(0.0, ge=-1, le=1)


class Config(settings.Config):
    members: Annotated[Sequence[Member], Field(min_length=1)]
    stages: Annotated[tuple[settings.Name, ...], OneOrMore, Field(min_length=1, max_length=1)]
    folds: int = Field(4, ge=2)

    # Features
    sample_rate: int = Field(ge=1)
    n_fft: int = Field(ge=16)
    win_length: int | None = Field(None, ge=1)
    hop_length: int = Field(ge=1)
    n_mels: int = Field(ge=1)
    f_min: float = Field(0.0, ge=0)
    f_max: float | None = Field(None, gt=0)
    frame_rate: float | None = Field(None, gt=0)

    # Models
    by_scene: bool = True
    clip_seconds: Seconds
    least_steps: int = Field(1, ge=1)
    pretrained: bool = True
    dropout: float = Field(0.0, ge=0, lt=1)
    loss: parts.Part = "bce"

    # From scores to events
    inner_folds: int = Field(ge=1)
    refit: bool = False
    segment_seconds: float = Field(1.0, gt=0, le=600)
    smoothing_seconds: Annotated[tuple[Seconds, ...], OneOrMore, Field(min_length=1)]
    threshold: Threshold | None = None
    threshold_shrink: Share = 0.5

    # Augmentation, of mel frames
    mix_chance: Share = 0.0
    gain_db: float = Field(0.0, ge=0, le=60)
    equaliser_db: float = Field(0.0, ge=0, le=60)
    mask_bins: Share = 0.0
    augmentation: parts.Part | None = None

    @pydantic.model_validator(mode="after")
    def _check_parts(self) -> Self:
        for key, value in (("loss", self.loss), ("augmentation", self.augmentation)):
            if value and (key, value) != ("loss", "bce") and not parts.is_path(value):
                raise ValueError(f"{key} must be a path such as my_parts:Name, not {value!r}")
        if not self.clip_seconds and not all(member.cepstral for member in self.members):
            raise ValueError("only mlp and gmm learn from single frames; start from preset small")
        if self.hop_length > self.n_fft:
            raise ValueError("hop_length is above n_fft, so some sound would never be heard")
        return self

    @property
    def rate(self) -> float:
        """Frames a second."""
        return self.frame_rate or self.sample_rate / self.hop_length

    def clip_frames(self, member: Member) -> int:
        frames = self.clip_seconds * self.rate
        return max(1, round(frames)) if member.cepstral else 64 * max(1, round(frames / 64))


def preset(
    name: str = "small",
    *,
    config: PathLike | None = None,
    fold: Fold | Sequence[Fold] | None = None,
    **changes: Any,
) -> Config:
    """The preset `name`, changed by the TOML file `config` and then by `changes`."""
    return settings.preset(Config, Path(__file__).with_name("presets"), name, config, changes, fold)
