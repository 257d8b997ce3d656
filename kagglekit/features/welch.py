"""Power spectra by Welch's method."""

import numpy as np
import torch
from torch import Tensor, nn

from kagglekit.errors import InputError
from kagglekit.features.waves import as_clips, compute_spectrum
from kagglekit.tracing import is_capturing_graph

# On a CPU, segments are taken this many samples at a time, which stay in cache throughout.
_PIECE = 2**18


class Welch(nn.Module):
    """Power spectral density: (..., time) -> (..., 1 + n_fft // 2).

    It equals `scipy.signal.welch(x, sample_rate, nperseg=n_fft)`: Hann segments that overlap by
    half, each without its mean. It takes a tensor or an array, and computes in float32.
    """

    window: Tensor
    scale: Tensor

    def __init__(
        self, *, sample_rate: float = 1.0, n_fft: int = 512, hop_length: int | None = None
    ) -> None:
        super().__init__()
        self.n_fft = n_fft
        self.hop_length = n_fft - n_fft // 2 if hop_length is None else hop_length
        if not min(sample_rate, n_fft - 1, self.hop_length) > 0:
            raise InputError("sample_rate and hop_length must be positive, and n_fft at least 2.")
        window = torch.hann_window(n_fft)
        # Every bin but those at zero and at half the rate has a negative twin.
        twins = torch.ones(n_fft // 2 + 1)
        twins[1 : (n_fft + 1) // 2] = 2
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("scale", twins / sample_rate / window.square().sum(), persistent=False)

    def forward(self, wave: Tensor | np.ndarray) -> Tensor:
        segments = self._segments(wave)
        if segments.is_cpu and not is_capturing_graph():
            count = max(1, _PIECE // self.n_fft)
            totals = [
                torch.stack([self._squares(piece).sum(1) for piece in rows.split(count, 1)]).sum(0)
                for rows in segments.split(max(1, count // segments.shape[1]))
            ]
        else:
            totals = [self._squares(segments).sum(1)]
        density = torch.cat(totals).sum(-1) * self.scale.to(segments) / segments.shape[1]
        return density.reshape(*np.shape(wave)[:-1], -1)

    def spectrogram(self, wave: Tensor | np.ndarray) -> Tensor:
        """The density of each segment, before the mean: (..., 1 + n_fft // 2, segments)."""
        squares = self._squares(self._segments(wave))
        density = (squares[..., 0] + squares[..., 1]) * self.scale.to(squares)
        return density.mT.reshape(*np.shape(wave)[:-1], *density.shape[:0:-1])

    def _segments(self, wave: Tensor | np.ndarray) -> Tensor:
        clips = as_clips(wave).float()
        if clips.shape[1] < self.n_fft:
            raise InputError(
                f"A wave of {clips.shape[1]} samples is shorter than n_fft ({self.n_fft})."
            )
        return clips.unfold(1, self.n_fft, self.hop_length)

    def _squares(self, segments: Tensor) -> Tensor:
        windowed = (segments - segments.mean(-1, keepdim=True)).mul_(self.window.to(segments))
        return compute_spectrum(windowed, self.n_fft).square_()
