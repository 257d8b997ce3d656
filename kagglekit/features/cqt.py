"""The constant-Q transform, computed in the frequency domain.

A bin's filter is narrow, so its output at every hop is a short inverse FFT of a few coefficients
of the clip's one spectrum.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kagglekit.errors import InputError
from kagglekit.features.waves import as_clips, compute_spectrum
from kagglekit.tracing import disable_autocast, is_capturing_graph

# A filter's spectrum is kept this far from its centre, in units of 1 / its length. That is the
# main lobe and the first side lobe, which is about what librosa keeps.
_REACH = 3
# A recording of several blocks is cut into them. A block is this many of the longest filter.
_BLOCK = 8
# On a CPU, blocks are taken this many samples at a time, which stay in cache throughout.
_PIECE = 2**20


class _Band(NamedTuple):
    """For neighbouring bins: the places of their coefficients, and (bins, width, 2) weights."""

    places: Tensor
    weights: Tensor


@lru_cache(maxsize=16)
@torch.inference_mode(False)  # The filters outlive the call, and may meet autograd.
def _bands(
    centres: tuple[float, ...], q: float, size: int, frames: int, device: torch.device
) -> list[_Band]:
    """The filters for an FFT of `size`, with `centres` in cycles a sample."""
    centre = np.array(centres) * size
    unit = centre / q
    # Coefficients fold onto `frames`, so bins with equally many folds are done together.
    folds, bands = np.ceil((2 * _REACH * unit + 1) / frames).astype(int), []
    for count in np.unique(folds):
        bins = np.flatnonzero(folds == count)
        places = np.ceil(centre[bins] - _REACH * unit[bins])[:, None] + np.arange(count * frames)
        offset, inside = (places - centre[bins, None]) / unit[bins, None], places.clip(0, size // 2)
        hann = np.sinc(offset) + (np.sinc(offset - 1) + np.sinc(offset + 1)) / 2
        weights = hann * (abs(offset) <= _REACH) * (places == inside)
        weights = (weights / np.sqrt(size * unit[bins, None]))[..., None].repeat(2, axis=2)
        bands.append(
            _Band(
                torch.from_numpy(inside.ravel()).to(device, torch.int64),
                torch.from_numpy(weights).to(device, torch.float32),
            )
        )
    return bands


class CQT(nn.Module):
    """Constant-Q magnitudes: (..., time) -> (..., n_bins, 1 + time // hop_length).

    It approximates `abs(librosa.cqt)`: Hann filters, centred frames, silence beyond the ends.
    Any hop will do. It takes a tensor or an array, and computes in float32 even under autocast.
    """

    def __init__(
        self,
        *,
        sample_rate: int = 32000,
        hop_length: int = 512,
        f_min: float = 32.70319566257483,
        n_bins: int = 84,
        bins_per_octave: int = 12,
    ) -> None:
        super().__init__()
        if not min(sample_rate, hop_length, f_min, n_bins, bins_per_octave) > 0:
            raise InputError(
                "sample_rate, hop_length, f_min, n_bins and bins_per_octave must be positive."
            )
        step = 2 ** (2 / bins_per_octave)
        self.q, self.hop_length = (step + 1) / (step - 1), hop_length
        octaves = math.log2(sample_rate / 2 / f_min / (1 + 0.75 / self.q))
        if n_bins > (most := math.floor(octaves * bins_per_octave) + 1):
            raise InputError(
                f"Only {max(0, most)} bins from {f_min:g} Hz fit below {sample_rate / 2:g} Hz "
                f"(half the sample rate), not {n_bins}. Lower f_min or the number of bins."
            )
        self.frequencies = f_min * 2 ** (np.arange(n_bins) / bins_per_octave)
        self._centres = tuple(self.frequencies / sample_rate)
        # Half of the longest filter, in hops.
        self._margin = math.ceil(self.q / self._centres[0] / 2 / hop_length)
        # librosa halves the rate for each octave below the top, for as long as the hop is even.
        halvings = (n_bins - 1 - np.arange(n_bins)) // bins_per_octave
        self._strides = np.minimum(2**halvings, hop_length & -hop_length)

    def forward(self, wave: Tensor | np.ndarray) -> Tensor:
        from scipy.fft import next_fast_len  # Slow to import, and no other feature needs it.

        clips, hop, margin = as_clips(wave).float(), self.hop_length, self._margin
        length, longest = 1 + clips.shape[1] // hop, max(2 * _BLOCK * margin, 2**16 // hop, 1)
        with disable_autocast(clips):
            if length <= 4 * longest:
                # The FFT wraps round, so one margin of zeros serves both ends.
                result = self._whole(clips, next_fast_len(length + margin, real=True), length)
            else:
                frames = next_fast_len(longest + 2 * margin, real=True)
                result = torch.stack([self._in_blocks(clip, frames, length) for clip in clips])
        return result.reshape(*np.shape(wave)[:-1], -1, length)

    def _whole(self, clips: Tensor, frames: int, length: int) -> Tensor:
        # At a lower rate, librosa loses up to half a sample from the end. In a short clip with an
        # offset, as hydrophones have, that is a few percent, so the same is taken off here.
        samples = clips.shape[1]
        lost = np.maximum(0, self._strides // 2 - -samples % self._strides)
        low = int(np.flatnonzero(lost > 1).max(initial=-1)) + 1
        tail = clips[:, samples - lost.max() :].flip(1).cumsum(1)
        sums = F.pad(tail, (1, 0))[:, lost[:low], None, None]
        last = self._folded(F.pad(clips.new_ones(1, 1), (samples - 1, 0)), frames)[:, :low]

        def transform(batch: Tensor, lacking: Tensor) -> Tensor:
            folded = self._folded(batch, frames)
            folded[:, :low].addcmul_(lacking, last, value=-1)
            return _magnitude(folded, slice(length))

        if is_capturing_graph():  # Splitting would fix the graph's batch size.
            return transform(clips, sums)
        count = self._at_once(clips, frames)
        return torch.cat(list(map(transform, clips.split(count), sums.split(count))))

    def _in_blocks(self, clip: Tensor, frames: int, length: int) -> Tensor:
        hop, margin = self.hop_length, self._margin
        kept = frames - 2 * margin
        step, pieces = self._at_once(clip, frames) * kept, list[Tensor]()
        for first in range(0, length, step):
            start = (first - margin) * hop
            end = (first + math.ceil(min(step, length - first) / kept) * kept + margin) * hop
            span = F.pad(clip[max(0, start) : end], (max(0, -start), max(0, end - len(clip))))
            folded = self._folded(span.unfold(0, frames * hop, kept * hop), frames)
            pieces += _magnitude(folded, slice(margin, margin + kept)).unbind()
        return torch.cat(pieces, 1)[:, :length]

    def _at_once(self, like: Tensor, frames: int) -> int:
        return max(1, (_PIECE if like.is_cpu else 64 * _PIECE) // (frames * self.hop_length))

    def _folded(self, blocks: Tensor, frames: int) -> Tensor:
        """The (blocks, bins, frames, 2) spectra of the bins' outputs."""
        size, parts = frames * self.hop_length, []
        spectrum = compute_spectrum(blocks, size)
        # An export's placeholder tensors must not enter the cache.
        get_bands = _bands.__wrapped__ if is_capturing_graph() else _bands
        for places, weights in get_bands(self._centres, self.q, size, frames, blocks.device):
            values = _gather_coefficients(spectrum, places)
            values = values.unflatten(1, weights.shape[:2]).mul_(weights)
            # A band need not sit at its own frequency: that only turns the phase.
            folds = values.unflatten(2, (-1, frames))
            parts.append(folds.sum(2) if folds.shape[2] > 1 else values)
        return torch.cat(parts, 1)


def _gather_coefficients(spectrum: Tensor, indices: Tensor) -> Tensor:
    """Return `spectrum[:, indices]`, for a `spectrum` of shape (blocks, bins, 2)."""
    if is_capturing_graph():  # ONNX has no complex gather, which is the faster in eager mode.
        return spectrum.index_select(1, indices)
    values = torch.view_as_complex(spectrum).gather(1, indices.expand(len(spectrum), -1))
    return torch.view_as_real(values)


def _magnitude(folded: Tensor, kept: slice) -> Tensor:
    values = torch.fft.ifft(torch.view_as_complex(folded), norm="forward")[..., kept]
    if values.requires_grad:  # A square root has no slope at zero.
        return values.abs()
    real, imaginary = torch.view_as_real(values).unbind(-1)
    return (real * real).addcmul_(imaginary, imaginary).sqrt_()
