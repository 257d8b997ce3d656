"""What a network is trained on: its batches, their augmentation and the loss."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kagglekit import augment, parts
from kagglekit.recipes.sound_events.config import Config, Member
from kagglekit.recipes.sound_events.frame_models import Network
from kagglekit.recipes.sound_events.front_end import as_images

_NEPERS = math.log(10) / 10
# One clip is mixed into another at up to this many decibels above or below it.
_MIX_DB = 4.0
_EQUALISER_BANDS = 5


@dataclass(frozen=True)
class Lesson:
    """The frames `first` to `last` of `rows`, and of the `columns` of `targets`."""

    rows: np.ndarray
    targets: np.ndarray
    columns: np.ndarray
    first: np.ndarray
    last: np.ndarray
    seed: int

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum(self.last - self.first)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def _places(self, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the lesson's own frames lie among all, and in which of its recordings."""
        owner = self._ends.searchsorted(counted, "right")
        return counted + (self.last - self._ends)[owner], owner

    def sample(self, most: int, column: int | None = None, active: bool = True) -> np.ndarray:
        """Up to `most` rows: any, or those where the class `column` is `active` or is not."""
        places = self._places(np.arange(len(self)))[0]
        if column is not None:
            places = places[self.targets[places, self.columns[column]] == active]
        rng = np.random.default_rng(self.seed)
        return self.rows[np.sort(rng.choice(places, min(most, len(places)), replace=False))]

    def batch(self, step: int, *, size: int, frames: int, reach: int) -> dict[str, np.ndarray]:
        """Clips around any frame. Where one passes its recording's end, the edge is repeated."""
        drawn = np.random.default_rng([self.seed, step]).integers(len(self), size=size)
        centres, owner = self._places(drawn)
        wanted = centres[:, None] + np.arange(-reach, frames + reach) - frames // 2
        places = wanted.clip(self.first[owner, None], self.last[owner, None] - 1)
        inner = slice(reach, reach + frames)
        return {
            "rows": self.rows[places],
            "targets": self.targets[places[:, inner]][..., self.columns],
            "real": (places == wanted)[:, inner],
        }


class Objective(nn.Module):
    def __init__(self, network: Network, config: Config, member: Member, *, mixes: bool) -> None:
        super().__init__()
        self.network, self.config, self.member, self.mixes = network, config, member, mixes
        self.loss = None if config.loss == "bce" else parts.build(config.loss)
        self.augmentation = parts.build(config.augmentation) if config.augmentation else None

    def forward(self, rows: Tensor, targets: Tensor, real: Tensor) -> Tensor:
        images, real = as_images(rows), real[:, None]
        targets = (targets.transpose(1, 2) & real).float()
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            if not self.member.cepstral:
                images, targets = self._augmented(images, targets)
            if self.augmentation:
                images, targets = self.augmentation(images, targets)
        logits, step = self.network(images).float(), self.member.step
        if step > 1:
            targets, real = F.max_pool1d(targets, step), real[..., ::step]
        if self.loss:
            kept = real[:, 0]
            return self.loss(logits.transpose(1, 2)[kept], targets.transpose(1, 2)[kept]).mean()
        # Summed over classes, so that a class's own network learns as it would alone.
        total = F.binary_cross_entropy_with_logits(logits, targets, real.float(), reduction="sum")
        return total / real.sum().clamp(min=1)

    def _augmented(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        config, (count, _, bins, _) = self.config, images.shape

        def drawn(most: float, *shape: int) -> Tensor:
            return most * (2 * torch.rand(count, *shape, device=images.device) - 1)

        level, background = images[:, 0], images[:, 0] - images[:, 1]
        if self.mixes and (mixed := round(config.mix_chance * count)) and count > 1:
            # The batch is in random order, so its first clips and their neighbours are any.
            level, others = level.clone(), torch.arange(1, mixed + 1) % count
            means = level.mean((1, 2), keepdim=True)
            gain = means[:mixed] - means[others] + drawn(_MIX_DB, 1, 1)[:mixed]
            for db in (level, background):
                powers = db[:mixed] * _NEPERS, (db[others] + gain) * _NEPERS
                db[:mixed] = torch.logaddexp(*powers) / _NEPERS
            targets[:mixed] = torch.maximum(targets[:mixed], targets[others])
        curve = drawn(config.equaliser_db, 1, _EQUALISER_BANDS) + drawn(config.gain_db, 1, 1)
        colour = F.interpolate(curve, bins, mode="linear", align_corners=True).transpose(1, 2)
        images = torch.stack([level + colour, level - background], 1)
        if config.mask_bins:
            images = augment.mask(images, bins=round(config.mask_bins * bins))
        return images, targets
