"""Mel-frequency cepstral coefficients, and their derivatives in time."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import torchaudio
from torch import Tensor, nn

from kagglekit.errors import InputError
from kagglekit.features.mel import LogMel
from kagglekit.features.waves import as_tensor
from kagglekit.tracing import disable_autocast


class Cepstra(nn.Module):
    """Mel decibels to MFCCs: (..., n_mels, frames) -> (..., (1 + deltas) * n_mfcc, frames).

    After the coefficients come their first `deltas` derivatives, which equal those of
    `librosa.feature.delta` with that `order` and `width`.
    """

    dct: Tensor
    taps: Tensor

    def __init__(self, *, n_mels: int, n_mfcc: int = 20, deltas: int = 0, width: int = 9) -> None:
        super().__init__()
        if not 1 <= n_mfcc <= n_mels:
            raise InputError(f"n_mfcc must be from 1 to n_mels ({n_mels}), not {n_mfcc}.")
        if deltas not in (0, 1, 2) or width < 3 or width % 2 == 0:
            raise InputError("deltas must be 0, 1 or 2, and width odd and at least 3.")
        dct = torchaudio.functional.create_dct(n_mfcc, n_mels, "ortho").T
        self.register_buffer("dct", dct.contiguous(), persistent=False)
        # The derivative of a least-squares polynomial of the same degree.
        steps = np.arange(width) - width // 2
        fits = [np.polyfit(steps, np.eye(width), order)[0] * order for order in (1, 2)]
        self.register_buffer(
            "taps", torch.tensor(np.array(fits)[:deltas]).float(), persistent=False
        )

    def forward(self, db: Tensor | np.ndarray) -> Tensor:
        if (db := as_tensor(db, "db")).shape[-2:-1] != self.dct.shape[1:]:
            raise InputError(
                f"db must be (..., {self.dct.shape[1]}, frames), not {tuple(db.shape)}."
            )
        (deltas, width), frames = self.taps.shape, db.shape[-1]
        if deltas and frames < width:
            raise InputError(f"Deltas of width {width} need as many frames, not {frames}.")
        with disable_autocast(db):
            values = self.dct.to(db) @ db
            if not deltas:
                return values
            # (..., width, n_mfcc, whole windows)
            shifted = values.unfold(-1, frames - width + 1, 1).transpose(-2, -3)
            inner = (self.taps.to(db) @ shifted.flatten(-2)).view(-1, 1, shifted.shape[-1])
        # Frames near an end share the polynomial of the nearest whole window.
        slopes = F.pad(inner, (width // 2,) * 2, "replicate").view(*db.shape[:-2], -1, frames)
        return torch.cat([values, slopes], -2)


class MFCC(LogMel):
    """`Cepstra` of `LogMel`, with the settings of both. It equals `librosa.feature.mfcc`."""

    def __init__(self, *, n_mfcc: int = 20, deltas: int = 0, width: int = 9, **mel: Any) -> None:
        super().__init__(**mel)
        self.cepstra = Cepstra(n_mels=len(self.filters), n_mfcc=n_mfcc, deltas=deltas, width=width)

    def forward(self, wave: Tensor | np.ndarray) -> Tensor:
        return self.cepstra(super().forward(wave))
