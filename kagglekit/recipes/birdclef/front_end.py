"""From waves to the images that a backbone sees."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kagglekit.features import Mel, deltas, power_to_db
from kagglekit.recipes.birdclef.config import SAMPLE_RATE, Features

CHANNELS = 3


class FrontEnd(nn.Module):
    """(batch, time) -> (batch, 3, mels, frames).

    The `deltas` channels are scaled decibels and two deltas along mels. The `contrast` channels
    are the excess over each bin's mean in the clip, one delta, and the excess over the clip's
    mean. They hide a recording's gain and steady background, by which a model would know it.
    """

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.features = features
        mel = features.model_dump(exclude={"clip_seconds", "channels"})
        self.mel = Mel(sample_rate=SAMPLE_RATE, normalized=True, pad_mode="reflect", **mel)

    def forward(self, waves: Tensor) -> Tensor:
        # In more than a clip, what training took over the clip is taken around each moment.
        long = waves.shape[-1] > self.features.clip_samples
        reach = self.features.clip_frames // 2 if long else None
        power = self.mel(waves)
        level = (power_to_db(power, top_db=80, reach=reach) + 40) / 20
        slope = deltas(level, dim=-2)
        if self.features.channels == "deltas":
            return torch.stack([level, slope, deltas(slope, dim=-2)], 1)
        # Padding is not background: it is left out of the mean, and shows as no excess.
        heard = (power.amax(-2, keepdim=True) > 0).float()
        background = _sums(level * heard, reach) / _sums(heard, reach).clamp(min=1)
        excess, shape = level - background, level - background.mean(-2, keepdim=True)
        return torch.stack([3 * excess * heard, 3 * slope, shape * heard], 1)


def _sums(values: Tensor, reach: int | None) -> Tensor:
    """Sums over all frames, or over those within `reach` of each."""
    if reach is None:
        return values.sum(-1, keepdim=True)
    running = F.pad(values, (reach + 1, reach)).cumsum(-1)
    return running[..., 2 * reach + 1 :] - running[..., : values.shape[-1]]
