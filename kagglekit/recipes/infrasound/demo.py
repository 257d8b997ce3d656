"""Simulated explosions and earthquakes, as an array of microbarometers would hear them.

An explosion is a blast wave that arrives along several paths through the atmosphere. An earthquake
shakes the ground under the sensor, first with P waves and then with S waves and their coda. The
ranges are plausible, not measured.
"""

from pathlib import Path

import numpy as np
import soundfile

from kagglekit import demos
from kagglekit.clips import labels
from kagglekit.files import PathLike
from kagglekit.recipes import Demo

SAMPLE_RATE, SECONDS = 20, 120
_TIME = np.arange(SAMPLE_RATE * SECONDS) / SAMPLE_RATE
_HERTZ = np.fft.rfftfreq(len(_TIME), 1 / SAMPLE_RATE)


def _shaped(wave: np.ndarray, gain: np.ndarray) -> np.ndarray:
    shaped = np.fft.irfft(np.fft.rfft(wave) * gain)
    return np.asarray(shaped / shaped.std())


def _explosion(size: float, distance: float, rng: np.random.Generator) -> np.ndarray:
    """Friedlander's wave, which is longer for a larger yield. The air absorbs as f squared."""
    wave, duration, onset = np.zeros(len(_TIME)), 0.08 * 8**size, rng.uniform(15, 50)
    for path in range(rng.integers(1, 5)):
        since = (_TIME - onset - path * rng.uniform(2, 12)).clip(min=0) / duration
        wave += rng.uniform(0.3, 1) * (since > 0) * (1 - since) * np.exp(-since)
    # Turbulence scatters a tail after each arrival.
    tail = 0.05 * rng.normal(size=len(_TIME)) * np.exp(-_TIME / rng.uniform(1, 4))
    return _shaped(wave, (1 + np.fft.rfft(tail)) * np.exp(-0.04 * distance * _HERTZ**2))


def _earthquake(size: float, distance: float, rng: np.random.Generator) -> np.ndarray:
    """Brune's spectrum, as the ground's velocity. The rock absorbs as f."""
    onset, envelope = rng.uniform(15, 40), np.zeros(len(_TIME))
    for delay, strength in ((0, 0.4), (3 + 20 * distance, 1)):
        since = (_TIME - onset - delay).clip(min=0) / (2 + 6 * size)
        envelope += strength * since * np.exp(-since)
    gain = _HERTZ / (1 + (_HERTZ / (4 / 6**size)) ** 2) * np.exp(-0.3 * distance * _HERTZ)
    return _shaped(envelope * rng.normal(size=len(_TIME)), gain)


def _noise(rng: np.random.Generator) -> np.ndarray:
    """Wind, whose power falls as f to the 5/3, and the ocean's microbaroms near 0.2 Hz."""
    wind = (0.1 + _HERTZ) ** -rng.uniform(0.7, 1)
    swell = rng.uniform(0, 8) * np.exp(-(((_HERTZ - 0.2) / 0.06) ** 2))
    return _shaped(rng.normal(size=len(_TIME)), np.hypot(wind, swell))


def generate(
    folder: Path, *, events: int = 60, test: int = 30, sensors: int = 4, seed: int = 0
) -> None:
    """Write so many training and test events of each kind: a WAV each, with a channel a sensor."""
    rng, rows = np.random.default_rng(seed), []
    for label, source in (("explosion", _explosion), ("earthquake", _earthquake)):
        for place in ["train"] * events + ["test"] * test:
            (size, distance), db = rng.random(2), rng.uniform(-12, 6)
            heard = [
                10 ** (rng.normal(db, 3) / 20) * source(size, distance, rng) + _noise(rng)
                for _ in range(sensors)
            ]
            event = f"{rng.integers(10**8, 10**9)}"
            (path := folder / place / f"{event}.wav").parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, np.transpose(heard) / np.abs(heard).max(), SAMPLE_RATE, "PCM_24")
            rows.append((f"{place}/{path.name}", label, event))
    labels.write_generated(folder, rows)


def make_demo(folder: PathLike) -> Demo:
    note = "Simulated signals. A score on them says nothing about real events."
    data = demos.data_folder(folder, generate, note)
    return Demo(data, data / labels.SOLUTION, {})
