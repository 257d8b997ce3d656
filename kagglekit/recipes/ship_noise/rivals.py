"""The four encoders that the paper compares with, built to the sizes that it gives.

Each takes (batch, 1, bins, frames) and returns (batch, width, h, w), as any backbone does.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Layers(nn.Sequential):
    """A backbone in stages, the first few of which can be frozen."""


class _Halve(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        # OpenVINO refuses a kernel that is larger than a side.
        kernel = [min(2, side) for side in maps.shape[2:]]
        return F.max_pool2d(maps, kernel, ceil_mode=True)


def _stage(*widths: int) -> nn.Module:
    """3 x 3 convolutions through `widths`, then a pool that halves both sides."""
    layers = [
        layer
        for before, after in pairwise(widths)
        for layer in (nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU())
    ]
    return nn.Sequential(*layers, _Halve())


class _OverTime(nn.Module):
    """Runs a sequence model over the frames of maps, each frame's bins side by side."""

    def __init__(self, channels: int, bins: int, halvings: int, width: int, model: nn.Module):
        super().__init__()
        self.project, self.model = nn.Linear(channels * -(-bins // 2**halvings), width), model

    def forward(self, maps: Tensor) -> Tensor:
        return self.model(self.project(maps.flatten(1, 2).transpose(1, 2))).transpose(1, 2)[
            :, :, None
        ]


class _Recurrent(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, hidden, batch_first=True, bidirectional=True)

    def forward(self, frames: Tensor) -> Tensor:
        return self.gru(frames)[0]


class _Attention(nn.Module):
    """A depthwise convolution tells the frames apart, so clips may have any length."""

    def __init__(self, width: int, depth: int) -> None:
        from timm.models.vision_transformer import Block

        super().__init__()
        self.position = nn.Conv1d(width, width, 7, padding=3, groups=width)
        blocks = (Block(width, 8, qkv_bias=True) for _ in range(depth))
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width))

    def forward(self, frames: Tensor) -> Tensor:
        return self.blocks(frames + self.position(frames.transpose(1, 2)).transpose(1, 2))


def crnn(bins: int) -> Layers:
    stages = _stage(1, 32), _stage(32, 64), _stage(64, 64)
    return Layers(*stages, _OverTime(64, bins, 3, 152, _Recurrent(152, 128)))


def vgg(bins: int) -> Layers:
    """The convolutions of VGG-16, with batch norm."""
    plan = (1, 64, 64), (64, 128, 128), (128, *[256] * 3), (256, *[512] * 3), (512,) * 4
    return Layers(*(_stage(*widths) for widths in plan))


def cnn_transformer(bins: int) -> Layers:
    stages = _stage(1, 64), _stage(64, 128), _stage(128, 219)
    return Layers(*stages, _OverTime(219, bins, 3, 256, _Attention(256, 6)))


def _tdnn(before: int, after: int, kernel: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv1d(before, after, kernel, padding="same", dilation=dilation)
    return nn.Sequential(convolution, nn.ReLU(), nn.BatchNorm1d(after))


class _Res2Block(nn.Module):
    """Eight slices of the channels, each fed the one before, and then squeeze-excite."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.before, self.after = _tdnn(width, width), _tdnn(width, width)
        self.slices = nn.ModuleList(_tdnn(width // 8, width // 8, 3, dilation) for _ in range(7))
        self.gate = nn.Sequential(
            nn.Conv1d(width, 128, 1), nn.ReLU(), nn.Conv1d(128, width, 1), nn.Sigmoid()
        )

    def forward(self, frames: Tensor) -> Tensor:
        first, *rest = self.before(frames).chunk(8, 1)
        done: list[Tensor] = []
        for layer, part in zip(self.slices, rest, strict=True):
            done.append(layer(part + done[-1] if done else part))
        mixed = self.after(torch.cat([first, *done], 1))
        return frames + mixed * self.gate(mixed.mean(2, keepdim=True))


class _Pooled(nn.Module):
    """Joins the three blocks' outputs, and takes their attentive mean and deviation."""

    def __init__(self, width: int, embedding: int) -> None:
        super().__init__()
        self.join = nn.Sequential(nn.Conv1d(width, width, 1), nn.ReLU())
        self.attention = nn.Sequential(
            _tdnn(3 * width, 128), nn.Tanh(), nn.Conv1d(128, width, 1), nn.Softmax(2)
        )
        self.embed = nn.Sequential(nn.BatchNorm1d(2 * width), nn.Conv1d(2 * width, embedding, 1))

    def forward(self, frames: Tensor) -> Tensor:
        frames = self.join(frames)
        whole = (each.expand_as(frames) for each in _moments(frames, 1 / frames.shape[2]))
        weights = self.attention(torch.cat([frames, *whole], 1))
        return self.embed(torch.cat(_moments(frames, weights), 1))[..., None]


def _moments(frames: Tensor, weights: Tensor | float) -> tuple[Tensor, Tensor]:
    mean = (frames * weights).sum(2, keepdim=True)
    return mean, (((frames - mean).square() * weights).sum(2, keepdim=True) + 1e-5).sqrt()


class Ecapa(Layers):
    """ECAPA-TDNN with 512 channels."""

    def __init__(self, bins: int) -> None:
        blocks = (_Res2Block(512, dilation) for dilation in (2, 3, 4))
        super().__init__(_tdnn(bins, 512, 5), *blocks, _Pooled(3 * 512, 192))

    def forward(self, images: Tensor) -> Tensor:
        stem, *blocks, pooled = self
        outputs = [stem(images[:, 0])]
        for block in blocks:
            outputs.append(block(outputs[-1]))
        return pooled(torch.cat(outputs[1:], 1))


RIVALS: dict[str, Callable[[int], Layers]] = {
    "crnn": crnn,
    "vgg": vgg,
    "cnn-transformer": cnn_transformer,
    "ecapa-tdnn": Ecapa,
}
