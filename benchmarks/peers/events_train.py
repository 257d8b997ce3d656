"""The paper's way: MFCCs with deltas, and a network for each class, one after another."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch
import torchaudio
from torch import nn


def in_turn(inputs, targets, steps, size):
    networks = []
    for wanted in targets.T.float().contiguous():
        hidden = [(nn.Linear(n, 64), nn.ReLU(), nn.Dropout(0.3)) for n in (59, 64)]
        networks.append(network := nn.Sequential(*hidden[0], *hidden[1], nn.Linear(64, 1)))
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        for drawn in torch.randint(len(inputs), (steps, size)):
            logits = network(inputs[drawn])[:, 0]
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, wanted[drawn]).backward()
            optimizer.step()
    return nn.ModuleList(networks).eval()


def main(data, plan, out):
    plan = json.loads(Path(plan).read_text())
    events = pd.read_csv(
        Path(data, "meta.txt"), sep="\t", names=["file", "scene", "a", "b", "label"]
    )
    column, classes = pd.factorize(events["label"])
    mel = {"n_fft": 2048, "win_length": 1764, "hop_length": 882, "n_mels": 40}
    mfcc, inputs, targets = torchaudio.transforms.MFCC(44100, 20, melkwargs=mel), {}, {}
    for name, own in events.assign(column=column).groupby("file"):
        wave, rate = soundfile.read(Path(data, name), dtype="float32")
        plain = mfcc(torchaudio.functional.resample(torch.from_numpy(wave), rate, 44100))
        first = torchaudio.functional.compute_deltas(plain, 9)
        inputs[name] = torch.cat(
            [plain[1:], first, torchaudio.functional.compute_deltas(first, 9)]
        ).T
        targets[name] = torch.zeros(len(inputs[name]), len(classes))
        for event in own.itertuples():
            targets[name][int(50 * event.a) : int(50 * event.b) + 1, event.column] = 1
    known = (torch.cat([each[name] for name in plan["train"]]) for each in (inputs, targets))
    networks = in_turn(*known, plan["steps"], plan["batch_size"])
    with torch.inference_mode():
        held = torch.cat([inputs[name] for name in plan["held"]])
        np.save(f"{out}.npy", torch.cat([each(held) for each in networks], 1) > 0)
    torch.save(networks.state_dict(), out)


if __name__ == "__main__":
    main(*sys.argv[1:])
