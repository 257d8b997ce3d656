"""Starting up, and `score` for each recipe."""

from functools import partial

import numpy as np
import pandas as pd

import kagglekit as kk
from benchmarks.speed import helpers, timing
from benchmarks.speed.helpers import rng
from benchmarks.speed.timing import Job, Script
from kagglekit.recipes import birdclef


def jobs(work, files):
    """Each is as long as a BirdCLEF submission for `files`."""
    (folder := work / str(files)).mkdir(exist_ok=True)
    rows = 12 * files

    def job(recipe, size, peer, suffix="csv"):
        paths = [folder / f"{recipe}{end}.{suffix}" for end in ("", "-solution")]
        ours, script = partial(kk.score, recipe, *paths), Script("score", recipe, *paths)
        name = f"score {recipe}, {size}"
        return paths, Job(name, ours, {peer: script}, ["score", recipe, *paths])

    paths, each = job("birdclef", f"{rows} x 206", "pandas, scikit-learn")
    for path, values in zip(paths, helpers.probabilities(files), strict=True):
        birdclef.write_predictions(helpers.as_submission(values.astype("f")), path)
    yield each
    paths, each = job("map-llm", f"{rows} rows", "pandas")
    for path, count in zip(paths, (3, 1), strict=True):
        labels = np.char.add(
            "True_Misconception:Kind_", rng.integers(9, size=(rows, count)).astype(str)
        )
        table = pd.DataFrame({"Category:Misconception": [*map(" ".join, labels)]})
        table.to_csv(path, index_label="row_id")
    yield each
    for recipe, classes in (("ship-noise", list("ABCDE")), ("infrasound", ["quake", "explosion"])):
        paths, each = job(recipe, f"{rows} rows", "pandas, scikit-learn")
        for path in paths:
            table = {"path": [f"{n}.wav" for n in range(rows)], "label": rng.choice(classes, rows)}
            pd.DataFrame(table).to_csv(path, index=False)
        yield each
    paths, each = job("sound-events", f"{rows} events", "sed_eval", "txt")
    for path, events in zip(paths, helpers.event_lists(files // 5), strict=True):
        kk.events.write(events, path)
    yield each


def main(work):
    imported = partial(timing.python, "-c", "import kagglekit")
    timing.compare(Job("import kagglekit", imported), through="command")
    timing.compare(Job("kagglekit --help", partial(timing.kagglekit, "--help")), through="command")
    timing.sizes(partial(jobs, work), 10, 700)
