"""Training batches, from oggs to log-mel: kagglekit beside a DataLoader on the same cores.

The oggs last from 10 s to 5 minutes. The DataLoader seeks with soundfile and calls torchaudio on
each clip, in a worker for each core. Both sides end on the training device, and are timed once
running. The cache is filled before.
"""

import numpy as np
import pandas as pd
import soundfile
import torch
import torchaudio

import kagglekit as kk
from benchmarks.speed import timing
from benchmarks.speed.timing import Row, now
from kagglekit import threads
from kagglekit.recipes import birdclef
from kagglekit.recipes.birdclef import demo
from kagglekit.recipes.birdclef.batches import Batches
from kagglekit.recipes.birdclef.examples import prepare
from kagglekit.recipes.birdclef.front_end import FrontEnd
from kagglekit.training import device, loop

RATE, STEPS = 32000, 6
rng = np.random.default_rng(0)


def write_data(folder, names, write):
    for name in names:
        (path := folder / "train_audio" / name).parent.mkdir(parents=True, exist_ok=True)
        write(path)
    labels = [name.partition("/")[0] for name in names]
    pd.DataFrame({"primary_label": labels, "filename": names}).to_csv(
        folder / "train.csv", index=False
    )
    return birdclef.load(folder)


def ours(data, config):
    """Batches as the training loop draws them."""
    examples = prepare(data, config)
    examples.decode([])
    return Batches(examples, config.members[0], "all", None, 0)


class Clips(torch.utils.data.Dataset):
    def __init__(self, paths, member, count):
        self.paths, self.samples, self.count = paths, member.clip_samples, count
        options = member.model_dump(include={"n_fft", "hop_length", "n_mels", "f_min", "f_max"})
        mel = torchaudio.transforms.MelSpectrogram(
            RATE, normalized=True, norm="slaney", mel_scale="slaney", **options
        )
        self.log_mel = torch.nn.Sequential(mel, torchaudio.transforms.AmplitudeToDB(top_db=80))

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        with soundfile.SoundFile(self.paths[number % len(self.paths)]) as file:
            file.seek(int(torch.randint(max(1, file.frames - self.samples), ())))
            wave = file.read(self.samples, dtype="float32")
        return self.log_mel(torch.from_numpy(np.resize(wave, self.samples)))


def rate(batches, warm_up):
    for _ in range(warm_up):
        next(batches)
    start = now()
    return sum(len(batch.to(device.current())) for batch in batches) / (now() - start)


def main(folder):
    lengths = iter(np.geomspace(10, 300, 32))
    minute = demo._soundscape(12, rng)[0]

    def write(path):
        kk.audio.write(
            path, np.resize(np.roll(minute, rng.integers(RATE)), int(next(lengths) * RATE)), RATE
        )

    data = write_data(folder, [f"c{n % 8}/{n}.ogg" for n in range(32)], write)
    for name in ("published", "best", "small"):
        config = birdclef.preset(name, cache=True, speech_collections=[])
        member, size, cores = config.members[0], config.batch_size, threads.cores()
        batch_at, mel = ours(data, config), FrontEnd(member.features).mel
        steps, mel = STEPS * cores * 96 // size, mel.to(device.current())

        def own(batch_at=batch_at, mel=mel, steps=steps):
            for batch in loop.feed(batch_at, range(steps)):
                yield kk.features.power_to_db(mel(batch["waves"]))

        clips, pin = Clips(list(data.clips["path"]), member, size * steps), mel.window.is_cuda
        loader = torch.utils.data.DataLoader(clips, size, num_workers=cores, pin_memory=pin)
        # They take turns, and the best of each counts.
        both = [(rate(iter(loader), cores), rate(own(), cores)) for _ in range(2)]
        theirs, mine = size / np.max(both, 0)
        job = f"a batch of {size} for `{name}`, oggs to log-mel"
        timing.add(Row(job, "library", mine, "DataLoader", theirs))
