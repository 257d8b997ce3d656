"""The out-of-fold scores of sound-events' detectors on one data set, and their training times.

python benchmarks/events_accuracy.py DATA OUT [NAME...]
"""

import subprocess
import sys
import time
from pathlib import Path

import kagglekit as kk

DETECTORS = {
    "gmm": ["--preset", "published", "--set", "backbone=gmm"],
    "one-layer": ["--preset", "published", "--set", "depth=1"],
    "two-layers": ["--preset", "published"],
    "small": [],
    "best": ["--preset", "best"],
}

if __name__ == "__main__":
    data, out, *names = sys.argv[1:]
    print("| detector | error rate | F1 | event F1 | minutes | by fold |\n|" + " --- |" * 6)
    for name in names or list(DETECTORS)[:4]:
        train = ["train", "sound-events", "--data", data, "--out", Path(out, name)]
        start = time.monotonic()
        command = [sys.executable, "-m", "kagglekit", *train, *DETECTORS[name]]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        minutes, scores = (time.monotonic() - start) / 60, kk.runs.load(Path(out, name)).metrics
        folds = ", ".join(
            f"{x['error_rate']:.3f} / {x['f1']:.3f}" for x in scores["per_fold"].values()
        )
        cells = scores["error_rate"], scores["f1"], scores["event_based"]["f1"]
        print(
            f"| {name} |", *(f"{x:.3f} |" for x in cells), f"{minutes:.1f} | {folds} |", flush=True
        )
