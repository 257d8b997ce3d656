"""Augment a whole batch on the device that holds it, with a new draw for each example.

Randomness comes from torch's generator. Waves are (batch, time), and no argument is changed.
A tensor comes back as a tensor, and anything else as an array.
"""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from kagglekit.errors import InputError
from kagglekit.features.waves import as_tensor


def _like(result: Tensor, given: Any) -> Any:
    return result if isinstance(given, Tensor) else result.detach().cpu().numpy()


def _waves(value: Any, name: str = "waves") -> Tensor:
    waves = as_tensor(value, name)
    if waves.ndim != 2 or not waves.is_floating_point():
        raise InputError(
            f"{name} must be floats of (batch, time), not {waves.dtype} {tuple(waves.shape)}."
        )
    return waves


def _draws(waves: Tensor, p: float) -> Tensor:
    """Two numbers from 0 to 1 for each wave: (2, batch, 1)."""
    if not 0 <= p <= 1:
        raise InputError(f"Need a share from 0 to 1, not {p}.")
    return torch.rand(2, len(waves), 1, device=waves.device)


def _range(db: Any) -> tuple[float, float]:
    try:
        low, high = db
    except (TypeError, ValueError):
        raise InputError(f"Give decibels as a range, such as (3, 9), not {db!r}.") from None
    return low, high


def _amplitude(waves: Tensor, db: tuple[float, float], p: float = 1.0) -> Tensor:
    """For each wave, a factor drawn from the range `db`; zero with chance 1 - p."""
    (low, high), (level, chance) = _range(db), _draws(waves, p)
    return (10 ** ((low + level * (high - low)) / 20) * (chance < p)).to(waves.dtype)


def _add(waves: Tensor, others: Tensor, factor: Tensor) -> Tensor:
    """Add `others` at `factor` times the level of `waves`. Silence stays silence."""
    own, other = (x.norm(dim=1, keepdim=True) for x in (waves, others))
    return torch.addcmul(waves, others, torch.where(other > 0, factor * own / other, 0))


def gain(waves: Any, *, db: tuple[float, float] = (-6.0, 6.0)) -> Any:
    """Scale each wave by a gain drawn from `db`."""
    batch = _waves(waves)
    return _like(batch * _amplitude(batch, db), waves)


def flip(waves: Any, *, p: float = 0.5) -> Any:
    """With chance `p`, play a wave backwards. Its spectrum stays as it is."""
    batch = _waves(waves)
    return _like(torch.where(_draws(batch, p)[0] < p, batch.flip(1), batch), waves)


def truncate(waves: Any, *, most: float = 0.5) -> Any:
    """Keep one stretch of each wave, losing up to the share `most`, and pad its end with zeros."""
    batch = _waves(waves)
    share, place = _draws(batch, most)
    lost = (share * most * batch.shape[1]).long()
    kept = torch.arange(batch.shape[1], device=batch.device) < batch.shape[1] - lost
    return _like(_from(batch, (place * (lost + 1)).long()) * kept, waves)


def roll(waves: Any) -> Any:
    """Start each wave anywhere, and go on from its beginning when it ends."""
    batch = _waves(waves)
    return _like(_from(batch, (_draws(batch, 1)[0] * batch.shape[1]).long()), waves)


def _from(waves: Tensor, starts: Tensor) -> Tensor:
    places = torch.arange(waves.shape[1], device=waves.device) + starts
    return waves.repeat(1, 2).gather(1, places)


def add_noise(
    waves: Any, noise: Any = None, *, snr_db: tuple[float, float] = (3.0, 30.0), p: float = 0.5
) -> Any:
    """With chance `p`, add each row of `noise` (white by default) at a ratio from `snr_db`."""
    batch, (low, high) = _waves(waves), _range(snr_db)
    noise = torch.randn_like(batch) if noise is None else _waves(noise, "noise").to(batch)
    if noise.shape != batch.shape:
        raise InputError(f"noise has shape {tuple(noise.shape)}, but waves {tuple(batch.shape)}.")
    return _like(_add(batch, noise, _amplitude(batch, (-high, -low), p)), waves)


def mix(
    waves: Any, targets: Any, *, db: tuple[float, float] = (-6.0, 6.0), p: float = 0.5
) -> tuple[Any, Any]:
    """With chance `p`, add another wave of the batch at `db` relative to the first.

    Both are audible in the mix, so `targets` (batch, classes) combine by their maximum.
    """
    batch = _waves(waves)
    labels = as_tensor(targets, "targets").to(batch.device)
    if labels.ndim != 2 or len(labels) != len(batch):
        raise InputError(f"targets must be ({len(batch)}, classes), not {tuple(labels.shape)}.")
    # One shuffled cycle pairs no wave with itself.
    order = torch.randperm(len(batch), device=batch.device)
    partner = order.roll(1)[order.argsort()]
    factor = _amplitude(batch, db, p) * batch.any(1, keepdim=True) * (len(batch) > 1)
    mixed = torch.where(factor > 0, torch.maximum(labels, labels[partner]), labels)
    return _like(_add(batch, batch[partner], factor), waves), _like(mixed, targets)


def mask(images: Any, *, bins: int = 0, frames: int = 0, count: int = 1) -> Any:
    """Cover `count` stripes of up to `bins` rows, and as many of up to `frames` columns.

    `images` is (batch, ..., bins, frames). A stripe takes the mean of its image.
    """
    batch = as_tensor(images, "images")
    if batch.ndim < 3 or not batch.is_floating_point():
        found = f"{batch.dtype} {tuple(batch.shape)}"
        raise InputError(f"images must be floats of (batch, ..., bins, frames), not {found}.")
    if not all(isinstance(each, Integral) and each >= 0 for each in (bins, frames, count)):
        raise InputError("bins, frames and count must be whole numbers from 0 up, not shares.")

    def stripes(size: int, widest: int) -> Tensor:
        share, place = torch.rand(2, len(batch), count, 1, device=batch.device)
        width = (share * (min(widest, size) + 1)).long()
        offset = torch.arange(size, device=batch.device) - (place * (size - width + 1)).long()
        return ((offset >= 0) & (offset < width)).any(1)

    height, length = batch.shape[-2:]
    covered = stripes(height, bins)[:, :, None] | stripes(length, frames)[:, None]
    covered = covered.view(len(batch), *[1] * (batch.ndim - 3), height, length)
    return _like(torch.where(covered, batch.mean((-2, -1), keepdim=True), batch), images)
