"""Count the hidden reruns that write a submission, each in a new process with an empty cache.

python benchmarks/hidden_reruns.py RUN DATA [RERUN_COUNT]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import kagglekit as kk


def run_hidden_rerun(run, data):
    """Return whether `kagglekit predict` succeeded and left a submission."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "submission.csv")
        variables = {"KAGGLE_IS_COMPETITION_RERUN": "1", "KAGGLEKIT_CACHE": directory}
        arguments = ["predict", run, "--data", data, "--out", output_path]
        command = [sys.executable, "-m", "kagglekit", *arguments]
        process = subprocess.run(command, env=os.environ | variables)
        return process.returncode == 0 and output_path.exists()


def main(run, data, rerun_count="20"):
    model_count = len(kk.export(run, "openvino"))  # A bundle holds the converted models too.
    int8_count = len(list(Path(run).glob("models/*/*/int8/*/int8.json")))
    success_count = sum(run_hidden_rerun(run, data) for _ in range(int(rerun_count)))
    print(f"{success_count} of {rerun_count} reruns wrote a submission.")
    print(f"{int8_count} of {model_count} models have an int8 export.")


if __name__ == "__main__":
    main(*sys.argv[1:])
