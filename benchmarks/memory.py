"""Peak memory of `kagglekit predict` as the number and the length of the recordings grow.

python benchmarks/memory.py RUN [MINUTES]     MINUTES: only one recording of that length
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile


def peak_megabytes(run, files, minutes):
    with tempfile.TemporaryDirectory() as scratch:
        folder, rng = Path(scratch), np.random.default_rng(0)
        with soundfile.SoundFile(folder / "0.wav", "w", 32000, 1) as file:
            for _ in range(minutes):
                file.write(rng.normal(0, 0.1, 60 * 32000))
        for number in range(1, files):
            (folder / f"{number}.wav").symlink_to(folder / "0.wav")
        predict = ["predict", run, "--data", folder, "--out", folder / "out.csv"]
        process = subprocess.Popen([sys.executable, "-m", "kagglekit", *predict])
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss / 1024


if __name__ == "__main__":
    peak_megabytes(sys.argv[1], 1, 1)  # Converts the models, if they are not cached.
    sizes = [(1, int(sys.argv[2]))] if sys.argv[2:] else [(20, 1), (700, 1), (1, 180)]
    for files, minutes in sizes:
        print(f"{files} x {minutes} min: {peak_megabytes(sys.argv[1], files, minutes):.0f} MB")
