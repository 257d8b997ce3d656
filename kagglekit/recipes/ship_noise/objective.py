"""The paper's two losses: SimCLR without labels, and self-distillation with them."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kagglekit.clips.lesson import Lesson
from kagglekit.clips.objective import Augmented, Classifier, Objective
from kagglekit.recipes.ship_noise.config import Config
from kagglekit.recipes.ship_noise.model import Encoder, Head
from kagglekit.recipes.ship_noise.rivals import Layers

_PROJECTED = 128


def contrastive_loss(projections: Tensor, temperature: float) -> Tensor:
    """NT-Xent. Row i of the first half and row i of the second are views of one clip."""
    unit, count = F.normalize(projections), len(projections)
    similarity = (unit @ unit.T / temperature).fill_diagonal_(-torch.inf)
    return F.cross_entropy(similarity, torch.arange(count, device=unit.device).roll(count // 2))


class SimCLR(Augmented):
    """The projection head belongs to the objective, and so is dropped with it."""

    config: Config

    def __init__(self, network: Classifier, front_end: nn.Module, config: Config) -> None:
        super().__init__(network, front_end, config)
        width = cast(Encoder, network.encoder).width
        self.projection = Head(
            nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, _PROJECTED)
        )

    def forward(self, waves: Tensor) -> Tensor:
        images, _ = self.images(waves, waves.new_zeros(len(waves), 0))
        projections = self.projection(self.network.encoder(images))
        with torch.autocast(waves.device.type, enabled=False):
            return contrastive_loss(projections, self.config.temperature)


class SelfDistilled(Objective):
    config: Config
    # What the model last said of each clip. As buffers, these are in every checkpoint.
    earlier: Tensor
    met: Tensor

    def __init__(
        self, network: Classifier, front_end: nn.Module, config: Config, lesson: Lesson
    ) -> None:
        super().__init__(network, front_end, config, lesson)
        self.register_buffer("earlier", torch.zeros(len(lesson.rows), len(self.class_weights)))
        self.register_buffer("met", torch.zeros(len(lesson.rows), dtype=torch.bool))

    def penalty(self, logits: Tensor, labels: Tensor, places: Tensor, progress: Tensor) -> Tensor:
        config = self.config
        if config.distillation == "same_class":
            # Each clip's teacher is another of its class in the batch.
            others = (labels[:, None] == labels).fill_diagonal_(False)
            partner = (others * (1 + torch.rand(others.shape, device=others.device))).argmax(1)
            teacher, taught = logits.detach()[partner], others.any(1)
        else:
            teacher, taught = self.earlier[places], self.met[places]
            # Of a clip that is in the batch twice, the last counts, on any device.
            last = ~(places[:, None] == places).triu(1).any(1)
            self.earlier[places[last]], self.met[places] = logits.detach()[last], True
        heat = config.distillation_temperature
        own, wanted = ((each / heat).log_softmax(1) for each in (logits, teacher))
        divergence = F.kl_div(own, wanted, reduction="none", log_target=True).sum(1)
        growth = progress if config.distillation == "progressive" else 1
        return config.distillation_weight * growth * heat**2 * (divergence * taught).mean()


def objective(
    network: Classifier, front_end: nn.Module, config: Config, lesson: Lesson
) -> nn.Module:
    if lesson.labels is None:
        return SimCLR(network, front_end, config)
    encoder = cast(Encoder, network.encoder)
    # Random layers are not worth keeping as they are, and the rivals have no pretrained weights.
    if lesson.continues or (config.pretrained and not isinstance(encoder.backbone, Layers)):
        encoder.freeze(config.frozen_layers)
    kind = Objective if config.distillation == "none" else SelfDistilled
    return kind(network, front_end, config, lesson)
