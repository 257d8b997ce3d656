"""`train` and `predict` as jobs, through the library and as commands."""

import json
import os
import shutil
from functools import partial

import kagglekit as kk
from benchmarks.speed.timing import Job
from kagglekit import files


def prediction(name, run, data, out, peers, **options):
    command = ["predict", os.fspath(run), "--data", data, "--out", out]
    return Job(name, partial(kk.predict, run, data, out=out), peers, command, **options)


def training(name, recipe, data, out, settings, peers, **options):
    """Fold 0, from nothing: no run folder, and no decoded sound in the cache."""

    def clear():
        for folder in (out, files.cache_folder()):
            shutil.rmtree(folder, ignore_errors=True)

    def ours():
        clear()
        return kk.train(recipe, data, out=out, fold=0, **settings)

    command = ["train", recipe, "--data", data, "--out", out, "--fold", 0]
    for key, value in settings.items():
        command += (
            ["--preset", value] if key == "preset" else ["--set", f"{key}={json.dumps(value)}"]
        )
    return Job(name, ours, peers, command, before=clear, **options)


def plan(path, **values):
    """What a peer's author would have written into the script."""
    files.write_json(path, values)
    return path


def sides(paths, labels, folds):
    """A plan's [path, class number] pairs: those of fold 0, and the others."""
    classes = sorted(set(labels))
    rows = [[str(path), classes.index(label)] for path, label in zip(paths, labels, strict=True)]
    held = [row for row, fold in zip(rows, folds, strict=True) if int(fold) == 0]
    known = [row for row, fold in zip(rows, folds, strict=True) if int(fold) != 0]
    return {"train": known, "held": held, "classes": len(classes)}


def repeated(paths, count, folder):
    """A folder of `count` recordings, which are `paths` over again."""
    if not folder.exists():
        folder.mkdir()
        for number in range(count):
            path = paths[number % len(paths)]
            (folder / f"{number}{path.suffix}").symlink_to(path)
    return folder
