"""Generated recordings of two scenes in TUT's layout, to try the whole job on."""

from pathlib import Path

import numpy as np
import soundfile

from kagglekit import demos, files
from kagglekit.files import PathLike
from kagglekit.recipes import Demo

SAMPLE_RATE = 16000
SCENES = {"home": ("alarm", "knock", "tap"), "street": ("alarm", "bird", "car")}
SETTINGS = {"sample_rate": SAMPLE_RATE, "n_fft": 1024, "hop_length": 400, "n_mels": 40}


def _band(rng: np.random.Generator, samples: int, centre: float, octaves: float) -> np.ndarray:
    hertz = np.fft.rfftfreq(samples, 1 / SAMPLE_RATE) + 1
    shape = np.exp(-((np.log2(hertz / centre) / octaves) ** 2))
    return np.fft.irfft(np.fft.rfft(rng.normal(size=samples)) * shape, samples)


def _sound(label: str, rng: np.random.Generator) -> np.ndarray:
    seconds = rng.uniform(*{"knock": (0.4, 1), "bird": (0.5, 1.5)}.get(label, (1.5, 4)))
    time, pitch = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE, rng.uniform(0.85, 1.2)
    if label == "alarm":
        return np.sin(2 * np.pi * 1000 * pitch * time) * (time * 4 % 1 < 0.6)
    if label == "bird":
        return np.sin(2 * np.pi * pitch * (3500 * time + 12 * np.sin(2 * np.pi * 9 * time)))
    if label == "knock":
        return _band(rng, len(time), 500 * pitch, 1.5) * np.exp(-8 * (time * 6 % 1))
    if label == "tap":
        return _band(rng, len(time), 4500 * pitch, 0.8)
    return _band(rng, len(time), 350 * pitch, 1.2) * np.sin(np.pi * time / seconds) ** 0.5


def generate(
    folder: Path, *, train: int = 8, test: int = 3, seconds: int = 30, seed: int = 0
) -> None:
    """Write so many recordings of each scene. Those to test on do not show which it is."""
    rng, lists = np.random.default_rng(seed), {"meta.txt": "", "solution.txt": ""}
    for scene, labels in SCENES.items():
        for known in [True] * train + [False] * test:
            name = f"{f'audio/{scene}' if known else 'test'}/{rng.integers(10**5, 10**6)}.wav"
            wave = _band(rng, seconds * SAMPLE_RATE, 120 if scene == "street" else 900, 3)
            wave /= wave.std()
            for label in np.resize(labels, seconds // 3):
                sound = _sound(label, rng)
                start = rng.integers(len(wave) - len(sound))
                level = 10 ** (rng.uniform(-9, 3) / 20)
                wave[start : start + len(sound)] += level * sound / sound.std()
                onset, offset = start / SAMPLE_RATE, (start + len(sound)) / SAMPLE_RATE
                line = f"{name}\t{scene}\t{onset:.3f}\t{offset:.3f}\t{label}\n"
                lists["meta.txt" if known else "solution.txt"] += line
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / name, wave * 10 ** rng.uniform(-2.2, -1.6), SAMPLE_RATE)
    for name, text in lists.items():
        files.write_text(folder / name, text)


def make_demo(folder: PathLike) -> Demo:
    note = "Generated sounds. A score on them says nothing about real recordings."
    data = demos.data_folder(folder, generate, note)
    quick = {"fold": 0, "inner_folds": 2, "epochs": 10, "least_steps": 200, "clip_seconds": 3}
    return Demo(data, data / "solution.txt", SETTINGS | quick, {"within": "test"})
