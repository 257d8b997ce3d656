"""A rehearsal's projection, and a budget of half the time needed.

    python -m benchmarks.submission RUN DATA [--files 24 700]

DATA has test_soundscapes, which are repeated to make up each number of files. Commands are timed
whole, as a shell would time them.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import pandas as pd

import kagglekit as kk
from benchmarks.speed import commands, timing


def kagglekit(*arguments):
    start = time.perf_counter()
    said = timing.kagglekit(*arguments).stderr
    return time.perf_counter() - start, said


def budget(run, data, work, files):
    paths = kk.audio.find(data.absolute() / "test_soundscapes")
    folder = commands.repeated(paths, files, work / f"files-{files}")
    predict = ["predict", run, "--data", folder, "--out"]
    whole, _ = kagglekit(*predict, work / "whole.csv")
    ample, _ = kagglekit(*predict, work / "ample.csv", "--budget", 1000)
    half, said = kagglekit(*predict, work / "half.csv", "--budget", whole / 120)
    kk.kaggle.check(work / "half.csv", work / "whole.csv")
    print(f"{files} files: {whole:.1f} s; ample budget {ample:.1f} s; half {half:.1f} s")
    print(
        *(f"  {line}" for line in said.splitlines() if line.startswith(("To ", "Time"))), sep="\n"
    )
    return len(pd.read_csv(work / "whole.csv"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--files", type=int, nargs="+", default=[24, 700])
    given = parser.parse_args()
    os.environ["KAGGLE_IS_COMPETITION_RERUN"] = "1"  # Elsewhere, too short a budget is an error.
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        kk.bundle(given.run, owner="me", out=work / "bundle")
        rows = [budget(given.run, given.data, work, files) for files in given.files]
        start = time.perf_counter()
        verdict = kk.rehearse(work / "bundle", given.data, rows=rows[-1], minutes=1000)
        print(f"a rehearsal: {time.perf_counter() - start:.1f} s", end="; ")
        print(f"it projects {60 * verdict.projected_minutes[0]:.1f} s for {given.files[-1]} files")
