"""What a trained birdclef run loses as one distilled student, or in int8.

python benchmarks/student.py DATA SOLUTION RUN STUDENT     distil RUN into STUDENT
python benchmarks/student.py DATA SOLUTION RUN             export RUN to int8
"""

import json
import logging
import sys

from methods import auc

import kagglekit as kk


def distilled(data, solution, run, student):
    kk.distill(run, data, out=student)
    before, after = (auc(folder, data, solution) for folder in (run, student))
    print(f"teachers {before:.4f}, student {after:.4f}, loss {before - after:.4f}")


def quantised(data, solution, run):
    kept = [json.loads((each / "int8.json").read_text()) for each in kk.export(run, "int8")]
    if kept:
        before, after = (auc(run, data, solution, backend) for backend in ("openvino", "auto"))
        print(f"float {before:.4f}, int8 {after:.4f}, loss {before - after:.4f}")
        print(f"expected loss {kept[0]['auc_loss']:.4f}; {kept[0]['float_share']:.0%} in float")
        print("speed:", *(f"{each['gain']:.2f}x" for each in kept))


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("kagglekit").setLevel(logging.INFO)
    (distilled if sys.argv[4:] else quantised)(*sys.argv[1:])
