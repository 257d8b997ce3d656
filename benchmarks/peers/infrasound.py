"""The paper's CNN-5 on SciPy's Welch spectra: train and validate one fold, or predict a folder."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch
from scipy.signal import welch
from torch import nn


class Cnn5(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.pool = nn.Conv1d(1, 128, 5, padding=2), nn.MaxPool1d(2, ceil_mode=True)
        self.branches = nn.ModuleList(nn.Conv1d(128, 256, k, padding=k // 2) for k in (3, 5, 7))
        dense = nn.Linear(256 * 65, 512)
        self.head = nn.Sequential(nn.Flatten(), dense, nn.ReLU(), nn.Dropout(), nn.Linear(512, 2))

    def forward(self, spectra):
        values = self.pool(self.first(spectra).relu())
        return self.head(self.pool((sum(each(values) for each in self.branches) / 3).relu()))


def spectra(path):
    power = welch(soundfile.read(path, dtype="float32")[0].T, nperseg=512)[1]
    return torch.from_numpy(np.log10(power + 1e-9))[:, None]


@torch.inference_mode()
def write(model, paths, out):
    traces = [*map(spectra, paths)]
    probs = torch.cat([model.eval()(batch).softmax(1) for batch in torch.cat(traces).split(32)])
    rows = [each.mean(0).numpy() for each in probs.split([*map(len, traces)])]
    pd.DataFrame(rows, paths).to_csv(out)


def train(plan, out):
    plan, model = json.loads(Path(plan).read_text()), Cnn5()
    inputs = [spectra(path) for path, _ in plan["train"]]
    labels = torch.tensor([label for _, label in plan["train"]]).repeat_interleave(len(inputs[0]))
    inputs, optimizer = torch.cat(inputs), torch.optim.Adam(model.parameters(), weight_decay=1e-4)
    for rows in torch.randint(len(inputs), (plan["steps"], plan["batch_size"])):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimizer.step()
    write(model, [path for path, _ in plan["held"]], f"{out}.csv")
    torch.save(model.state_dict(), out)


def predict(weights, folder, out):
    (model := Cnn5()).load_state_dict(torch.load(weights))
    write(model, sorted(Path(folder).iterdir()), out)


def main(job, *paths):
    {"train": train, "predict": predict}[job](*paths)


if __name__ == "__main__":
    main(*sys.argv[1:])
