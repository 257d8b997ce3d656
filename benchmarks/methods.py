"""The presets' ways of training, with one backbone, one front end, one fold and as many steps.

python benchmarks/methods.py DATA SOLUTION OUT [--rows NAME...] [--seeds N...]

Finished runs in OUT are only scored. No row is smoothed or scaled.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import kagglekit as kk
from kagglekit.recipes import birdclef

SMALL = birdclef.preset("small")
MODEL = SMALL.members[0].model_dump()
STAGES = ["teacher", "student-1", "student-2", "student"]
EPOCHS = SMALL.epochs + (len(STAGES) - 1) * SMALL.student_epochs
# `published` gets what a short training on little data needs, and keeps the rest.
SIZE = {"batch_size", "learning_rate", "warmup", "frozen_stride", "folds", "cap", "floor"}
ROWS = {
    "no pseudo-labels": {"preset": "small", "members": [MODEL], "stages": "only", "epochs": EPOCHS},
    "published": SMALL.model_dump(include=SIZE)
    | {
        "preset": "published",
        "members": [MODEL | {"channels": "deltas"}],
        "epochs": EPOCHS // 2,
        "pseudo_batch_size": round(SMALL.batch_size / 6),
        "speech_collections": [],
    },
    "best": {"preset": "small", "members": [MODEL], "stages": STAGES},
}
RAW = {"smoothing": [1], "mean_weight": 0, "file_power": 0, "shift_seconds": 0}


def auc(run, data, solution, backend="torch"):
    with tempfile.TemporaryDirectory() as scratch:
        kk.predict(run, data, out=Path(scratch, "out.csv"), backend=backend, **RAW)
        return kk.score("birdclef", Path(scratch, "out.csv"), solution)["macro_auc"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "solution", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rows", nargs="+", default=list(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    for name in given.rows:
        scores = []
        for seed in given.seeds:
            out = given.out / f"{name.replace(' ', '-')}-{seed}"
            run = kk.train("birdclef", given.data, out=out, seed=seed, **ROWS[name])
            stages = [*map(run.stage_folder, run.settings["stages"][:-1]), run]
            each = [auc(stage, given.data, given.solution) for stage in stages]
            print(f"{name}, seed {seed}, by stage:", *(f"{x:.4f}" for x in each), flush=True)
            scores.append(each[-1])
        print(f"{name}: mean {np.mean(scores):.4f}, error {1 - np.mean(scores):.4f}", flush=True)
