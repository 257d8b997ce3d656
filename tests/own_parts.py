"""A user's own backbone, loss and augmentation. The last two keep state and draw at random."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Backbone(nn.Sequential):
    def __init__(self, pretrained):
        super().__init__(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU())


class Loss(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, logits, targets):
        return F.binary_cross_entropy_with_logits(logits * self.scale, targets, reduction="none")


class Augment(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros((), dtype=torch.long))

    def forward(self, waves, targets):
        self.calls += 1
        return waves.roll(int(self.calls) * np.random.randint(999), 1), targets  # noqa: NPY002


def nan_loss(logits, targets):
    return logits * torch.nan


class OneChannel(nn.Conv2d):
    def __init__(self, pretrained):
        super().__init__(1, 8, 3)


def soft_loss(logits, targets):
    return -(targets * logits.log_softmax(1)).sum(1).mean()


class Unconvertible(OneChannel):
    def forward(self, images):
        return super().forward(images).lgamma().clamp(max=9).digamma().nan_to_num().clamp(-9, 9)


class Reshaping(Backbone):
    """Its exported graph holds the width as a constant."""

    def forward(self, images):
        maps = super().forward(images)
        return maps.reshape(maps.shape[0], -1, 1, maps.shape[3])
