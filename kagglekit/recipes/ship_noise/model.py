"""From a clip to its image, and from the image to a class."""

from typing import Self

from torch import Tensor, nn

from kagglekit import backbones
from kagglekit.clips.objective import Classifier, standardised
from kagglekit.features import CQT, Mel, power_to_db
from kagglekit.recipes.ship_noise.config import Config, Member
from kagglekit.recipes.ship_noise.rivals import RIVALS, Layers
from kagglekit.tracing import disable_autocast


class FrontEnd(nn.Module):
    """(batch, samples) -> (batch, 1, bins, frames): decibels about each clip's mean, over 20."""

    def __init__(self, config: Config, member: Member) -> None:
        super().__init__()
        rate, hop, low, bins = config.sample_rate, member.hop_length, member.f_min, member.n_bins
        self.transform = (
            Mel(sample_rate=rate, hop_length=hop, f_min=low, n_mels=bins, n_fft=member.n_fft)
            if member.transform == "mel"
            else CQT(
                sample_rate=rate,
                hop_length=hop,
                f_min=low,
                n_bins=bins,
                bins_per_octave=member.bins_per_octave,
            )
        )

    def forward(self, waves: Tensor) -> Tensor:
        values = self.transform(standardised(waves))
        db = power_to_db(values.square() if isinstance(self.transform, CQT) else values)
        return ((db - db.mean((1, 2), keepdim=True)) / 20)[:, None]


class Encoder(nn.Module):
    """A backbone, averaged over frequency and time."""

    def __init__(self, config: Config, member: Member, pretrained: bool) -> None:
        super().__init__()
        name, frames = member.backbone, 1 + config.clip_samples // member.hop_length
        shape = (1, member.n_bins, frames)
        self.backbone = (
            RIVALS[name](member.n_bins)
            if name in RIVALS
            else backbones.create(name, shape, pretrained=pretrained)
        )
        self.width = backbones.output_shape(self.backbone, name, shape)[0]
        backbones.to_channels_last(self.backbone)

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone(images).float().mean((2, 3))

    def freeze(self, layers: int) -> None:
        """Stop training the stem and the first `layers` stages, where the backbone has them."""
        if layers and isinstance(self.backbone, Layers):
            for layer in list(self.backbone)[:layers]:
                layer.requires_grad_(False)
        elif layers and isinstance(self.backbone, backbones.Timm):
            # The first stage works at a stride of 4, and the fourth is the last.
            if layers == 4:
                self.backbone.requires_grad_(False)
            self.backbone.freeze(2 ** (layers + 1))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # A frozen layer's statistics are frozen too.
        for module in self.modules():
            trained = [parameter.requires_grad for parameter in module.parameters(recurse=False)]
            if hasattr(module, "running_mean") and trained and not any(trained):
                module.eval()
        return self


class Head(nn.Sequential):
    def forward(self, embeddings: Tensor) -> Tensor:
        with disable_autocast(embeddings):
            return super().forward(embeddings)


def network(config: Config, member: Member, classes: int, pretrained: bool) -> Classifier:
    encoder = Encoder(config, member, pretrained)
    width = config.head_width or encoder.width
    hidden = [nn.Linear(encoder.width, width), nn.ReLU()] if config.head_width else []
    return Classifier(encoder, Head(*hidden, nn.Dropout(config.dropout), nn.Linear(width, classes)))
