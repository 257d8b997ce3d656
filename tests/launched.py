"""What test_processes.py starts in each of two processes: launched.py JOBS.json OUT."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import kagglekit as kk
from kagglekit import files, processes, settings
from kagglekit.training import loop

STEPS_AN_EPOCH = 5
CONFIG = settings.Config(
    members=[{"name": "m", "backbone": "m"}], stages="s", epochs=2, batch_size=4, learning_rate=0.1
)


class Counting(nn.Module):
    """A regression that counts, in a buffer, how often it has met each batch."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.layer, self.unused = nn.Linear(3, 1), nn.Parameter(torch.ones(2))
        self.register_buffer("met", torch.zeros(CONFIG.epochs * STEPS_AN_EPOCH, dtype=torch.long))

    def forward(self, x, number):
        self.met[number] += 1
        return (self.layer(x)[:, 0] - x.sum(1)).square().mean()


def batch_at(step):
    return {"x": np.random.default_rng(step).normal(size=(4, 3)).astype("f"), "number": step}


def fit(task, checkpoint, batches=batch_at):
    options = {"steps_per_epoch": STEPS_AN_EPOCH, "seed": 0, "name": "counting"}
    loop.fit(task, batches, CONFIG, checkpoint=checkpoint, **options)
    return {name: value.tolist() for name, value in task.state_dict().items()}


def failure(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except kk.InputError as error:
        return str(error)


def main(jobs, out):
    rank, replacing, written, said = processes.rank(), files.replacing, [], {}
    files.replacing = lambda path: written.append(str(path)) or replacing(path)
    said["fresh"] = fit(Counting(seed=rank), out / "fresh.safetensors")
    said["resumed"] = fit(Counting(seed=0), out / "stopped.safetensors")
    for name, job in jobs.items():
        run = kk.train(job["recipe"], job["data"], out=out / name, **job["settings"])
        table = kk.predict(run, job["data"], out=out / f"{name}.csv", **job["prediction"])
        said[name] = table.to_csv()
    birds = jobs["birds"]
    kk.distill(out / "birds", birds["data"], out=out / "student", fold=0, epochs=1)
    said["unreadable"] = failure(kk.predict, out / "birds", out / "damaged", backend="torch")
    # As on two machines with a disk each.
    os.chdir(out / f"machine-{rank}")
    said["apart"] = failure(kk.train, "birdclef", birds["data"], out="run", **birds["settings"])
    (out / f"said-{rank}.json").write_text(json.dumps(said | {"written": written}))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
