"""A classifier, and the augmentation and loss that train it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kagglekit import augment, parts
from kagglekit.clips.config import Config
from kagglekit.clips.lesson import Lesson


class Classifier(nn.Module):
    """`encoder` turns images into (batch, width) embeddings, and `head` those into logits."""

    def __init__(self, encoder: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))


def standardised(waves: Tensor) -> Tensor:
    """Without offset, at unit power: a sensor's gain and bias say nothing of the source."""
    waves = waves - waves.mean(1, keepdim=True)
    # By way of the peak, since the squares of values in physical units can underflow.
    waves = waves / waves.abs().amax(1, keepdim=True).clamp(min=1e-30)
    return waves / waves.square().mean(1, keepdim=True).sqrt().clamp(min=1e-10)


class Augmented(nn.Module):
    """The part of an objective that turns waves into changed images."""

    def __init__(self, network: Classifier, front_end: nn.Module, config: Config) -> None:
        super().__init__()
        self.network, self.front_end, self.config = network, front_end, config
        self.augmentation = parts.build(config.augmentation) if config.augmentation else None

    @torch.no_grad()
    def images(self, waves: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        config, waves = self.config, standardised(waves)
        with torch.autocast(waves.device.type, enabled=False):
            if config.roll:
                waves = augment.roll(waves)
            if config.flip_chance:
                waves = augment.flip(waves, p=config.flip_chance)
            if config.truncate:
                waves = augment.truncate(waves, most=config.truncate)
            if config.mix_chance:
                waves, targets = augment.mix(waves, targets, p=config.mix_chance)
            if config.noise_chance:
                waves = augment.add_noise(waves, snr_db=config.noise_snr_db, p=config.noise_chance)
            if self.augmentation:
                waves, targets = self.augmentation(waves, targets)
            images = self.front_end(waves)
        if config.mask_bins or config.mask_frames:
            bins, frames = images.shape[2] * config.mask_bins, images.shape[3] * config.mask_frames
            images = augment.mask(images, bins=round(bins), frames=round(frames), count=2)
        return images, targets


class Objective(Augmented):
    """Cross-entropy, or the user's loss, plus whatever `penalty` a recipe adds."""

    class_weights: Tensor

    def __init__(
        self, network: Classifier, front_end: nn.Module, config: Config, lesson: Lesson
    ) -> None:
        super().__init__(network, front_end, config)
        self.loss = parts.build(config.loss) if config.loss != "ce" else None
        counts = np.bincount(np.asarray(lesson.labels), minlength=len(lesson.examples.classes))
        weights = counts.clip(min=1) ** -config.balance
        weights = torch.tensor(weights * counts.sum() / (weights @ counts), dtype=torch.float32)
        self.register_buffer("class_weights", weights, persistent=False)

    def forward(self, waves: Tensor, labels: Tensor, places: Tensor, progress: Tensor) -> Tensor:
        images, targets = self.images(waves, F.one_hot(labels, len(self.class_weights)).float())
        logits, targets = self.network(images).float(), F.normalize(targets, p=1)
        with torch.autocast(logits.device.type, enabled=False):
            if self.loss:
                loss = self.loss(logits, targets).mean()
            else:
                smoothing = self.config.label_smoothing
                each = F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="none")
                loss = (each * (targets @ self.class_weights)).mean()
            return loss + self.penalty(logits, labels, places, progress)

    def penalty(self, logits: Tensor, labels: Tensor, places: Tensor, progress: Tensor) -> Tensor:
        """`places` number the clips within the lesson. `progress` is this epoch over all epochs."""
        return logits.new_zeros(())
