"""Train on real recordings through the command line, and score each way of predicting.

    python benchmarks/accuracy.py DATA SOLUTION RUN [TRAIN OPTIONS]...

A RUN that is already finished is only scored.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kagglekit as kk

PROCESSING = {
    "no smoothing": {"smoothing": [1], "mean_weight": 0},
    "published smoothing": {"smoothing": [0.1, 0.2, 0.4, 0.2, 0.1], "mean_weight": 0.2},
    "scaled by the file's maximum": {"smoothing": [1], "mean_weight": 0, "file_power": 1},
}


def main(data, solution, run, *options):
    start = time.perf_counter()
    train = ["train", "birdclef", "--data", data, "--out", run, *options]
    subprocess.run([sys.executable, "-m", "kagglekit", *train], check=True)
    print(f"training: {(time.perf_counter() - start) / 60:.1f} minutes")

    def auc(folder, **settings):
        with tempfile.TemporaryDirectory() as scratch:
            kk.predict(folder, data, out=Path(scratch, "out.csv"), **settings)
            return kk.score("birdclef", Path(scratch, "out.csv"), solution)["macro_auc"]

    for folder in [*sorted(Path(run).glob("stages/*")), Path(run)]:
        print(f"{folder.name}, by default: {auc(folder):.4f}")
        for name, settings in PROCESSING.items():
            fast, windows = (auc(folder, inference=way, **settings) for way in ("auto", "windows"))
            print(f"{folder.name}, {name}: {fast:.4f}; in windows {windows:.4f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
