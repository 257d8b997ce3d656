"""A small generated data set in BirdCLEF 2025's layout."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from kagglekit import audio, demos, tables, threads
from kagglekit.recipes import Demo
from kagglekit.recipes.birdclef import submission
from kagglekit.recipes.birdclef.config import ROW_SAMPLES, SAMPLE_RATE


class Song(NamedTuple):
    """A note that glides from one pitch to another (Hz) with vibrato, repeated."""

    start: float
    end: float
    seconds: float
    gap: float
    vibrato: float = 0


SPECIES = {
    "1139490": Song(9500, 9500, 0.03, 0.03),
    "falwhi": Song(5200, 3200, 0.35, 0.25),
    "lowhoo": Song(520, 480, 0.40, 0.45),
    "risspa": Song(1900, 3600, 0.25, 0.30),
    "tinfin": Song(7400, 6200, 0.08, 0.14),
    "warthr": Song(1300, 1400, 0.70, 0.35, vibrato=14),
}
SETTINGS = {
    "backbone": "test_efficientnet",
    "pretrained": False,
    "folds": 5,
    "train_folds": [0],
    "batch_size": 16,
    "clip_seconds": 10,
    "shift_seconds": 1.0,
    "n_mels": 64,
    "hop_length": 640,
    "head_width": 128,
    "stages": ["teacher", "student"],
    "epochs": 14,
    "student_share": 0.5,
    "learning_rate": 5e-3,
}


def _sing(song: Song, samples: int, rng: np.random.Generator) -> np.ndarray:
    """One bird's version of the song: its own pitch, tempo and pauses."""
    pitch, tempo = rng.uniform(0.88, 1.12, 2)
    time = np.arange(int(song.seconds * tempo * SAMPLE_RATE)) / SAMPLE_RATE
    wobble = 1 + 0.08 * np.sin(2 * np.pi * song.vibrato * time)
    hertz = pitch * np.geomspace(song.start, song.end, len(time)) * wobble
    note = np.sin(2 * np.pi * np.cumsum(hertz) / SAMPLE_RATE) * np.hanning(len(time))
    wave, place = np.zeros(samples), int(rng.integers(samples // 5))
    while place + len(note) < samples:
        wave[place : place + len(note)] = note
        place += len(note) + int(song.gap * rng.uniform(0.8, 1.6) * SAMPLE_RATE)
    return wave


def _ambience(samples: int, level: float, rng: np.random.Generator) -> np.ndarray:
    noise = lfilter([1], [1, -rng.uniform(0.5, 0.97)], rng.standard_normal(samples))
    return np.asarray(level * noise / noise.std())


def _soundscape(rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Faint birds, each singing through a few rows, and the (rows, species) truth."""
    wave = _ambience(rows * ROW_SAMPLES, 0.02, rng).reshape(rows, -1)
    truth = np.zeros((rows, len(SPECIES)))
    for index in rng.permutation(len(SPECIES))[:4]:
        first, song = int(rng.integers(rows)), list(SPECIES.values())[index]
        for row in range(first, min(rows, first + int(rng.integers(2, 5)))):
            wave[row] += rng.uniform(0.03, 0.1) * _sing(song, ROW_SAMPLES, rng)
            truth[row, index] = 1
    return wave.ravel(), truth


def _write_ogg(job: tuple[Path, np.ndarray]) -> None:
    path, wave = job
    path.parent.mkdir(parents=True, exist_ok=True)
    audio.write(path, wave, SAMPLE_RATE)


def generate(
    folder: Path, *, clips: int = 16, unlabelled: int = 8, test: int = 6, rows: int = 12
) -> None:
    """Write `clips` of each species, soundscapes of `rows` rows, the tables and solution.csv."""
    rng, waves, truths = np.random.default_rng(0), {}, []
    listed: list[tuple[str, ...]] = []
    for name, song in SPECIES.items():
        for _ in range(clips):
            samples, filename = int(rng.uniform(2, 6) * SAMPLE_RATE), f"{name}/XC{len(listed)}.ogg"
            bird = rng.uniform(0.05, 0.3) * _sing(song, samples, rng)
            waves[f"train_audio/{filename}"] = bird + _ambience(samples, 0.01, rng)
            listed.append((name, "['']", filename, "XC", "Unknown"))
    for number in range(unlabelled):
        waves[f"train_soundscapes/H{number:02}_20250101_060000.ogg"] = _soundscape(rows, rng)[0]
    for name in (f"soundscape_{number}" for number in range(test)):
        waves[f"test_soundscapes/{name}.ogg"], truth = _soundscape(rows, rng)
        truths.append(pd.DataFrame(truth, submission.row_ids(name, rows), list(SPECIES)))
    jobs = [(folder / name, wave) for name, wave in waves.items()]
    list(threads.map_ahead(_write_ogg, jobs, workers=threads.cores(), ahead=len(jobs)))
    columns = ["primary_label", "secondary_labels", "filename", "collection", "author"]
    pd.DataFrame(listed, columns=columns).to_csv(folder / "train.csv", index=False)
    solution = pd.concat(truths).rename_axis(submission.KEY)
    tables.write_scores(folder / "solution.csv", solution)
    tables.write_scores(folder / "sample_submission.csv", solution * 0 + 1 / len(SPECIES))


def make_demo(folder: Path) -> Demo:
    """Generate the data in `folder`/data, unless an earlier demo has."""
    note = "Generated sounds. A score on them says nothing about birds."
    data = demos.data_folder(folder, generate, note)
    return Demo(data, data / "solution.csv", SETTINGS)
