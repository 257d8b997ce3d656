"""A physical model of a ship's underwater sound.

A turning propeller radiates lines at the shaft's and the blades' rates, and its cavitation is
broadband noise that swells as each blade passes. The engine and a generator add lines of their own.
The sea adds its noise, and its surface an echo. The ranges are plausible, not measured.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

SAMPLE_RATE = 16000
_SOUND_SPEED = 1500.0
Range = tuple[float, float]


class Type(NamedTuple):
    shaft_hz: Range
    blades: tuple[int, ...]
    gear_ratio: Range
    # Firings in one turn of the engine.
    firings: tuple[float, ...]
    cavitation_peak_hz: Range
    draught_m: Range


TYPES = {
    "cargo": Type((1.5, 2.2), (4, 5, 6), (1, 1), (6, 7, 8), (60, 160), (6, 10)),
    "tanker": Type((1.1, 1.7), (4, 5), (1, 1), (5, 6, 7), (35, 90), (8, 13)),
    "passenger": Type((2.3, 3.8), (4, 5), (2.5, 4), (4, 6, 8), (130, 400), (3, 6)),
    "tug": Type((3.3, 5.5), (3, 4), (4, 6), (3, 4, 6), (300, 900), (2, 4)),
}


@dataclass(frozen=True)
class Vessel:
    """What stays the same from one recording of a ship to the next."""

    shaft_hz: float
    blades: int
    firing_hz: float
    generator_hz: float
    cavitation_peak_hz: float
    draught_m: float
    modulation: float
    # In dB, for each harmonic of the shaft, the blades, the engine and the generator.
    lines: np.ndarray

    @classmethod
    def draw(cls, kind: Type, rng: np.random.Generator) -> "Vessel":
        shaft = rng.uniform(*kind.shaft_hz)
        fading = np.array([[-14], [-5], [-5], [-12]]) - 12 * np.log10(np.arange(1, 13))
        return cls(
            shaft_hz=shaft,
            blades=rng.choice(kind.blades),
            firing_hz=shaft * rng.uniform(*kind.gear_ratio) * rng.choice(kind.firings),
            generator_hz=rng.choice([50, 60]),
            cavitation_peak_hz=rng.uniform(*kind.cavitation_peak_hz),
            draught_m=rng.uniform(*kind.draught_m),
            modulation=rng.uniform(0.2, 0.7),
            lines=fading + rng.normal(0, 4, fading.shape),
        )


def _filtered(wave: np.ndarray, gain: np.ndarray) -> np.ndarray:
    shaped = np.fft.irfft(np.fft.rfft(wave) * gain, len(wave))
    return np.asarray(shaped / shaped.std())


def _hertz(samples: int) -> np.ndarray:
    return np.fft.rfftfreq(samples, 1 / SAMPLE_RATE)


def sea(samples: int, rng: np.random.Generator) -> np.ndarray:
    """Distant shipping below 200 Hz and wind above it, at unit power."""
    hertz = _hertz(samples)
    shipping = hertz / 40 / (1 + (hertz / 40) ** 2.2)
    wind = rng.uniform(0.02, 0.2) / (1 + (hertz / 500) ** 2) ** 0.42
    return _filtered(rng.normal(size=samples), np.hypot(shipping, wind))


def passage(vessel: Vessel, samples: int, rng: np.random.Generator) -> np.ndarray:
    """The vessel at some speed and range, in the sea's noise."""
    hertz, time = _hertz(samples), np.arange(samples) / SAMPLE_RATE
    speed = rng.uniform(0.85, 1.1)
    # Waves load the propeller, so its speed wanders.
    clock = speed * (time + 0.004 * np.sin(2 * np.pi * (time / rng.uniform(5, 10) + rng.random())))
    shaft = 2 * np.pi * (vessel.shaft_hz * clock + rng.random())
    engine, generator = 2 * np.pi * vessel.firing_hz * clock, 2 * np.pi * vessel.generator_hz * time
    peak = hertz / (vessel.cavitation_peak_hz / speed)
    swell = 1 + vessel.modulation * (0.7 * np.cos(vessel.blades * shaft) + 0.3 * np.cos(shaft))
    wave = swell * _filtered(rng.normal(size=samples), peak / (1 + peak**2))
    phases = shaft, vessel.blades * shaft, engine, generator
    for phase, levels in zip(phases, vessel.lines, strict=True):
        for harmonic, db in enumerate(levels, 1):
            wave += 10 ** (db / 20) * np.sin(
                np.float32(harmonic * phase + 2 * np.pi * rng.random())
            )
    # Lloyd's mirror: the surface's echo comes inverted, and later for a deeper source.
    delay = 2 * vessel.draught_m * rng.uniform(0.1, 0.5) / _SOUND_SPEED
    heard = _filtered(wave, 1 - rng.uniform(0.3, 0.8) * np.exp(-2j * np.pi * hertz * delay))
    return np.asarray(10 ** (rng.uniform(-3, 15) / 20) * heard + sea(samples, rng))
