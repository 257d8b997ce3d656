"""The recipe's settings. docs/infrasound.md explains each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from kagglekit import parts, settings
from kagglekit.clips import config as clips
from kagglekit.errors import unknown
from kagglekit.files import PathLike
from kagglekit.settings import Fold, OneOrMore

BACKBONES = ("compact", "cnn5", "cnn6", "cnn7", "linear")


class Member(clips.Member):
    n_fft: int = Field(512, ge=16, le=2**16)
    spectra: Literal["mean", "mean_and_peak"] = "mean"

    @pydantic.model_validator(mode="after")
    def _check_backbone(self) -> Self:
        if self.backbone not in BACKBONES and not parts.is_path(self.backbone):
            raise ValueError(str(unknown("backbone", self.backbone, BACKBONES)).removesuffix("."))
        return self


class Reading(settings.Settings):
    """How files are read. `predict` may change it."""

    channels: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)] = ("*",)
    array_rate: float = Field(0.0, ge=0)


class Prediction(clips.Prediction, Reading):
    pass


class Config(clips.Config, Reading):
    members: Annotated[Sequence[Member], Field(min_length=1)]
    l2: float = Field(0.0, ge=0)

    @pydantic.model_validator(mode="after")
    def _check_decay(self) -> Self:
        if self.l2 and self.weight_decay:
            raise ValueError("l2 and weight_decay do one job; set one of them to 0")
        return self

    @property
    def coupled_decay(self) -> float:
        return self.l2

    @property
    def fewest_samples(self) -> int:
        return max(member.n_fft for member in self.members)

    @property
    def clip_samples(self) -> int:
        return max(super().clip_samples, self.fewest_samples)

    @property
    def reading(self) -> tuple[object, ...]:
        own = self.fewest_samples, self.channels, self.array_rate
        return *super().reading, *own, self.sample_rate or self.clip_seconds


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
