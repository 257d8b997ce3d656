"""Input validation and the FFT that the features share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kagglekit.errors import InputError


def as_tensor(value: Any, name: str) -> Tensor:
    if isinstance(value, Tensor):
        return value
    try:
        return torch.from_numpy(np.array(value))
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold only numbers, in rows of one length.") from None


def as_clips(wave: Tensor | np.ndarray) -> Tensor:
    """A tensor or an array of floats of shape (..., time), as (clips, time)."""
    wave = as_tensor(wave, "A wave")
    if not wave.is_floating_point() or wave.ndim == 0 or wave.numel() == 0:
        raise InputError(
            f"A wave must be floats of shape (..., time), not {wave.dtype} {tuple(wave.shape)}."
        )
    return wave.reshape(-1, wave.shape[-1])


def compute_spectrum(signal: Tensor, size: int) -> Tensor:
    """Return the real FFT of `size` points along the last axis, as (..., 1 + size // 2, 2)."""
    if torch.compiler.is_exporting() and size.bit_count() > 1:
        # In float32, ONNX Runtime's error at such a size is only 70 dB below the signal.
        return torch.view_as_real(torch.fft.rfft(signal.double(), size)).float()
    return torch.view_as_real(torch.fft.rfft(signal, size))
