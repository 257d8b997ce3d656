"""Mel spectrograms, and the decibels and deltas that models take them in."""

import math
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
import torchaudio
from torch import Tensor, nn

from kagglekit.errors import InputError
from kagglekit.features.waves import as_clips, as_tensor, compute_spectrum
from kagglekit.tracing import disable_autocast, is_capturing_graph

# On a CPU the spectrum is made in pieces of this many values, which stay in cache throughout.
_PIECE = 2**20
# The filter bank is nearly all zeros, so it is applied as dense bands of this many filters.
_BAND = 32


def _empty(*shape: int) -> Tensor:
    # NumPy asks the system for huge pages, which are far cheaper to touch than torch's.
    return torch.from_numpy(np.empty(shape, np.float32))


def _can_use_buffers(tensor: Tensor) -> bool:
    """Return whether results may go into NumPy buffers, which autograd and export cannot follow."""
    return tensor.is_cpu and not tensor.requires_grad and not is_capturing_graph()


class Mel(nn.Module):
    """Mel power spectrogram: (..., time) -> (..., n_mels, 1 + time // hop_length).

    By default it equals `librosa.feature.melspectrogram`: a Hann window, centred frames and
    Slaney filters. `normalized` divides by the window's energy, as in torchaudio. Without
    `center`, nothing is padded. It takes a tensor or an array, and computes in float32 even under
    autocast.
    """

    window: Tensor
    filters: Tensor

    def __init__(
        self,
        *,
        sample_rate: int = 32000,
        n_fft: int = 2048,
        hop_length: int = 512,
        win_length: int | None = None,
        n_mels: int = 128,
        f_min: float = 0.0,
        f_max: float | None = None,
        normalized: bool = False,
        center: bool = True,
        pad_mode: Literal["constant", "reflect"] = "constant",
    ) -> None:
        super().__init__()
        f_max = sample_rate / 2 if f_max is None else f_max
        if min(sample_rate, n_fft, hop_length, n_mels) < 1:
            raise InputError("sample_rate, n_fft, hop_length and n_mels must be positive.")
        if not 0 <= f_min < f_max <= sample_rate / 2:
            raise InputError(
                f"Need 0 <= f_min < f_max <= {sample_rate / 2:g} Hz (half the sample rate), "
                f"but f_min is {f_min:g} and f_max {f_max:g}."
            )
        self.n_fft, self.hop_length, self.pad_mode = n_fft, hop_length, pad_mode
        self.padding = n_fft // 2 if center else 0
        win_length = n_fft if win_length is None else win_length
        if not 0 <= (spare := n_fft - win_length) < n_fft:
            raise InputError(f"win_length must be from 1 to n_fft, not {win_length}.")
        window = F.pad(torch.hann_window(win_length), (spare // 2, spare - spare // 2))
        # torchaudio spreads the bins up to half the rate, which an odd n_fft stops short of.
        filters = torchaudio.functional.melscale_fbanks(
            n_fft + 1, f_min, f_max, n_mels, sample_rate, norm="slaney", mel_scale="slaney"
        )[::2].T
        if normalized:
            filters = filters / window.square().sum()
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("filters", filters.contiguous(), persistent=False)
        self._bands = []
        for first in range(0, n_mels, _BAND):
            mels = slice(first, first + _BAND)
            used = filters[mels].any(0).nonzero().flatten().tolist() or [0]
            self._bands.append((mels, slice(used[0], used[-1] + 1)))

    def forward(self, wave: Tensor | np.ndarray) -> Tensor:
        clips = as_clips(wave)
        if clips.shape[1] + 2 * self.padding < self.n_fft:
            raise InputError(f"With center=False, a wave needs at least {self.n_fft} samples.")
        if self.pad_mode == "reflect" and clips.shape[1] <= self.padding:
            raise InputError(f"To be reflected, a wave needs over {self.padding} samples.")
        with disable_autocast(clips):
            mel = (
                self._in_pieces(clips) if _can_use_buffers(clips) else self._at_once(clips.float())
            )
        return mel.reshape(*np.shape(wave)[:-1], *mel.shape[1:])

    def _frames(self, clips: Tensor) -> Tensor:
        if (size := self.padding) and self.pad_mode == "reflect":
            # torch's own reflection goes sample by sample, and costs half as much as the FFT.
            before, after = clips[:, 1 : size + 1], clips[:, -size - 1 : -1]
            clips = torch.cat([before.flip(1), clips, after.flip(1)], 1)
        elif size:
            clips = F.pad(clips, (size, size), self.pad_mode)
        return clips.unfold(1, self.n_fft, self.hop_length)

    def _power(self, windowed: Tensor) -> Tensor:
        squares = compute_spectrum(windowed, self.n_fft).square_()
        return squares[..., 0] + squares[..., 1]

    def _at_once(self, clips: Tensor) -> Tensor:
        windowed = self._frames(clips) * self.window.to(clips)
        return self.filters.to(clips) @ self._power(windowed).mT

    def _in_pieces(self, clips: Tensor) -> Tensor:
        window, filters = self.window.cpu().float(), self.filters.cpu().float()
        bands = [(mels, bins, filters[mels, bins]) for mels, bins in self._bands]
        length = 1 + (clips.shape[1] + 2 * self.padding - self.n_fft) // self.hop_length
        mel = _empty(len(clips), len(filters), length)
        most = max(1, _PIECE // self.n_fft)
        together, size = max(1, most // length), math.ceil(length / math.ceil(length / most))
        # One buffer serves every piece: fresh memory costs more than the arithmetic in it.
        buffer = _empty(min(together, len(clips)) * size * self.n_fft)
        for first in range(0, len(clips), together):
            rows = slice(first, first + together)
            frames = self._frames(clips[rows].float())
            for start in range(0, length, size):
                piece = frames[:, start : start + size]
                windowed = torch.mul(piece, window, out=buffer[: piece.numel()].view(piece.shape))
                power = self._power(windowed.flatten(0, 1)).T
                result = power.new_empty(len(filters), power.shape[1])
                for mels, bins, band in bands:
                    torch.mm(band, power[bins], out=result[mels])
                by_clip = result.view(len(filters), len(piece), -1).transpose(0, 1)
                mel[rows, :, start : start + size] = by_clip
        return mel


def power_to_db(
    power: Tensor | np.ndarray, *, top_db: float | None = 80.0, reach: int | None = None
) -> Tensor:
    """Decibels of (..., bins, frames), at most `top_db` below the peak of each clip.

    With `reach`, the peak is the one within that many frames on either side, so that a long
    recording is scaled as its clips would be.
    """
    power = as_tensor(power, "power")
    if power.ndim < 2 and top_db is not None:
        raise InputError(f"power must be (..., bins, frames), not {tuple(power.shape)}.")
    # In place where autograd allows: fresh memory costs more than the arithmetic in it.
    use_buffer = _can_use_buffers(power) and power.dtype == torch.float32
    db = torch.clamp(power, min=1e-10, out=_empty(*power.shape) if use_buffer else None)
    db.log10_().mul_(10)
    if top_db is None:
        return db
    floor = db.clamp if db.requires_grad else db.clamp_
    if reach is None:
        return floor(min=db.amax((-2, -1), keepdim=True) - top_db)
    peaks = db.amax(-2, keepdim=True)
    near = F.max_pool1d(peaks.reshape(-1, 1, db.shape[-1]), 2 * reach + 1, 1, reach)
    return floor(min=near.view_as(peaks) - top_db)


def deltas(values: Tensor | np.ndarray, *, dim: int = -1, width: int = 5) -> Tensor:
    """The least-squares slope over `width` neighbours along `dim`, with the edges repeated."""
    if width < 3 or width % 2 == 0:
        raise InputError(f"width must be odd and at least 3, not {width}.")
    values = as_tensor(values, "values")
    values = values if values.is_floating_point() else values.float()
    half, length = width // 2, values.shape[dim]
    index = torch.arange(-half, length + half, device=values.device).clamp(0, length - 1)
    padded = values.index_select(dim, index)
    scale = 2 * sum(step**2 for step in range(1, half + 1))
    slope = torch.zeros_like(values)
    for step in range(1, half + 1):
        rise = padded.narrow(dim, half + step, length) - padded.narrow(dim, half - step, length)
        slope.add_(rise, alpha=step / scale)
    return slope


class LogMel(Mel):
    """`Mel` in decibels: as `librosa.power_to_db`, but with `top_db` applied to each clip."""

    def __init__(self, *, top_db: float | None = 80.0, **mel: Any) -> None:
        super().__init__(**mel)
        self.top_db = top_db

    def forward(self, wave: Tensor | np.ndarray) -> Tensor:
        return power_to_db(super().forward(wave), top_db=self.top_db)
