"""From a trace to its spectrum, and the networks that classify it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kagglekit import parts
from kagglekit.clips.objective import Classifier, standardised
from kagglekit.errors import InputError
from kagglekit.features import Welch
from kagglekit.recipes.infrasound.config import Config, Member

_EXTRA_CONVOLUTIONS = {"cnn5": 0, "cnn6": 1, "cnn7": 2}
# 90 dB below a flat spectrum of unit power, and above what float32's rounding leaves.
_FLOOR = 1e-9


class FrontEnd(nn.Module):
    """(batch, samples) -> (batch, spectra, bins, 1): the log of Welch's spectrum, about its mean.

    The second spectrum is how far each bin's loudest segment stands above the bin's mean, which
    tells a bang from a rumble of the same colour.
    """

    def __init__(self, config: Config, member: Member) -> None:
        super().__init__()
        self.welch, self.peak = Welch(n_fft=member.n_fft), member.spectra == "mean_and_peak"

    def forward(self, waves: Tensor) -> Tensor:
        power = self.welch.spectrogram(standardised(waves)) + _FLOOR
        mean = power.mean(2).log10()
        spectra = [mean - mean.mean(1, keepdim=True)]
        if self.peak:
            spectra.append(4 * (power.amax(2).log10() - mean))
        return torch.stack(spectra, 1)[..., None]


class Branches(nn.Module):
    """The mean of three convolutions with kernels of 3, 5 and 7.

    That is one convolution with their mean kernel: 7 taps for 15, and the same gradients.
    """

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.each: Any = nn.ModuleList(
            nn.Conv1d(before, after, k, padding=k // 2) for k in (3, 5, 7)
        )

    def forward(self, values: Tensor) -> Tensor:
        three, five, seven = self.each
        kernel = F.pad(three.weight, (2, 2)) + F.pad(five.weight, (1, 1)) + seven.weight
        return F.conv1d(values, kernel / 3, (three.bias + five.bias + seven.bias) / 3, padding=3)


def _pool() -> nn.Module:
    return nn.MaxPool1d(2, ceil_mode=True)


def _published(spectra: int, bins: int, extra: int) -> list[nn.Module]:
    layers, width = [nn.Conv1d(spectra, 128, 5, padding=2), nn.ReLU(), _pool()], 128
    for _ in range(extra):
        layers, width = [*layers, nn.Conv1d(width, 256, 5, padding=2), nn.ReLU()], 256
    dense = nn.Linear(256 * -(-bins // 4), 512)
    return [*layers, Branches(width, 256), nn.ReLU(), _pool(), nn.Flatten(), dense, nn.ReLU()]


def _compact(spectra: int) -> list[nn.Module]:
    """Sources and paths shape a spectrum broadly, so 17 bands of it are enough to end with."""
    layers: list[nn.Module] = []
    for before, after in ((spectra, 16), (16, 24), (24, 32), (32, 32)):
        convolution = nn.Conv1d(before, after, 5, stride=2, padding=2, bias=False)
        layers += [convolution, nn.BatchNorm1d(after), nn.ReLU()]
    return [*layers, nn.Flatten()]


def network(config: Config, member: Member, classes: int, pretrained: bool) -> Classifier:
    name, spectra, bins = member.backbone, 1 + (member.spectra != "mean"), 1 + member.n_fft // 2
    if parts.is_path(name):
        layers = [parts.build(name)]
    elif name == "linear":
        layers = [nn.Flatten(), nn.BatchNorm1d(spectra * bins, affine=False)]
    elif name == "compact":
        layers = _compact(spectra)
    else:
        layers = _published(spectra, bins, _EXTRA_CONVOLUTIONS[name])
    try:
        encoder = nn.Sequential(nn.Flatten(2), *layers)
        _, width = encoder.eval()(torch.zeros(1, spectra, bins, 1)).shape
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be a torch module from (batch, {spectra}, {bins}) to (batch, width): "
            f"{error}."
        ) from error
    head = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(width, classes))
    return Classifier(encoder.train(), head)
