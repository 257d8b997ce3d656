"""The CRNN, and the networks that make up one stored model."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kagglekit import backbones
from kagglekit.recipes.sound_events.config import Config, Member
from kagglekit.recipes.sound_events.frame_models import Mixtures, Network, PerClass
from kagglekit.recipes.sound_events.front_end import FrontEnd
from kagglekit.tracing import disable_autocast

# The GRU takes a step for this many frames: steps cannot run side by side, so few are quick.
_GRU_STRIDE = 16
# A frame's onset is its height above the mean of this many.
_ONSET_FRAMES = 21
# The decibels that make one unit: of the level, of its height above the background, of an onset.
_UNITS = (10.0, 8.0, 3.0)


def _convolutions(width: int, stride: int) -> nn.Module:
    layers: list[nn.Module] = []
    sizes = (len(_UNITS), width // 4 or 1, width // 2, width, width)
    for block in range(4):
        layers.append(nn.Conv2d(sizes[block], sizes[block + 1], 3, padding=1, bias=False))
        # Pooling comes first, which leaves a quarter of the values to normalise.
        if (pool := (2 if block < 3 else 1, 2 if 2**block < stride else 1)) != (1, 1):
            layers.append(nn.MaxPool2d(pool))
        layers += [nn.BatchNorm2d(sizes[block + 1]), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class CRNN(Network):
    """Convolutions or a backbone say what each moment holds, and a GRU adds its surroundings."""

    def __init__(self, config: Config, member: Member, classes: int, pretrained: bool) -> None:
        super().__init__(2, config.n_mels)
        self.stride, shape = member.stride, (len(_UNITS), config.n_mels, config.clip_frames(member))
        if member.backbone == "crnn":
            self.backbone = _convolutions(member.width, member.stride)
        else:
            self.backbone = backbones.create(member.backbone, shape, pretrained=pretrained)
        if isinstance(self.backbone, backbones.Timm):
            self.backbone.limit_time_stride(member.stride, shape)
        channels, bins, _ = backbones.output_shape(self.backbone, member.backbone, shape)
        backbones.to_channels_last(self.backbone)
        hidden = 3 * member.width // 4
        self.dropout = nn.Dropout(config.dropout)
        self.project = nn.Linear(channels * bins, 2 * hidden)
        self.gru = nn.GRU(2 * hidden, hidden, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * hidden, classes)
        nn.init.constant_(self.head.bias, -1.5)

    def scaled(self, images: Tensor) -> Tensor:
        """Every band has the same unit: its own spread would blow up those that hold only hiss."""
        level, height = images[:, 0] - self.mean[0], images[:, 1]
        near = F.avg_pool1d(level, _ONSET_FRAMES, 1, _ONSET_FRAMES // 2, count_include_pad=False)
        planes = zip((level, height, level - near), _UNITS, strict=True)
        return torch.stack([plane / unit for plane, unit in planes], 3).permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        frames = images.shape[3] // self.stride
        maps = self.backbone(self.scaled(images)).permute(0, 3, 2, 1).flatten(2)
        local = self.project(self.dropout(maps)).relu()
        if local.shape[1] != frames:
            local = F.interpolate(local.transpose(1, 2), frames, mode="linear").transpose(1, 2)
        each = _GRU_STRIDE // self.stride
        grouped = local.reshape(-1, frames // each, each, self.head.in_features)
        with disable_autocast(images):
            around = self.gru(grouped.float().mean(2))[0]
            both = (grouped + around[:, :, None]).flatten(1, 2)
            return self.head(self.dropout(both)).transpose(1, 2)


def network(config: Config, member: Member, classes: int, *, pretrained: bool = False) -> Network:
    _, bins = FrontEnd.of(config, member).shape
    if member.backbone == "gmm":
        return Mixtures(bins, classes, components=member.components)
    if member.backbone == "mlp":
        sizes = {"width": member.width, "depth": member.depth, "context": member.context}
        return PerClass(bins, classes, dropout=config.dropout, **sizes)
    return CRNN(config, member, classes, pretrained)


class Bag(nn.Module):
    """The mean of several networks' scores: (batch, classes, frames)."""

    def __init__(self, networks: Iterable[Network]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([each.scores(images) for each in self.networks]).mean(0)  # type: ignore[operator]
