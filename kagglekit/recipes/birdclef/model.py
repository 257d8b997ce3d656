"""The attention model for sound event detection."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kagglekit import backbones
from kagglekit.recipes.birdclef.config import Config, Member
from kagglekit.recipes.birdclef.front_end import CHANNELS
from kagglekit.tracing import disable_autocast, is_capturing_graph


class Detector(nn.Module):
    """Images (batch, 3, mels, frames) -> logits (batch, classes, cells), a cell being a moment."""

    def __init__(self, config: Config, member: Member, classes: int, *, pretrained: bool) -> None:
        super().__init__()
        # Contrast channels are centred already.
        self.norm = nn.BatchNorm2d(member.n_mels) if member.channels == "deltas" else nn.Identity()
        name, shape = member.backbone, (CHANNELS, member.n_mels, member.clip_frames)
        drop_path = config.drop_path
        self.backbone = backbones.create(name, shape, pretrained=pretrained, drop_path=drop_path)
        channels = backbones.output_shape(self.backbone, name, shape)[0]
        width = config.head_width or channels
        self.hidden = nn.Sequential(
            nn.Dropout(config.dropout),
            nn.Conv1d(channels, width, 1),
            nn.ReLU(),
            nn.Dropout(config.dropout),
        )
        self.classifier = nn.Conv1d(width, classes, 1)
        self.attention = nn.Conv1d(width, classes, 1)
        # Random layers are not worth keeping as they are.
        stride = config.frozen_stride if config.pretrained else 0
        if isinstance(self.backbone, backbones.Timm) and self.backbone.freeze(stride):
            self.norm.requires_grad_(False)
        backbones.to_channels_last(self.backbone)

    def _embed(self, images: Tensor) -> Tensor:
        images = self.norm(images.transpose(1, 2)).transpose(1, 2)
        if not is_capturing_graph():
            images = images.contiguous(memory_format=torch.channels_last)
        cells = self.backbone(images).float().mean(2)
        with disable_autocast(images):
            return self.hidden(F.max_pool1d(cells, 3, 1, 1) + F.avg_pool1d(cells, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        hidden = self._embed(images)
        with disable_autocast(images):
            return self.classifier(hidden)

    def clip_logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The two (batch, classes) logits that are trained: by attention, and the largest cell."""
        hidden = self._embed(images)
        with disable_autocast(images):
            cells = self.classifier(hidden)
            weights = self.attention(hidden).tanh().log_softmax(2)
            # logit(sum(w * sigmoid(x))) in log space: no clamp, so no gradient is cut off.
            yes, no = ((weights + F.logsigmoid(x)).logsumexp(2) for x in (cells, -cells))
            return yes - no, cells.amax(2)
