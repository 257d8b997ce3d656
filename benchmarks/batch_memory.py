"""Memory while twelve threads draw an epoch of `best`'s batches from 28,564 one-second files.

python -m benchmarks.batch_memory
"""

import os
import tempfile
from pathlib import Path

import psutil
import soundfile

from benchmarks.speed.batches import RATE, ours, rng, write_data
from kagglekit import threads
from kagglekit.recipes import birdclef

REAL_FILES = 28564


def memory(folder):
    names = [f"c{n % 206}/{n}.wav" for n in range(REAL_FILES)]
    data = write_data(
        folder, names, lambda path: soundfile.write(path, rng.normal(0, 0.1, RATE), RATE)
    )
    batch_at = ours(data, birdclef.preset("best", speech_collections=[]))
    steps = batch_at.steps_per_epoch
    for step, _ in enumerate(threads.map_ahead(batch_at, range(steps), workers=12, ahead=12), 1):
        if step % (steps // 6) == 0:
            megabytes = psutil.Process().memory_info().rss / 1e6
            print(f"{step * batch_at.config.batch_size} clips: {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KAGGLEKIT_CACHE"] = scratch
        memory(Path(scratch))
