"""The recipe's settings. docs/ship-noise.md explains each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from kagglekit import settings
from kagglekit.clips import config as clips
from kagglekit.files import PathLike
from kagglekit.settings import Fold

SIMCLR = "simclr"
# Pre-training shares these with the later stages, and takes the others from simclr_*.
_SHARED = {
    *("members", "folds", "seed", "split", "sample_rate", "clip_seconds", "pretrained"),
    *("precision", "warmup", "temperature", "views"),
}


class Member(clips.Member):
    transform: Literal["cqt", "mel"] = "cqt"
    hop_length: int = Field(ge=1)
    n_bins: int = Field(ge=8, le=1024)
    f_min: float = Field(ge=0)
    bins_per_octave: int = Field(12, ge=1)
    n_fft: int = Field(2048, ge=16)


class Config(clips.Config):
    members: Annotated[Sequence[Member], Field(min_length=1)]
    sample_rate: int = Field(ge=100, le=400_000)

    # The stage without labels
    simclr_epochs: int = Field(100, ge=1)
    simclr_epoch_steps: int = Field(1_000_000, ge=1)
    simclr_batch_size: int = Field(256, ge=2)
    simclr_learning_rate: float = Field(1e-3, gt=0)
    simclr_shift: float = Field(0.0, ge=0)
    simclr_truncate: float = Field(0.5, ge=0, lt=1)
    simclr_snr_db: tuple[clips.Decibels, clips.Decibels] = (0.0, 30.0)
    temperature: float = Field(0.2, gt=0)
    views: Literal["clip", "recording"] = "clip"

    # The stages with labels
    head_width: int = Field(0, ge=0)
    frozen_layers: int = Field(0, ge=0, le=4)
    distillation: Literal["none", "progressive", "fixed", "same_class"] = "none"
    distillation_weight: float = Field(0.8, ge=0)
    distillation_temperature: float = Field(4.0, gt=0)

    @pydantic.model_validator(mode="after")
    def _check_stages(self) -> Self:
        if SIMCLR in (self.stages[-1], *self.stages[1:]):
            raise ValueError(f"{SIMCLR} must be the first of the stages, and not the only one")
        return self

    @property
    def pretraining(self) -> Self | None:
        return self.as_simclr() if self.stages[0] == SIMCLR else None

    @property
    def views_by_recording(self) -> bool:
        return self.views == "recording"

    def as_simclr(self) -> Self:
        """The stage without labels, as the one training loop takes it."""
        shared = self.model_dump(include=_SHARED & self.model_fields_set)
        own = {
            "stages": ["encoder"],
            "epochs": self.simclr_epochs if self.epochs else 0,
            "epoch_steps": (1, self.simclr_epoch_steps),
            "batch_size": self.simclr_batch_size,
            "learning_rate": self.simclr_learning_rate,
            "weight_decay": 1e-4,
            "shift": self.simclr_shift,
            "flip_chance": 0.5,
            "truncate": self.simclr_truncate,
            "noise_chance": 1.0,
            "noise_snr_db": self.simclr_snr_db,
            "start_from": self.start_from,
        }
        return settings.check(type(self), shared | own)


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
