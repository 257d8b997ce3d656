"""Simulated ships, so that the whole job runs with no download."""

from pathlib import Path

import numpy as np
import soundfile

from kagglekit import demos
from kagglekit.clips import labels
from kagglekit.files import PathLike
from kagglekit.recipes import Demo
from kagglekit.recipes.ship_noise import simulation

# With no pretrained weights, a small network learns the most in the time.
SETTINGS = {
    "backbone": "crnn",
    "pretrained": False,
    "clip_seconds": 2,
    "n_bins": 64,
    "folds": 5,
    "fold": [0, 1],
    "epochs": 8,
    "epoch_steps": [25, 25],
    "learning_rate": 2e-3,
}


def generate(
    folder: Path,
    *,
    vessels: int = 20,
    unlabelled: int = 6,
    test: int = 8,
    passages: int = 2,
    seconds: float = 4,
    seed: int = 0,
) -> None:
    """Write so many labelled, unlabelled and test vessels of each type.

    The sea alone is a fifth class, whose groups are days.
    """
    rng, samples, rows = np.random.default_rng(seed), round(seconds * simulation.SAMPLE_RATE), []
    places = ["train"] * vessels + ["unlabelled"] * unlabelled + ["test"] * test
    for label, kind in {**simulation.TYPES, "background": None}.items():
        for place in places:
            vessel = simulation.Vessel.draw(kind, rng) if kind else None
            group = f"{rng.integers(10**8, 10**9)}"
            (folder / place).mkdir(parents=True, exist_ok=True)
            for number in range(passages):
                wave = (
                    simulation.passage(vessel, samples, rng)
                    if vessel
                    else simulation.sea(samples, rng)
                )
                name = f"{place}/{group}-{number}.flac"
                peak = rng.uniform(0.05, 0.9) / np.abs(wave).max()
                soundfile.write(folder / name, peak * wave, simulation.SAMPLE_RATE)
                rows.append((name, "" if place == "unlabelled" else label, group))
    labels.write_generated(folder, rows)


def make_demo(folder: PathLike) -> Demo:
    note = "Simulated sound. A score on it says nothing about real ships."
    data = demos.data_folder(folder, generate, note)
    return Demo(data, data / labels.SOLUTION, dict(SETTINGS))
