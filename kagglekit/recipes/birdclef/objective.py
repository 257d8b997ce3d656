"""One training step's work on the device: augment, transform, predict, and take the loss."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kagglekit import augment, parts
from kagglekit.recipes.birdclef.config import Config, Member
from kagglekit.recipes.birdclef.front_end import FrontEnd
from kagglekit.recipes.birdclef.model import Detector


def _loss(config: Config) -> Callable[[Tensor, Tensor], Tensor]:
    if config.loss == "ce":
        return partial(F.cross_entropy, label_smoothing=config.label_smoothing)
    if config.loss == "bce":
        return partial(_bce, label_smoothing=config.label_smoothing)
    return parts.build(config.loss)


def _bce(logits: Tensor, targets: Tensor, label_smoothing: float) -> Tensor:
    # Smoothed as cross-entropy is: the amount is shared among the classes.
    soft = targets * (1 - label_smoothing) + label_smoothing / targets.shape[1]
    return F.binary_cross_entropy_with_logits(logits, soft)


class Objective(nn.Module):
    """A user's loss and augmentation are submodules, so that checkpoints keep their state."""

    def __init__(self, model: Detector, config: Config, member: Member) -> None:
        super().__init__()
        self.model, self.config = model, config
        self.front_end = FrontEnd(member.features)
        self.loss = _loss(config)
        self.augmentation = parts.build(config.augmentation) if config.augmentation else None

    def groups(
        self,
        waves: Tensor,
        targets: Tensor,
        noise: Tensor,
        noise_targets: Tensor,
        pseudo_waves: Tensor | None = None,
        pseudo_targets: Tensor | None = None,
    ) -> list[tuple[Tensor, Tensor, float]]:
        """Augmented waves, their targets and their weight: the clips, then any lone soundscapes."""
        config = self.config
        with torch.autocast(waves.device.type, enabled=False):
            waves, targets = augment.mix(waves.float(), targets, p=config.mix_chance)
            waves = augment.add_noise(waves, noise.float(), snr_db=config.noise_snr_db, p=1)
            groups = [(*self._augment(waves, targets.maximum(noise_targets)), 1.0)]
            if pseudo_waves is not None and pseudo_targets is not None:
                own = self._augment(pseudo_waves.float(), pseudo_targets)
                groups.append((*own, config.pseudo_weight))
        return groups

    def forward(self, **batch: Tensor) -> Tensor:
        config, groups = self.config, self.groups(**batch)
        float32 = partial(torch.autocast, batch["waves"].device.type, enabled=False)
        with float32():
            images = self.front_end(torch.cat([group[0] for group in groups]))
            mels, frames = images.shape[2:]
            images = augment.mask(
                images, bins=int(config.mask_mels * mels), frames=int(config.mask_frames * frames)
            )
        sizes = [len(group[0]) for group in groups]
        heads = [logits.split(sizes) for logits in self.model.clip_logits(images)]
        with float32():
            terms = [
                (self.loss(head[index], labels).mean(), weight * len(labels))
                for index, (_, labels, weight) in enumerate(groups)
                for head in heads
            ]
        total = torch.stack([loss * weight for loss, weight in terms]).sum()
        return total / sum(weight for _, weight in terms)

    def _augment(self, waves: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        waves = augment.gain(waves, db=self.config.gain_db)
        return self.augmentation(waves, targets) if self.augmentation else (waves, targets)
