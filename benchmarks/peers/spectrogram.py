"""A timm network on log-mel: train and validate one fold, or predict a folder."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import timm
import torch
import torchaudio
from torch.nn.functional import cross_entropy


def front_end(plan):
    mel = torchaudio.transforms.MelSpectrogram(**plan["mel"])
    return torch.nn.Sequential(mel, torchaudio.transforms.AmplitudeToDB(top_db=80))


def network(plan):
    return timm.create_model(
        plan["backbone"], in_chans=plan["channels"], num_classes=plan["classes"]
    )


class Clips(torch.utils.data.Dataset):
    def __init__(self, plan, rows):
        self.plan, self.rows, self.images = plan, rows, front_end(plan)
        self.masks = torchaudio.transforms.SpecAugment(1, 20, 1, 10)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, number):
        (path, label), samples = self.rows[number], self.plan["samples"]
        wave = np.resize(soundfile.read(path, samples, dtype="float32")[0], samples)
        wave = torch.from_numpy(wave).roll(int(torch.randint(samples, ())))
        image = self.masks(self.images(wave + 0.003 * torch.randn(samples))[None] / 20)
        return image.expand(self.plan["channels"], -1, -1), label


def train(plan, out):
    model, size = network(plan).train(), plan["batch_size"]
    known, held = (Clips(plan, plan[side]) for side in ("train", "held"))
    draws = torch.utils.data.RandomSampler(known, num_samples=size * plan["steps"])
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for images, labels in torch.utils.data.DataLoader(known, size, sampler=draws):
        optimizer.zero_grad()
        cross_entropy(model(images), labels).backward()
        optimizer.step()
    with torch.inference_mode():
        batches = torch.utils.data.DataLoader(held, size)
        probs = torch.cat([model.eval()(images).softmax(1) for images, _ in batches])
    pd.DataFrame(probs.numpy()).to_csv(f"{out}.csv")
    torch.save(model.state_dict(), out)


@torch.inference_mode()
def predict(plan, weights, folder, out):
    model, images, samples = network(plan).eval(), front_end(plan), plan["samples"]
    model.load_state_dict(torch.load(weights))
    paths, clips = sorted(Path(folder).iterdir()), []
    for path in paths:
        wave = torch.from_numpy(soundfile.read(path, dtype="float32")[0])
        clips.append(images(wave.unfold(0, samples, samples)[:, None]) / 20)
    probs = torch.cat([model(batch).softmax(1) for batch in torch.cat(clips).split(32)])
    rows = [each.mean(0).numpy() for each in probs.split([*map(len, clips)])]
    pd.DataFrame(rows, [path.name for path in paths]).to_csv(out)


def main(job, plan, *paths):
    {"train": train, "predict": predict}[job](json.loads(Path(plan).read_text()), *paths)


if __name__ == "__main__":
    main(*sys.argv[1:])
