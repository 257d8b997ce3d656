"""Every feature beside its fastest peer, as one table of ratios.

    python -m benchmarks.speed [SUITE...] [--only WORD...] [--map DATA] [--work DIR]

Inputs are generated, and weights are random but for the language model's on a CPU.
"""

import argparse
import logging
import os
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"  # It is read on import.

from benchmarks.speed import timing

SUITES = ["features", "helpers", "scores", "batches", "birdclef", "clips", "sound_events"]
SUITES += ["map_llm", "shipping"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", default=SUITES, help=f"{', '.join(SUITES)}, or gpu")
parser.add_argument("--only", nargs="+", default=[""], help="jobs whose name holds one of these")
parser.add_argument("--map", type=Path, help="MAP's folder, in place of generated rows")
parser.add_argument("--work", type=Path, help="keep the data and models here for next time")
given = parser.parse_args()
timing.words[:] = given.only
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
with tempfile.TemporaryDirectory() as scratch:
    os.environ["KAGGLEKIT_CACHE"] = str(Path(scratch, "cache"))
    for name in given.suites:
        (work := (given.work or Path(scratch)).absolute() / name).mkdir(parents=True, exist_ok=True)
        options = {"source": given.map} if name in ("map_llm", "gpu") else {}
        import_module(f"benchmarks.speed.{name}").main(work, **options)
print(timing.table())
